//! Overlap, pools and priorities.

use crate::harness::*;
use spyhop_primitives::RunId;
use spyhop_simulation::Fault;
use spyhop_state_machine::{Origin, RunState, SemaphoreId, Start, command::Command};
use std::time::Duration;

fn build_overlap_workflow(mode: &str) -> String {
    format!("overlap: {mode}\ntasks: {{a: {{shell: seconds=60}}}}")
}

/// Starts three runs, ten seconds apart, for the first three days of the year.
async fn start_three_runs(sim: &Harness) -> Vec<RunId> {
    let mut runs = Vec::new();
    for day in 1..=3 {
        runs.push(sim.start_run_at("job", &format!("2027-01-0{day} 00:00")).await);
        advance_time(10).await;
    }
    runs
}

#[test]
fn each_overlap_mode_treats_an_active_run_its_own_way() {
    for (mode, history, expected_concurrency) in [
        ("parallel", "01=succeeded 02=succeeded 03=succeeded", 3),
        ("queue", "01=succeeded 02=succeeded 03=succeeded", 1),
        ("skip", "01=succeeded 02=skipped 03=skipped", 1),
        ("replace", "01=stopped 02=stopped 03=succeeded", 1),
    ] {
        run_simulation(NOON, async |sim| {
            sim.apply("job", &build_overlap_workflow(mode)).await;
            let runs = start_three_runs(&sim).await;
            advance_time(200).await;
            assert_eq!(
                (sim.format_history("job", "%d").await.as_str(), sim.max_concurrency()),
                (history, expected_concurrency),
                "{mode}"
            );
            match mode {
                "skip" => assert_contains(
                    sim.explain_run(&runs[1]).await,
                    &format!("run {} was still active", runs[0]),
                ),
                "replace" => {
                    assert_contains(sim.explain_run(&runs[0]).await, &format!("run {} replaced it", runs[1]))
                }
                _ => assert_eq!(sim.format_executions(), "job/a@01 job/a@02 job/a@03"),
            }
            sim.assert_no_leaks(&["job"]).await;
        });
    }
}

#[test]
fn of_a_burst_under_replace_only_the_last_runs_to_its_end() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", &build_overlap_workflow("replace")).await;
        sim.lock_state().down_until = parse_time("2027-01-06 12:02");
        for _ in 0..12 {
            sim.start_run("job").await;
        }
        advance_time(600).await;
        assert_eq!(sim.format_history("job", "").await, "=stopped ".repeat(11) + "=succeeded");
    });
}

#[test]
fn overlap_counts_paused_runs_and_runs_of_older_versions() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", "overlap: queue\ntasks: {ask: {approval: go}}").await;
        let first = sim.start_run("job").await;
        advance_time(5).await;
        sim.send_command(&first, Command::Pause).await;
        sim.apply("job", &build_overlap_workflow("queue")).await;
        let second = sim.start_run("job").await;
        assert_eq!(sim.summary_after_delay(&second).await, "waiting: a=pending");
        assert_contains(
            sim.explain_run(&second).await,
            &format!("waits for the overlap lock: run {first} of `job` is still active"),
        );
    });
}

#[test]
fn a_skipped_run_can_be_retried_only_as_a_whole_and_then_queues() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", "overlap: skip\ntasks: {a: {shell: seconds=60}, b: {shell: ok, needs: a}}").await;
        let runs = start_three_runs(&sim).await;
        assert_rejected!(
            sim.try_command(&runs[1], retry_command(&["b"])).await,
            Conflict,
            @"
            run ew9gn04ew0jcs2xh was skipped as a whole
            `spyhop retry ew9gn04ew0jcs2xh` runs all of it
            "
        );
        assert_rejected!(
            sim.try_command(&runs[1], mark_success_command(&["b"])).await,
            Conflict,
            @"
            run ew9gn04ew0jcs2xh was skipped as a whole
            `spyhop retry ew9gn04ew0jcs2xh` runs all of it
            "
        );
        sim.send_command(&runs[1], retry_command(&[])).await;
        assert_eq!(sim.summary_after_delay(&runs[1]).await, "waiting: a=pending b=pending");
        assert_eq!(sim.wait_for_final_summary(&runs[1]).await, "succeeded: a=succeeded b=succeeded");
    });
}

