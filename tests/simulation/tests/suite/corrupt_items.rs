//! Items that cannot be decoded, and runs that could wake each other in a loop.

use crate::harness::*;
use serde_json::json;
use spyhop_control_store::keys;
use spyhop_primitives::ITEM_FORMAT;
use spyhop_simulation::client::build_audit_event;
use spyhop_state_machine::{
    Effect, RunState, SemaphoreId,
    backfill::{BackfillState, Options},
    command::Command,
};
use spyhop_table::{Handler, ItemMetadata, Key, Precondition, Write};

const TWO_SEQUENTIAL_TASKS: &str = "tasks: {a: {shell: seconds=30}, b: {shell: seconds=1100, needs: a}}";

#[test]
fn an_undecodable_run_loses_its_permits_and_queues_again_once_repaired() {
    for limit_yaml in ["overlap: queue", "overlap: parallel\ndefaults: {pool: db}"] {
        // Run 0 holds the overlap lock or the pool permit, and run 1 is first in the queue.
        for corrupt_indices in [&[0][..], &[1], &[0, 1]] {
            run_simulation(NOON, async |sim| {
                sim.set_pool("db", 1).await;
                sim.apply("job", &format!("{limit_yaml}\n{TWO_SEQUENTIAL_TASKS}")).await;
                let mut runs = Vec::new();
                for day in 1..=3 {
                    runs.push(sim.start_run_at("job", &format!("2027-01-0{day} 00:00")).await);
                    advance_time(5).await;
                }
                corrupt_indices.iter().for_each(|&run| sim.set_format_version(&runs[run], ITEM_FORMAT + 1));
                advance_time(600).await;
                assert!(
                    !sim.format_executions().contains("@03"),
                    "its permits were revoked too soon: {}",
                    sim.format_executions()
                );

                while !sim.format_executions().contains("job/b@03") {
                    assert!(
                        sim.now() < parse_time("2027-01-06 14:00"),
                        "{limit_yaml}, {corrupt_indices:?}: {}",
                        sim.format_executions()
                    );
                    advance_time(60).await;
                }
                assert_contains(&sim.store.list_current_failures().await.unwrap()[0].cause, "upgrade spyhop");
                corrupt_indices.iter().for_each(|&run| sim.set_format_version(&runs[run], ITEM_FORMAT));
                advance_time(5400).await;
                assert_eq!(sim.format_history("job", "%d").await, "01=succeeded 02=succeeded 03=succeeded");
                assert_eq!(
                    (sim.max_concurrency(), sim.format_executions().split(' ').count()),
                    (1, 6),
                    "{}",
                    sim.format_executions()
                );
                assert_eq!(sim.store.list_current_failures().await.unwrap(), []);
                sim.assert_no_leaks(&["job"]).await;
            });
        }
    }
}

fn corrupt_item(sim: &Harness, key: &Key) {
    sim.overwrite_attribute(key, "body", json!({"B": "////"}));
}

#[test]
fn a_run_that_cannot_replace_an_undecodable_one_keeps_its_own_lock_and_permits() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("db", 1).await;
        sim.apply("job", "overlap: replace\ntasks: {a: {shell: seconds=4000, pool: db}}").await;
        sim.apply("other", "tasks: {a: {shell: ok, pool: db}}").await;
        sim.set_pool("db", 0).await;
        let first = sim.start_run("job").await;
        advance_time(5).await;
        sim.set_format_version(&first, ITEM_FORMAT + 1);
        sim.set_pool("db", 1).await;
        let second = sim.start_run("job").await;
        assert!(sim.wait_until(async || !sim.format_executions().is_empty()).await);
        sim.start_run("other").await;
        advance_time(3000).await;
        assert_eq!(
            (sim.summarize(&second).await.as_str(), sim.format_executions().as_str()),
            ("running: a=running", "job/a@06")
        );
    });
}

#[test]
fn an_effect_that_keeps_failing_backs_off_and_is_not_lost() {
    run_simulation(NOON, async |sim| {
        sim.apply("first", SINGLE_TASK_WORKFLOW).await;
        sim.apply("second", &format!("triggers: [{{after: first}}]\n{SINGLE_TASK_WORKFLOW}")).await;
        advance_time(5).await;
        let format = |format: u32| {
            sim.overwrite_attribute(
                &keys::build_workflow_key("second"),
                "fmt",
                json!({"N": format.to_string()}),
            )
        };
        format(ITEM_FORMAT + 1);
        sim.start_run("first").await;
        advance_time(3600).await;
        let failure = sim.store.list_current_failures().await.unwrap().remove(0);
        assert_contains(&failure.cause, "upgrade spyhop");
        assert!(failure.failure_count < 12, "{failure:?}");
        format(ITEM_FORMAT);
        advance_time(720).await;
        assert_eq!(sim.format_executions(), "first/a@06 second/a@06");
        assert_eq!(sim.store.list_current_failures().await.unwrap(), []);
    });
}

