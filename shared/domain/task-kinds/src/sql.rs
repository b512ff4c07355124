//! A SQL tokenizer that finds `:name` placeholders and statement boundaries, outside quotes and comments.

use crate::ValidationError;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Postgres,
    MySql,
    Spark,
    Flink,
    /// Athena's queries and views.
    Trino,
    /// Athena's other DDL.
    Hive,
    Redshift,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A word, a quoted string or name, or one other character.
    Code(&'a str),
    /// White space or a comment.
    Blank(&'a str),
    /// The `name` of `:name`.
    Placeholder(&'a str),
    Semicolon,
}

impl Token<'_> {
    /// Whether it is one of `keywords`, in any letter case and without quotes.
    pub fn is_keyword(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Code(code) if keywords.iter().any(|keyword| code.eq_ignore_ascii_case(keyword)))
    }
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn get_leading_word(text: &str) -> &str {
    &text[..text.find(|c| !is_word_char(c)).unwrap_or(text.len())]
}

/// The length of `text` up to the end of the first `delimiter` at or after `from`, or `text.len()` if there is none.
fn measure_through(text: &str, from: usize, delimiter: &str) -> usize {
    text[from..].find(delimiter).map_or(text.len(), |offset| from + offset + delimiter.len())
}

/// The length of the quoted text at the start of `text`.
fn measure_quoted(text: &str, has_backslash_escapes: bool) -> usize {
    let (bytes, mut offset) = (text.as_bytes(), 1);
    while let Some(&byte) = bytes.get(offset) {
        let is_doubled = byte == bytes[0] && bytes.get(offset + 1) == Some(&byte);
        if byte == bytes[0] && !is_doubled {
            return offset + 1;
        }
        offset += if is_doubled || has_backslash_escapes && byte == b'\\' { 2 } else { 1 };
    }
    text.len()
}

fn measure_block_comment(text: &str, allows_nesting: bool) -> usize {
    let (mut depth, mut offset) = (1, 2);
    while depth > 0 {
        match text.as_bytes().get(offset..offset + 2) {
            None => return text.len(),
            Some(b"*/") => (depth, offset) = (depth - 1, offset + 2),
            Some(b"/*") if allows_nesting => (depth, offset) = (depth + 1, offset + 2),
            Some(_) => offset += 1,
        }
    }
    offset
}

/// Inside brackets, `:n` may be part of an array slice, so it is a placeholder only if `is_bound("n")`.
pub fn tokenize(sql: &str, dialect: Dialect, is_bound: impl Fn(&str) -> bool) -> Vec<Token<'_>> {
    use Dialect::{Hive, MySql, Postgres, Redshift, Spark};
    let (mut tokens, mut offset, mut bracket_depth) = (Vec::new(), 0, 0_u32);
    let allows_nested_comments = matches!(dialect, Postgres | Redshift | Spark);
    while let Some(first) = sql[offset..].chars().next() {
        let rest = &sql[offset..];
        let after = &rest[first.len_utf8()..];
        let next_word = get_leading_word(after);
        let code = |length: usize| (Token::Code(&rest[..length]), length);
        let blank = |length: usize| (Token::Blank(&rest[..length]), length);
        let has_prefix =
            |letter| matches!(tokens.last(), Some(Token::Code(last)) if last.eq_ignore_ascii_case(letter));
        let follows_operand = sql[..offset].ends_with(|c| is_word_char(c) || ":'\"`)]".contains(c));
        let (token, length) = match first {
            ';' => (Token::Semicolon, 1),
            '-' if after.starts_with('-')
                && (dialect != MySql || after[1..].chars().next().is_none_or(char::is_whitespace)) =>
            {
                blank(measure_through(rest, 0, "\n"))
            }
            '#' if dialect == MySql => blank(measure_through(rest, 0, "\n")),
            '/' if after.starts_with("*!") && dialect == MySql => code(measure_block_comment(rest, false)),
            '/' if after.starts_with('*') => blank(measure_block_comment(rest, allows_nested_comments)),
            '\'' | '"' if dialect == Spark => code(measure_quoted(rest, !has_prefix("r"))),
            '\'' if dialect == Redshift => code(measure_quoted(rest, true)),
            '\'' | '"' if dialect == Postgres => code(measure_quoted(rest, has_prefix("e"))),
            '\'' | '"' => code(measure_quoted(rest, matches!(dialect, MySql | Hive))),
            '`' if !matches!(dialect, Postgres | Redshift) => code(measure_quoted(rest, false)),
            '$' if matches!(dialect, Postgres | Redshift)
                && !sql[..offset].ends_with(is_word_char)
                && after[next_word.len()..].starts_with('$') =>
            {
                let tag = &rest[..next_word.len() + 2];
                code(measure_through(rest, tag.len(), tag))
            }
            ':' if after.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && !follows_operand
                && (bracket_depth == 0 || is_bound(next_word)) =>
            {
                (Token::Placeholder(next_word), next_word.len() + 1)
            }
            _ if first.is_whitespace() => blank(first.len_utf8()),
            _ => code(get_leading_word(rest).len().max(first.len_utf8())),
        };
        bracket_depth =
            bracket_depth.saturating_add_signed(i32::from(first == '[') - i32::from(first == ']'));
        tokens.push(token);
        offset += length;
    }
    tokens
}

