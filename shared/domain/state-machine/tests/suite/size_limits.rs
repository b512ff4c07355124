//! The size limits on decisions, copies and stored lists.

use serde_json::{Value, json};
use spyhop_state_machine::{Run, RunState, backfill::Backfill};
use spyhop_state_machine_harness::*;
use spyhop_workflow_model::limits::BACKFILL_RUNS;

#[test]
fn tasks_past_one_decisions_byte_limit_are_dispatched_by_the_next() {
    let yaml = format!(
        "max_parallel: 100\nparams: {{p: {}}}\ntasks: {{each: {{shell: ok, for_each: range(60), env: {{Y: '{{{{ params.p * 10 }}}}'}}}}}}",
        "x".repeat(60_000)
    );
    let mut harness = StateMachineHarness::start(&yaml);
    assert_eq!(harness.pending_messages.len(), 60);
    assert!(harness.max_decision_bytes < 17 << 20, "{}", harness.max_decision_bytes);
    harness.execute_all();
    assert_eq!(harness.run.state(), RunState::Succeeded);
}

#[test]
fn a_run_has_a_limit_on_the_sum_of_its_copies() {
    let tasks: String =
        (0..11).map(|index| format!("  t{index}: {{shell: ok, for_each: range(50000)}}\n")).collect();
    let harness = StateMachineHarness::start(&format!("tasks:\n{tasks}"));
    assert_contains(
        harness.explain(Some("t10")),
        "the run would have 550000 copies, and the limit is 500000",
    );
}

#[test]
fn a_stored_list_over_the_length_limit_is_rejected() {
    let golden = include_str!("../../../../../tests/fixtures/format-1/golden/backfill.jsonl");
    let decode_backfill = |pending_count: usize| {
        let mut backfill: Value = serde_json::from_str(golden.lines().next().unwrap()).unwrap();
        // `turns` is the stored name of the run-length encoded states of the backfill's runs, as `[count, state]`.
        backfill["turns"] = json!([[1, "active"], [pending_count, "pending"]]);
        serde_json::from_value::<Backfill>(backfill)
    };
    assert_eq!(decode_backfill(BACKFILL_RUNS - 1).unwrap().count_runs().total, BACKFILL_RUNS);

    let mut run = json!(StateMachineHarness::start("tasks: {a: {shell: ok}}").run);
    for count in [BACKFILL_RUNS + 1, usize::MAX] {
        assert_contains(decode_backfill(count - 1).unwrap_err().to_string(), "exceeds the limit of 1000000");
        assert_contains(decode_backfill(count).unwrap_err().to_string(), "exceeds the limit of 1000000");
        run["tasks"][0][0] = json!(count);
        let error = serde_json::from_value::<Run>(run.clone()).unwrap_err();
        assert_contains(error.to_string(), "exceeds the limit of 1000000");
    }
}
