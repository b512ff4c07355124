//! A YAML writer with ordered keys, comments, block scalars for scripts, and flow style for short collections.

use regex::regex;
use serde_json::Value;

/// A collection is written in flow style only if its length plus its indent is less than this.
const FLOW_WIDTH_LIMIT: usize = 80;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// A number, a boolean, a duration or null, written without quotes.
    Raw(String),
    Text(String),
    List(Vec<Node>),
    Map(Map),
    /// A mapping that is always written in block style.
    BlockMap(Map),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map(Vec<Entry>);

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    key: String,
    node: Node,
    comment: Option<String>,
}

impl Map {
    pub fn from_entry(key: &str, node: impl Into<Node>) -> Self {
        Self::default().with(key, node)
    }

    pub fn with(mut self, key: &str, node: impl Into<Node>) -> Self {
        self.set(key, node);
        self
    }

    pub fn set(&mut self, key: &str, node: impl Into<Node>) {
        self.set_with_comment(key, node, None);
    }

    /// Like [`Map::set`], but does nothing if `node` is blank text, an empty list or an empty mapping.
    pub fn set_unless_empty(&mut self, key: &str, node: impl Into<Node>) {
        match node.into() {
            Node::Text(text) if text.trim().is_empty() => {}
            Node::List(items) if items.is_empty() => {}
            Node::Map(map) if map.0.is_empty() => {}
            node => self.set(key, node),
        }
    }

    pub fn set_if_positive(&mut self, key: &str, number: i64) {
        if number > 0 {
            self.set(key, number);
        }
    }

    /// Like [`Map::set`], with `comment` above the key. An empty `comment` writes a blank line.
    pub fn set_with_comment(&mut self, key: &str, node: impl Into<Node>, comment: Option<String>) {
        self.0.push(Entry { key: key.into(), node: node.into(), comment });
    }

    /// Sets the comment above the first key.
    pub fn set_first_comment(&mut self, comment: String) {
        if let Some(entry) = self.0.first_mut() {
            entry.comment = Some(comment);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| entry.key.as_str())
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.keys().any(|existing| existing == key)
    }

    /// Formats the mapping in block style, with its keys indented by `indent` spaces.
    pub fn to_yaml(&self, indent: usize) -> String {
        let format_entry = |Entry { key, node, comment }: &Entry| {
            let comment = match comment.as_deref() {
                Some("") => "\n".into(),
                lines => format_comment(lines.unwrap_or_default(), indent),
            };
            format!("{comment}{:indent$}{}:{}", "", format_flow_scalar(key), node.to_yaml(indent + 2))
        };
        self.0.iter().map(format_entry).collect()
    }

    /// Returns the one-line flow form, or `None` if an entry has a comment or a value with no such form.
    fn to_flow_style(&self) -> Option<String> {
        let format_entry = |Entry { key, node, comment }: &Entry| {
            let value = node.to_flow_style().filter(|_| comment.is_none())?;
            Some(format!("{}: {value}", format_flow_scalar(key)))
        };
        Some(format!("{{{}}}", self.0.iter().map(format_entry).collect::<Option<Vec<_>>>()?.join(", ")))
    }
}

impl Node {
    /// Formats what follows a key's colon or a list's dash. Further lines get `indent`.
    fn to_yaml(&self, indent: usize) -> String {
        let line = if let Self::Map(map) = self { map.to_flow_style() } else { self.to_flow_style() };
        let line = line.filter(|line| line == "[]" || indent + line.chars().count() < FLOW_WIDTH_LIMIT);
        let format_item = |item: &Self| match (item, item.to_yaml(indent + 2)) {
            (Self::Map(_), text) if text.starts_with('\n') => {
                format!("{:indent$}- {}", "", text.trim_start())
            }
            (_, text) => format!("{:indent$}-{text}", ""),
        };
        match (self, line) {
            (Self::Text(text), _) => format_scalar(text, indent),
            (Self::Raw(text), _) => format!(" {text}\n"),
            (_, Some(line)) => format!(" {line}\n"),
            (Self::List(items), None) => format!("\n{}", items.iter().map(format_item).collect::<String>()),
            (Self::Map(map) | Self::BlockMap(map), None) if map.0.is_empty() => " {}\n".into(),
            (Self::Map(map) | Self::BlockMap(map), None) => format!("\n{}", map.to_yaml(indent)),
        }
    }

