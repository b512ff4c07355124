//! Tests the translation of date placeholders.

use crate::{FRIDAY, Import, build_export, build_scope, build_shell_task, get_job};
use serde_json::json;

/// Each of `cases` is a placeholder and its expected value in a run whose logical time is `time`.
fn assert_rendered_dates(time: &str, cases: &[(&str, &str)]) {
    let tasks = cases
        .iter()
        .enumerate()
        .map(|(index, (source, _))| build_shell_task(&format!("t{index}"), &format!("echo {source}")));
    let globals = [("n", "3"), ("pattern", "$[yyyyMM]")];
    let workflow =
        Import::from_export(&build_export(&globals, &tasks.collect::<Vec<_>>(), "")).compile_workflow();
    for (index, (source, expected)) in cases.iter().enumerate() {
        let env = build_scope(&workflow, time, &json!({}))
            .render_map(&get_job(&workflow, &format!("t{index}")).env)
            .unwrap();
        assert_eq!(env.values().collect::<Vec<_>>(), [expected], "{source}");
    }
}

#[test]
fn date_patterns_offsets_and_functions_are_translated() {
    assert_rendered_dates(
        FRIDAY,
        &[
            ("$[yy/M/d h a EEE]", "22/8/26 10 AM Fri"),
            ("$[yyyy-MM-dd'T'HH:mm:ss.SSSXXX]", "2022-08-26T10:30:00.000+00:00"),
            ("$[yyyy年MM月dd日 100%]", "2022年08月26日 100%"),
            ("$[yyyy-MM-dd+1*(2-5)]", "2022-08-23"),
            ("$[yyyy-MM-dd HH:mm-7/24/60]", "2022-08-26 10:23"),
            ("$[yyyyMMdd-11/24]", "20220825"),
            ("$[yyyyMMdd-${n}]", "20220823"),
            ("$[HH+${n}/24]", "13"),
            ("$[add_months(yyyy-MM-01, -${n}*2)]", "2022-02-01"),
            ("$[month_end(yyyyMMddHHmmss,0)]", "20220831103000"),
            ("$[month_first_day(yyyyMMdd)]", "20220801"),
            ("$[month_begin(yyyyMMdd-26,0)]", "20220701"),
            ("$[timestamp(yyyyMMdd000000)]", "1661472000"),
            ("$[timestamp(week_begin(yyyyMMddHHmmss,0))]", "1661164200"),
            ("${pattern}", "202208"),
            ("${system.biz.date}", "20220825"),
            ("${system.biz.curdate}", "20220826"),
            ("${system.datetime}", "20220826103000"),
            ("${system.workflow.definition.name}", "w"),
        ],
    );
}

#[test]
fn month_and_year_boundaries_are_handled() {
    assert_rendered_dates(
        "2024-03-31T00:00:00Z",
        &[("$[add_months(yyyyMMdd,-1)]", "20240229"), ("$[week_begin(MMdd,0)]", "0325")],
    );
    assert_rendered_dates(
        "2021-01-01T00:00:00Z",
        &[
            ("$[year_week(yyyy-MM-dd)]", "2020-53"),
            ("$[year_week(yyyyMMdd,5)]", "202101"),
            ("$[year_week(yyyyMMdd,7)]", "202053"),
        ],
    );
}

#[test]
fn a_placeholder_that_is_not_a_date_is_unchanged() {
    let script = "echo $[1] $[1+2] $[i+1] $[yyyyMMdd-1/0] $[nonsense(yyyy)]";
    let import = Import::from_export(&build_export(&[], &[build_shell_task("t", script)], ""));
    assert_eq!(
        import.assert_report_contains("`$[i+1]` is not a date expression").parse_yaml()["tasks"]["t"]["shell"],
        script
    );
}
