//! Finds the credentials inside a structured secret.
//!
//! A secret does not declare its syntax, and syntaxes disagree on where a value ends. So every plausible parse of a
//! field is collected: an incorrect one is harmless, because no program prints that text.

use super::classify::{FieldKind, classify_field, is_low_entropy, is_random_token};
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;
use std::{collections::BTreeSet, sync::LazyLock};

/// The maximum depth of documents nested in strings, such as a URL in JSON in a `.env` file.
const MAX_DEPTH: usize = 4;
/// The maximum length of a field's unquoted value, so that scanning one long line of fields stays linear.
const MAX_UNQUOTED_BYTES: usize = 4096;

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a valid constant")
}

/// A field's name and separator: `name=`, `"name": `, `<name>`, `--name `, or a keyword of `.netrc` or HTTP.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r#"(?-u)([A-Za-z_][\w.-]*)["']?[ \t]*(?:=>|:=|[=:>])[ \t]*"#,
        r"|--([A-Za-z][\w-]*)[ \t]+",
        r"|\b((?i:[\w.]*(?:password|secret|token|key)|bearer|basic))[ \t]+",
    ))
});
static PEM_BLOCK: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----"));

#[derive(Default)]
struct Scanner {
    credentials: BTreeSet<String>,
    depth: usize,
}

/// Returns the credentials in `secret`. A low-entropy one, such as `postgres`, is also returned with its context, such
/// as `password=postgres`, which does not occur by chance.
pub fn find_credentials(secret: &str) -> BTreeSet<String> {
    let mut scanner = Scanner::default();
    scanner.scan_text(secret);
    scanner.credentials
}

impl Scanner {
    /// Collects `credential`. `prefix` and `suffix` are the text around it, which is collected with it if `credential`
    /// is low-entropy.
    fn add_credential(&mut self, credential: &str, prefix: &str, suffix: &str) {
        let credential = credential.trim();
        let is_placeholder =
            ["true", "false", "null", "none", "bearer", "basic"].contains(&&*credential.to_ascii_lowercase());
        if is_placeholder || !credential.contains(char::is_alphanumeric) && credential.len() < 6 {
            return;
        }
        if is_low_entropy(credential) {
            self.credentials.insert(format!("{prefix}{credential}{suffix}"));
        }
        self.credentials.insert(credential.into());
        self.credentials.insert(percent_decode_str(credential).decode_utf8_lossy().into());
        if credential.contains('\n') {
            let lines = credential.lines().map(str::trim);
            self.credentials.extend(lines.filter(|line| is_random_token(line)).map(Into::into));
        }
    }

    fn add_field(&mut self, name: &str, kind: FieldKind, value: &str, prefix: &str, suffix: &str) {
        if kind == FieldKind::Credential || kind == FieldKind::Unknown && is_random_token(value) {
            self.add_credential(value, prefix, suffix);
        }
        // Docker's `auth` and HTTP's `Basic` hold `user:password` in Base64.
        if ["auth", "_auth", "basic"].contains(&&*name.to_ascii_lowercase())
            && let Ok(Ok(pair)) = BASE64_STANDARD.decode(value).map(String::from_utf8)
            && let Some((_, password)) = pair.split_once(':')
        {
            self.add_credential(value, "", "");
            self.add_credential(password, "", "");
        }
    }