    /// Returns the one-line flow form, or `None` if the node is or contains multi-line text or a mapping.
    fn to_flow_style(&self) -> Option<String> {
        match self {
            Self::Raw(text) => Some(text.clone()),
            Self::Text(text) => (!text.contains('\n')).then(|| format_flow_scalar(text)),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::to_flow_style).collect::<Option<_>>()?;
                Some(format!("[{}]", items.join(", ")))
            }
            Self::Map(_) | Self::BlockMap(_) => None,
        }
    }
}

/// Whether a YAML reader could parse the unquoted `text` as a boolean, a number or null.
fn is_non_string_scalar(text: &str) -> bool {
    regex!("(?i)^(y|n|yes|no|on|off|true|false|null|nan|inf|infinity|_.*)$").is_match(text)
}

/// Characters that YAML allows only as escapes, or that some readers take for line breaks.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Formats `text` as a one-line scalar that is valid as a key or in a flow collection, quoted if necessary.
fn format_flow_scalar(text: &str) -> String {
    if regex!(r"^[\p{Alphabetic}_/][\w./-]*$").is_match(text) && !is_non_string_scalar(text) {
        return text.into();
    }
    if text.contains(['"', '\\']) && !text.contains(|c| c == '\'' || needs_escape(c)) {
        return format!("'{text}'");
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        _ if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn format_scalar(text: &str, indent: usize) -> String {
    let body = text.strip_suffix('\n').unwrap_or(text);
    let is_printable = !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t');
    let ends_with_content = body.rsplit('\n').next().is_some_and(|line| !line.trim().is_empty());
    if text.contains('\n') && is_printable && ends_with_content {
        let indent_indicator = if body.starts_with(char::is_whitespace) { "2" } else { "" };
        let chomp = if body.len() == text.len() { "-" } else { "" };
        let line = |line: &str| if line.is_empty() { "\n".into() } else { format!("{:indent$}{line}\n", "") };
        return format!(" |{indent_indicator}{chomp}\n{}", body.split('\n').map(line).collect::<String>());
    }
    let is_plain = regex!(r"^[\p{Alphabetic}_/].*[^\s:]$").is_match(text) && !is_non_string_scalar(text);
    let needs_quotes = text.contains(needs_escape) || text.contains(": ") || text.contains(" #");
    format!(" {}\n", if is_plain && !needs_quotes { text.into() } else { format_flow_scalar(text) })
}

pub fn format_comment(text: &str, indent: usize) -> String {
    let lines = text.lines().map(|line| line.replace(|c| needs_escape(c) && c != '\t', " "));
    lines.map(|line| format!("{:indent$}# {line}", "").trim_end().to_owned() + "\n").collect()
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Node {
    fn from(number: i64) -> Self {
        Self::Raw(number.to_string())
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Node>> From<Vec<T>> for Node {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Node>> FromIterator<(String, T)> for Map {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::default(), |map, (key, node)| map.with(&key, node))
    }
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Object(map) => Self::Map(map.iter().map(|(key, value)| (key.clone(), value)).collect()),
            other => Self::Raw(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn any_text_round_trips() {
        let fragments = "a|中|no|1|0x1|.|-|_|~| |  |\n|\n|\t|\r|#|:|'|\"|\\|{|[|,|&|\u{85}|\u{feff}|\0";
        let fragments: Vec<&str> = fragments.split('|').collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3_000 {
            let text: String = (0..rng.usize(..7)).map(|_| fragments[rng.usize(..fragments.len())]).collect();
            let value = json!({"a": text, "b": [text, {"c": text, "d": [text]}], "e": {&text: 1}});
            let Node::Map(map) = Node::from(&value) else { unreachable!() };
            let document = map.to_yaml(0);
            assert_eq!(serde_saphyr::from_str::<Value>(&document).ok(), Some(value), "{document}");
        }
    }
}
