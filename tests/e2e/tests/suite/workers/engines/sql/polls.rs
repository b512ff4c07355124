//! `sql` tasks with `until`.

use super::create_host;
use crate::workers::{assert_failed, get_output, run_workflow};
use serde_json::json;

fn assert_polling_behavior(database: &str) {
    let build_task = |query: &str, timeout: &str| {
        let sql = json!({"connection": {"secret": "db"}, "query": query});
        json!({"sql": sql, "until": "n > 0", "poll": "1s", "timeout": timeout})
    };
    let tasks = json!({
        "ready": build_task("select 2 as n, null as note", "1m"),
        "no_rows": build_task("select 2 as n limit 0", "3s"),
        "null_value": build_task("select null as n", "3s"),
        "several_rows": build_task("select 1 as n union all select 2", "1m"),
        "wrong_column": build_task("select 1 as m", "1m"),
    });
    let status = run_workflow(&create_host(database), &json!({"tasks": tasks}).to_string(), &[]);
    assert_eq!(get_output(&status, "ready", "n"), "2");
    assert_failed(&status, "no_rows", "timed out after 3s");
    assert_failed(&status, "null_value", "timed out after 3s");
    assert_failed(&status, "several_rows", "has no outputs for its `until`: the query returned 2 rows");
    assert_failed(&status, "wrong_column", "`n` is undefined");
}

#[test]
#[ignore = "needs PostgreSQL: run tests/engines"]
fn postgres_polls() {
    assert_polling_behavior("postgres");
}

#[test]
#[ignore = "needs MariaDB: run tests/engines"]
fn mariadb_polls() {
    assert_polling_behavior("mariadb");
}
