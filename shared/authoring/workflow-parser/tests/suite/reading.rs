//! Valid files, and exactly what they compile to.

use crate::compile_valid;
use serde_json::{Value, json};
use spyhop_task_kinds::Job;
use spyhop_workflow_model::{Action, Condition, Event, ForEach, Overlap, Retry, Task, TriggerSource, Window};
use spyhop_workflow_parser::compile_source;
use std::time::Duration;

fn get_job(task: &Task) -> &Job {
    let Action::Work { job, .. } = &task.action else { panic!("{task:?} is not work") };
    job
}

/// A task with every option at its default.
fn build_default_task(name: &str, action: spyhop_workflow_model::Action) -> Task {
    serde_json::from_value(serde_json::json!({"name": name, "action": action})).unwrap()
}

#[test]
fn text_stays_as_written() {
    let workflow = compile_valid(
        "tasks:\n  no:\n    env: {A: no, B: on, C: 0123, D: 1.10, E: 2027-01-02, F: 12:30, G: null, H: True, I: 1e3}\n    shell: true\n  1.10: {needs: no, shell: \"a\\tb\"}",
    );
    assert_eq!(
        json!(get_job(&workflow.tasks[0]).env),
        json!({"A": "no", "B": "on", "C": "0123", "D": "1.10", "E": "2027-01-02", "F": "12:30", "G": "null", "H": "True", "I": "1e3"})
    );
    assert_eq!(get_job(&workflow.tasks[0]).literal["script"], "true");
    assert_eq!((&*workflow.tasks[1].name, &workflow.tasks[1].needs), ("1.10", &vec![0]));
}

#[test]
fn a_parameter_default_is_typed_only_if_the_conversion_is_lossless() {
    for (written, expected) in [
        ("10", json!(10)),
        ("-1.5", json!(-1.5)),
        ("1.0", json!(1.0)),
        ("False", json!(false)),
        ("", Value::Null),
        ("'10'", json!("10")),
        ("!!str 10", json!("10")),
        ("0123", json!("0123")),
        ("1.10", json!("1.10")),
        ("1e3", json!("1e3")),
        ("no", json!("no")),
        ("2027-01-02", json!("2027-01-02")),
        ("123456789012345678901234", json!("123456789012345678901234")),
        ("[3.9, 3.10]", json!([3.9, "3.10"])),
    ] {
        let workflow = compile_valid(&format!("params:\n  p: {written}\ntasks: {{a: {{shell: x}}}}"));
        assert_eq!(workflow.params["p"], expected, "{written}");
    }
}

#[test]
fn boms_line_endings_and_document_markers_are_ignored() {
    let clean = "name: 销售\ntasks:\n  提取:\n    shell: |\n      if x; then\n      \techo 'a\tb'\n      fi\n  b:\n    needs: 提取\n    when: tasks.提取.state == 'succeeded'\n    shell: x\n";
    assert_eq!(get_job(&compile_valid(clean).tasks[0]).literal["script"], "if x; then\n\techo 'a\tb'\nfi\n");
    for variant in [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), format!("---\n{clean}---\n")] {
        assert_eq!(compile_valid(&variant), compile_valid(clean));
    }
}

#[test]
fn explicit_keys_override_merged_ones_and_earlier_override_later() {
    let merged = "x-a: &a {retry: 1, pool: p}\nx-b: &b {retry: 2, priority: 5, shell: old}\ntasks:\n  t: {shell: new, <<: [*a, *b]}";
    assert_eq!(
        compile_valid(merged),
        compile_valid("tasks: {t: {shell: new, retry: {times: 1}, pool: p, priority: 5}}")
    );
}

#[test]
fn tasks_are_sorted_topologically() {
    let workflow = compile_valid(
        "tasks:\n  end: {needs: [b, a, b], shell: x}\n  a: {shell: x}\n  b: {shell: x}\n  pick: {switch: [{when: '{{ true }}', then: b}, {then: a}]}",
    );
    let order: Vec<_> = workflow.tasks.iter().map(|task| (&*task.name, &task.needs[..])).collect();
    assert_eq!(order, [("pick", &[][..]), ("a", &[0]), ("b", &[0]), ("end", &[1, 2])]);
    assert_eq!(
        json!(workflow.tasks[0].action),
        json!({"switch": [{"when": "true", "then": [2]}, {"when": null, "then": [1]}]})
    );
}