// dolphinscheduler#15270, #15762
#[test]
fn a_run_that_queues_just_as_the_one_before_ends_starts_exactly_once() {
    for seed in 0..60 {
        run_simulation_with(seed, NOON, &[], async |sim| {
            sim.apply("job", "overlap: queue\ntasks: {a: {shell: seconds=2}}").await;
            sim.start_run_at("job", "2027-01-01 00:00").await;
            while sim.lock_state().executions.is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            tokio::time::sleep(Duration::from_millis(1700 + seed * 12)).await;
            sim.start_run_at("job", "2027-01-02 00:00").await;
            // No sweep comes this soon, so a missed wake-up would show.
            advance_time(20).await;
            assert_eq!(sim.format_history("job", "%d").await, "01=succeeded 02=succeeded", "seed {seed}");
            assert_eq!(sim.format_executions(), "job/a@01 job/a@02");
        });
    }
}

// dolphinscheduler#9906, #13636
#[test]
fn stopping_a_queued_run_and_then_the_active_one_lets_the_third_start() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", &build_overlap_workflow("queue")).await;
        let runs = start_three_runs(&sim).await;
        sim.stop_run(&runs[1]).await;
        assert_eq!(sim.summary_after_delay(&runs[1]).await, "stopped: a=stopped");
        sim.stop_run(&runs[0]).await;
        sim.wait_for_final_summary(&runs[2]).await;
        assert_eq!(sim.format_history("job", "%d").await, "01=stopped 02=stopped 03=succeeded");
        assert_eq!(sim.format_executions(), "job/a@01 job/a@03");
    });
}

#[test]
fn a_queued_run_that_is_paused_lets_others_pass() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", &build_overlap_workflow("queue")).await;
        let runs = start_three_runs(&sim).await;
        sim.send_command(&runs[1], Command::Pause).await;
        sim.wait_for_final_summary(&runs[2]).await;
        sim.send_command(&runs[1], Command::Resume).await;
        sim.wait_for_final_summary(&runs[1]).await;
        assert_eq!(sim.format_executions(), "job/a@01 job/a@03 job/a@02");
    });
}

fn build_pooled_workflow(copy_count: u32) -> String {
    format!("tasks: {{a: {{shell: seconds=10, pool: db, for_each: range({copy_count})}}}}")
}

/// Returns the permits in use and the queue length of the pool `db`.
async fn get_pool_usage(sim: &Harness) -> (u32, usize) {
    let snapshot = sim.store.get_semaphore(&SemaphoreId::Pool("db".into())).await.unwrap();
    (snapshot.semaphore.unwrap().count_used_permits(), snapshot.queue.len())
}

// dolphinscheduler#13107, #13314
#[test]
fn pause_and_stop_release_every_pool_permit() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("db", 2).await;
        sim.apply("job", &build_pooled_workflow(20)).await;
        let run = sim.start_run("job").await;
        for (command, expected_usage) in
            [(Command::Pause, (0, 0)), (Command::Resume, (2, 1)), (stop_command(), (0, 0))]
        {
            advance_time(5).await;
            sim.send_command(&run, command).await;
            advance_time(15).await;
            assert_eq!(get_pool_usage(&sim).await, expected_usage);
        }
        assert_eq!((sim.get_run(&run).await.state(), sim.max_concurrency()), (RunState::Stopped, 2));
    });
}

#[test]
fn a_pool_of_two_holds_across_five_runs_with_stops_and_pauses() {
    for seed in 0..8 {
        let faults =
            [(Fault::TransactionConflict, 0.05), (Fault::RecordRepeated, 0.2), (Fault::LostReply, 0.03)];
        run_simulation_with(seed, NOON, &faults, async |sim| {
            let (mut rng, mut runs) = (fastrand::Rng::with_seed(seed), Vec::new());
            sim.set_pool("db", 2).await;
            sim.apply("one", &build_pooled_workflow(4)).await;
            sim.apply("other", &build_pooled_workflow(4)).await;
            for name in ["one", "other", "one", "other", "one"] {
                runs.push(sim.start_run(name).await);
            }
            for _ in 0..8 {
                advance_time(rng.u64(1..12)).await;
                let command =
                    rng.choice([Command::Pause, Command::Pause, Command::Resume, stop_command()]).unwrap();
                // A run that has ended rejects the command.
                let _ = sim.try_command(&runs[rng.usize(1..5)], command).await;
            }
            for run in &runs {
                let _ = sim.try_command(run, Command::Resume).await;
            }
            for run in &runs {
                sim.wait_for_final_summary(run).await;
            }
            assert_eq!((sim.max_concurrency(), get_pool_usage(&sim).await), (2, (0, 0)), "seed {seed}");
        });
    }
}

