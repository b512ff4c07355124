//! Polling helpers. No test asserts how long a wait took.

use std::time::{Duration, Instant};

/// How long a test waits for a condition or a process before it fails. It allows for two sweeps, which are a minute
/// apart, on a busy machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_until(description: &str, mut predicate: impl FnMut() -> bool) {
    wait_for(description, || predicate().then_some(()));
}

#[track_caller]
pub fn wait_for<T>(description: &str, probe: impl FnMut() -> Option<T>) -> T {
    match wait_within(WAIT_TIMEOUT, probe) {
        Some(found) => found,
        None => panic!("timed out after {WAIT_TIMEOUT:?} waiting for {description}"),
    }
}

/// Calls `probe` until it returns `Some` or `timeout` passes. The interval grows from 20 ms to 1 s.
pub fn wait_within<T>(timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > timeout {
            return found;
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1)));
    }
}