    fn scan_text(&mut self, text: &str) {
        if self.depth == MAX_DEPTH {
            return;
        }
        self.depth += 1;
        if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
            self.scan_document("", FieldKind::Unknown, &document);
        } else {
            // Only a parser can read YAML's block scalars. `scan_fields` covers what it would convert to a number.
            if text.contains('\n') {
                let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap_or_default();
                let collections = documents.iter().filter(|value| value.is_object() || value.is_array());
                collections.for_each(|document| self.scan_document("", FieldKind::Unknown, document));
            }
            self.scan_pem(text);
            let text = PEM_BLOCK.replace_all(text, "");
            self.scan_fields(&text);
            let words = text.split(|c: char| c.is_whitespace() || "\"'<>".contains(c));
            words.for_each(|word| self.scan_url(word));
            // A nested string is classified by the name of its field instead.
            if self.depth == 1 {
                text.lines().for_each(|line| self.scan_positional(line.trim()));
            }
        }
        self.depth -= 1;
    }

    fn scan_document(&mut self, name: &str, kind: FieldKind, value: &Value) {
        match value {
            Value::Object(fields) => {
                // Kubernetes and ECS list variables as `{name: DB_PASSWORD, value: …}`.
                let variable_name =
                    ["name", "Name", "key", "Key"].iter().find_map(|key| fields.get(*key)?.as_str());
                for (name, value) in fields {
                    let name = variable_name.filter(|_| name.eq_ignore_ascii_case("value")).unwrap_or(name);
                    let field_kind = match classify_field(name) {
                        FieldKind::Unknown => kind,
                        // `database: {…}` is a section, so each of its fields is classified by its own name.
                        FieldKind::Public if value.is_object() => FieldKind::Unknown,
                        field_kind => field_kind,
                    };
                    self.scan_document(name, field_kind, value);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.scan_document(name, kind, item)),
            Value::String(text) => {
                self.add_field(name, kind, text, &format!("\"{name}\": \""), "\"");
                self.add_field(name, kind, text, &format!("\"{name}\":\""), "\"");
                self.scan_text(text);
            }
            Value::Number(number) => {
                self.add_field(name, kind, &number.to_string(), &format!("\"{name}\": "), "")
            }
            Value::Bool(_) | Value::Null => {}
        }
    }

    /// Collects the lines of private keys in PEM blocks. Certificates and public keys are not credentials.
    fn scan_pem(&mut self, text: &str) {
        for block in PEM_BLOCK.captures_iter(text).filter(|block| block[1].contains("PRIVATE")) {
            let body = block[2].replace("\\n", "\n");
            for line in body.split_whitespace().filter(|line| !line.contains(':') && !is_low_entropy(line)) {
                self.add_credential(line.trim_end_matches('='), "", "");
            }
        }
    }

    /// Scans the named fields of DSNs, query strings, `.env`, INI, TOML, properties, XML, headers and command lines.
    fn scan_fields(&mut self, text: &str) {
        for field in FIELD.captures_iter(text) {
            let name = field.iter().skip(1).flatten().next().expect("each alternative has a group").as_str();
            let (kind, rest) = (classify_field(name), &text[field.get_match().end()..]);
            if let Some((quoted, raw)) = split_quoted(rest) {
                let (open, close) = (&quoted[..1], &quoted[quoted.len() - 1..]);
                let unescaped = serde_json::from_str(&format!("\"{raw}\""))
                    .unwrap_or_else(|_| raw.replace(&format!("\\{close}"), close).replace("\\\\", "\\"));
                for value in [raw, &raw.replace(&close.repeat(2), close), &unescaped] {
                    self.add_field(name, kind, value, &format!("{}{open}", &field[0]), close);
                }
                self.scan_text(&unescaped);
                continue;
            }
            let rest = &rest[..rest.floor_char_boundary(MAX_UNQUOTED_BYTES)];
            let line = rest.lines().next().unwrap_or_default();
            // In `password = x` the keyword alternative would take `= x` as the value; `//` follows a URL's scheme.
            if line.starts_with(['=', ':']) && field.get(1).is_none() || line.starts_with("//") {
                continue;
            }
            let is_credential = kind == FieldKind::Credential;
            for terminator in ["\n", " ", "\t", " #", " ;", "&", ";", ",", "}", "</", "\"", "'"] {
                let value = line.split(terminator).next().unwrap_or_default().trim();
                // Unless `name` denotes a credential, only a value that contains no delimiter is accepted.
                if is_credential || !value.contains(['&', ';', ',', '}', '<', '"', '\'', ':']) {
                    self.add_field(name, kind, value, &field[0], "");
                }
                match terminator {
                    "</" if is_credential => self.add_credential(&unescape_xml(value), "", ""),
                    "&" if is_credential => self.add_credential(&value.replace('+', " "), "", ""),
                    _ => {}
                }
            }
        }
    }

    /// Scans URLs, including those that a strict parser rejects, and `user:password@host` without a scheme.
    fn scan_url(&mut self, word: &str) {
        let (scheme, rest) = word.split_once("://").unwrap_or(("", word));
        // A password may hold an unencoded `@`, `/` or `?`, and a query may hold an `@`.
        for (index, _) in rest.match_indices('@').take(8) {
            let userinfo = &rest[..index];
            // Oracle separates them with a slash: `jdbc:oracle:thin:user/password@host`.
            let oracle_pair = userinfo.split_once('/').filter(|(user, _)| user.contains("oracle:"));
            match oracle_pair.or_else(|| userinfo.split_once(':')) {
                Some((user, password)) if !is_port_and_path(password) => {
                    self.add_credential(password, &userinfo[user.len()..=user.len()], "@");
                    self.add_field("", FieldKind::Unknown, user, "", "");
                }
                None if !scheme.is_empty() => self.add_field("", FieldKind::Unknown, userinfo, "", ""),
                _ => {}
            }
        }
        if scheme.is_empty() {
            return;
        }
        let location = rest.split(['?', '#', ';']).next().unwrap_or_default();
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        // In `scheme://user:password` there is no host, and the text in the port's position is not a number.
        if !authority.contains(['@', '[', ','])
            && let Some((user, password)) = authority.split_once(':')
            && password.parse::<u16>().is_err()
        {
            self.add_credential(password, &format!("{user}:"), "");
        }
        // A webhook's token is a segment of its path.
        for segment in path.split('/').filter(|segment| segment.len() >= 20 && is_random_token(segment)) {
            self.add_credential(segment, "", "");
        }
    }

    /// Scans a line without field names: one token, `user:password`, or `host:port:database:user:password`.
    fn scan_positional(&mut self, line: &str) {
        if line.contains("://") || line.trim_end_matches('=').contains(['=', ' ', '"', '<']) {
            return;
        }
        match line.splitn(5, ':').collect::<Vec<_>>()[..] {
            [token] => self.add_field("", FieldKind::Unknown, token, "", ""),
            [user, password] if !password.contains('@') && !is_port_and_path(password) => {
                self.add_credential(password, &format!("{user}:"), "");
            }
            [_, port, _, user, password] if port == "*" || port.parse::<u16>().is_ok() => {
                let password = password.replace("\\:", ":").replace("\\\\", "\\");
                self.add_credential(&password, &format!("{user}:"), "");
            }
            _ => {}
        }
    }
}

