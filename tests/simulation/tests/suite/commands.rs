//! User commands on a run: pause, resume, stop, retry, mark-success and approvals.

use crate::harness::*;
use spyhop_state_machine::command::Command;

#[test]
fn a_pause_lets_running_tasks_finish_and_cancels_queued_dispatches() {
    run_simulation(NOON, async |sim| {
        sim.apply(
            "job",
            "tasks: {a: {shell: seconds=40}, q: {shell: ok, delay: 20s}, b: {shell: ok, needs: a}}",
        )
        .await;
        let run = sim.start_run("job").await;
        advance_time(5).await;
        sim.send_command(&run, Command::Pause).await;
        assert_eq!(sim.summary_after_delay(&run).await, "pausing: a=running q=waiting b=pending");
        assert_contains(
            sim.explain_run(&run).await,
            "The run is pausing, and waits for its running tasks to end. Task `a` has been running",
        );
        advance_time(120).await;
        assert_eq!(sim.summarize(&run).await, "paused: a=succeeded q=waiting b=pending");
        sim.send_command(&run, Command::Resume).await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded q=succeeded b=succeeded");
        assert_eq!(sim.lock_state().executions.len(), 3);
    });
}

#[test]
fn a_run_keeps_its_version_and_a_command_is_recorded_once() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", "tasks: {ask: {approval: go}, a: {shell: ok, needs: ask, env: {X: old}}}").await;
        let run = sim.start_run("job").await;
        advance_time(5).await;
        sim.apply("job", "tasks: {a: {shell: ok, env: {X: new}}}").await;
        for _ in 0..2 {
            sim.try_command(&run, approval_command(&[], true)).await.unwrap();
        }
        sim.wait_for_final_summary(&run).await;
        assert_eq!(sim.get_output(&run, "a").await, "old");
        let audit = sim.store.list_audit_records(None, 10).await.unwrap().items;
        let entries =
            audit.iter().filter(|entry| entry.target == run.as_str() && entry.event.actor == "tester");
        assert_eq!(entries.count(), 2, "one for the start and one for the answer");
    });
}