#[test]
fn the_children_of_an_undecodable_run_continue() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", TWO_SEQUENTIAL_TASKS).await;
        sim.apply("parent", "tasks: {sub: {workflow: child}}").await;
        let parent = sim.start_run("parent").await;
        advance_time(10).await;
        sim.set_format_version(&parent, ITEM_FORMAT + 1);
        advance_time(1300).await;
        assert_eq!(sim.format_history("child", "%d").await, "06=succeeded");
        assert_contains(&sim.store.list_current_failures().await.unwrap()[0].name, parent.as_str());
        sim.set_format_version(&parent, ITEM_FORMAT);
        assert_eq!(sim.wait_for_final_summary(&parent).await, "succeeded: sub=succeeded");
    });
}

#[test]
fn a_run_with_an_undecodable_child_continues_and_can_be_stopped_or_time_out() {
    for (timeout, expected_summary) in [
        ("9h", "stopped: sub=stopped a=succeeded b=succeeded"),
        ("10m", "failed: sub=failed a=succeeded b=succeeded"),
    ] {
        run_simulation(NOON, async |sim| {
            sim.apply("child", "tasks: {ask: {approval: never}}").await;
            let sub = format!("sub: {{workflow: child, timeout: {timeout}, retry: 1}}");
            sim.apply(
                "parent",
                &format!("tasks: {{{sub}, a: {{shell: seconds=30}}, b: {{shell: seconds=900, needs: a}}}}"),
            )
            .await;
            let parent = sim.start_run("parent").await;
            advance_time(10).await;
            let child = sim.list_runs("child").await.remove(0).id;
            sim.set_format_version(&child, ITEM_FORMAT + 1);
            advance_time(200).await;
            assert_eq!(sim.summarize(&parent).await, "running: sub=running a=succeeded b=running");
            assert_contains(sim.explain_run(&parent).await, "which cannot be read");
            assert_contains(&sim.store.list_current_failures().await.unwrap()[0].name, child.as_str());
            if timeout == "9h" {
                sim.send_command(&parent, Command::Pause).await;
                advance_time(1000).await;
                assert_eq!(sim.summarize(&parent).await, "pausing: sub=running a=succeeded b=succeeded");
                sim.stop_run(&parent).await;
            }
            assert_eq!(sim.wait_for_final_summary(&parent).await, expected_summary);
            sim.set_format_version(&child, ITEM_FORMAT);
            assert_eq!(sim.wait_for_final_summary(&child).await, "stopped: ask=stopped");
            sim.assert_no_leaks(&["parent", "child"]).await;
        });
    }
}

#[test]
fn a_wait_for_an_undecodable_run_can_be_stopped_and_ends_once_that_is_repaired() {
    run_simulation(NOON, async |sim| {
        sim.apply("up", SINGLE_TASK_WORKFLOW).await;
        sim.apply("down", "overlap: parallel\ntasks: {w: {wait_for: {workflow: up, task: a}}}").await;
        let up = sim.start_run("up").await;
        sim.wait_for_final_summary(&up).await;
        advance_time(5).await;
        sim.set_format_version(&up, ITEM_FORMAT + 1);
        let (stopped, waiting) = (sim.start_run("down").await, sim.start_run("down").await);
        advance_time(10).await;
        sim.stop_run(&stopped).await;
        assert_eq!(
            (sim.summary_after_delay(&stopped).await, sim.get_run(&waiting).await.state()),
            ("stopped: w=stopped".into(), RunState::Running)
        );
        sim.set_format_version(&up, ITEM_FORMAT);
        assert_eq!(sim.wait_for_final_summary(&waiting).await, "succeeded: w=succeeded");
    });
}

