//! Tasks that poll: scripts, `until`, and `wait_for` with `s3`.

use crate::harness::*;
use spyhop_simulation::Fault;
use spyhop_state_machine::command::Command;

#[test]
fn all_polls_are_one_attempt_with_one_log() {
    for faults in [&[][..], &[(Fault::StreamOff, 1.0)]] {
        run_simulation_with(1, NOON, faults, async |sim| {
            sim.apply("flow", "tasks: {a: {shell: polls=3 logs=1, poll: 30s}}").await;
            let run = sim.start_run("flow").await;
            assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
            assert_eq!(sim.read_first_log().await, "step 0\nstep 1\nstep 2\nstep 3\n");
            assert!(!faults.is_empty() || (90..95).contains(&sim.get_run_seconds(&run).await));
        });
    }
}

#[test]
fn a_poll_interval_may_exceed_the_maximum_queue_delay() {
    run_simulation(NOON, async |sim| {
        sim.apply("flow", "tasks: {a: {shell: polls=1, poll: 40m}}").await;
        let run = sim.start_run("flow").await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
        assert!((2_400..2_405).contains(&sim.get_run_seconds(&run).await));
    });
}

#[test]
fn a_poll_that_fails_ends_the_attempt_and_until_is_evaluated_for_each_poll() {
    run_simulation(NOON, async |sim| {
        let request = "{url: 'https://example.com/', method: POST, body: polls=2}";
        let tasks = format!(
            "a: {{shell: polls=1 fails=1, poll: 5s}}, b: {{http: {request}, poll: 5s, until: status == 200}}"
        );
        sim.apply("flow", &format!("tasks: {{{tasks}}}")).await;
        let run = sim.start_run("flow").await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "failed: a=failed b=succeeded");
        assert_eq!(sim.lock_state().executions.len(), 2 + 3);
    });
}

#[test]
fn the_timeout_covers_all_polls_and_a_stop_needs_no_poll() {
    run_simulation(NOON, async |sim| {
        sim.apply("flow", "tasks: {a: {shell: polls=999, poll: 40s, timeout: 100s}}").await;
        let overdue_run = sim.start_run("flow").await;
        assert_eq!(sim.wait_for_final_summary(&overdue_run).await, "failed: a=failed");
        assert_contains(sim.explain_run(&overdue_run).await, "timed out after 1m 40s");
        // The scheduler ends it at its first sweep after the timeout.
        assert!((100..185).contains(&sim.get_run_seconds(&overdue_run).await));

        let stopped_run = sim.start_run("flow").await;
        advance_time(5).await;
        sim.stop_run(&stopped_run).await;
        assert_eq!(sim.summary_after_delay(&stopped_run).await, "stopped: a=stopped");
        advance_time(60).await;
        // The first run was polled at 0, 40 and 80 s, and a last time at 90 s.
        assert_eq!(sim.lock_state().executions.len(), 4 + 1);
    });
}

#[test]
fn a_lost_poll_costs_no_retry() {
    run_simulation(NOON, async |sim| {
        sim.apply("flow", "tasks: {a: {shell: polls=1 seconds=5, poll: 5s, retry: {lost: 0}}}").await;
        let run = sim.start_run("flow").await;
        advance_time(12).await;
        // The second poll's worker crashes at its next request.
        sim.set_fault(Fault::Crash, 1.0);
        advance_time(10).await;
        sim.clear_faults();
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
        assert_eq!(sim.get_first_attempt().await.step, 2);
    });
}

#[test]
fn an_idle_sensor_holds_no_permit_and_each_poll_waits_for_one() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("pool", 1).await;
        let sensor = "{shell: polls=1, poll: 30s, pool: pool, priority: 1}";
        sim.apply("flow", &format!("tasks: {{a: {sensor}, b: {{shell: seconds=100, pool: pool}}}}")).await;
        let run = sim.start_run("flow").await;
        advance_time(95).await;
        assert_eq!(sim.summarize(&run).await, "running: a=waiting b=running");
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded b=succeeded");
        assert_eq!(
            (sim.format_executions().as_str(), sim.max_concurrency()),
            ("flow/a@06 flow/b@06 flow/a@06", 1)
        );
        sim.assert_no_leaks(&["flow"]).await;
    });
}

#[test]
fn a_pause_takes_effect_between_polls_and_only_a_queued_poll_still_runs() {
    run_simulation(NOON, async |sim| {
        sim.apply("flow", "tasks: {a: {shell: polls=3, poll: 1m}}").await;
        let run = sim.start_run("flow").await;
        advance_time(5).await;
        sim.send_command(&run, Command::Pause).await;
        assert_eq!(sim.summary_after_delay(&run).await, "paused: a=waiting");
        advance_time(600).await;
        assert_eq!(sim.lock_state().executions.len(), 2);
        sim.send_command(&run, Command::Resume).await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
    });
}

#[test]
fn wait_for_combines_objects_and_times() {
    let (early_object, late_object) =
        ("s3://bucket/2027-01-06T12:01:00Z", "s3://bucket/2027-01-06T12:10:00Z");
    // An `until` time is noticed by the next sweep, at most 80 s later.
    for (operator, object, expected_seconds) in [
        ("all", early_object, 300..385),
        ("all", late_object, 600..635),
        ("any", early_object, 60..95),
        ("any", late_object, 300..385),
    ] {
        run_simulation(NOON, async |sim| {
            let parts = format!("[{{s3: '{object}'}}, {{until: '2027-01-06T12:05:00Z'}}]");
            sim.apply("flow", &format!("tasks: {{a: {{wait_for: {{{operator}: {parts}}}, poll: 30s}}}}"))
                .await;
            let run = sim.start_run("flow").await;
            assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
            let seconds = sim.get_run_seconds(&run).await;
            assert!(expected_seconds.contains(&seconds), "`{operator}` with {object} took {seconds} s");
        });
    }
}
