//! Runs workflows that were imported from DolphinScheduler.

use serde_json::{Value, json};
use spyhop_e2e::*;

/// Friday 2022-08-26 10:30 UTC in each form that DolphinScheduler has.
const DATES: [(&str, &str); 24] = [
    ("$[yyyy-MM-dd]", "2022-08-26"),
    ("$[yyyyMMdd-1]", "20220825"),
    ("$[yyyyMMdd+7*2]", "20220909"),
    ("$[HHmmss-1/24]", "093000"),
    ("$[HHmmss+5/24/60]", "103500"),
    ("$[add_months(yyyyMMdd,-1)]", "20220726"),
    ("$[add_months(yyyyMMdd,12*1)]", "20230826"),
    ("$[this_day(yyyyMMdd)]", "20220826"),
    ("$[last_day(yyyyMMdd)]", "20220825"),
    ("$[month_begin(yyyyMMdd,1)]", "20220802"),
    ("$[month_end(yyyyMMdd,-1)]", "20220830"),
    ("$[week_begin(yyyyMMdd,0)]", "20220822"),
    ("$[week_end(yyyyMMdd,0)]", "20220828"),
    ("$[month_first_day(yyyyMMdd,-1)]", "20220701"),
    ("$[month_last_day(yyyyMMdd,-1)]", "20220731"),
    ("$[week_first_day(yyyyMMdd,-1)]", "20220815"),
    ("$[week_last_day(yyyyMMdd,-1)]", "20220821"),
    ("$[year_week(yyyy-MM-dd)]", "2022-34"),
    ("$[year_week(yyyyMMdd,5)]", "202235"),
    ("$[timestamp(yyyyMMddHHmmss)]", "1661509800"),
    ("${system.biz.date}", "20220825"),
    ("${system.biz.curdate}", "20220826"),
    ("${system.datetime}", "20220826103000"),
    ("${day}", "20220819"),
];

#[test]
fn imported_dates_have_dolphinschedulers_values() {
    let host = Host::embedded();
    let script: String = DATES.iter().map(|(form, _)| format!("echo '{form}' >> @DIR@/dates\n")).collect();
    let export = json!([{
        "processDefinition": {"code": 1, "name": "dates", "globalParamList": [{"prop": "day", "value": "$[yyyyMMdd-7]"}]},
        "taskDefinitionList": [{"code": 2, "name": "print", "taskType": "SHELL", "taskParams": {"rawScript": script}}],
    }]);
    host.write("dates.json", &export.to_string());
    host.run(&["import", "dolphinscheduler", "dates.json", "--out", "out"])
        .assert_exit_code(0)
        .assert_contains("1 valid");
    host.run_json(&["run", "out/dates.yaml", "--time", "2022-08-26T10:30:00Z"]);
    assert_eq!(host.read_lines("dates"), DATES.map(|(_, value)| value));
}

/// Returns the names of the tasks in `state`, other than the fixture's task `unused`, separated by spaces.
fn format_tasks_in_state(status: &Value, state: &str) -> String {
    let tasks = status["tasks"].as_object().unwrap().iter().filter(|(_, task)| task["state"] == state);
    tasks.map(|(name, _)| name.as_str()).filter(|name| *name != "unused").collect::<Vec<_>>().join(" ")
}

#[test]
fn imported_workflows_take_dolphinschedulers_branches() {
    let host = Host::dev();
    let export =
        get_repository_root().join("shared/authoring/dolphinscheduler-import/tests/fixtures/sales.json");
    host.run_json(&["import", "dolphinscheduler", export.to_str().unwrap(), "--out", "out"]);
    host.run_json(&["apply", "out"]);
    for name in ["订单导入", "daily_sales", "publish-report"] {
        host.run_json(&["workflow", "online", name]);
    }

    let run = host.start_run("daily_sales", &["--time", "2022-08-26 02:30"]);
    host.wait_for_task(&run, "等待订单", "waiting");
    host.wait_for_final_state(&host.start_run("订单导入", &["--time", "2022-08-25 01:00"]), "succeeded");
    let status = host.wait_for_final_state(&run, "succeeded");
    assert_eq!(
        format_tasks_in_state(&status, "succeeded"),
        "big count finish publish size verified verify 等待订单"
    );
    assert_eq!(status["tasks"]["finish"]["outputs"], json!({"told": "1501 rows for 20220825"}));

    let flags = ["--time", "2022-08-26 03:00", "--param", "rows_found=95", "--param", "check=no"];
    let status = host.wait_for_final_state(&host.start_run("daily_sales", &flags), "succeeded");
    assert_eq!(format_tasks_in_state(&status, "succeeded"), "complain count size small verified 等待订单");
    assert_eq!(format_tasks_in_state(&status, "failed"), "verify");
    assert_eq!(format_tasks_in_state(&status, "skipped"), "big finish publish");
}

#[test]
fn a_bad_input_fails_the_import_but_not_the_other_files() {
    let host = Host::embedded();
    host.write("in/cut.json", r#"[{"processDefinition": {"na"#);
    host.write(
        "in/good.yaml",
        "workflow: {name: good}\ntasks: [{name: a, task_type: DataX, sql: show tables}]",
    );
    host.run(&["import", "dolphinscheduler", "in", "--out", "out"])
        .assert_exit_code(1)
        .assert_stdout_contains("truncated");
    host.run(&["validate", "out"]).assert_exit_code(2).assert_stderr_contains("DATAX");
}
