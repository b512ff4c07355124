//! Passes every item whose deadline has passed to a handler.
//!
//! An item can terminate the whole invocation, by exhausting its memory or its time, and would then do so in every
//! sweep. So a sweep stores a marker while it runs. A later sweep that finds an orphaned one also stores a marker for
//! each item that it processes. An item whose own marker is orphaned gets a failure record, and an item with a
//! failure record is processed last. A sweep with nothing due writes nothing.

use crate::{FailureRecord, Result, Store, StoreError, commit::build_put, keys};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use spyhop_primitives::{ITEM_TIMEOUT, Time};
use spyhop_table::{Handler, Key, Range};
use std::{collections::BTreeSet, pin::pin, time::Duration};
use tokio::{sync::Semaphore, time::timeout};

/// The number of due items that each query of the deadline index adds to a sweep.
const PAGE_SIZE: usize = 2_000;
/// The maximum number of items that one sweep processes concurrently.
const MAX_CONCURRENCY: usize = 16;
/// The age at which the marker of a whole sweep shows that the sweep was terminated.
const MAX_SWEEP_DURATION: Duration = Duration::from_secs(110);
/// How long an item with its own marker may delay the start of the next item in `process_with_markers`.
const EXCLUSIVE_DURATION: Duration = Duration::from_secs(2);
/// The age at which the marker of an item that is not due counts as orphaned.
const MARKER_LIFETIME: Duration = Duration::from_secs(300);
/// The `cause` in the failure record of an item whose marker was orphaned.
const INTERRUPTED_CAUSE: &str =
    "the function was terminated while it processed this item, as by its memory or time limit";

#[derive(Serialize, Deserialize)]
struct Marker {
    /// `None` for the marker of a whole sweep.
    item: Option<Key>,
    started_at: Time,
}

impl Store {
    /// Calls `process_item` for each due item of `handler`, and starts no call after `until`. `process_item` returns
    /// true on success.
    pub async fn sweep<F: Future<Output = bool>>(
        &self,
        handler: Handler,
        until: Time,
        process_item: impl Fn(Key) -> F,
    ) -> Result<()> {
        let started_at = self.now();
        let list_due = async |limit| -> Result<Vec<Key>> {
            let deadlines = self.table.list_deadlines(handler, started_at, limit).await?;
            Ok(deadlines.into_iter().map(|(key, _)| key).collect())
        };
        let mut due = list_due(PAGE_SIZE).await?;
        if due.is_empty() {
            return Ok(());
        }
        let records = self.list_failure_records().await?;
        let (marks_every_item, mut seen_keys) = self.resolve_markers(handler, &due, &records).await?;
        let failed_names: BTreeSet<String> = records.into_iter().map(|record| record.name).collect();
        let process_item = &process_item;
        let process_pages = async {
            let (mut limit, mut failing_keys) = (PAGE_SIZE, Vec::new());
            loop {
                let has_more = due.len() == limit;
                // The index lags, so it may still list what has just been processed.
                due.retain(|key| seen_keys.insert(key.clone()));
                failing_keys.extend(due.extract_if(.., |key| failed_names.contains(&key.to_string())));
                if marks_every_item {
                    // An item that terminated earlier sweeps has one of the oldest deadlines.
                    due.reverse();
                    self.process_with_markers(handler, until, due, process_item).await;
                } else {
                    let process = |key| async move { self.now() < until && process_item(key).await };
                    let calls: Vec<_> = due.into_iter().map(process).collect();
                    stream::iter(calls).buffer_unordered(MAX_CONCURRENCY).count().await;
                }
                if !has_more || self.now() >= until {
                    return Ok::<_, StoreError>(failing_keys);
                }
                limit = seen_keys.len() + PAGE_SIZE;
                due = list_due(limit).await?;
            }
        };
        let failing_keys = self.run_with_marker(handler, None, process_pages).await?;
        for key in self.process_with_markers(handler, until, failing_keys, process_item).await {
            self.clear_failure(&key.to_string()).await?;
        }
        Ok(())
    }

    /// Processes each item under its own marker, and returns those that succeeded. Few run at a time, so that a
    /// termination leaves few markers.
    async fn process_with_markers<F: Future<Output = bool>>(
        &self,
        handler: Handler,
        until: Time,
        keys: Vec<Key>,
        process_item: &impl Fn(Key) -> F,
    ) -> Vec<Key> {
        let permits = &Semaphore::new(keys.len().div_ceil(MAX_CONCURRENCY));
        let process = |key: Key| async move {
            let permit = permits.acquire().await;
            if self.now() >= until {
                return None;
            }
            let mut call = pin!(self.run_with_marker(handler, Some(key.clone()), process_item(key.clone())));
            let early_result = timeout(EXCLUSIVE_DURATION, &mut call).await;
            drop(permit);
            let has_succeeded = if let Ok(result) = early_result { result } else { call.await };
            has_succeeded.then_some(key)
        };
        let calls: Vec<_> = keys.into_iter().map(process).collect();
        let results: Vec<_> = stream::iter(calls).buffer_unordered(MAX_CONCURRENCY).collect().await;
        results.into_iter().flatten().collect()
    }

    /// Deletes the markers that are orphaned, and records a failure for those of `due` items. Returns whether a
    /// sweep was terminated, and the keys that this sweep must skip.
    async fn resolve_markers(
        &self,
        handler: Handler,
        due: &[Key],
        records: &[FailureRecord],
    ) -> Result<(bool, BTreeSet<Key>)> {
        let (mut was_terminated, mut skipped_keys) = (false, BTreeSet::new());
        let markers = Range::in_partition(keys::build_marker_partition(handler));
        for marker in self.list::<Marker>(&markers).await? {
            let is_older_than = |age| marker.value.started_at + age < self.now();
            let is_orphaned = match &marker.value.item {
                None => is_older_than(MAX_SWEEP_DURATION),
                Some(key) if due.contains(key) => is_older_than(ITEM_TIMEOUT),
                Some(_) => is_older_than(MARKER_LIFETIME),
            };
            was_terminated |= is_orphaned && marker.value.item.is_none();
            if let Some(key) = marker.value.item.filter(|key| due.contains(key)) {
                if is_orphaned {
                    // A failed delete also orphans a marker, so only a second interruption counts as permanent.
                    let previous = records.iter().find(|record| record.name == key.to_string());
                    let is_repeat = previous.is_some_and(|record| record.cause == INTERRUPTED_CAUSE);
                    self.postpone_failed_item(&key, INTERRUPTED_CAUSE, is_repeat).await;
                }
                skipped_keys.insert(key);
            }
            if is_orphaned {
                self.delete_item(marker.key).await?;
            }
        }
        Ok((was_terminated, skipped_keys))
    }

    /// `future` runs even if the marker cannot be written, since its own requests may succeed.
    async fn run_with_marker<F: Future>(&self, handler: Handler, item: Option<Key>, future: F) -> F::Output {
        let key = Key::new(keys::build_marker_partition(handler), self.clock.generate_nonce());
        let marker = Marker { item, started_at: self.now() };
        let expires = self.compute_expiry(marker.started_at);
        let _ = self.commit(vec![build_put(&key, &marker, Some(expires))]).await;
        let result = future.await;
        let _ = self.delete_item(key).await;
        result
    }
}
