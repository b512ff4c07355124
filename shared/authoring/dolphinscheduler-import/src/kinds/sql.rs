//! Translates SQL tasks.

use super::statements::SqlTranslator;
use crate::source::{LenientJson, Param, Task};
use crate::yaml::{Map, Node};
use crate::{Result, scope::Scope};
use spyhop_task_kinds::sql::Dialect;

/// The keys of `taskParams` that are not reported as "not imported", separated by spaces.
pub const KNOWN_KEYS: &str = "type datasource sql sqlType preStatements postStatements displayRows limit segmentSeparator \
    sqlDelimiter showType groupId";

pub fn translate_sql(scope: &mut Scope, task: &Task) -> Result<Map> {
    let params = &task.params;
    let dialect = match params.get_enum("type").as_str() {
        "POSTGRESQL" | "REDSHIFT" | "" => Dialect::Postgres,
        "MYSQL" | "DORIS" | "STARROCKS" | "OCEANBASE" => Dialect::MySql,
        other => {
            return Err(format!(
                "`sql` supports PostgreSQL and MySQL, not {other}; run its client in `shell`"
            ));
        }
    };
    let separator = params.get_text("segmentSeparator") + &params.get_text("sqlDelimiter");
    let mut statements = params.get_texts("preStatements");
    match separator.trim() {
        "" | ";" => statements.push(params.get_text("sql")),
        _ => statements.extend(params.get_text("sql").split(&separator).map(String::from)),
    }
    statements.extend(params.get_texts("postStatements"));
    let mut translator = SqlTranslator::new(dialect);
    let mut query = Vec::new();
    for sql in statements.iter().filter(|sql| !sql.trim().is_empty()) {
        query.push(Node::from(translator.translate_sql(scope, sql)?));
    }
    if query.is_empty() {
        return Err("it has no SQL".into());
    }
    let fetch = choose_fetch(scope, task);
    let source = params.get_text("datasource");
    let prefix = if source.starts_with(char::is_alphabetic) { "" } else { "datasource-" };
    let description = format!("the `postgres://` or `mysql://` URL of data source `{source}`");
    let secret = scope.require_secret(&format!("{prefix}{source}"), &description);
    let mut sql = Map::from_entry("connection", Map::from_entry("secret", secret));
    sql.set("query", if query.len() == 1 { query.remove(0) } else { query.into() });
    sql.set_unless_empty("bind", translator.bind.into_map());
    sql.set_unless_empty("identifiers", translator.identifiers.into_map());
    sql.set_unless_empty("fetch", fetch.unwrap_or_default());
    Ok(Map::from_entry("sql", Node::BlockMap(sql)))
}

/// Returns the value of `fetch`, or `None` if `task` has no outputs. In DolphinScheduler, a LIST output takes a column
/// of every row, and any other takes one row's value.
fn choose_fetch(scope: &mut Scope, task: &Task) -> Option<&'static str> {
    task.outputs().next()?;
    // 1 is a non-query statement, whose output in DolphinScheduler is the changed row count.
    if task.params.get_text("sqlType") == "1" {
        scope.add_manual_step(
            "its outputs are now result columns, not the changed row count; select that count",
        );
    } else if !task.params.get_list("postStatements").is_empty() {
        scope.add_difference("its outputs come from the last statement with a result, even a post-statement");
    }
    if task.outputs().all(|output| output.data_type != "LIST") {
        return Some("first");
    }
    for Param { name, .. } in task.outputs().filter(|output| output.data_type != "LIST") {
        let remedy = "select it in a separate task";
        scope.add_manual_step(format!("`fetch: all` makes its output `{name}` a JSON list too; {remedy}"));
    }
    Some("all")
}