/// Splits at semicolons, and leaves out statements that are only blank.
pub fn split_statements<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let has_code = |statement: &&[Token]| statement.iter().any(|token| !matches!(token, Token::Blank(_)));
    tokens.split(|token| *token == Token::Semicolon).filter(has_code)
}

/// Joins `tokens` into SQL, and replaces each placeholder with `substitute(name)`.
pub fn render<'a>(tokens: &[Token<'a>], mut substitute: impl FnMut(&'a str) -> String) -> String {
    let mut sql = String::new();
    for token in tokens {
        match token {
            Token::Code(text) | Token::Blank(text) => sql.push_str(text),
            Token::Placeholder(name) => sql.push_str(&substitute(name)),
            Token::Semicolon => sql.push(';'),
        }
    }
    sql
}

/// The placeholders' names, in order.
pub fn iter_placeholders<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    tokens.iter().filter_map(|token| if let Token::Placeholder(name) = token { Some(*name) } else { None })
}

pub fn contains_keyword(tokens: &[Token], keywords: &[&str]) -> bool {
    tokens.iter().any(|token| token.is_keyword(keywords))
}

/// Quotes one table, column or schema name. An error reads as a clause that follows the name.
pub fn quote_identifier(name: &str, dialect: Dialect) -> Result<String, &'static str> {
    let quote =
        if matches!(dialect, Dialect::Postgres | Dialect::Redshift | Dialect::Trino) { "\"" } else { "`" };
    match name {
        "" => Err("is empty"),
        _ if name.contains('\0') => Err("has a NUL character"),
        _ => Ok(format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))),
    }
}

/// Whether only an identifier, and no value, is valid between the tokens `before` and `after`. False if it is
/// ambiguous.
pub fn expects_identifier(before: &[Token], after: &[Token]) -> bool {
    const NAME_KEYWORDS: &[&str] = &[
        "column", "database", "exists", "index", "into", "join", "schema", "table", "truncate", "update",
        "view",
    ];
    /// Functions in whose arguments `from` precedes a value, not a table name.
    const FUNCTIONS_WITH_FROM: &[&str] = &["extract", "mid", "overlay", "substr", "substring", "trim"];
    let is_dot = |token: Option<&Token>| token == Some(&Token::Code("."));
    if is_dot(before.last()) || is_dot(after.first()) {
        return true;
    }
    let is_code = |token: &&Token| !matches!(token, Token::Blank(_));
    let mut preceding = before.iter().rev().filter(is_code).peekable();
    let Some(previous) = preceding.next() else { return false };
    if previous.is_keyword(&["from"]) {
        if preceding.peek().is_some_and(|token| token.is_keyword(&["distinct"])) {
            return false;
        }
        let mut depth = 0;
        let is_unclosed = |token: &&Token| {
            depth += i32::from(**token == Token::Code(")")) - i32::from(**token == Token::Code("("));
            depth < 0
        };
        let function = preceding.find(is_unclosed).and_then(|_| preceding.next());
        return !function.is_some_and(|token| token.is_keyword(FUNCTIONS_WITH_FROM));
    }
    // A value here is accepted, but as a constant, which silently sorts or groups nothing.
    if previous.is_keyword(&["by"])
        && preceding.next().is_some_and(|token| token.is_keyword(&["group", "order"]))
    {
        return after.iter().find(is_code).is_none_or(|token| {
            *token == Token::Semicolon
                || token.is_keyword(&[",", ")", "asc", "desc", "having", "limit", "order"])
        });
    }
    previous.is_keyword(NAME_KEYWORDS)
}

