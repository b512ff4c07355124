//! File, dry and partial runs, and how `wait_for` treats runs that do not satisfy dependencies.

use crate::harness::*;
use spyhop_primitives::RunId;
use spyhop_simulation::client::build_audit_event;
use spyhop_state_machine::{Origin, SelectionMode, Start};

const TWO_TASKS: &str = "tasks: {a: {shell: ok}, b: {shell: ok}}";

async fn start_file_run(sim: &Harness, name: &str, yaml: &str, time: &str) -> RunId {
    let definition = sim.store.put_version(compile_version(name, yaml), Default::default()).await.unwrap();
    let id = RunId::derive(&[&sim.store.clock.generate_nonce()]);
    let start = Start::new(id.clone(), Origin::Manual { by: "tester".into() }, parse_time(time));
    sim.store.start_file_run(&definition, start, &build_audit_event()).await.unwrap();
    id
}

#[test]
fn neither_a_trial_nor_its_child_starts_a_follower_or_satisfies_a_wait() {
    run_simulation(NOON, async |sim| {
        let parent = "tasks: {sub: {workflow: up}, other: {shell: ok}}";
        sim.apply("up", TWO_TASKS).await;
        sim.apply("parent", parent).await;
        sim.apply("follower", &format!("triggers: [{{after: up}}]\n{SINGLE_TASK_WORKFLOW}")).await;
        sim.apply("waiter", "tasks: {w: {wait_for: up}}").await;
        let waiter = sim.start_run("waiter").await;
        start_file_run(&sim, "up", TWO_TASKS, "2027-01-06 11:00").await;
        start_file_run(&sim, "parent", parent, "2027-01-06 11:00").await;
        sim.start_run_with("parent", |start| start.selection = select_tasks(&["sub"], SelectionMode::Only))
            .await;
        assert_eq!(sim.summary_after_delay(&waiter).await, "running: w=waiting");
        assert_eq!(sim.format_history("up", "").await, "=succeeded =succeeded =succeeded");
        assert_eq!(sim.format_history("follower", "").await, "");
        assert_contains(
            sim.explain_run(&waiter).await,
            "succeeded but does not count, because it is a trial",
        );
        sim.start_run("up").await;
        assert_eq!(sim.summary_after_delay(&waiter).await, "succeeded: w=succeeded");
        assert_eq!(sim.format_history("follower", "").await, "=succeeded");
    });
}

#[test]
fn any_number_of_trials_hides_no_real_run() {
    run_simulation(NOON, async |sim| {
        sim.apply("ledger", "tasks: {previous: {wait_for: ledger}, post: {shell: fails=1, needs: previous}}")
            .await;
        sim.wait_for_final_summary(&sim.start_run_at("ledger", "2027-01-01 00:00").await).await;
        for _ in 0..60 {
            start_file_run(&sim, "ledger", SINGLE_TASK_WORKFLOW, "2027-01-02 00:00").await;
        }
        let next = sim.start_run_at("ledger", "2027-01-03 00:00").await;
        assert_eq!(sim.summary_after_delay(&next).await, "running: previous=waiting post=pending");
    });
}

#[test]
fn a_partial_run_neither_replaces_a_real_run_nor_makes_it_skip() {
    for overlap in ["skip", "replace"] {
        run_simulation(NOON, async |sim| {
            sim.apply("job", &format!("overlap: {overlap}\n{}", TWO_TASKS.replace("ok", "seconds=30"))).await;
            for is_partial in [true, false, true] {
                sim.start_run_with("job", |start| {
                    start.selection = select_tasks(&["a"], SelectionMode::Only).filter(|_| is_partial)
                })
                .await;
                advance_time(20).await;
            }
            advance_time(200).await;
            assert_eq!(sim.format_history("job", "").await, "=succeeded =succeeded =succeeded");
        });
    }
}

#[test]
fn previous_passes_when_no_real_run_is_at_or_before_that_slot() {
    run_simulation(NOON, async |sim| {
        let yaml = "schedule: '@daily'\ntasks: {previous: {wait_for: ledger}}";
        sim.apply_with_schedule_offline("ledger", yaml).await;
        start_file_run(&sim, "ledger", yaml, "2027-01-05 09:00").await;
        for time in ["2027-01-06 12:00", "2027-01-07 00:00"] {
            assert_eq!(
                sim.summary_after_delay(&sim.start_run_at("ledger", time).await).await,
                "succeeded: previous=succeeded"
            );
        }
        assert_eq!(
            sim.summary_after_delay(&sim.start_run_at("ledger", "2027-01-09 00:00").await).await,
            "running: previous=waiting"
        );
    });
}

#[test]
fn why_names_a_manual_success_that_fills_no_slot() {
    run_simulation(NOON, async |sim| {
        sim.apply_with_schedule_offline("up", &format!("schedule: '0 2 * * *'\n{SINGLE_TASK_WORKFLOW}"))
            .await;
        sim.apply("down", "tasks: {ready: {wait_for: up, timeout: 1m}}").await;
        let (manual, down) = (sim.start_run("up").await, sim.start_run("down").await);
        assert_eq!(sim.wait_for_final_summary(&down).await, "failed: ready=failed");
        assert_contains(sim.explain_run(&down).await, &format!("Run {manual} succeeded but does not count"));
        assert_contains(sim.explain_run(&down).await, "`spyhop start up --last-slot`");
    });
}

#[test]
fn a_wait_is_skipped_when_skipped_tasks_leave_it_nothing_to_wait_for() {
    let day = |from: u32, to: u32| {
        format!("{{workflow: up, task: export, window: {{from: 2027-01-0{from}, to: 2027-01-0{to}}}}}")
    };
    let (friday, saturday, monday) = (day(1, 2), day(2, 3), day(4, 5));
    for (condition, expected) in [
        (saturday.clone(), "skipped"),
        (day(2, 4), "skipped"),
        (day(1, 4), "succeeded"),
        (day(2, 5), "waiting"),
        (day(2, 5).replace("task:", "require: any, task:"), "waiting"),
        (format!("{{all: [{monday}, {saturday}]}}"), "skipped"),
        (format!("{{any: [{friday}, {saturday}]}}"), "succeeded"),
        (format!("{{any: [{monday}, {saturday}]}}"), "waiting"),
    ] {
        run_simulation(NOON, async |sim| {
            let yaml =
                "schedule: '@daily'\ntasks: {export: {shell: ok, when: \"date | strftime('%u') | int < 6\"}}";
            sim.apply_with_schedule_offline("up", yaml).await;
            for day in 1..=3 {
                sim.start_run_at("up", &format!("2027-01-0{day} 00:00")).await;
            }
            sim.apply("down", &format!("tasks: {{ready: {{wait_for: {condition}}}}}")).await;
            let down = sim.start_run("down").await;
            assert_contains(sim.summary_after_delay(&down).await, &format!("ready={expected}"));
        });
    }
}

#[test]
fn a_skipped_task_of_the_previous_slot_does_not_skip_every_later_one() {
    run_simulation(NOON, async |sim| {
        let yaml = "schedule: '@daily'
tasks:
  previous: {wait_for: {workflow: ledger, task: post}}
  post: {shell: ok, needs: previous, when: date != '2027-01-01'}";
        sim.apply_with_schedule_offline("ledger", yaml).await;
        sim.wait_for_final_summary(&sim.start_run_at("ledger", "2027-01-01 00:00").await).await;
        let next = sim.start_run_at("ledger", "2027-01-02 00:00").await;
        assert_eq!(sim.wait_for_final_summary(&next).await, "succeeded: previous=succeeded post=succeeded");
    });
}