#[test]
fn defaults_apply_to_worker_tasks_only() {
    let workflow = compile_valid(
        "defaults: {retry: {times: 2, delay: 30s, backoff: 2}, env: {A: a, B: b}, timeout: 5m, worker: big, pool: p, priority: 3}
tasks:
  merged: {shell: x, retry: 5, env: {B: {secret: s}}}
  cleared: {shell: x, retry: null, env: null, timeout: null, worker: null, pool: null}
  child: {workflow: other}
  waits: {wait_for: other}",
    );
    let [merged, cleared, child, waits] = &workflow.tasks[..] else { panic!() };
    assert_eq!(
        merged.retry,
        Retry { times: 5, delay: Duration::from_secs(30), backoff: 2.0, ..Retry::default() }
    );
    assert_eq!(json!(get_job(merged).env), json!({"A": "a", "B": {"secret": "s"}}));
    assert_eq!((merged.worker_group(), merged.pool.as_deref(), merged.priority), (Some("big"), Some("p"), 3));
    assert_eq!(merged.timeout, Some(Duration::from_secs(300)));
    assert_eq!(*cleared, compile_valid("tasks: {cleared: {shell: x, priority: 3}}").tasks[0]);
    assert_eq!(*child, build_default_task("child", child.action.clone()));
    assert_eq!(waits.timeout, Some(Duration::from_secs(86_400)));
}

#[test]
fn each_field_compiles_to_the_json_type_that_the_worker_expects() {
    let workflow = compile_valid(
        "tasks:
  a: {http: {url: {secret: u}, method: post, status: 404, headers: {N: 007}, json: {n: 1.5, zip: 0123, t: [true, null, {secret: k}]}}}
  b: {spark: {sql: select 1, executors: 4, jars: 1.10}}",
    );
    assert_eq!(
        json!(get_job(&workflow.tasks[0]).settings),
        json!({"url": {"secret": "u"}, "method": "POST", "status": [404], "headers": {"N": "007"},
               "json": {"n": 1.5, "zip": "0123", "t": [true, null, {"secret": "k"}]}})
    );
    assert_eq!(
        json!(get_job(&workflow.tasks[1])),
        json!({"kind": "spark", "literal": {"sql": ["select 1"]}, "settings": {"executors": 4, "jars": ["1.10"]}})
    );
}

#[test]
fn every_keyword_of_the_workflow_keys_is_read() {
    let compile_with = |keys: &str| compile_valid(&format!("{keys}\ntasks: {{a: {{shell: x}}}}"));
    assert_eq!((compile_with("").name.as_str(), compile_with("").overlap), ("w", Overlap::Parallel));
    assert_eq!(compile_with("schedule: '@daily'").overlap, Overlap::Queue);
    for word in ["parallel", "queue", "skip", "Replace"] {
        assert_eq!(json!(compile_with(&format!("overlap: {word}")).overlap), word.to_lowercase());
    }
    for word in ["continue", "stop"] {
        assert_eq!(json!(compile_with(&format!("on_failure: {word}")).on_failure), word);
    }
    for word in ["all", "latest", "skip"] {
        let keys = format!(
            "timezone: Asia/Tokyo\nschedule: {{cron: ['@daily'], start: 2027-01-02, end: 2027-01-03, missed: {word}}}"
        );
        assert_eq!(
            json!(compile_with(&keys).schedule),
            json!({"cron": ["@daily"], "start": "2027-01-01T15:00:00Z", "end": "2027-01-03T14:59:59Z", "missed": word})
        );
    }
    let notify = compile_with("notify: [{webhook: {secret: s}}, {events: [failed, succeeded, late, skipped, approval], sns: 'arn:aws:sns:r:1:t'}]").notify;
    assert_eq!((&notify[0].events[..], notify[1].events.len()), (&[Event::Failed][..], 5));
    let limits = compile_with("timeout: 1h\nwarn_after: 1m\npriority: -2\nmax_parallel: 7\ndescription: d");
    assert_eq!(
        (limits.timeout, limits.warn_after),
        (Some(Duration::from_secs(3600)), Some(Duration::from_secs(60)))
    );
    assert_eq!(
        (limits.priority, limits.max_parallel, limits.description.as_deref()),
        (-2, Some(7), Some("d"))
    );
}

