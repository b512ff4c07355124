//! Tasks that start a job in another system.

use crate::harness::*;
use spyhop_primitives::RunId;
use spyhop_simulation::{FakeJob, Fault};
use spyhop_state_machine::command::Command;

/// Returns a task whose job has the fake `options`. `keys` are further task keys.
fn format_job(options: &str, keys: &str) -> String {
    format!("{{job: {{start: {options}, check: check, cancel: cancel}}, {keys}}}")
}

async fn start_job(sim: &Harness, options: &str, keys: &str) -> RunId {
    sim.apply("flow", &format!("tasks: {{a: {}}}", format_job(options, keys))).await;
    sim.start_run("flow").await
}

fn get_only_job(sim: &Harness) -> FakeJob {
    let jobs = sim.lock_state().jobs.clone();
    assert_eq!(jobs.len(), 1);
    jobs[0].clone()
}

/// Waits for `run` to succeed, and returns the seconds from its job's end to its own.
async fn measure_detection_delay(sim: &Harness, run: &RunId) -> i64 {
    assert_eq!(sim.wait_for_final_summary(run).await, "succeeded: a=succeeded");
    (sim.get_run(run).await.summary.ended_at.unwrap() - get_only_job(sim).ended_at.unwrap()).num_seconds()
}

#[test]
fn with_an_event_the_end_is_noticed_within_15_seconds() {
    for keys in ["", "poll: 10m"] {
        run_simulation(NOON, async |sim| {
            let run = start_job(&sim, "seconds=400 event=1", keys).await;
            assert!(measure_detection_delay(&sim, &run).await < 15);
        });
    }
}

#[test]
fn without_an_event_the_end_is_noticed_within_a_tenth_of_the_running_time() {
    for (seconds, max_delay) in [(20, 15), (700, 70), (3_400, 300)] {
        run_simulation(NOON, async |sim| {
            let run = start_job(&sim, &format!("seconds={seconds}"), "").await;
            advance_time(seconds).await;
            let delay = measure_detection_delay(&sim, &run).await;
            assert!(delay <= max_delay, "a job of {seconds} s was noticed after {delay} s");
        });
    }
}

#[test]
fn a_lost_event_delays_detection_by_up_to_15_minutes() {
    // Each job ends just after a check.
    for seconds in [2, 902] {
        run_simulation_with(1, NOON, &[(Fault::JobEventDropped, 1.0)], async |sim| {
            let run = start_job(&sim, &format!("seconds={seconds} event=1"), "").await;
            assert!((880..=900).contains(&measure_detection_delay(&sim, &run).await));
        });
    }
}

#[test]
fn an_event_that_precedes_the_watch_is_not_lost() {
    // Without the stream, the scheduler registers the watch only at its first recheck.
    run_simulation_with(1, NOON, &[(Fault::StreamOff, 1.0)], async |sim| {
        let run = start_job(&sim, "seconds=5 event=1", "").await;
        assert!(measure_detection_delay(&sim, &run).await < 300);
    });
}

#[test]
fn a_premature_event_neither_ends_the_attempt_nor_keeps_its_polls_frequent() {
    run_simulation_with(1, NOON, &[(Fault::JobEventEarly, 1.0)], async |sim| {
        let run = start_job(&sim, "seconds=900 event=1", "").await;
        assert!((0..=90).contains(&measure_detection_delay(&sim, &run).await));
        assert!(sim.get_first_attempt().await.step < 45);
    });
}

#[test]
fn a_one_hour_job_makes_no_attempt_write_between_its_start_and_its_end() {
    run_simulation(NOON, async |sim| {
        let run = start_job(&sim, "seconds=3600 event=1", "").await;
        advance_time(5).await;
        let get_update_count = || sim.get_request_counts()["UpdateItem"];
        let (attempt, update_count) = (sim.get_first_attempt().await, get_update_count());
        advance_time(3_590).await;
        assert_eq!((sim.get_first_attempt().await, get_update_count()), (attempt, update_count));
        assert!(measure_detection_delay(&sim, &run).await < 15);
        assert_eq!(sim.lock_state().executions.len(), 2);
    });
}

