//! Runs the handler for one item, and confines its failure to that item.

use crate::{FailureRecord, Result, Store, StoreError, keys::EntityId};
use futures::FutureExt;
use spyhop_primitives::{Backoff, ITEM_TIMEOUT};
use spyhop_table::Key;
use std::{fmt::Display, panic::AssertUnwindSafe, time::Duration};
use tokio::time::timeout;
use tracing::{Instrument, Span, warn};

/// The delay before a failing item is retried.
pub(crate) const FAILURE_BACKOFF: Backoff =
    Backoff { initial: Duration::from_secs(15), max: Duration::from_secs(900) };

/// How long a permanently failing run keeps its permits. By then its tasks on Lambda have ended, and a bad deployment
/// can have been rolled back.
const REVOKE_PERMITS_AFTER: Duration = Duration::from_secs(900);
/// The delay between requesting a failing run's attempts to stop and revoking its permits.
const ATTEMPT_STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// The `cause` in the failure record of an item whose handler panicked.
const PANIC_CAUSE: &str = "spyhop panicked while it processed this item; see the function's log";

/// The failure of an item's handler.
#[derive(Debug)]
pub struct ReconcileError {
    cause: String,
    /// True if a retry would fail in the same way.
    is_permanent: bool,
}

impl ReconcileError {
    /// A failure that never causes a run's permits to be revoked.
    pub fn transient(error: impl Display) -> Self {
        Self { cause: format!("{error:#}"), is_permanent: false }
    }
}

impl From<StoreError> for ReconcileError {
    fn from(error: StoreError) -> Self {
        Self { is_permanent: matches!(error, StoreError::Undecodable(_)), ..Self::transient(error) }
    }
}

/// Why an item is being reconciled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WakeReason {
    /// A change notification. A failure is only logged, because the item's deadline causes a retry.
    Stream,
    /// Its deadline passed. A failure is recorded and the deadline is postponed, so that the item is not first in every
    /// sweep.
    Deadline,
}

/// Returns the span for reconciling the item at `key`. It is at the error level, so that every log level that enables
/// an event also enables its span.
pub fn create_reconcile_span(key: &Key) -> Span {
    tracing::error_span!("reconcile", item = %key)
}

impl Store {
    /// Runs `reconciliation` for the item at `key`, within `ITEM_TIMEOUT`. An error or a panic affects only that item. Returns
    /// true on success.
    pub async fn reconcile(
        &self,
        key: &Key,
        reason: WakeReason,
        reconciliation: impl Future<Output = Result<(), ReconcileError>>,
    ) -> bool {
        let run_isolated = async {
            let error = match timeout(ITEM_TIMEOUT, AssertUnwindSafe(reconciliation).catch_unwind()).await {
                Ok(Ok(Ok(()))) => return true,
                Ok(Ok(Err(error))) => error,
                Ok(Err(_)) => ReconcileError { cause: PANIC_CAUSE.into(), is_permanent: true },
                Err(_) => ReconcileError::transient(format!("timed out after {} s", ITEM_TIMEOUT.as_secs())),
            };
            match reason {
                WakeReason::Stream => warn!(error = error.cause, "failed; retrying at the item's deadline"),
                WakeReason::Deadline => {
                    self.postpone_failed_item(key, &error.cause, error.is_permanent).await
                }
            }
            false
        };
        run_isolated.instrument(create_reconcile_span(key)).await
    }

    /// Records the failure and postpones the item's deadline with exponential backoff. Revokes the permits of a run
    /// that has been failing for `REVOKE_PERMITS_AFTER`, if `is_permanent` (a decode error, a panic or a terminated
    /// invocation).
    pub(crate) async fn postpone_failed_item(&self, key: &Key, cause: &str, is_permanent: bool) {
        let FailureRecord { first_failed_at, failure_count, .. } = self.record_item_failure(key, cause).await;
        let (now, delay) = (self.now(), FAILURE_BACKOFF.compute_delay(failure_count - 1));
        if let Err(error) = self.table.postpone(key, now, now + delay).await {
            warn!(item = %key, error = format!("{error:#}"), "cannot postpone the deadline");
        }
        if let Some(EntityId::Run(id)) = EntityId::from_key(key)
            && is_permanent
            && first_failed_at + REVOKE_PERMITS_AFTER <= now
        {
            let revoke = async {
                if !self.revoke_permits(&id).await? {
                    self.table.postpone(key, now + delay, now + ATTEMPT_STOP_TIMEOUT).await?;
                }
                Ok::<_, StoreError>(())
            };
            if let Err(error) = revoke.await {
                warn!(item = %key, error = format!("{error:#}"), "cannot revoke the run's permits");
            }
        }
    }
}
