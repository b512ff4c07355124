//! Builds the statements of `athena` and `redshift`. Values become escaped string literals, because neither service
//! takes parameters in every statement: not in Athena's DDL, nor in Redshift's `copy`.

use crate::ValidationError;
use crate::sql::{self, Dialect, Token};
use std::collections::BTreeMap;

/// Returns the dialect in which Athena parses `query`. The default is Hive, whose literals are also safe in Trino.
pub fn detect_athena_dialect(query: &[impl AsRef<str>]) -> Dialect {
    const QUERY_KEYWORDS: &[&str] = &["(", "select", "table", "values", "with"];
    const OTHER_TRINO_KEYWORDS: &[&str] = &[
        "delete", "execute", "explain", "insert", "merge", "optimize", "prepare", "unload", "update",
        "using", "vacuum",
    ];
    let tokens = query.iter().flat_map(|text| sql::tokenize(text.as_ref(), Dialect::Trino, |_| true));
    let words = Vec::from_iter(tokens.filter(|token| !matches!(token, Token::Blank(_) | Token::Semicolon)));
    let is_trino = match &words[..] {
        [first, ..] if first.is_keyword(&["create"]) => words
            .array_windows()
            .any(|[word, next]| word.is_keyword(&["as"]) && next.is_keyword(QUERY_KEYWORDS)),
        [first, second, ..] if first.is_keyword(&["drop"]) => second.is_keyword(&["view"]),
        [first, ..] => first.is_keyword(QUERY_KEYWORDS) || first.is_keyword(OTHER_TRINO_KEYWORDS),
        [] => false,
    };
    if is_trino { Dialect::Trino } else { Dialect::Hive }
}

pub fn count_statements(query: &[impl AsRef<str>], dialect: Dialect) -> usize {
    let count = |text: &str| sql::split_statements(&sql::tokenize(text, dialect, |_| true)).count();
    query.iter().map(|text| count(text.as_ref())).sum()
}

/// Returns each statement of `query`, with its placeholders replaced from `bind` and `identifiers`.
pub fn render_statements(
    query: &[String],
    dialect: Dialect,
    bind: &BTreeMap<String, String>,
    identifiers: &BTreeMap<String, String>,
) -> Result<Vec<String>, ValidationError> {
    let values = bind.iter().map(|(name, value)| ("bind", name, quote_literal(value, dialect)));
    let names =
        identifiers.iter().map(|(name, value)| ("identifiers", name, sql::quote_identifier(value, dialect)));
    let mut replacements = BTreeMap::new();
    for (field, name, quoted) in values.chain(names) {
        let quoted =
            quoted.map_err(|cause| ValidationError::new(format!("`{name}` in `{field}` {cause}")))?;
        replacements.insert(name.as_str(), quoted);
    }
    let substitute = |name: &str| replacements.get(name).cloned().unwrap_or_else(|| format!(":{name}"));
    let mut statements = Vec::new();
    for text in query {
        let tokens = sql::tokenize(text, dialect, |name| replacements.contains_key(name));
        statements.extend(
            sql::split_statements(&tokens).map(|tokens| sql::render(tokens, substitute).trim().to_owned()),
        );
    }
    Ok(statements)
}

/// An error reads as a clause that follows the value's name.
fn quote_literal(value: &str, dialect: Dialect) -> Result<String, &'static str> {
    match dialect {
        _ if value.contains('\0') => Err("has a NUL character"),
        // Athena does not document how its DDL escapes them.
        Dialect::Hive if value.contains(['\'', '\\']) => {
            Err("has a single quote or a backslash, which cannot be bound in Athena's DDL")
        }
        Dialect::Redshift => Ok(format!("'{}'", value.replace('\\', r"\\").replace('\'', "''"))),
        _ => Ok(format!("'{}'", value.replace('\'', "''"))),
    }
}

#[cfg(test)]
mod tests {
    use super::{Dialect::*, *};

    fn render_query(query: &str, dialect: Dialect, value: &str) -> Result<Vec<String>, String> {
        let [bind, identifiers] =
            [("v", value), ("t", "a\"`b")].map(|(name, text)| BTreeMap::from([(name.into(), text.into())]));
        render_statements(&[query.into()], dialect, &bind, &identifiers).map_err(|error| error.to_string())
    }

    #[test]
    fn values_and_identifiers_are_quoted_for_the_dialect() {
        let value = r"\'; --";
        assert_eq!(
            render_query("select :v, ':v' from :t;", Trino, value).unwrap(),
            [r#"select '\''; --', ':v' from "a""`b""#]
        );
        assert_eq!(
            render_query(r"select '\' :v'; select :v::text from :t", Redshift, value).unwrap(),
            [r"select '\' :v'", r#"select '\\''; --'::text from "a""`b""#]
        );
        let ddl = "alter table :t add partition (day = :v)";
        assert_eq!(render_query(ddl, Hive, "7").unwrap(), ["alter table `a\"``b` add partition (day = '7')"]);
        assert_eq!(
            render_query(ddl, Hive, value).unwrap_err(),
            "`v` in `bind` has a single quote or a backslash, which cannot be bound in Athena's DDL"
        );
    }

    #[test]
    fn athena_parses_queries_as_trino_and_other_statements_as_hive() {
        for query in [
            "/* c */ SELECT 1",
            "(select 1)",
            "create table t with (format = 'ORC') as select 1",
            "drop view v",
        ] {
            assert_eq!(detect_athena_dialect(&[query]), Trino, "{query}");
        }
        for query in
            ["create external table t (a int) stored as parquet", "drop table t", "msck repair table t"]
        {
            assert_eq!(detect_athena_dialect(&[query]), Hive, "{query}");
        }
    }
}
