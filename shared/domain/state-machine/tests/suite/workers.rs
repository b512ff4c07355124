//! Attempts: delays, retries and lost attempts.

use spyhop_state_machine_harness::*;
use std::time::Duration;

#[test]
fn retries_back_off_up_to_max_delay() {
    let mut harness = StateMachineHarness::start(
        "tasks: {a: {shell: fails=9, retry: {times: 4, delay: 10s, backoff: 3, max_delay: 2m}}}",
    );
    let mut delays = Vec::new();
    harness.execute(0);
    while let Some(message) = harness.pending_messages.first() {
        delays.push((message.not_before.unwrap() - harness.now).num_seconds());
        harness.execute(0);
    }
    assert_eq!((delays, harness.summarize().as_str()), (vec![10, 30, 90, 120], "failed: a=failed#5"));
}

#[test]
fn a_long_delay_is_a_deadline_and_holds_no_message() {
    let mut harness = StateMachineHarness::start("tasks: {a: {shell: ok, delay: 2h}}");
    assert_eq!(
        (harness.pending_messages.len(), harness.wake_at),
        (0, Some(harness.now + Duration::from_secs(7200)))
    );
    harness.advance_to_deadline();
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded");
}

#[test]
fn lost_attempts_have_a_separate_retry_limit_that_failures_cannot_use() {
    let yaml = "tasks: {a: {shell: fails=9, retry: {lost: 1}}}";
    assert_eq!(run_until_idle(yaml).summarize(), "failed: a=failed");
    let mut harness = StateMachineHarness::start(yaml);
    harness.lose_attempt(0);
    harness.lose_attempt(0);
    assert_eq!(harness.summarize(), "failed: a=failed#2");
}