#[test]
fn a_pool_serves_by_run_priority_then_task_priority_then_age() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("db", 1).await;
        let mut runs = Vec::new();
        for (name, run, task) in
            [("holder", 0, 0), ("old", 0, 0), ("young", 0, 0), ("task", 0, 9), ("run", 1, 0)]
        {
            let yaml =
                format!("priority: {run}\ntasks: {{a: {{shell: seconds=30, pool: db, priority: {task}}}}}");
            sim.apply(name, &yaml).await;
            runs.push(sim.start_run(name).await);
            advance_time(3).await;
        }
        let holder = format!("pool `db`, which has 1 of 1 in use; run {} of `holder` holds 1", runs[0]);
        assert_contains(sim.explain_run(&runs[1]).await, &holder);
        advance_time(200).await;
        assert_eq!(sim.format_executions(), "holder/a@06 run/a@06 task/a@06 old/a@06 young/a@06");
    });
}

#[test]
fn a_task_between_attempts_holds_no_permit_and_a_pool_resize_applies_immediately() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("db", 1).await;
        sim.apply("flaky", "tasks: {a: {shell: fails=1, pool: db, retry: {times: 1, delay: 10m}}}").await;
        sim.apply("job", "tasks: {a: {shell: seconds=100, pool: db, for_each: [1, 2]}}").await;
        assert_eq!(sim.summary_after_delay(&sim.start_run("flaky").await).await, "running: a=waiting");
        let run = sim.start_run("job").await;
        assert_eq!(sim.summary_after_delay(&run).await, "running: a=running a[0]=running a[1]=waiting");
        sim.set_pool("db", 2).await;
        assert_eq!(sim.summary_after_delay(&run).await, "running: a=running a[0]=running a[1]=running");
    });
}

#[test]
fn a_run_of_the_replaced_parallel_version_that_commits_late_queues() {
    run_simulation(NOON, async |sim| {
        let yaml = "tasks: {ask: {approval: go}}";
        sim.apply("job", yaml).await;
        let replaced = sim
            .store
            .get_current_version(&sim.store.get_workflow("job").await.unwrap().unwrap())
            .await
            .unwrap();
        sim.apply("job", &format!("overlap: queue\n{yaml}")).await;
        let holder = sim.start_run("job").await;
        advance_time(5).await;
        let start = Start::new(RunId::derive(&["late"]), Origin::Event { id: "late".into() }, sim.now());
        let late = start.create(&replaced, "salt".into(), sim.now()).unwrap();
        assert!(sim.store.create_run_for_test(&late).await.unwrap());
        advance_time(130).await;
        assert_eq!(sim.get_run(late.run.id()).await.state(), RunState::Waiting);
        sim.stop_run(&holder).await;
        advance_time(5).await;
        assert_eq!(sim.get_run(late.run.id()).await.state(), RunState::Running);
    });
}

#[test]
fn a_new_overlap_counts_every_run_that_started_as_parallel() {
    for (overlap, earlier_state, expected) in
        [("queue", "running", "waiting"), ("skip", "running", "skipped"), ("replace", "stopped", "running")]
    {
        run_simulation(NOON, async |sim| {
            let yaml = "tasks: {ask: {approval: go}}";
            sim.apply("job", yaml).await;
            let mut earlier_runs = Vec::new();
            for _ in 0..55 {
                earlier_runs.push(sim.start_run("job").await);
            }
            advance_time(5).await;
            sim.apply("job", &format!("overlap: {overlap}\n{yaml}")).await;
            let run = sim.start_run("job").await;
            advance_time(130).await;
            assert_eq!(sim.get_run(&run).await.state().as_str(), expected);
            for earlier in &earlier_runs {
                assert_eq!(sim.get_run(earlier).await.state().as_str(), earlier_state);
                sim.stop_run(earlier).await;
            }
            advance_time(130).await;
            assert_ne!(sim.get_run(&run).await.state().as_str(), "waiting");
            sim.stop_run(&run).await;
            sim.assert_no_leaks(&["job"]).await;
        });
    }
}
