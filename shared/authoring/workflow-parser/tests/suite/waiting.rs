//! Sensors, callbacks, the `job` kind, and the `time` of an event trigger.

use crate::{compile_valid, diagnostics::assert_diagnostics};
use serde_json::json;
use spyhop_task_kinds::{Job, TaskKind, WaitMode};
use spyhop_workflow_model::{Action, Condition, S3Wait, Task};
use spyhop_workflow_parser::build_schema;
use std::time::Duration;

fn get_job(task: &Task) -> &Job {
    let Action::Work { job, .. } = &task.action else { panic!("{task:?} is not work") };
    job
}

fn get_condition(task: &Task) -> &Condition {
    let Action::WaitFor(condition) = &task.action else { panic!("{task:?} is not a `wait_for`") };
    condition
}

fn build_s3_condition(url: &str, group: &str, poll: Duration) -> Condition {
    Condition::S3(S3Wait { url: url.into(), group: group.into(), poll })
}

#[test]
fn every_wait_mode_is_read_from_a_flow_mapping() {
    let workflow = compile_valid(
        r#"tasks:
  landed:  {wait_for: {s3: "s3://partner/{{ date }}/_SUCCESS"}, timeout: 6h}
  ready:   {shell: ./check, poll: 5m, timeout: 6h}         # exit status 75 means "not yet"
  signed:  {shell: ./request "$SPYHOP_CALLBACK", callback: true, timeout: 2d}
  clean:   {needs: landed, glue: {job: clean-orders, arguments: {--day: "{{ date }}"}}}
  count:   {needs: clean, athena: {query: "select count(*) n from orders where day = :day", bind: {day: "{{ date }}"}}}
  export:  {job: {start: ./start, check: ./check, cancel: ./cancel}, poll: 1m}"#,
    );
    let get_task = |name| &workflow.tasks[workflow.find_task_index(name).unwrap()];
    let [landed, ready, signed, clean, export] =
        ["landed", "ready", "signed", "clean", "export"].map(get_task);
    assert_eq!(
        [landed, ready, signed, clean, export].map(Task::get_wait_mode),
        [WaitMode::Sensor, WaitMode::Sensor, WaitMode::Callback, WaitMode::Job, WaitMode::Job].map(Some)
    );
    let expected = build_s3_condition("s3://partner/{{ date }}/_SUCCESS", "default", Duration::from_mins(1));
    assert_eq!(get_condition(landed), &expected);
    assert_eq!(get_job(ready).poll, Some(Duration::from_mins(5)));
    assert_eq!(get_job(signed).literal["script"], r#"./request "$SPYHOP_CALLBACK""#);
    assert_eq!(get_job(export).kind, TaskKind::Job);
    assert_eq!(
        json!(get_job(export).literal),
        json!({"start": "./start", "check": "./check", "cancel": "./cancel"})
    );
}

#[test]
fn until_reads_its_own_outputs_and_polls_every_minute_by_default() {
    let workflow = compile_valid(
        r#"params: {minimum: 1}
tasks:
  request: {http: {url: "http://h"}, until: "status == 200 and 'done' in body"}
  query: {sql: {connection: c, query: q}, until: "{{ n >= params.minimum and event != 'none' }}", poll: 1s}"#,
    );
    let [request, query] = &workflow.tasks[..] else { panic!() };
    assert_eq!(
        [request, query].map(|task| get_job(task).poll),
        [60, 1].map(|seconds| Some(Duration::from_secs(seconds)))
    );
    assert_eq!(query.until.as_deref(), Some("n >= params.minimum and event != 'none'"));
}

#[test]
fn an_s3_wait_inherits_only_worker_and_retry() {
    let workflow = compile_valid(
        r#"params: {url: ""}
defaults: {worker: lake, retry: 2, timeout: 5m, pool: p, env: {A: a}}
tasks:
  inherited: {wait_for: {s3: "{{ params.url }}"}}
  nested: {wait_for: {all: [other, {any: [{s3: "s3://lake/*"}, {until: "06:00"}]}]}, worker: big, poll: 24h, retry: 1}
  unpolled: {wait_for: {until: "{{ time | shift(hours=1) }}"}}
  reader: {needs: inherited, for_each: tasks.inherited.outputs.matches | fromjson, shell: x}"#,
    );
    let [inherited, nested, unpolled, _] = &workflow.tasks[..] else { panic!() };
    assert_eq!(
        [inherited, nested, unpolled].map(|task| (task.worker_group(), task.retry.times)),
        [(Some("lake"), 2), (Some("big"), 1), (None, 0)]
    );
    assert_eq!((inherited.timeout, &inherited.pool), (Some(Duration::from_hours(24)), &None));
    let Condition::All(parts) = get_condition(nested) else { panic!() };
    let s3 = build_s3_condition("s3://lake/*", "big", Duration::from_hours(24));
    assert_eq!(parts[1], Condition::Any(vec![s3, Condition::Until("06:00".into())]));
}

/// A version's id is the digest of its JSON, so a new default key would change every id.
#[test]
fn unused_keys_are_not_serialized() {
    let workflow =
        json!(compile_valid("triggers: {event: {source: [a]}}\ntasks: {t: {shell: x, callback: false}}"));
    assert_eq!(workflow["triggers"], json!([{"on": {"event": {"source": ["a"]}}, "params": {}}]));
    let job = json!({"kind": "shell", "literal": {"script": "x"}});
    assert_eq!(
        workflow["tasks"],
        json!([{"name": "t", "action": {"work": {"group": "default", "job": job}}}])
    );
}

#[test]
fn the_schema_has_the_conditions_and_the_job_kind() {
    let definitions = &build_schema()["definitions"];
    let expected = ["workflow", "s3", "until", "all", "any"].map(|key| json!({"required": [key]}));
    assert_eq!(definitions["wait_for"]["oneOf"], json!(expected));
    assert_eq!(definitions["task"]["properties"]["job"]["required"], json!(["start", "check"]));
}

#[test]
#[rustfmt::skip]
fn task_errors_are_reported() {
    // Columns: the task's keys, the text that the error points at, part of its cause, and part of its help.
    assert_diagnostics(|keys| format!("tasks:\n  t:\n    {}", keys.replace("; ", "\n    ")), &[
        ["shell: x; poll: 500ms", "500ms", "expected a duration from 1s to 24h", "`timeout`"],
        ["shell: x; poll: 25h", "25h", "expected a duration from 1s to 24h", "`timeout`"],
        ["lambda: {function: f}; poll: 1m", "poll", "no effect on a task of kind `lambda`", "`shell`"],
        ["approval: ok; poll: 1m", "poll", "no effect on a task of kind `approval`", "remove"],
        ["wait_for: v; poll: 1m", "poll", "without `s3`", "remove"],
        ["http: {url: u}; poll: 1m", "poll", "without `until`", "`until: status == 200`"],
        ["http: {url: u, until: status == 200}; poll: 1m", "until", "unknown key `until` in `http`", "under a task's name"],
        ["sql: {connection: c, query: q, until: n > 0}", "until", "unknown key `until` in `sql`", "under a task's name"],
        ["http: {url: u}; until: statsu == 200", "statsu", "has no output `statsu`", "did you mean `status`"],
        ["http: {url: u}; until: status == 200; when: status", "status", "unknown name", ""],
        ["sql: {connection: c, query: q}; until: n > params.minimum", "params.minimum", "not declared", ""],
        ["sql: {connection: c, query: q}; until: n is not none", "n is", "NULL is empty", "!= ''"],
        ["shell: x; until: n > 0", "until", "no effect on a task of kind `shell`", "status 75"],
        ["wait_for: v; until: '06:00'", "until", "no effect", "inside `wait_for`"],
        ["http: {url: u}; callback: true", "callback", "no effect", "`shell`, `python` or `container`"],
        ["shell: x; callback: true; poll: 1m", "poll", "together with `callback`", "keep one"],
        ["job: {start: x}", "{start", "needs `check`", "add"],
        ["job: {start: 'run {{ date }}', check: x}", "{{ date", "scripts are never templated", "$SPYHOP_DATE"],
        ["job: {start: [a, b], check: x}", "[a", "expected text", "quotes"],
        ["wait_for: {s3: lake/key}", "lake/key", "does not start with `s3://`", "`s3://BUCKET/KEY`"],
        ["wait_for: {s3: 'lake/{{ date }}'}", "'lake", "does not start with `s3://`", "`s3://BUCKET/KEY`"],
        ["wait_for: {s3: 's3://lake-*/key'}", "'s3", "invalid bucket name", "no wildcard"],
        ["wait_for: {s3: 's3://lake/in/'}", "'s3", "is a prefix", "`/*`"],
        ["wait_for: {s3: 's3://lake/{{ date }}/'}", "'s3", "is a prefix", "`/*`"],
        ["wait_for: {s3: 's3://lake/{{ dat }}'}", "dat", "unknown name", "did you mean `date`"],
        ["wait_for: {s3: 's3://lake/a', until: '06:00'}", "until", "together with `s3`", "keep one of the two, or list both under `any` or `all`"],
        ["wait_for: {s3: 's3://lake/a', window: today}", "window", "no effect beside `s3`", "`workflow`"],
        ["wait_for: {s3: 's3://lake/a', poll: 1m}", "poll", "unknown key", "under a task's name"],
        ["wait_for: {s3: 's3://lake/a'}; pool: p", "pool", "no effect", "`worker`, `poll` and `retry`"],
        ["wait_for: {until: '25:00'}", "'25", "`25:00` has no valid time of day", "23:59:59"],
        ["wait_for: {until: '06:00'}; worker: big", "worker", "no effect", "no worker runs it"],
    ]);
}

#[test]
#[rustfmt::skip]
fn trigger_time_errors_are_reported() {
    assert_diagnostics(|trigger| format!("triggers: {trigger}\ntasks: {{t: {{shell: x}}}}"), &[
        ["{after: v, time: '{{ date }}'}", "time", "no effect beside `after`", "remove"],
        ["{event: {source: [a]}, time: event.detail.day}", "event.detail", "is not a date or a time", "2027-01-02"],
        ["{event: {source: [a]}, time: '{{ run.id }}'}", "run.id", "no run yet", "`event`"],
    ]);
}