#[test]
fn a_stop_cancels_the_job_and_waits_for_its_end() {
    run_simulation_with(1, NOON, &[(Fault::CancelSlow, 1.0)], async |sim| {
        let run = start_job(&sim, "seconds=9999 event=1", "").await;
        advance_time(30).await;
        sim.stop_run(&run).await;
        advance_time(4).await;
        assert_eq!(sim.summarize(&run).await, "stopping: a=running");
        assert_eq!(sim.wait_for_final_summary(&run).await, "stopped: a=stopped");
        let (job, summary) = (get_only_job(&sim), sim.get_run(&run).await.summary);
        assert!(job.is_cancelled && job.ended_at <= summary.ended_at);
        assert_eq!(summary.reason.unwrap(), "the tester stopped it");
        assert!(sim.get_run_seconds(&run).await < 70);
    });
}

#[test]
fn a_timeout_cancels_the_job_before_the_retry_starts_another() {
    run_simulation_with(1, NOON, &[(Fault::CancelSlow, 1.0)], async |sim| {
        let run = start_job(&sim, "seconds=9999 event=1", "timeout: 1m, retry: 1").await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "failed: a=failed#2");
        assert_contains(sim.explain_run(&run).await, "timed out after 1m");
        let jobs = sim.lock_state().jobs.clone();
        assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.is_cancelled)), [true, true]);
        assert!(jobs[0].ended_at.unwrap() <= jobs[1].started_at);
    });
}

#[test]
fn a_timeout_that_passes_during_an_outage_still_checks_or_cancels_the_job() {
    for (seconds, expected) in [(9999, "failed: a=failed"), (30, "succeeded: a=succeeded")] {
        run_simulation(NOON, async |sim| {
            let run = start_job(&sim, &format!("seconds={seconds} event=1"), "timeout: 20m").await;
            advance_time(5).await;
            sim.lock_state().queue_blocked_until = parse_time("2027-01-06 13:02");
            sim.simulate_outage_until("2027-01-06 13:00").await;
            assert_eq!(sim.wait_for_final_summary(&run).await, expected);
            assert_eq!(get_only_job(&sim).is_cancelled, seconds == 9999);
        });
    }
}

#[test]
fn replace_starts_the_new_job_after_the_old_one_has_ended() {
    run_simulation_with(1, NOON, &[(Fault::CancelSlow, 1.0)], async |sim| {
        let task = format_job("seconds=100 event=1", "");
        sim.apply("flow", &format!("overlap: replace\ntasks: {{a: {task}}}")).await;
        let old_run = sim.start_run("flow").await;
        advance_time(10).await;
        let new_run = sim.start_run("flow").await;
        assert_eq!(sim.wait_for_final_summary(&new_run).await, "succeeded: a=succeeded");
        assert_eq!(sim.summarize(&old_run).await, "stopped: a=stopped");
        let jobs = sim.lock_state().jobs.clone();
        assert!(jobs[0].is_cancelled && jobs[0].ended_at.unwrap() <= jobs[1].started_at);
    });
}

#[test]
fn a_refused_cancellation_names_the_job() {
    run_simulation_with(1, NOON, &[(Fault::CancelRefused, 1.0)], async |sim| {
        let stopped_run = start_job(&sim, "seconds=9999 event=1", "timeout: 1m").await;
        advance_time(10).await;
        sim.stop_run(&stopped_run).await;
        assert_eq!(sim.wait_for_final_summary(&stopped_run).await, "stopped: a=stopped");
        let expected = "the tester stopped it; for task `a`, fake job `job-0` may still be running";
        assert_eq!(sim.get_run(&stopped_run).await.summary.reason.unwrap(), expected);

        let overdue_run = sim.start_run("flow").await;
        assert_eq!(sim.wait_for_final_summary(&overdue_run).await, "failed: a=failed");
        let expected = "task `a` timed out after 1m, and could not cancel its job; fake job `job-1` may still be running";
        assert_eq!(sim.get_run(&overdue_run).await.summary.reason.unwrap(), expected);
    });
}

