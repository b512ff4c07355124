//! Pools and priorities within one run.

use spyhop_state_machine_harness::*;

#[test]
fn a_missing_pool_fails_the_task_and_names_the_remedy() {
    assert_contains(
        run_until_idle("tasks: {a: {shell: ok, pool: db}}").explain(None),
        "create it with `spyhop pool set db SIZE`",
    );
}

#[test]
fn max_parallel_lets_the_higher_priority_go_first() {
    let yaml = "max_parallel: 1\ntasks: {low: {shell: ok, priority: -1}, mid: {shell: ok}, top: {shell: ok, priority: 5}}";
    let mut harness = StateMachineHarness::start(yaml);
    for task in ["top", "mid", "low"] {
        assert_eq!(harness.pending_messages.len(), 1);
        harness.execute_task(task);
    }
}
