//! Each mistake produces exactly one diagnostic, with its location, cause and suggestion.

use crate::compile_invalid;
use spyhop_workflow_parser::Diagnostics;

/// Asserts one diagnostic for each of `cases`. A case is a YAML fragment, which `build_source` completes to a workflow
/// file; a prefix of the offending text; and substrings of the cause and of the suggestion. An empty string matches
/// anything. Where `build_source` replaces `; `, that stands for a line break.
pub fn assert_diagnostics(build_source: impl Fn(&str) -> String, cases: &[[&str; 4]]) {
    let mut failures = String::new();
    for [source, text, cause, suggestion] in cases {
        let source = build_source(source);
        let diagnostics = compile_invalid(&source);
        let diagnostic = &diagnostics[0];
        let text_at_location: String = source
            .lines()
            .nth(diagnostic.line - 1)
            .unwrap_or_default()
            .chars()
            .skip(diagnostic.column - 1)
            .collect();
        let is_match = diagnostics.len() == 1
            && diagnostic.text.starts_with(text)
            && text_at_location.starts_with(text)
            && diagnostic.cause.contains(cause)
            && diagnostic.suggestion.as_ref().is_some_and(|actual| actual.contains(suggestion));
        if !is_match {
            failures +=
                &format!("--- expected {text} | {cause} | {suggestion}\n{}\n", Diagnostics(diagnostics));
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
#[rustfmt::skip]
fn yaml_errors_are_reported() {
    assert_diagnostics(str::to_owned, &[
        ["tasks:\n  a: {shell: x}\n  a: {shell: y}", "a", "already used on line 2", "rename"],
        ["tasks:\n  a:\n    shell: echo a: b", ": b", "invalid YAML", "quotes"],
        ["tasks:\n\ta: {shell: x}", "", "invalid YAML", "spaces"],
        ["tasks:\n  a:\n    needs: [b\n    shell: x", "", "invalid YAML", "clos"],
        ["tasks:\n  a:\n    shell: \"echo\n", "\"echo", "invalid YAML", "closing quote"],
        ["tasks:\n  a:\n    shell: x\n   retry: 1", "retry", "invalid YAML", "line this up"],
        ["schedule: */5 * * * *\ntasks: {a: {shell: x}}", "*/5", "invalid YAML", "cron"],
        ["schedule: @daily\ntasks: {a: {shell: x}}", "@daily", "invalid YAML", "quotes"],
        ["tasks:\n  a:\n    shell: x\n    env:\n      D: {{ date }}", "{{ date }}", "key is not text", "quotes"],
        ["tasks:\n  a:\n    shell: ! grep x f", "!", "tag", "quotes"],
        ["tasks: {a: {shell: x}}\n---\ntasks: {b: {shell: x}}", "tasks", "second YAML document", "own"],
        ["tasks: &t {a: *t}", "*t", "inside the value", "itself"],
        ["tasks: {a: {shell: x, <<: text}}", "<<", "merges mappings", "*name"],
        ["```yaml\ntasks: {a: {shell: x}}\n```", "```", "invalid YAML", "Markdown"],
        ["name:\u{a0}w\ntasks: {a: {shell: x}}", "", "invalid YAML", "no-break space"],
        ["# nothing", "", "not a workflow", "smallest"],
        ["services: {}\nvolumes: {}", "services", "not a workflow", "smallest"],
        ["tasks:", "tasks", "no tasks", "indent"],
        ["tasks:\n  - name: a", "-", "expected a mapping", "no `-`"],
        ["task: {a: {shell: x}}", "task", "unknown key", "`tasks`"],
    ]);
}

#[test]
#[rustfmt::skip]
fn task_graph_errors_are_reported() {
    assert_diagnostics(|tasks| format!("tasks:\n  {}", tasks.replace("; ", "\n  ")), &[
        ["a: {needs: c, shell: x}; b: {needs: a, shell: x}; c: {needs: b, shell: x}", "a", "cycle: a → b → c → a", "`b` waits for `a`"],
        ["a: {needs: a, shell: x}", "a", "cycle: a → a", "remove"],
        ["a: {needs: b, switch: [{then: b}]}; b: {shell: x}", "b", "cycle: a → b → a", "remove"],
        ["提取数据: {shell: x}; 加载: {needs: [提取数剧], shell: x}", "提取数剧", "no task", "did you mean `提取数据`"],
        ["a: {shell: x}; b: {shell: x, when: tasks.a.state}", "tasks.a", "does not wait", "add `a` to the `needs` of `b`"],
        ["a-b: {shell: x}; c: {needs: a-b, shell: x, when: tasks.a-b.state}", "tasks.a-b", "one name", "tasks['a-b']"],
        ["a-1: {shell: x}; c: {needs: a-1, shell: x, when: tasks.a-1.state}", "tasks.a-1", "one name", "tasks['a-1']"],
        ["a: {shell: x}; b: {needs: a, shell: x, when: tasks.a.rows}", "tasks.a", "no `rows`", "tasks.a.outputs.rows"],
        ["a: {shell: x, run_on: failure}", "failure", "never run", "`needs`"],
        ["a/b: {shell: x}", "a/b", "cannot name a task", "any visible"],
        ["'a ': {shell: x}", "'a '", "space", "remove"],
        ["\"a\\e[2J\": {shell: x}", "\"a", "`a\\u{1b}[2J`", "any visible"],
        ["a: echo hi", "echo hi", "must be a mapping", "`shell`"],
    ]);
}

#[test]
#[rustfmt::skip]
fn task_errors_are_reported() {
    assert_diagnostics(|keys| format!("params: {{region: eu}}\ntasks:\n  t:\n    {}", keys.replace("; ", "\n    ")), &[
        ["shel: x", "shel", "unknown key `shel` in task `t`", "did you mean `shell`"],
        ["shell: x; depends_on: []", "depends_on", "unknown key", "did you mean `needs`"],
        ["shell: x; schedule: '@daily'", "schedule", "unknown key", "top of the file"],
        ["retry: 1", "t", "what to do", "`shell`"],
        ["glue_crawler: {name: x}", "name", "unknown key", "did you mean `crawler`"],
        ["redshift: {query: select 1, database: d}", "", "needs `workgroup` or `cluster`", "add `workgroup`"],
        ["shell: x; python: y", "python", "together with `shell`", "keep one"],
        ["shell:", "shell", "no value", "give it one"],
        ["shell: [a, b]", "[a, b]", "expected text", "quotes"],
        ["todo: {reason: DataX has no counterpart, json: {a: 1}}", "todo", "not finished: DataX has no", "replace"],
        ["approval: ok; pool: p", "pool", "no effect", "no worker"],
        ["wait_for: v; retry: 2", "retry", "no effect", "remove"],
        ["switch: [{then: []}]; for_each: [1]", "for_each", "no effect", "workflow of its own"],
        ["shell: x; max_parallel: 2", "max_parallel", "without `for_each`", "top of the file"],
        ["shell: x; retry: {times: 2, backoff: 2}", "backoff", "without `delay`", "delay: 30s"],
        ["shell: x; retry: -1", "-1", "from 0 to 1000", "digits"],
        ["shell: x; retry: {delay: 1s, backoff: .nan}", ".nan", "from 1 to 100", "doubles"],
        ["shell: x; timeout: 30", "30", "", "30s"],
        ["shell: x; timeout: 0s", "0s", "zero", "leave"],
        ["shell: x; run_on: sucess", "sucess", "unknown value", "`success`"],
        ["shell: x; worker: Big_Box", "Big_Box", "worker group", "`a` to `z`"],
        ["shell: x; env: {MY-VAR: 1}", "MY-VAR", "environment variable", "`_`"],
        ["shell: x; env: {SPYHOP_RUN: 1}", "SPYHOP_RUN", "spyhop sets", "prefix"],
        ["shell: x; env: {A: x,y}", "y", "no value", ""],
        ["shell: x; env: {T: {secret: a b}}", "a b", "name a secret", "ASCII"],
        ["shell: x; env: {secret: token}", "secret", "one value", "NAME: {secret: token}"],
        ["shell: |;   true;   echo {{ params.region }}", "{{ params.region }}", "never templated", "\"$region\""],
        ["python: print('{{date}}')", "{{date}}", "never templated", "os.environ[\"SPYHOP_DATE\"]"],
        ["shell: echo {{ time | shift(days=1) }}", "{{ time", "never templated", "env: {TIME: \"{{ time | shift(days=1) }}\"}"],
        ["shell: x {% if params.region %}", "{% if", "never templated", "`when`"],
        ["sql: {connection: c, query: \"select '{{ params.region }}'\"}", "{{ params", "SQL is never", "`:region`"],
        ["sql: {connection: c, query: 'select 1 from s.events_{{ date }}'}", "{{ date", "SQL is never", "`identifiers: {name: \"events_{{ date }}\"}`"],
        ["sql: {connection: c, query: 'drop table {{ params.region }}'}", "{{ params", "SQL is never", "`identifiers: {region: "],
        ["spark: {sql: 'drop table t_{{ date }}'}", "{{ date", "SQL is never", "`identifier(:name)`"],
        ["sql: {connection: c, query: 'drop table :t', bind: {t: a}}", "sql", "gives only values", "`identifiers`"],
        ["sql: {connection: c, query: 'drop table a_:t', bind: {t: a}}", "sql", "inside a name", "`identifiers: "],
        ["sql: {connection: c, query: 'drop table t', identifiers: {t: a}}", "sql", "`identifiers` has `t`", ""],
        ["sql: {connection: c, query: 'drop table :t', identifiers: {t: ''}}", "sql", "is empty", "name"],
        ["sql: {query: x}", "{query", "needs `connection`", "add"],
        ["spark: {app: a, sql: b}", "sql", "together", "keep one"],
        ["http: {url: 'http://h', json: {}, body: b}", "body", "together", "keep one"],
        ["http: {url: 'http://h', json: {price: 1.10}}", "1.10", "number or text", "write 1.1 for"],
        ["shell: x; when: params.regoin", "params.regoin", "not declared", "did you mean `region`"],
        ["shell: x; when: region == 'eu'", "region", "unknown name", "params.region"],
        ["shell: x; when: params.region == eu", "eu", "unknown name", "'eu'"],
        ["shell: x; when: params.region =", "", "invalid expression", "looks like"],
        ["shell: x; when: \"{{ params.region }} == 'eu'\"", "\"{{", "one expression", "`params.region == 'eu'`"],
        ["shell: x; for_each: [1]; when: item > 0", "item", "not set here", "filter the list"],
        ["shell: x; when: run.idd", "run.idd", "no field", "`id`"],
        ["sql: {connection: c, query: 'select :day'}", "sql", ":day", ""],
        ["shell: x; for_each: 5", "5", "list or an expression", "range(5)"],
        ["shell: x; env: {A: '{{ item }}'}", "item", "not set here", "`for_each`"],
        ["shell: x; env: {A: '{{ event.id }}'}", "event.id", "no `triggers`", "add a trigger"],
        ["shell: x; env: {A: '{{ time | shfit(days=1) }}'}", "shfit", "unknown filter", "`shift`"],
        ["shell: x; env: {A: '{{ time | shift(day=1) }}'}", "", "no unit", ""],
        ["shell: x; env: {A: \"{{ time | shift(days='x') }}\"}", "", "invalid template", ""],
        ["shell: x; env: {A: \"{{ time | strftime('%Q') }}\"}", "", "%Q", ""],
        ["shell: x; env: {A: '{{ date'}", "", "invalid template", "raw"],
        ["switch: [{then: []}, {when: 'true', then: []}]", "{then", "never be chosen", "to the end"],
        ["workflow: w", "w", "start itself", "another"],
        ["workflow: {name: v, params: {k: {secret: s}}}", "{secret", "cannot hold a secret", "`env`"],
        ["wait_for: {workflow: v, window: yesturday}", "yesturday", "window", "yesterday"],
        ["wait_for: {all: [v], window: today}", "window", "no effect", "each entry"],
        ["wait_for: {all: []}", "[]", "no upstreams", "at least one"],
    ]);
}

#[test]
#[rustfmt::skip]
fn top_level_errors_are_reported() {
    assert_diagnostics(|keys| format!("{}\ntasks: {{t: {{shell: x}}}}", keys.replace("; ", "\n")), &[
        ["retry: 3", "retry", "unknown key", "`defaults`"],
        ["timezone: Europe/Berlim", "Europe/Berlim", "zone", "Europe/Berlin"],
        ["schedule: ['@daily', '* * * * * ?']", "'* * *", "minute", ""],
        ["schedule: {cron: '@daily', start: 2027-02-01, end: 2027-01-01}", "2027-01-01", "start", ""],
        ["schedule: '@daily'; params: {day: null}", "day", "never start", "--params"],
        ["params: {PATH: /bin}", "PATH", "replace a variable", "my_path"],
        ["params: {LD_PRELOAD: x}", "LD_PRELOAD", "replace a variable", "rename"],
        ["params: {day: '{{ date }}'}", "{{ date }}", "not a template", "env"],
        ["defaults: {env: {A: '{{ item }}'}}", "item", "not set here", ""],
        ["defaults: {timeout: 2 years}", "2 years", "", ""],
        ["files: [a/../../b]", "a/../../b", "not a path inside", "relative"],
        ["files: /etc", "/etc", "not a path inside", "relative"],
        ["outputs: {n: '{{ tasks.u.state }}'}", "tasks.u", "no task `u`", "`t`"],
        ["notify: {webhook: hooks.example.com}", "hooks", "URL", "secret"],
        ["notify: {sns: alerts}", "alerts", "ARN", "arn:aws:sns"],
        ["params: {k: null}; triggers: {after: v}", "{after", "does not set `k`", "params"],
        ["triggers: {after: v, params: {k: 1}}", "k", "not declared", "add it"],
        ["params: {k: 1}; triggers: {after: v, params: {k: many}}", "many", "whole number", "same type"],
        ["params: {k: a}; triggers: {after: v, params: {k: '{{ run.id }}'}}", "run.id", "no run yet", "`event`"],
        ["params: {k: a}; triggers: {after: v, params: {k: '{{ event.detail-type }}'}}", "type", "unknown name", "event['detail-type']"],
        ["triggers: [{after: v}, {after: v}]", "{after", "same cause", "remove"],
        ["triggers: {event: {source: aws.s3}}", "aws.s3", "in a list", "`source: [aws.s3]`"],
        ["triggers: {event: {detail_type: [a]}}", "detail_type", "no event has", "`detail-type`"],
        ["triggers: {event: {source: [{prefx: a}]}}", "prefx", "unknown key", "`prefix`"],
        ["triggers: {event: {detail: {n: [{numeric: ['>', 5, '<', 1]}]}}}", "['>'", "numeric", "example"],
        ["triggers: {event: {}}", "{}", "at least one field", "example"],
    ]);
}

#[test]
fn all_diagnostics_are_rendered_in_line_order() {
    let diagnostics = compile_invalid(
        "tasks:\n  extract:\n    shel: x\n  load:\n    needs: [extrct]\n    shell: x\noverlap: never\n",
    );
    assert_eq!(
        Diagnostics(diagnostics).to_string(),
        "error: unknown key `shel` in task `extract`
 --> w.yaml:3:5
  |
3 |     shel: x
  |     ^^^^
  |
  = help: did you mean `shell`?

error: there is no task `extrct`
 --> w.yaml:5:13
  |
5 |     needs: [extrct]
  |             ^^^^^^
  |
  = help: did you mean `extract`?

error: unknown value `never`
 --> w.yaml:7:10
  |
7 | overlap: never
  |          ^^^^^
  |
  = help: use `parallel`, `queue`, `skip` or `replace`"
    );
}

#[test]
#[rustfmt::skip]
fn an_invalid_teardown_for_is_reported() {
    assert_diagnostics(|task| format!("tasks:\n  create: {{shell: x}}\n  delete: {{shell: x, {task}}}"), &[
        ["teardown_for: craete", "craete", "there is no task `craete`", "create"],
        ["teardown_for: delete", "delete", "names this task itself", "name the task that creates"],
        ["teardown_for: create, run_on: failure", "failure", "`run_on` must be `always`", "remove `run_on`"],
    ]);
}