#[test]
fn a_job_that_ignores_its_cancellation_is_named_after_15_minutes() {
    run_simulation(NOON, async |sim| {
        let run = start_job(&sim, "seconds=9999 event=1 ignores_stop=1", "").await;
        advance_time(10).await;
        sim.stop_run(&run).await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "stopped: a=stopped");
        assert!((900..1_000).contains(&sim.get_run_seconds(&run).await));
        assert_contains(sim.explain_run(&run).await, "fake job `job-0` may still be running");
    });
}

#[test]
fn throttling_means_waiting_and_costs_no_retry() {
    run_simulation_with(1, NOON, &[(Fault::JobThrottle, 1.0)], async |sim| {
        let run = start_job(&sim, "seconds=5", "retry: {lost: 0}").await;
        advance_time(200).await;
        assert_eq!(sim.summarize(&run).await, "running: a=running");
        sim.clear_faults();
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
        assert_contains(sim.read_first_log().await, "The task will try again, because it was throttled");
    });
}

#[test]
fn a_limit_on_concurrent_jobs_means_waiting() {
    run_simulation_with(1, NOON, &[(Fault::JobLimit, 1.0)], async |sim| {
        let run = start_job(&sim, "seconds=30 event=1", "for_each: range(2), retry: {lost: 0}").await;
        assert_contains(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded");
        let jobs = sim.lock_state().jobs.clone();
        assert!(jobs[0].ended_at.unwrap() <= jobs[1].started_at);
    });
}

#[test]
fn an_unanswered_start_makes_one_job_which_a_stop_cancels() {
    for fault in [Fault::CrashAfterStart, Fault::JobStartLate] {
        for (idempotent, is_stopped) in [(0, false), (0, true), (1, false), (1, true)] {
            run_simulation_with(1, NOON, &[(fault, 1.0)], async |sim| {
                let options = format!("seconds=400 event=1 idempotent={idempotent}");
                let run = start_job(&sim, &options, "retry: {lost: 0}").await;
                advance_time(2).await;
                sim.clear_faults();
                if is_stopped {
                    sim.stop_run(&run).await;
                }
                let expected = if is_stopped { "stopped: a=stopped" } else { "succeeded: a=succeeded" };
                assert_eq!(sim.wait_for_final_summary(&run).await, expected);
                sim.check_deferred_attempts().await;
                assert_eq!(get_only_job(&sim).is_cancelled, is_stopped);
            });
        }
    }
}

#[test]
fn a_job_keeps_its_permit_and_delays_a_pause() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("pool", 1).await;
        sim.apply("other", "tasks: {b: {shell: ok, pool: pool}}").await;
        let task = format_job("seconds=120 event=1", "pool: pool");
        sim.apply("flow", &format!("tasks: {{a: {task}, c: {{shell: ok, needs: a}}}}")).await;
        let run = sim.start_run("flow").await;
        advance_time(10).await;
        let other_run = sim.start_run("other").await;
        sim.send_command(&run, Command::Pause).await;
        advance_time(90).await;
        assert_contains(sim.summarize(&run).await, "pausing: a=running");
        assert_eq!(sim.format_executions(), "flow/a@06");
        assert_eq!(sim.wait_for_final_summary(&other_run).await, "succeeded: b=succeeded");
        assert_contains(sim.summary_after_delay(&run).await, "paused: a=succeeded");
        sim.send_command(&run, Command::Resume).await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: a=succeeded c=succeeded");
    });
}
