//! Exponential backoff. It is pure: the caller sleeps or stores a deadline, and adds any jitter.

use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    /// Returns `min(initial * 2^exponent, max)`.
    pub fn compute_delay(self, exponent: u32) -> Duration {
        self.initial.saturating_mul(2u32.saturating_pow(exponent)).min(self.max)
    }
}
