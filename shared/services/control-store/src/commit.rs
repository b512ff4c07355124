//! Builds and commits writes, and retries those that conflict.

use crate::{Result, Store, StoreError};
use serde::Serialize;
use spyhop_primitives::Time;
use spyhop_state_machine::NewRun;
use spyhop_table::{Handler, ItemMetadata, Key, Precondition, Write, back_off};

/// The maximum number of tries of a conditional write in `retry_on_conflict`.
const MAX_TRIES: u32 = 30;

/// The outcome of one try of a conditional write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitOutcome<T = ()> {
    /// The write was applied, or none was needed.
    Done(T),
    /// A precondition failed, so nothing was written. The caller should read again.
    Conflict,
}

impl<T> CommitOutcome<T> {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    pub(crate) fn with_value<U>(self, value: U) -> CommitOutcome<U> {
        if self.is_done() { CommitOutcome::Done(value) } else { CommitOutcome::Conflict }
    }
}

/// When a written item is next reconciled.
#[derive(Clone, Copy, Debug)]
pub enum Wakeup {
    /// Through the stream, or at this deadline if the stream record is lost.
    Immediate(Time),
    /// Only at the deadline, if there is one.
    Deadline(Option<Time>),
}

impl Wakeup {
    pub(crate) fn get_deadline(self) -> Option<Time> {
        match self {
            Self::Immediate(deadline) => Some(deadline),
            Self::Deadline(deadline) => deadline,
        }
    }

    pub(crate) fn to_metadata(self, handler: Handler, expires: Option<Time>) -> ItemMetadata {
        let wake = self.get_deadline().map(|deadline| (handler, deadline));
        let stream_target = matches!(self, Self::Immediate(_)).then_some(handler);
        ItemMetadata { wake, stream_target, expires, list_key: None }
    }
}

/// Returns an unconditional put of an item without a deadline.
pub(crate) fn build_put(key: &Key, value: &impl Serialize, expires: Option<Time>) -> Write {
    Write::put(key, value, &ItemMetadata { expires, ..ItemMetadata::default() }, Precondition::None)
}

/// Retries `step`, a read followed by a conditional write, with backoff while it conflicts. Returns
/// [`StoreError::Contended`] after `MAX_TRIES`.
pub async fn retry_on_conflict<T, F: Future<Output = Result<CommitOutcome<T>>>>(
    mut step: impl FnMut() -> F,
) -> Result<T> {
    for retry_count in 0..MAX_TRIES {
        if let CommitOutcome::Done(value) = step().await? {
            return Ok(value);
        }
        back_off(retry_count).await;
    }
    Err(StoreError::Contended)
}

impl Store {
    /// Applies `writes` atomically.
    pub(crate) async fn commit(&self, writes: Vec<Write>) -> Result<CommitOutcome> {
        let is_committed = self.table.commit(writes, &self.clock.generate_nonce()).await?;
        Ok(if is_committed { CommitOutcome::Done(()) } else { CommitOutcome::Conflict })
    }

    pub(crate) async fn delete_item(&self, key: Key) -> Result<()> {
        self.commit(vec![Write::Delete(key)]).await.map(drop)
    }

    /// Applies raw `writes` atomically. Returns false if a precondition failed.
    #[doc(hidden)]
    pub async fn commit_for_test(&self, writes: Vec<Write>) -> Result<bool> {
        Ok(self.commit(writes).await?.is_done())
    }

    /// Creates `new_run` without checking its workflow. Returns false if the run exists.
    #[doc(hidden)]
    pub async fn create_run_for_test(&self, new_run: &NewRun) -> Result<bool> {
        self.commit_for_test(self.build_create_writes(new_run).await?).await
    }
}
