//! Limits on the total output size and evaluation steps of several templates.

use crate::limits::{TASK_TEMPLATE_BYTES, TASK_TEMPLATE_STEPS};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Adds up the bytes that templates produce and their evaluation steps, which are units of MiniJinja fuel.
#[derive(Debug, Default)]
pub struct Meter {
    byte_count: AtomicUsize,
    step_count: AtomicU64,
}

impl Meter {
    /// Returns the new totals of bytes and of steps.
    pub fn add(&self, byte_count: usize, step_count: u64) -> (usize, u64) {
        let total_bytes = self.byte_count.fetch_add(byte_count, Relaxed) + byte_count;
        (total_bytes, self.step_count.fetch_add(step_count, Relaxed) + step_count)
    }

    pub fn reset(&self) {
        self.byte_count.store(0, Relaxed);
        self.step_count.store(0, Relaxed);
    }
}

/// Enforces the limits on one task's templates. Their usage is also added to `total`.
pub struct Budget {
    pub own: Meter,
    pub total: Arc<Meter>,
}

impl Budget {
    pub fn consume(&self, byte_count: usize, step_count: u64) -> Result<(), String> {
        self.total.add(byte_count, step_count);
        let limit = match self.own.add(byte_count, step_count) {
            (bytes, _) if bytes > TASK_TEMPLATE_BYTES => format!("{} MiB", TASK_TEMPLATE_BYTES >> 20),
            (_, steps) if steps > TASK_TEMPLATE_STEPS => format!("{TASK_TEMPLATE_STEPS} steps"),
            _ => return Ok(()),
        };
        Err(format!("the templates together exceed the limit of {limit}"))
    }
}
