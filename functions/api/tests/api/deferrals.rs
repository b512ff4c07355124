//! Tests how the operations report and change sensors and external jobs.

use crate::fixture::*;
use serde_json::json;
use spyhop_api_types::*;

const JOB: &str = "tasks:
  export:
    job:
      start: echo id=j-1 >> $SPYHOP_OUTPUT; echo url=https://jobs.example/j-1 >> $SPYHOP_OUTPUT
      check: exit 75
    poll: 1h";

async fn explain_task(stack: &Stack, run: &str, task: &str) -> String {
    stack.explain_run(ExplainRun { run: run.into(), task: Some(task.into()) }).await.unwrap().summary
}

#[tokio::test]
async fn the_time_limit_of_a_group_does_not_apply_to_a_deferred_task() {
    let stack = Stack::without_host().await;
    let yaml = "tasks:
  sensor: {shell: x, poll: 5m, timeout: 6h}
  signed: {shell: x, callback: true, timeout: 2d}
  export: {job: {start: x, check: x}, timeout: 6h}
  landed: {wait_for: {s3: 's3://partner/_SUCCESS'}, timeout: 6h}";
    assert!(stack.apply_online("waits", yaml).await.online);
    let yaml = "tasks: {landed: {wait_for: {s3: 's3://partner/_SUCCESS'}, worker: sprak}}";
    let error = stack.apply_workflows(build_apply(&[("bad", yaml)])).await.unwrap_err();
    assert_eq!(error.cause, "bad.yaml: task `landed` needs the worker group `sprak`, which this stack lacks");
}

#[tokio::test]
async fn a_job_is_reported_while_it_runs_and_after_a_stop_that_cannot_cancel_it() {
    let stack = Stack::with_host().await;
    stack.apply_online("export", JOB).await;
    let id = stack.start_run("export").await;
    let status = stack.wait_for_deferral(&id, "export").await;
    let job = json!({"label": "job", "id": "j-1", "state": "running", "url": "https://jobs.example/j-1", "ended": false});
    assert_eq!((status.state, json!(status.job)), (TaskState::Running, job.clone()));
    let text = explain_task(&stack, &id, "export").await;
    let expected = "Task `export` waits for the end of job `j-1`, which is running. \
        The job's page is https://jobs.example/j-1. It has made 1 poll, and the next is at ";
    assert!(text.starts_with(expected), "{text}");

    stack.send_command(build_request(json!({"run": id, "action": "stop"}))).await.unwrap();
    stack.wait_for_run(&id, |run| run.summary.state.is_terminal()).await;
    let text = explain_task(&stack, &id, "export").await;
    assert!(
        text.contains("job `j-1` may still be running")
            && text.contains("The job's page is https://jobs.example/j-1"),
        "{text}"
    );
    let detail = stack.get_task(build_request(json!({"run": id, "task": "export"}))).await.unwrap();
    assert_eq!((json!(detail.attempts[0].job), &detail.attempts[0].wait), (job, &None));
}

#[tokio::test]
async fn a_sensor_has_an_open_log_between_polls_and_can_be_marked_successful() {
    let stack = Stack::with_host().await;
    let yaml = "tasks: {ready: {shell: echo absent; exit 75, poll: 1h}, load: {needs: ready, shell: 'true'}}";
    stack.apply_online("sense", yaml).await;
    let id = stack.start_run("sense").await;
    let status = stack.wait_for_deferral(&id, "ready").await;
    let wait = status.wait.unwrap();
    assert_eq!(
        (status.state, status.attempts, wait.kind, wait.polls),
        (TaskState::Waiting, 1, WaitKind::Sensor, 1)
    );
    assert!(wait.next_poll_at > status.started_at);
    let log = stack.get_logs(build_request(json!({"run": id, "task": "ready"}))).await.unwrap();
    assert!(log.text.contains("absent\n") && !log.done, "{log:?}");
    let overview = stack.get_overview(EmptyRequest {}).await.unwrap();
    assert!(overview.running.is_empty() && overview.waiting[0].why.contains("waits for a poll to succeed"));

    let mark = json!({"run": id, "action": "mark_success", "tasks": ["ready"]});
    let response = stack.send_command(build_request(mark)).await.unwrap();
    assert_eq!(response.summary, format!("Marked task `ready` of run {id} a success."));
    let run = stack.wait_for_final_state(&id, RunState::Succeeded).await;
    assert_eq!(run.tasks["ready"].reason.as_deref(), Some("was marked successful by a user"));
    assert_eq!(run.tasks["load"].state, TaskState::Succeeded);
    assert!(stack.get_logs(build_request(json!({"run": id, "task": "ready"}))).await.unwrap().done);
}

#[tokio::test]
async fn a_sensor_waits_for_its_pool_between_polls() {
    let stack = Stack::with_host().await;
    stack.set_pool(SetPool { name: "db".into(), slots: 1 }).await.unwrap();
    stack.apply_online("sense", "tasks: {ready: {shell: exit 75, poll: 1s, pool: db}}").await;
    let id = stack.start_run("sense").await;
    stack.wait_for_deferral(&id, "ready").await;
    stack.set_pool(SetPool { name: "db".into(), slots: 0 }).await.unwrap();
    stack
        .wait_for_run(&id, |run| run.tasks["ready"].wait.as_ref().is_some_and(|wait| wait.pool.is_some()))
        .await;
    let text = explain_task(&stack, &id, "ready").await;
    assert!(text.ends_with("the next waits for a slot of pool `db`, which has 0 of 0 in use."), "{text}");
    let pool = stack.list_pools(EmptyRequest {}).await.unwrap().items.remove(0);
    assert!(pool.holders.is_empty() && pool.waiters[0].tasks == ["ready"], "{pool:?}");
}