/// The keys of a task's `bind` (`values`) and of its `identifiers`.
#[derive(Default)]
pub struct Bindings<'a> {
    pub values: BTreeSet<&'a str>,
    pub identifiers: BTreeSet<&'a str>,
}

impl Bindings<'_> {
    fn contains(&self, name: &str) -> bool {
        self.values.contains(name) || self.identifiers.contains(name)
    }
}

/// Checks that each placeholder has a binding, and each binding a placeholder. The second check catches `':day'`, which
/// is a string literal.
pub fn check_bindings(texts: &[&str], dialect: Dialect, bindings: &Bindings) -> Result<(), ValidationError> {
    if let Some(name) = bindings.values.intersection(&bindings.identifiers).next() {
        let cause = format!("`{name}` is in both `bind` and `identifiers`");
        return Err(ValidationError::new(cause).with_remedy("rename one of them"));
    }
    let has_identifiers = !matches!(dialect, Dialect::Spark | Dialect::Flink);
    let tokens: Vec<Token> =
        texts.iter().flat_map(|sql| tokenize(sql, dialect, |name| bindings.contains(name))).collect();
    for (index, token) in tokens.iter().enumerate() {
        if let Token::Placeholder(name) = token
            && !bindings.contains(name)
        {
            let is_name = has_identifiers && expects_identifier(&tokens[..index], &tokens[index + 1..]);
            let field = if is_name { "identifiers" } else { "bind" };
            let cause = format!("the SQL has `:{name}`, but `{field}` has no `{name}`");
            return Err(ValidationError::new(cause));
        }
    }
    let used: BTreeSet<&str> = iter_placeholders(&tokens).collect();
    for (field, names) in [("bind", &bindings.values), ("identifiers", &bindings.identifiers)] {
        let Some(name) = names.difference(&used).next() else { continue };
        let name_prefix = tokens.array_windows().find_map(|window| match window {
            [Token::Code(prefix), Token::Code(":"), Token::Code(suffix)] if suffix == name => Some(prefix),
            _ => None,
        });
        if let Some(prefix) = name_prefix.filter(|_| has_identifiers) {
            let cause = format!("`{prefix}:{name}` has a placeholder inside a name");
            let entry = format!("identifiers: {{{name}: \"{prefix}…\"}}");
            let remedy = format!("write `:{name}` for the whole name, and add `{entry}`");
            return Err(ValidationError::new(cause).with_remedy(remedy));
        }
        let cause =
            format!("`{field}` has `{name}`, but the SQL has no `:{name}` outside its quotes and comments");
        return Err(ValidationError::new(cause));
    }
    Ok(())
}

