//! The table's layout and requests, over a [`TableBackend`], and the attempt protocol that workers follow.
//! Every other stored item is a document, whose type `spyhop-control-store` defines.

mod attempt_item;
mod attempts;
mod backend;
mod expression;
pub mod fleet;
mod item;
mod job_watches;
pub mod logs;
mod read;
mod value;
mod write;

pub use attempt_item::LAMBDA_WORKER_PREFIX;
pub use attempts::{AttemptTransition, Claim, Renewal};
pub use backend::{Condition, ItemPage, PutOutcome, Query, ReturnValues, TableBackend, Update};
pub use expression::Expressions;
pub use item::{Change, DecodeError, Document, Handler, ItemMetadata, Key, attr, get_wake_time, inflate};
pub use read::{LIST_INDEX, Page, Range, WAKE_INDEX};
pub use value::{Attributes, Item, Value};
pub use write::{Precondition, Write, is_marked_failing};

use spyhop_primitives::Backoff;
use std::{sync::Arc, time::Duration};

/// Called for each write of this process that would pass the filter of the table's stream.
pub type Observer = Arc<dyn Fn(Change) + Send + Sync>;

#[derive(Clone)]
pub struct Table {
    backend: Arc<dyn TableBackend>,
    retention: Duration,
    observer: Option<Observer>,
}

impl Table {
    pub const DEFAULT_RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);

    /// `retention` is how long attempts and ended runs are kept.
    pub fn new(backend: impl TableBackend + 'static, retention: Duration) -> Self {
        Self { backend: Arc::new(backend), retention, observer: None }
    }

    pub fn with_observer(self, observer: Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub fn retention(&self) -> Duration {
        self.retention
    }

    fn notify_observer(&self, change: impl FnOnce() -> Option<Change>) {
        if let Some(observer) = &self.observer
            && let Some(change) = change()
        {
            observer(change);
        }
    }
}

/// Sleeps before a retry, with exponential backoff and full jitter.
pub async fn back_off(try_count: u32) {
    const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(2), max: Duration::from_millis(512) };
    let max_millis = BACKOFF.compute_delay(try_count).as_millis() as u64;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(0..=max_millis))).await;
}
