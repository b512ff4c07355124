//! The kinds for AWS jobs, embedded, against a fake of the services. `ministack` tests the jobs that the emulator
//! executes.

mod fake;
mod fake_services;
mod ministack;

use super::{assert_failed, get_output, read_log, run_workflow};
use fake::{FakeAws, Fault};
use fake_services::{FAILURE_REASON, Phase};
use serde_json::{Value, json};
use spyhop_e2e::{BackgroundProcess, Host, expect_str, get_repository_root, wait_until};
use std::{collections::BTreeSet, fs::File, process::Command, time::Duration};

const ALL_KINDS: &str = include_str!("aws_jobs/all_kinds.yaml");
/// The number of tasks in `ALL_KINDS`.
const TASK_COUNT: usize = 14;
const GLUE_WORKFLOW: &str = "tasks: {clean: {glue: {job: clean}}}";
const START_ACTIONS: [&str; 13] = [
    "athena:StartQueryExecution",
    "batch:SubmitJob",
    "ecs:RunTask",
    "elasticmapreduce:AddJobFlowSteps",
    "emr-serverless:StartJobRun",
    "glue:StartCrawler",
    "glue:StartJobRun",
    "redshift-data:BatchExecuteStatement",
    "redshift-data:ExecuteStatement",
    "sagemaker:CreateProcessingJob",
    "sagemaker:CreateTrainingJob",
    "sagemaker:CreateTransformJob",
    "states:StartExecution",
];

fn list_phases(aws: &FakeAws) -> Vec<Phase> {
    aws.lock_state().jobs.started.iter().map(|job| job.phase).collect()
}

fn set_next_phase(aws: &FakeAws, phase: Phase) {
    aws.lock_state().jobs.next_phase = phase;
}

/// Starts `spyhop dev` and a run of `yaml`, and waits until it has `job_count` jobs, which keep running.
fn start_running_jobs(aws: &FakeAws, yaml: &str, job_count: usize) -> (Host, String) {
    set_next_phase(aws, Phase::Running);
    let host = aws.create_host();
    host.start_dev();
    let run = host.start_run(&host.apply("jobs", yaml), &[]);
    wait_until("the jobs to start", || list_phases(aws).len() == job_count);
    (host, run)
}

/// Checks every request, and the fake's response to it, against botocore's models.
fn assert_exchanges_match_models(aws: &FakeAws, host: &Host) {
    let exchanges = aws.lock_state().exchanges.clone();
    let input = File::open(host.write("exchanges.json", &json!(exchanges).to_string())).unwrap();
    BackgroundProcess::start(Command::new(get_repository_root().join("tests/aws-models/run")).stdin(input))
        .wait_for_exit_within(Duration::from_secs(900))
        .assert_contains(&format!("{} checks passed", exchanges.len()));
}

