//! Tests `sql` tasks against real PostgreSQL and MariaDB servers.

mod polls;
mod results;
mod sessions;

use super::{get_example_path, interrupt_run, require_env};
use crate::workers::{HOSTILE, assert_failed, get_output, read_log, run_workflow};
use serde_json::{Value, json};
use spyhop_e2e::{Host, wait_until};

fn get_url(database: &str) -> String {
    require_env(&format!("SPYHOP_TEST_{}", database.to_uppercase()))
}

fn create_host(database: &str) -> Host {
    let host = Host::embedded();
    let url = get_url(database);
    for name in ["db", &format!("{database}-url")] {
        host.run_with_input(&["secret", "set", name], &url).assert_exit_code(0);
    }
    host.run_with_input(&["secret", "set", "wrong"], &url.replace("pass-for-tests", "not-the-password"))
        .assert_exit_code(0);
    host
}

/// Returns a workflow with a task for each (name, query, `bind`). A task named `denied` uses a wrong password.
fn build_workflow(tasks: &[(&str, Value, Value)]) -> String {
    let task = |(name, query, bind): &(&str, Value, Value)| {
        let secret = if *name == "denied" { "wrong" } else { "db" };
        (name.to_string(), json!({"sql": {"connection": {"secret": secret}, "query": query, "bind": bind}}))
    };
    json!({"params": {"v": "none"}, "tasks": Value::Object(tasks.iter().map(task).collect())}).to_string()
}

/// Runs a `sql` task for each entry of `tasks`, for midnight of 2027-01-05 in `zone`.
fn run_tasks(host: &Host, zone: &str, mut tasks: Value) -> Value {
    for task in tasks.as_object_mut().unwrap().values_mut() {
        task.as_object_mut().unwrap().entry("connection").or_insert(json!({"secret": "db"}));
        *task = json!({"sql": task.take()});
    }
    let workflow = json!({"timezone": zone, "params": {"hostile": ""}, "tasks": tasks});
    run_workflow(
        host,
        &workflow.to_string(),
        &["--time", "2027-01-05 00:00", "--param", &format!("hostile={HOSTILE}")],
    )
}

/// Checks what both databases share. `sleep_query` runs for minutes, and `count_query` returns as `n` how many of those
/// are running.
fn check_common_behavior(database: &str, sleep_query: &str, count_query: &str) -> Host {
    let host = create_host(database);
    let hostile = format!("region={HOSTILE}");
    for _ in 0..2 {
        let status =
            host.run_json(&["run", &get_example_path(&format!("{database}.yaml")), "--param", &hostile]);
        assert_eq!(status["tasks"]["total"]["outputs"], json!({"region": HOSTILE, "total": "42.50"}));
        assert_eq!(get_output(&status, "archive", "amount"), "[19.99,22.51]");
    }
    let no_bindings = || json!({});
    let tasks = [
        (
            "session",
            json!([
                "create temporary table t (n int)",
                "insert into t values (7), (8); select min (n) as n from t",
                "drop table t"
            ]),
            no_bindings(),
        ),
        ("broken", json!(["select 1", "select * from no_such_table"]), no_bindings()),
        ("denied", json!("select 1"), no_bindings()),
        ("open", json!("begin; insert into spyhop_sales (region) values ('open')"), no_bindings()),
    ];
    let status = run_workflow(&host, &build_workflow(&tasks), &[]);
    assert_eq!(get_output(&status, "session", "n"), "7");
    assert_failed(&status, "broken", "failed in query 2 of 2");
    assert_failed(&status, "broken", "no_such_table");
    assert_failed(&status, "denied", "could not connect");
    assert_failed(&status, "open", "left a transaction open");
    assert!(!(status.to_string() + &read_log(&host, &status, "denied")).contains("not-the-password"));

    let count_running = || {
        get_output(
            &run_workflow(&host, &build_workflow(&[("a", json!(count_query), no_bindings())]), &[]),
            "a",
            "n",
        )
        .to_owned()
    };
    host.write("slow.yaml", &build_workflow(&[("a", json!(sleep_query), no_bindings())]));
    let slow_run = host.spawn(&["run", "slow.yaml", "--json"]);
    wait_until("the query to run", || count_running() == "1");
    assert!(read_log(&host, &interrupt_run(slow_run), "a").contains("Cancelled the query"));
    wait_until("the query to end", || count_running() == "0");
    host
}

