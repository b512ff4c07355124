//! Runs that outlast the retention, which is a day in the simulation.

use crate::harness::*;
use spyhop_simulation::RETENTION;

const OUTPUT_READING_WORKFLOW: &str = "tasks:
  each: {shell: ok, for_each: range(200) | list | batch(100) | list, env: {X: '{{ item | length }}'}}
  sub: {workflow: child}
  ask: {approval: go, needs: [each, sub]}
  read: {shell: ok, needs: ask, env: {X: '{{ tasks.each.outputs.x | join }}{{ tasks.sub.outputs.x }}'}}";
const CHILD: &str = "outputs: {x: '{{ tasks.a.outputs.x }}'}\ntasks: {a: {shell: ok}}";

#[test]
fn an_active_run_keeps_its_outputs_past_the_retention() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", CHILD).await;
        sim.apply("job", OUTPUT_READING_WORKFLOW).await;
        let run = sim.start_run("job").await;
        for _ in 0..10 {
            advance_time(120).await;
            tokio::time::advance(RETENTION / 3).await;
            sim.expire_items();
        }
        sim.send_command(&run, approval_command(&[], true)).await;
        assert_contains(sim.wait_for_final_summary(&run).await, "read=succeeded");
        assert_eq!(sim.get_output(&run, "read").await, "100100a");
    });
}

#[test]
fn an_output_that_has_expired_is_an_error_and_not_null() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", CHILD).await;
        sim.apply("job", OUTPUT_READING_WORKFLOW).await;
        let run = sim.start_run("job").await;
        advance_time(30).await;
        let key = sim.lock_state().executions[0].message.key.to_string();
        sim.overwrite_attribute(
            &spyhop_table::Key::new(key, "-"),
            "expires",
            serde_json::json!({"N": "1700000000"}),
        );
        assert_eq!(sim.expire_items(), 1);
        sim.send_command(&run, approval_command(&[], true)).await;
        assert_contains(sim.wait_for_final_summary(&run).await, "read=failed");
        assert_contains(
            sim.explain_run(&run).await,
            "cannot read the outputs of task `each`: they have passed their retention",
        );
    });
}