#[test]
fn every_task_key_is_read() {
    let workflow = compile_valid(
        "params: {l: [1]}\ntasks:\n  a: {approval: }\n  b: {needs: a, run_on: always, when: params.l, allow_failure: yes, disabled: true, for_each: '{{ params.l }}', max_parallel: 2, delay: 1s, warn_after: 2s, retry: {lost: 1, max_delay: 3s}, shell: x}",
    );
    let seconds = |count| Some(Duration::from_secs(count));
    let expected = Task {
        needs: vec![0],
        run_on: spyhop_workflow_model::RunOn::Always,
        when: Some("params.l".into()),
        allow_failure: true,
        disabled: true,
        for_each: Some(ForEach::Expression("params.l".into())),
        max_parallel: Some(2),
        delay: seconds(1),
        warn_after: seconds(2),
        retry: Retry { lost: 1, max_delay: seconds(3), ..Retry::default() },
        ..build_default_task("b", workflow.tasks[1].action.clone())
    };
    assert_eq!(workflow.tasks[1], expected);
}

#[test]
fn a_workflow_waits_for_its_own_previous_slot() {
    let workflow =
        compile_valid("tasks: {a: {wait_for: {any: [{workflow: w, task: a}, {workflow: v, require: any}]}}}");
    let Action::WaitFor(condition @ Condition::Any(_)) = &workflow.tasks[0].action else { panic!() };
    assert_eq!(condition.list_upstreams()[0].window, Window::Previous);
    assert_eq!(
        json!(condition.list_upstreams()[1]),
        json!({"workflow": "v", "task": null, "window": {"named": "today"}, "require": "any"})
    );
}

#[test]
fn a_pattern_keeps_the_types_that_events_have() {
    let workflow = compile_valid(
        "triggers:\n- event: {account: [123456789012], detail: {n: [5, {numeric: ['>', 0.50, '<=', 9]}], k: [{prefix: 2027}, {anything-but: [a, b]}], $or: [{x: [{exists: true}]}, {ip: [{cidr: 10.0.0.0/8}]}]}}\ntasks: {a: {shell: x}}",
    );
    let detail = json!({"n": [5, {"numeric": [">", 0.5, "<=", 9]}], "k": [{"prefix": "2027"}, {"anything-but": ["a", "b"]}],
                        "$or": [{"x": [{"exists": true}]}, {"ip": [{"cidr": "10.0.0.0/8"}]}]});
    assert_eq!(
        workflow.triggers[0].on,
        TriggerSource::Event(json!({"account": ["123456789012"], "detail": detail}))
    );
}

#[test]
fn non_template_braces_in_scripts_are_accepted() {
    for script in [
        "docker ps --format '{{.ID}} {{ json .params.x }} {{range .tasks}}'",
        r#"print(f'{{"a": {params["x"]}}} {{date: 1}}')"#,
        "echo ${#items[@]} ${x%}; awk '{{print $1}}'; date +{%Y}; echo {{ timeout }}",
    ] {
        assert_eq!(
            get_job(&compile_valid(&format!("tasks:\n  a:\n    shell: |-\n      {script}")).tasks[0]).literal
                ["script"],
            script
        );
    }
}

#[test]
fn an_override_takes_the_defaults_type_and_satisfies_a_schedule() {
    let source = "schedule: '@daily'\nparams: {n: 1, id: null}\ntasks: {a: {shell: x}}";
    let compile_with = |overrides: Value| compile_source(source, "w.yaml", overrides.as_object().unwrap());
    assert_eq!(
        json!(compile_with(json!({"n": "5", "id": "007", "other": 1})).unwrap().params),
        json!({"n": 5, "id": "007"})
    );
    assert!(compile_with(json!({"n": "many", "id": "x"})).unwrap_err().0[0].cause.contains("whole number"));
}
