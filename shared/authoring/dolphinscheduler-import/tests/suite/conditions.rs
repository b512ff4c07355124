//! Tests the translation of branch conditions.

use crate::{FRIDAY, Import, build_export, build_scope, build_shell_task, build_task};
use serde_json::{Value, json};
use spyhop_workflow_model::Action;

/// Builds the task `s`, which chooses `a` if `condition` is true, and otherwise `b`.
fn build_switch_task(condition: &str) -> Value {
    build_task(
        "s",
        "SWITCH",
        json!({"switchResult": {"dependTaskList": [{"condition": condition, "nextNode": ["a"]}], "nextNode": "b"}}),
    )
}

/// Each case is a condition, the values of `v` for which JavaScript evaluates it as true, and those for false.
#[test]
fn conditions_coerce_as_in_javascript() {
    let cases: [(&str, &[&str], &[&str]); 16] = [
        ("${v} > 9", &["10", " 9.5 "], &["9", "", "abc"]),
        ("${v} == 0", &["0", "0.0", ""], &["1", "abc"]),
        ("${v} != 1", &["2", "", "abc"], &["1", "01"]),
        ("${v} < 1", &["", "-2"], &["1", "x"]),
        ("${v} === 1", &[], &["1"]),
        ("${v} == '1'", &["1"], &["01"]),
        (r#""${v}" == "it's""#, &["it's"], &["x"]),
        ("${v} > '9'", &["a", "95"], &["10"]),
        ("${v} == true", &["1"], &["true"]),
        ("${v}", &["0", "false"], &[""]),
        ("!(${v} >= 2 && ${v} <= 4) || ${v} == 3", &["1", "3", "x"], &["2"]),
        ("${v} + 1 == '11'", &["1"], &["10"]),
        ("(${v} - 1) * 2 % 5 == -(-3)", &["5"], &["4", "x"]),
        ("parseInt(${v}) == 2", &["2.7"], &["3", ""]),
        ("${v}.toLowerCase().startsWith('a') && ${v}.length < 3", &["Ab"], &["abc", "b"]),
        ("${v}.includes('b') == false", &["a"], &["ab"]),
    ];
    for (condition, true_values, false_values) in cases {
        let tasks =
            [build_switch_task(condition), build_shell_task("a", "true"), build_shell_task("b", "true")];
        let workflow = Import::from_export(&build_export(&[("v", "")], &tasks, "")).compile_workflow();
        let Action::Switch(branches) = &workflow.tasks[0].action else { panic!() };
        let when = branches[0].when.as_ref().unwrap();
        for (values, expected) in [(true_values, true), (false_values, false)] {
            for value in values {
                let result = build_scope(&workflow, FRIDAY, &json!({"v": value})).evaluate_condition(when);
                assert_eq!(result, Ok(expected), "`{condition}` as `{when}` with `{value}`");
            }
        }
    }
}

#[test]
fn unsupported_javascript_needs_a_manual_step() {
    let tasks = [
        build_switch_task("new Date().getDay() == 1"),
        build_shell_task("a", "true"),
        build_shell_task("b", "true"),
    ];
    let import = Import::from_export(&build_export(&[], &tasks, "s>a s>b"));
    assert_eq!(
        import.assert_report_contains("cannot be translated").parse_yaml()["tasks"]["a"]["needs"],
        json!(["s"])
    );
}

#[test]
fn a_branch_with_another_parent_runs_only_if_chosen_or_reached() {
    let tasks = [
        build_switch_task("${v} == 'a'"),
        build_shell_task("a", "true"),
        build_shell_task("b", "true"),
        build_shell_task("other", "true"),
    ];
    let runs_task_b = |edges: &str, value: &str| {
        let workflow = Import::from_export(&build_export(&[("v", "")], &tasks, edges)).compile_workflow();
        let scope = build_scope(&workflow, FRIDAY, &json!({"v": value}))
            .with_variable("tasks", &json!({"s": {"state": "succeeded"}}));
        workflow.tasks[workflow.find_task_index("b").unwrap()]
            .when
            .as_ref()
            .is_none_or(|when| scope.evaluate_condition(when).unwrap())
    };
    assert_eq!(
        [runs_task_b("other>b", "a"), runs_task_b("other>b", "z"), runs_task_b("a>b", "a")],
        [false, true, true]
    );
}
