//! The timeout of a `wait_for` task.

use spyhop_state_machine_harness::*;

#[test]
fn a_wait_times_out_after_a_day_and_reports_what_was_missing() {
    let mut harness = run_until_idle("tasks: {w: {wait_for: up}}");
    assert_eq!((harness.wake_at.unwrap() - harness.now).num_hours(), 24);
    harness.advance_to_deadline();
    assert_contains(
        harness.explain(None),
        "The run failed. Task `w` timed out after 1day waiting for `up`, which has not been applied,",
    );
}