/// Whether `text` is a port followed by `/`, `?` or `;`, like the part after the colon in `host:5432/path`.
fn is_port_and_path(text: &str) -> bool {
    text.split_once(['/', '?', ';']).is_some_and(|(port, _)| port.parse::<u16>().is_ok())
}

/// If `text` starts with a quoted value, returns it with and without its quotes. ODBC quotes with braces.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let bytes = text.as_bytes();
    let is_object = || text[1..].trim_start().starts_with(['"', '\'']);
    let close = match bytes.first()? {
        b'{' if !is_object() && !text.lines().next()?.contains(": ") => b'}',
        quote @ (b'"' | b'\'') => *quote,
        _ => return None,
    };
    let mut index = 1;
    loop {
        match *bytes.get(index)? {
            // In a shell's single quotes a backslash escapes nothing, so it can end the value.
            b'\\' if bytes.get(index + 2).is_some_and(|next| !b"\r\n".contains(next)) => index += 2,
            byte if byte == close && bytes.get(index + 1) == Some(&close) => index += 2,
            byte if byte == close => return Some((&text[..=index], &text[1..index])),
            _ => index += 1,
        }
    }
}

fn unescape_xml(text: &str) -> String {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
    entities.iter().fold(text.into(), |text, (entity, character)| text.replace(entity, character))
}
