//! Tasks that wait for `spyhop callback`.

use crate::harness::*;
use spyhop_control_store::StoreError;
use spyhop_simulation::Fault;
use spyhop_worker_protocol::{Message, Outputs};

/// Sends the callback of `executions[index]` with the output `x`, and returns whether it was accepted.
async fn send_callback(sim: &Harness, index: usize, x: &str) -> bool {
    let token = sim.lock_state().executions[index].message.job.env[Message::CALLBACK_VARIABLE].clone();
    let outputs = Outputs::from([("x".into(), x.into())]);
    match sim.store.complete_callback(token.as_str().unwrap(), outputs, None, None).await {
        Ok(_) => true,
        Err(StoreError::Rejected(_)) => false,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_first_callback_ends_the_attempt_even_before_its_script_has_exited() {
    for (delay, expected_seconds) in [(5, 30..35), (100, 100..105)] {
        run_simulation(NOON, async |sim| {
            sim.apply("flow", "tasks: {a: {shell: seconds=30, callback: true}}").await;
            let run = sim.start_run("flow").await;
            advance_time(delay).await;
            assert!(send_callback(&sim, 0, "first").await);
            assert!(!send_callback(&sim, 0, "second").await);
            assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
            assert_eq!(sim.get_output(&run, "a").await, "first");
            assert!(expected_seconds.contains(&sim.get_run_seconds(&run).await));
        });
    }
}

#[test]
fn the_token_of_an_attempt_that_timed_out_does_not_end_its_retry() {
    run_simulation(NOON, async |sim| {
        sim.apply("flow", "tasks: {a: {shell: ok, callback: true, timeout: 3m, retry: 1}}").await;
        let run = sim.start_run("flow").await;
        assert!(sim.wait_until(async || sim.lock_state().executions.len() == 2).await);
        assert!(!send_callback(&sim, 0, "stale").await);
        assert!(send_callback(&sim, 1, "current").await);
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded#2");
        assert_eq!(sim.get_output(&run, "a").await, "current");
    });
}

#[test]
fn a_task_that_awaits_its_callback_holds_no_permit_and_stops_at_once() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("pool", 1).await;
        let tasks = "a: {shell: ok, callback: true, pool: pool, priority: 1}, b: {shell: ok, pool: pool}";
        sim.apply("flow", &format!("tasks: {{{tasks}}}")).await;
        let run = sim.start_run("flow").await;
        assert_eq!(sim.summary_after_delay(&run).await, "running: a=waiting b=succeeded");
        sim.stop_run(&run).await;
        assert_eq!(sim.summary_after_delay(&run).await, "stopped: a=stopped b=succeeded");
        assert!(!send_callback(&sim, 0, "late").await);
    });
}

#[test]
fn a_callback_is_noticed_by_the_next_sweep_without_the_stream() {
    run_simulation_with(1, NOON, &[(Fault::StreamOff, 1.0)], async |sim| {
        sim.apply("flow", "tasks: {a: {shell: ok, callback: true}}").await;
        let run = sim.start_run("flow").await;
        advance_time(600).await;
        assert!(send_callback(&sim, 0, "done").await);
        advance_time(85).await;
        assert_eq!(sim.summarize(&run).await, "succeeded: a=succeeded");
    });
}