/// Asserts the outputs of `select {columns}`, without a bind parameter and with one, which selects MySQL's binary protocol.
#[track_caller]
fn assert_columns(host: &Host, columns: &str, expected: Value) {
    let tasks = [
        ("text", json!(format!("select {columns}")), json!({})),
        (
            "binary",
            json!(format!("select {columns} from (select 1 as one) as t where one = :one")),
            json!({"one": 1}),
        ),
    ];
    let status = run_workflow(host, &build_workflow(&tasks), &[]);
    for task in ["text", "binary"] {
        assert_eq!(status["tasks"][task]["outputs"], expected, "{status:#}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/engines"]
fn postgres() {
    let count_query = "select count(*) as n from pg_stat_activity where wait_event = 'PgSleep'";
    let host = check_common_behavior("postgres", "select pg_sleep(900)", count_query);
    assert_columns(
        &host,
        "1.50 as n, true as b, null as z, date '2027-01-02' as d, interval '1 day' as i, array[1, 2] as a, \
         '{\"k\": 1}'::jsonb as j, timestamptz '2027-01-02 03:04:05+01' as t, '\\x00ff'::bytea as x, 'ab'::char(3) as c, pg_sleep(0) as v",
        json!({"n": "1.50", "b": "true", "z": "", "d": "2027-01-02", "i": "1 day", "a": "{1,2}", "j": "{\"k\": 1}",
               "t": "2027-01-02 02:04:05+00", "x": "\\x00ff", "c": "ab ", "v": ""}),
    );
    let procedure = "create type pg_temp.mood as enum ('sad', 'ok'); \
        create procedure pg_temp.next(d date, m pg_temp.mood, c char(3), inout e date, inout n pg_temp.mood) \
        language plpgsql as $$ begin e := d + length(c); n := m; end $$";
    let tasks = [
        (
            "call",
            json!([procedure, "call pg_temp.next(:d, :m, :c, null, null)"]),
            json!({"d": "2027-01-02", "m": "ok", "c": "abc"}),
        ),
        ("any", json!("select concat(:v, :v) as v limit :n"), json!({"v": "x", "n": 1})),
        ("typed", json!("select current_date = :d"), json!({"d": "soon"})),
        ("many", json!("select n from generate_series(1, 300000) as n"), json!({})),
    ];
    let status = run_workflow(&host, &build_workflow(&tasks), &[]);
    assert_eq!(["e", "n"].map(|name| get_output(&status, "call", name)), ["2027-01-05", "ok"]);
    assert_eq!(get_output(&status, "any", "v"), "xx");
    assert!(read_log(&host, &status, "many").contains("rows: 300000"));
    assert_failed(&status, "typed", "invalid input syntax for type date");

    // After SIGKILL nothing cancels the query, so the server must detect the disconnection. `check_common_behavior`
    // wrote slow.yaml.
    let count_running = || {
        get_output(
            &run_workflow(&host, &build_workflow(&[("a", json!(count_query), json!({}))]), &[]),
            "a",
            "n",
        )
        .to_owned()
    };
    let slow_run = host.spawn(&["run", "slow.yaml"]);
    wait_until("the query to run", || count_running() == "1");
    slow_run.send_signal("KILL");
    wait_until("the query to end", || count_running() == "0");
}

#[test]
#[ignore = "needs MariaDB: run tests/engines"]
fn mariadb() {
    let count_query =
        "select count(*) as n from information_schema.processlist where info like 'select benchmark%'";
    let host = check_common_behavior("mariadb", "select benchmark(1e12, md5('busy'))", count_query);
    assert_columns(
        &host,
        "1.50 as n, -3 as i, 18446744073709551615 as u, 0.5e0 as f, null as z, date '2027-01-02' as d, \
         timestamp '2027-01-02 03:04:05' as t, timestamp '2027-01-02 03:04:05.60' as m, time '-01:02:03' as h, x'00ff' as x, 0 || 1 as o",
        json!({"n": "1.50", "i": "-3", "u": "18446744073709551615", "f": "0.5", "z": "", "d": "2027-01-02",
               "t": "2027-01-02 03:04:05", "m": "2027-01-02 03:04:05.60", "h": "-01:02:03", "x": "0x00FF", "o": "1"}),
    );
    let procedure =
        "create or replace procedure next_day(d date) begin set @n = 1; select d + interval @n day as e; end";
    let status = run_workflow(
        &host,
        &build_workflow(&[("call", json!([procedure, "call next_day(:d)"]), json!({"d": "2027-01-02"}))]),
        &[],
    );
    assert_eq!(get_output(&status, "call", "e"), "2027-01-03");
}
