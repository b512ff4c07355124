//! Runs that reach the size limits on items, outputs, decisions and copies.

use crate::harness::*;
use serde_json::{Value, json};
use spyhop_control_store::LogTails;
use spyhop_state_machine::{
    ReadSet,
    command::Command,
    report::{self, DetailLevel},
};

#[test]
fn a_run_that_exceeds_the_item_size_limit_continues_and_can_be_stopped() {
    run_simulation(NOON, async |sim| {
        let mut rng = fastrand::Rng::with_seed(1);
        let items: Vec<String> = (0..1200).map(|_| generate_text(&mut rng, 500)).collect();
        sim.apply(
            "job",
            &json!({"tasks": {"ask": {"approval": "{{ item }}", "for_each": items}}}).to_string(),
        )
        .await;
        let run = sim.start_run("job").await;
        advance_time(10).await;
        let tasks = sim.list_tasks(&sim.get_run(&run).await, DetailLevel::States).await;
        let questions: Vec<String> = tasks.into_iter().filter_map(|task| task.approval_message).collect();
        assert_eq!(questions, items);
        assert_contains(sim.explain_run(&run).await, &format!("`spyhop approve {run} 'ask[0]'`"));
        assert_eq!(sim.store.find_runs_by_prefix(run.as_str()).await.unwrap().len(), 1);
        for command in [Command::Pause, approval_command(&["ask[7]"], true), Command::Resume, stop_command()]
        {
            sim.send_command(&run, command).await;
        }
        assert_contains(sim.wait_for_final_summary(&run).await, "ask[6]=stopped ask[7]=succeeded");
        assert_eq!(sim.store.list_current_failures().await.unwrap(), []);
    });
}

#[test]
fn only_the_outputs_that_a_template_names_count_towards_its_limit() {
    run_simulation(NOON, async |sim| {
        let yaml = "params: {p: x}
tasks:
  fan: {shell: ok, for_each: range(600), env: {X: '{{ params.p * 60000 }}'}}
  state: {shell: ok, needs: fan, env: {X: '{{ tasks.fan.state }}'}}
  typo: {shell: ok, needs: fan, env: {X: '{{ tasks.fan.outputs.y }}'}}
  all: {shell: ok, needs: fan, env: {X: '{{ tasks.fan.outputs.x | length }}'}}";
        sim.apply("job", yaml).await;
        let id = sim.start_run("job").await;
        assert_contains(sim.wait_for_final_summary(&id).await, "state=succeeded typo=failed all=failed");
        let run = sim.get_run(&id).await;
        let (version, mut read_set) =
            (sim.store.get_version(&run.version).await.unwrap(), ReadSet::default());
        let indices = report::list_tasks(&run, false);
        let describe = |read_set: &ReadSet| {
            report::build_task_reports(&version, &run, read_set, &indices, DetailLevel::Previews)
        };
        let reports = sim.store.resolve(&mut read_set, LogTails::Omit, describe).await.unwrap();
        assert_contains(
            reports[2].reason.as_ref().unwrap(),
            "`tasks.fan.outputs.y` is undefined; did you mean `x`?",
        );
        assert_contains(
            reports[3].reason.as_ref().unwrap(),
            "the outputs that it reads exceed the limit of 32 MiB",
        );
        assert_eq!(reports[0].outputs["x"][599], Value::from("x".repeat(200) + "…"));
        assert!(read_set.attempts.is_empty(), "a preview loaded whole attempts");
    });
}