#[test]
fn a_backfill_with_an_undecodable_run_stops_the_others() {
    run_simulation(NOON, async |sim| {
        sim.apply_with_schedule_offline("job", &format!("schedule: '0 0 * * *'\n{TWO_SEQUENTIAL_TASKS}"))
            .await;
        let id = sim
            .start_backfill(
                "job",
                "2027-01-01",
                "2027-01-02",
                Options { parallel: Some(2), ..Options::default() },
            )
            .await;
        advance_time(10).await;
        let runs = sim.list_runs("job").await;
        sim.set_format_version(&runs[0].id, ITEM_FORMAT + 1);
        let stopped = sim
            .store
            .update_backfill(&id, &build_audit_event(), |backfill, _| {
                backfill.stop();
                Ok(())
            })
            .await;
        assert_eq!(stopped.unwrap().state, BackfillState::Stopping);
        assert_eq!(sim.wait_for_final_summary(&runs[1].id).await, "stopped: a=stopped b=stopped");
        sim.set_format_version(&runs[0].id, ITEM_FORMAT);
        assert_eq!(sim.wait_for_backfill(&id).await, BackfillState::Stopped);
    });
}

#[test]
fn a_corrupt_pool_is_recreated_with_its_holders() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("db", 1).await;
        sim.apply("job", "overlap: parallel\ntasks: {a: {shell: seconds=100, pool: db}}").await;
        sim.start_run("job").await;
        advance_time(10).await;
        corrupt_item(&sim, &keys::build_semaphore_key(&SemaphoreId::Pool("db".into())));
        sim.set_pool("db", 1).await;
        assert_eq!(sim.wait_for_final_summary(&sim.start_run("job").await).await, "succeeded: a=succeeded");
        assert_eq!(sim.max_concurrency(), 1);
        sim.assert_no_leaks(&["job"]).await;
    });
}

#[test]
fn a_corrupt_waiter_or_last_run_record_blocks_no_run() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", "overlap: queue\ntasks: {a: {shell: seconds=30}}").await;
        sim.wait_for_final_summary(&sim.start_run_at("job", "2027-01-01 00:00").await).await;
        advance_time(5).await;
        corrupt_item(&sim, &Key::new("latest", "job"));
        for day in 2..=4 {
            sim.start_run_at("job", &format!("2027-01-0{day} 00:00")).await;
            advance_time(2).await;
        }
        let overlap_lock = SemaphoreId::OverlapLock("job".into());
        let first = sim.store.list_waiters(&overlap_lock, 1).await.unwrap().remove(0);
        corrupt_item(&sim, &Key::new(keys::build_queue_partition(&overlap_lock), &first.sort_key));
        advance_time(300).await;
        assert_eq!(
            sim.format_history("job", "%d").await,
            "01=succeeded 02=succeeded 03=succeeded 04=succeeded"
        );
        assert_eq!(
            sim.store.get_last_run("job").await.unwrap().map(|run| run.state),
            Some(RunState::Succeeded)
        );
    });
}

/// This happens when a parent stops its children while they are ending on their own.
#[test]
fn runs_that_wake_each_other_do_not_loop() {
    run_simulation(NOON, async |sim| {
        sim.apply("job", &format!("overlap: parallel\n{SINGLE_TASK_WORKFLOW}")).await;
        let runs = futures::future::join_all((0..4).map(|_| sim.start_run("job"))).await;
        advance_time(10).await;
        let count_requests = || sim.get_request_counts().values().sum::<u64>();
        let before = count_requests();
        for id in &runs {
            let mut stored = sim.store.get_run(id).await.unwrap().unwrap();
            stored.value.outbox =
                runs.iter().filter(|other| *other != id).cloned().map(Effect::WakeRun).collect();
            let metadata =
                ItemMetadata { wake: Some((Handler::Scheduler, sim.now())), ..ItemMetadata::default() };
            let write = Write::put(
                &keys::build_run_key(id),
                &stored.value,
                &metadata,
                Precondition::Revision(stored.revision),
            );
            assert!(sim.store.commit_for_test(vec![write]).await.unwrap());
        }
        for _ in 0..90 {
            advance_time(1).await;
            assert!(count_requests() - before < 200, "{:?}", sim.get_request_counts());
        }
        assert_eq!(
            sim.store
                .table
                .list_deadlines(Handler::Scheduler, parse_time("2028-01-01 00:00"), 10)
                .await
                .unwrap(),
            []
        );
    });
}

#[test]
fn an_undecodable_runs_command_is_stopped_before_its_permit_goes_to_another() {
    run_simulation(NOON, async |sim| {
        sim.set_pool("db", 1).await;
        sim.apply("job", "tasks: {a: {shell: seconds=9000, pool: db}}").await;
        let first = sim.start_run("job").await;
        advance_time(5).await;
        corrupt_item(&sim, &keys::build_run_key(&first));
        sim.start_run("job").await;
        assert!(sim.wait_until(async || sim.lock_state().executions.len() == 2).await);
        assert!(sim.lock_state().executions[0].is_cancelled);
        assert_eq!(sim.max_concurrency(), 1);
    });
}
