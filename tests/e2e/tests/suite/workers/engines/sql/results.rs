//! `fetch`, `identifiers`, notices and transactions.

use super::{create_host, run_tasks};
use crate::workers::{INJECTION_VALUE, assert_failed, get_output, read_log, run_workflow};
use serde_json::json;
use spyhop_e2e::Host;

const THREE_ROWS_QUERY: &str = "select 1 as id union all select 2 union all select 3";

fn assert_fetch_modes(host: &Host, many_rows_query: &str) {
    let columns = "select 1.50 as n, 0.5e0 as f, '7' as s, date '2027-01-02' as d, 123456789012345678901 as big \
                   union all select null, null, 'a\"b', null, 1";
    let status = run_tasks(
        host,
        "UTC",
        json!({
            "all": {"query": THREE_ROWS_QUERY, "fetch": "all"},
            "first": {"query": THREE_ROWS_QUERY, "fetch": "first"},
            "unspecified": {"query": THREE_ROWS_QUERY},
            "text": {"query": columns, "fetch": "all"},
            "bound": {"query": format!("select * from ({columns}) as t where 1 = :one"), "bind": {"one": 1}, "fetch": "all"},
            "empty": {"query": "select 9 as id; select 1 as id limit 0", "fetch": "all"},
            "stale": {"query": "select 9 as id; select 1 as id limit 0"},
            "duplicate": {"query": "select 1 as id, 2 as id, 3 as other"},
            "large": {"query": many_rows_query, "fetch": "all"},
            "replaced": {"query": [many_rows_query, THREE_ROWS_QUERY], "fetch": "all"},
        }),
    );
    let typed = json!({"n": "[1.50,null]", "f": "[0.5,null]", "s": r#"["7","a\"b"]"#, "d": r#"["2027-01-02",null]"#,
                       "big": r#"["123456789012345678901",1]"#});
    for (task, expected) in [
        ("all", json!({"id": "[1,2,3]"})),
        ("first", json!({"id": "1"})),
        ("unspecified", json!({})),
        ("text", typed.clone()),
        ("bound", typed),
        ("empty", json!({"id": "[]"})),
        ("stale", json!({})),
        ("duplicate", json!({"other": "3"})),
        ("replaced", json!({"id": "[1,2,3]"})),
    ] {
        assert_eq!(status["tasks"][task]["state"], "succeeded", "{task}: {status:#}");
        assert_eq!(status["tasks"][task].get("outputs").unwrap_or(&json!({})), &expected, "{task}");
    }
    assert_failed(&status, "large", "the 30000 rows of `fetch: all` make more than 64 KiB");
    let unspecified = read_log(host, &status, "unspecified");
    assert!(
        ["3 rows", "`fetch: all`", "`fetch: first`"].iter().all(|text| unspecified.contains(text)),
        "{unspecified}"
    );
}

fn assert_several_rows_need_fetch(host: &Host) {
    let build_reader = |source: &str| {
        let env = json!({"IDS": format!("{{{{ tasks.{source}.outputs.id }}}}")});
        json!({"needs": source, "env": env, "shell": "echo \"ids=$IDS\""})
    };
    let tasks = json!({
        "unspecified": {"sql": {"connection": {"secret": "db"}, "query": THREE_ROWS_QUERY}},
        "all": {"sql": {"connection": {"secret": "db"}, "query": THREE_ROWS_QUERY, "fetch": "all"}},
        "read_unspecified": build_reader("unspecified"),
        "read_all": build_reader("all"),
    });
    let status = run_workflow(host, &json!({"tasks": tasks}).to_string(), &[]);
    assert_failed(&status, "read_unspecified", "`fetch: all`");
    assert_failed(&status, "read_unspecified", "`fetch: first`");
    assert!(read_log(host, &status, "read_all").contains("ids=[1,2,3]"));
}

fn assert_identifiers_are_quoted(host: &Host) {
    let list_tables = "select table_name from information_schema.columns where column_name = :column";
    let column = "a\"b`c'; drop -- :v ? \\ 日本";
    let query = [
        "drop table if exists :table; create table :table (:name text)",
        "insert into :table (:name) values (:value)",
        &format!("select t.:name as value, ({list_tables}) as name from :table as t; drop table :table"),
    ];
    let status = run_tasks(
        host,
        "UTC",
        json!({
            "dated": {
                "query": query,
                "identifiers": {"table": "events_{{ date | strftime('%Y%m%d') }}", "name": column},
                "bind": {"value": "{{ params.hostile }}", "column": column},
            },
            "blank": {"query": "select 1 as :name", "identifiers": {"name": "{{ '' }}"}},
            "long": {"query": "create temporary table :name (n int)", "identifiers": {"name": "x".repeat(65)}},
        }),
    );
    assert_eq!(
        ["name", "value"].map(|name| get_output(&status, "dated", name)),
        ["events_20270105", INJECTION_VALUE]
    );
    assert_failed(&status, "blank", "`name` in `identifiers` is empty");
    assert_failed(&status, "long", &"x".repeat(65));
}

fn assert_open_transactions_fail(host: &Host) {
    let status = run_tasks(
        host,
        "UTC",
        json!({"read": {"query": "begin; select 1"}, "committed": {"query": "begin; select 1 as n; commit"}}),
    );
    assert_failed(&status, "read", "left a transaction open");
    assert_eq!(get_output(&status, "committed", "n"), "1");
}

#[test]
#[ignore = "needs PostgreSQL: run tests/engines"]
fn postgres_results() {
    let host = create_host("postgres");
    assert_fetch_modes(&host, "select generate_series(1, 30000) as id");
    assert_several_rows_need_fetch(&host);
    assert_identifiers_are_quoted(&host);
    assert_open_transactions_fail(&host);
    let notices = "do $$ begin raise notice 'moved 12 rows'; raise warning '3 rows skipped' using hint = 'see rejects'; end $$";
    let status = run_tasks(
        &host,
        "UTC",
        json!({
            "notices": {"query": notices},
            "failing": {"query": "do $$ begin raise notice 'before the error'; raise exception 'stop'; end $$"},
            "typed": {"query": "select true as b, '{\"k\": [1]}'::jsonb as j, 'NaN'::float8 as f", "fetch": "all"},
            "untyped": {"query": "begin; select concat(:v, 1); commit", "bind": {"v": "x"}},
            "copy": {"query": "copy (select 1) to stdout"},
        }),
    );
    let lines = read_log(&host, &status, "notices");
    assert!(lines.contains("NOTICE: moved 12 rows\nWARNING: 3 rows skipped; see rejects\n"), "{lines}");
    assert!(read_log(&host, &status, "failing").contains("NOTICE: before the error"));
    assert_eq!(
        status["tasks"]["typed"]["outputs"],
        json!({"b": "[true]", "j": "[{\"k\": [1]}]", "f": "[\"NaN\"]"})
    );
    assert_failed(&status, "untyped", "as in `:name::text`");
    assert_failed(&status, "copy", "run `psql`");
}

#[test]
#[ignore = "needs MariaDB: run tests/engines"]
fn mariadb_results() {
    let host = create_host("mariadb");
    assert_fetch_modes(&host, "select seq as id from seq_1_to_30000");
    assert_identifiers_are_quoted(&host);
    assert_open_transactions_fail(&host);
    let table = "create temporary table t (n int primary key); insert ignore into t values (1), (1)";
    let status = run_tasks(
        &host,
        "UTC",
        json!({
            "warnings": {"query": format!("{table}; drop table if exists absent; select n from t")},
            "counted": {"query": format!("{table}; select row_count() as n")},
            "compound": {"query": "begin not atomic select 1; select * from no_such_table; end"},
        }),
    );
    let lines = read_log(&host, &status, "warnings");
    for expected in
        ["WARNING: Duplicate entry '1' for key 'PRIMARY' (code 1062)", "NOTE: Unknown table 'shop.absent'"]
    {
        assert!(lines.contains(expected), "{lines}");
    }
    assert_eq!(get_output(&status, "counted", "n"), "1");
    assert_failed(&status, "compound", "no_such_table");
}