#[test]
fn every_kind_succeeds_with_its_outputs() {
    let aws = FakeAws::start();
    let host = aws.create_host();
    let run = run_workflow(&host, ALL_KINDS, &[]);
    assert_eq!(run["state"], "succeeded", "{run:#}");
    let ids = BTreeSet::from_iter(
        run["tasks"].as_object().unwrap().keys().map(|task| get_output(&run, task, "job_id")),
    );
    assert_eq!(ids.len(), TASK_COUNT);
    for (task, expected) in [
        ("athena", ["[1,2]", r#"["a",null]"#]),
        ("redshift", ["[1,2]", r#"["a",null]"#]),
        ("redshift_batch", ["1", "a"]),
    ] {
        assert_eq!(["id", "name"].map(|column| get_output(&run, task, column)), expected, "{task}");
    }
    assert_eq!(get_output(&run, "step_functions", "output"), r#"{"day":7}"#);

    let get_input = |action| aws.list_inputs(action).remove(0);
    let glue = get_input("glue:StartJobRun");
    assert_eq!(
        json!([glue["Timeout"], glue["Arguments"]["--day"], glue["Arguments"]["--mode"]]),
        json!([5, "7", "full"])
    );
    assert_eq!(
        get_input("athena:StartQueryExecution")["QueryString"],
        r#"select id, name from "orders" where name = 'it''s'"#
    );
    assert_eq!(
        get_input("elasticmapreduce:AddJobFlowSteps")["Steps"][0]["ActionOnFailure"],
        "CANCEL_AND_WAIT"
    );
    assert_eq!(get_input("redshift-data:ExecuteStatement")["WithEvent"], true);
    let id = get_output(&run, "glue", "job_id");
    let url = format!(
        "https://us-east-1.console.aws.amazon.com/gluestudio/home?region=us-east-1#/job/clean/run/{id}"
    );
    let log = read_log(&host, &run, "glue");
    assert!(log.contains(&format!("Started Glue job run `{id}`: {url}")), "{log}");
    assert_exchanges_match_models(&aws, &host);
}

#[test]
fn every_kind_fails_with_the_reason_of_its_service() {
    let aws = FakeAws::start();
    set_next_phase(&aws, Phase::Failed);
    let run = run_workflow(&aws.create_host(), ALL_KINDS, &[]);
    assert_eq!(list_phases(&aws), [Phase::Failed; TASK_COUNT]);
    for task in run["tasks"].as_object().unwrap().keys() {
        assert_failed(&run, task, FAILURE_REASON);
    }
    assert_failed(&run, "ecs_container", "ended as STOPPED: the container `app` stopped with exit code 1");
}

#[test]
fn a_lost_start_reply_starts_no_second_job() {
    let aws = FakeAws::start();
    for action in START_ACTIONS {
        aws.inject_fault(action, Fault::LoseReply, 1);
    }
    let host = aws.create_host();
    let run = run_workflow(&host, ALL_KINDS, &[]);
    assert_eq!(run["state"], "succeeded", "{run:#}");
    assert_eq!(list_phases(&aws), [Phase::Succeeded; TASK_COUNT]);
    let actions =
        BTreeSet::from_iter(aws.lock_state().jobs.started.iter().map(|job| job.start_action.clone()));
    assert_eq!(Vec::from_iter(actions), START_ACTIONS);
    assert_eq!(aws.list_inputs("glue:StartJobRun").len(), 1);
    assert_eq!(aws.list_inputs("glue:GetJobRuns").len(), 2);
    assert_eq!(aws.list_inputs("states:StartExecution").len(), 2);
    assert_exchanges_match_models(&aws, &host);
}

#[test]
fn stop_cancels_every_kind_and_waits_for_its_end() {
    let aws = FakeAws::start();
    let (host, run) = start_running_jobs(&aws, ALL_KINDS, TASK_COUNT);
    host.run_json(&["stop", &run]);
    let status = host.wait_for_final_state(&run, "stopped");
    assert_eq!(list_phases(&aws), [Phase::Cancelled; TASK_COUNT]);
    assert!(!status["reason"].to_string().contains("may still be running"), "{status:#}");
    assert_exchanges_match_models(&aws, &host);
}

#[test]
fn a_timeout_cancels_the_job() {
    let aws = FakeAws::start();
    set_next_phase(&aws, Phase::Running);
    let run = run_workflow(&aws.create_host(), "tasks: {clean: {glue: {job: clean}, timeout: 3s}}", &[]);
    assert_failed(&run, "clean", "timed out after 3s");
    assert_eq!(list_phases(&aws), [Phase::Cancelled]);
}

#[test]
fn a_denied_cancellation_names_the_job_that_may_still_be_running() {
    let aws = FakeAws::start();
    aws.inject_fault("glue:BatchStopJobRun", Fault::from_error_code("AccessDeniedException"), usize::MAX);
    let (host, run) = start_running_jobs(&aws, GLUE_WORKFLOW, 1);
    host.run_json(&["stop", &run]);
    let status = host.wait_for_final_state(&run, "stopped");
    assert!(
        expect_str(&status["reason"]).contains("Glue job run `job-0` may still be running"),
        "{status:#}"
    );
    let log = read_log(&host, &status, "clean");
    assert!(log.contains("is not allowed `glue:BatchStopJobRun`"), "{log}");
    assert_eq!(list_phases(&aws), [Phase::Running]);
}

#[test]
fn a_job_survives_a_restart_of_the_host() {
    let aws = FakeAws::start();
    let (host, run) = start_running_jobs(&aws, GLUE_WORKFLOW, 1);
    host.kill_dev();
    set_next_phase(&aws, Phase::Succeeded);
    host.start_dev();
    assert_eq!(get_output(&host.wait_for_final_state(&run, "succeeded"), "clean", "job_id"), "job-0");
    assert_eq!(list_phases(&aws), [Phase::Succeeded]);
}

#[test]
fn a_limit_on_concurrent_runs_makes_the_task_wait() {
    let aws = FakeAws::start();
    let yaml = "
tasks:
  first_run: {glue: {job: clean}}
  second_run: {glue: {job: clean}}
  first_crawl: {glue_crawler: {crawler: orders}}
  second_crawl: {glue_crawler: {crawler: orders}}";
    let (host, run) = start_running_jobs(&aws, yaml, 2);
    wait_until("a second start request", || aws.list_inputs("glue:StartJobRun").len() > 1);
    set_next_phase(&aws, Phase::Succeeded);
    host.wait_for_final_state(&run, "succeeded");
    assert_eq!(list_phases(&aws), [Phase::Succeeded; 4]);
}

#[test]
fn throttling_and_eventual_consistency_are_not_failures() {
    let aws = FakeAws::start();
    // 5 requests: enough to exhaust the client's retries of one call.
    aws.inject_fault("glue:StartJobRun", Fault::from_error_code("ThrottlingException"), 5);
    aws.inject_fault(
        "ecs:RunTask",
        Fault::Respond(200, json!({"tasks": [], "failures": [{"reason": "RESOURCE:MEMORY"}]})),
        1,
    );
    aws.inject_fault(
        "ecs:DescribeTasks",
        Fault::Respond(200, json!({"tasks": [], "failures": [{"reason": "MISSING"}]})),
        1,
    );
    aws.inject_fault("states:DescribeExecution", Fault::from_error_code("ExecutionDoesNotExist"), 1);
    aws.inject_fault("athena:GetQueryExecution", Fault::from_error_code("ExpiredTokenException"), 1);
    let run = run_workflow(&aws.create_host(), ALL_KINDS, &[]);
    assert_eq!(run["state"], "succeeded", "{run:#}");
    assert_eq!(list_phases(&aws), [Phase::Succeeded; TASK_COUNT]);
}

#[test]
fn a_rejected_start_fails_with_its_cause() {
    let aws = FakeAws::start();
    aws.inject_fault("batch:SubmitJob", Fault::from_error_code("AccessDeniedException"), 1);
    aws.inject_fault("ecs:RunTask", Fault::Respond(200, json!({"failures": [{"reason": "ATTRIBUTE"}]})), 1);
    let yaml = r#"
tasks:
  denied: {batch: {queue: main, definition: load}}
  unplaced: {ecs: {cluster: main, task_definition: load}}
  marker: {glue: {job: clean, request: "{{ {'Arguments': {'--spyhop-token': 'x'} } }}"}}"#;
    let run = run_workflow(&aws.create_host(), yaml, &[]);
    assert_failed(
        &run,
        "denied",
        "could not start its Batch job: the worker's IAM identity is not allowed `batch:SubmitJob`",
    );
    assert_failed(&run, "unplaced", "could not start its ECS task: ecs:RunTask: ATTRIBUTE");
    assert_failed(&run, "marker", "`request` sets `Arguments.--spyhop-token`");
    let run = run_workflow(&aws.create_host_without_credentials(), GLUE_WORKFLOW, &[]);
    assert_failed(&run, "clean", "no usable AWS credentials");
    assert_eq!(list_phases(&aws), []);
}

#[test]
fn region_and_service_endpoint_route_the_requests() {
    let (aws, glue) = (FakeAws::start(), FakeAws::start());
    let host = aws.create_host().with_env_vars(&[("AWS_ENDPOINT_URL_GLUE", &glue.url)]);
    let run = run_workflow(&host, "tasks: {clean: {glue: {job: clean, region: cn-north-1}}}", &[]);
    let log = read_log(&host, &run, "clean");
    assert!(log.contains("https://cn-north-1.console.amazonaws.cn/gluestudio/"), "{log}");
    assert_eq!(glue.lock_state().exchanges[0]["region"], "cn-north-1");
    assert_eq!(aws.lock_state().exchanges, Vec::<Value>::new());
}