/// Rejects a value from `bind` where the SQL needs an identifier.
pub fn check_value_positions(
    texts: &[&str],
    dialect: Dialect,
    bindings: &Bindings,
) -> Result<(), ValidationError> {
    for text in texts {
        let tokens = tokenize(text, dialect, |name| bindings.contains(name));
        for (index, token) in tokens.iter().enumerate() {
            if let Token::Placeholder(name) = token
                && bindings.values.contains(name)
                && expects_identifier(&tokens[..index], &tokens[index + 1..])
                // The source in Redshift's `copy … from` is a string.
                && !(dialect == Dialect::Redshift && contains_keyword(&tokens[..index], &["copy"]))
            {
                let cause =
                    format!("`:{name}` stands for a table or column name, but `bind` gives only values");
                let remedy = format!("move `{name}` to `identifiers`");
                return Err(ValidationError::new(cause).with_remedy(remedy));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Dialect::*, *};

    #[test]
    fn placeholders_are_found_only_in_code() {
        // Each case ends with the expected placeholder names. `:b` marks a position that must not be one.
        let cases = [
            (Postgres, "select :a::date, ':b''s :b', \":b\" -- :b\n/* /* :b */ :b */ x=:日", "a 日"),
            (Postgres, r"select '\', :a, E'\' :b', e'x''\' :b', $$ :b $$, $f$ $$ :b $f$, $1, :a", "a a"),
            (Postgres, "select xs[1:n], xs[:n], array[:a], x::text", "a"),
            (MySql, "select '\\' :b', `:b`, 1--:a # :b\n, @x := :a /* /* */ , :a; done:begin", "a a a"),
            (Spark, r"select r'\', :a, '\' :b', v:field", "a"),
            (Flink, r"select '\', :a, json_object('k':v)", "a"),
            (Postgres, "select :a, 'never closed :b \\", "a"),
        ];
        for (dialect, sql, expected) in cases {
            let tokens = tokenize(sql, dialect, |name| name == "a");
            assert_eq!(Vec::from_iter(iter_placeholders(&tokens)).join(" "), expected, "{sql}");
            assert_eq!(render(&tokens, |name| format!(":{name}")), sql);
        }
    }

    #[test]
    fn mutated_sql_round_trips_through_its_tokens() {
        let corpus = [
            r"select :a::date, 'b''s', E'\' :b', $f$ $$ :b $f$, xs[:n] /* /* :b */ */ -- :b",
            "set @x := :a; # :b\n`:b`",
        ];
        spyhop_fuzz_support::fuzz(&corpus, 5_000, |sql| {
            for dialect in [Postgres, MySql, Spark, Flink] {
                assert_eq!(render(&tokenize(sql, dialect, |_| true), |name| format!(":{name}")), sql);
            }
            check_bindings(&[sql], Postgres, &Bindings { values: ["a"].into(), ..Bindings::default() })
                .is_ok()
        });
    }

    #[test]
    fn statements_end_at_bare_semicolons() {
        let tokens = tokenize("select ';'; do $$ a; b $$;; -- done;", Postgres, |_| true);
        let texts: Vec<String> =
            split_statements(&tokens).map(|statement| render(statement, |_| String::new())).collect();
        assert_eq!(texts, ["select ';'", " do $$ a; b $$"]);
    }

    fn get_binding_error(sql: &str, bindings: &Bindings) -> String {
        check_bindings(&[sql], Postgres, bindings).unwrap_err().to_string()
    }

    #[test]
    fn values_and_placeholders_must_pair_up() {
        let day = Bindings { values: ["day"].into(), ..Bindings::default() };
        assert_eq!(check_bindings(&["select 1", "select :day"], Postgres, &day), Ok(()));
        assert!(get_binding_error("select ':day'", &day).contains("outside its quotes"));
        assert!(get_binding_error("select :day, :dya", &day).contains("no `dya`"));
    }

    #[test]
    fn identifiers_and_placeholders_must_pair_up() {
        let bindings = Bindings { values: ["day"].into(), identifiers: ["t"].into() };
        assert_eq!(check_bindings(&["select :day from s.:t"], Postgres, &bindings), Ok(()));
        for (sql, expected) in [
            ("select :day from \":t\"", "`identifiers` has `t`, but"),
            ("select :day from :t join :u", "`identifiers` has no `u`"),
            ("select :day from events_:t", "`events_:t` has a placeholder inside a name"),
        ] {
            assert!(get_binding_error(sql, &bindings).contains(expected), "{sql}");
        }
        let in_both = Bindings { values: ["t"].into(), identifiers: ["t"].into() };
        assert!(get_binding_error("select :t", &in_both).contains("in both"));
    }

    #[test]
    fn a_value_is_rejected_only_where_a_name_is_needed() {
        let bindings = Bindings { values: ["x"].into(), ..Bindings::default() };
        let identifier_cases = [
            "create temp TABLE :x (id int)",
            "select count(*) from (select trim(a) from :x) as t",
            "select 1 from s.:x",
            "select :x.a",
            "drop table if exists :x",
            "select a from t order by :x desc",
            "select a from t group by :x",
        ];
        let values = [
            "select extract(year from :x), trim(both f(a) from :x), substring(a from :x)",
            "select a is distinct from :x from t where a = :x limit :x",
            "select a from t order by :x <-> a",
            "create user u identified by :x",
        ];
        for sql in identifier_cases {
            let error = check_value_positions(&[sql], Postgres, &bindings).expect_err(sql);
            assert!(error.to_string().contains("move `x` to `identifiers`"), "{sql}: {error}");
        }
        for sql in values {
            assert_eq!(check_value_positions(&[sql], Postgres, &bindings), Ok(()), "{sql}");
        }
    }

    #[test]
    fn a_quoted_identifier_is_one_token() {
        for dialect in [Postgres, MySql] {
            for name in ["a\"; drop table t; --", "a`; drop table t; #", "a\\", "s.t :x"] {
                let quoted = quote_identifier(name, dialect).unwrap();
                assert_eq!(tokenize(&quoted, dialect, |_| true), [Token::Code(&quoted)]);
            }
            assert_eq!(quote_identifier("", dialect), Err("is empty"));
            assert_eq!(quote_identifier("a\0b", dialect), Err("has a NUL character"));
        }
    }
}
