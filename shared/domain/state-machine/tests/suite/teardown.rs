//! Teardown tasks under retries, `mark-success` and partial runs.

use spyhop_state_machine::SelectionMode;
use spyhop_state_machine_harness::*;

const NESTED: &str = "tasks:
  delete_cluster: {shell: ok, teardown_for: cluster}
  drop_table: {shell: ok, teardown_for: table}
  cluster: {shell: ok}
  table: {shell: ok, needs: cluster}
  load: {shell: ok, needs: table}
  query: {shell: fails=1, needs: load}";

/// Executes messages while exactly one is pending. Returns their tasks' names, separated by spaces.
fn execute_in_order(harness: &mut StateMachineHarness) -> String {
    let mut order = Vec::new();
    while let [message] = harness.pending_messages.as_slice() {
        order.push(message.instance.task.clone());
        harness.execute(0);
    }
    order.join(" ")
}

#[test]
fn nested_teardowns_run_in_reverse_and_a_retry_or_partial_run_repeats_both_setups() {
    let mut harness = StateMachineHarness::start(NESTED);
    assert_eq!(execute_in_order(&mut harness), "cluster table load query drop_table delete_cluster");
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(execute_in_order(&mut harness), "cluster table query drop_table delete_cluster");
    harness.apply_command(&retry_command(&["delete_cluster"])).unwrap();
    assert_eq!(execute_in_order(&mut harness), "delete_cluster");
    for (task, expected) in
        [("load", "cluster table load drop_table delete_cluster"), ("delete_cluster", "delete_cluster")]
    {
        let mut harness = StateMachineHarness::start_with(NESTED, |start| {
            start.selection = select_tasks(&[task], SelectionMode::Only)
        });
        assert_eq!(execute_in_order(&mut harness), expected);
    }
}

#[test]
fn a_setup_that_fails_on_a_retry_blocks_the_retried_task_even_past_one_that_succeeded() {
    let mut harness = run_until_idle(NESTED);
    harness.apply_command(&retry_command(&[])).unwrap();
    harness.execute_task("cluster");
    harness.pending_messages[0].job.literal["script"] = "fails=9".into();
    assert_contains(
        harness.execute_all(),
        "table=failed#2 load=succeeded query=upstream_failed drop_table=succeeded#2",
    );
    assert_contains(harness.explain(Some("query")), "because `table` did not succeed");
}

#[test]
fn marking_a_task_between_setup_and_teardown_repeats_the_setup_for_its_downstream() {
    let mut harness = run_until_idle(
        &NESTED
            .replace("load: {shell: ok", "load: {shell: fails=1")
            .replace("fails=1, needs: load", "ok, needs: load"),
    );
    harness.apply_command(&mark_success_command(&["load"])).unwrap();
    assert_eq!(execute_in_order(&mut harness), "cluster table query drop_table delete_cluster");
}

#[test]
fn a_marked_teardown_runs_again_after_the_tasks_that_the_mark_releases() {
    for (teardown, expected) in
        [("teardown_for: create", "create query delete"), ("needs: query, run_on: always", "query delete")]
    {
        let mut harness = run_until_idle(&format!(
            "tasks:
  create: {{shell: ok}}
  load: {{shell: fails=1, needs: create}}
  query: {{shell: ok, needs: load}}
  delete: {{shell: fails=1, {teardown}}}"
        ));
        harness.apply_command(&mark_success_command(&[])).unwrap();
        assert_eq!(execute_in_order(&mut harness), expected);
    }
}

#[test]
fn a_retry_is_rejected_while_the_teardown_is_running() {
    let mut harness = StateMachineHarness::start(NESTED);
    ["cluster", "table", "load", "query"].iter().for_each(|task| harness.execute_task(task));
    assert_rejected!(
        harness.apply_command(&retry_command(&[])),
        Conflict,
        @"
        task `drop_table`, which comes after it, is running
        let the run end, or stop it, and then retry
        "
    );
}

#[test]
fn a_setup_is_not_repeated_while_what_it_created_has_not_been_removed() {
    let yaml = "tasks: {create: {shell: ok}, work: {shell: fails=1, needs: create}, delete: {shell: fails=1, teardown_for: create}}";
    let mut harness = run_until_idle(yaml);
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(execute_in_order(&mut harness), "work delete");
}

#[test]
fn a_partly_finished_setup_reruns_every_copy_after_its_teardown() {
    let mut harness = run_until_idle(
        "tasks: {create: {shell: fails=1 item=1, for_each: [a, b]}, delete: {shell: ok, teardown_for: create}}",
    );
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(
        harness.execute_all(),
        "succeeded: create=succeeded create[0]=succeeded#2 create[1]=succeeded#2 delete=succeeded#2"
    );
}

#[test]
fn a_retry_repeats_a_torn_down_setup_even_if_its_teardown_was_renamed() {
    let mut harness = run_until_idle(NESTED);
    harness.apply_command(&retry_latest_command(&NESTED.replace("drop_table", "drop"))).unwrap();
    assert_eq!(execute_in_order(&mut harness), "cluster table query drop delete_cluster");
}
