//! The failure records that `doctor` reports.

use crate::{Result, Store, commit::build_put, keys};
use serde::{Deserialize, Serialize};
use spyhop_primitives::Time;
use spyhop_table::{Key, Range, is_marked_failing};
use std::{collections::BTreeSet, time::Duration};

/// How long a failure record is kept after its `last_failed_at`.
const FAILURE_RECORD_TTL: Duration = Duration::from_hours(7 * 24);

/// The failures of a stream record, message or item that could not be processed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureRecord {
    /// What failed, such as an item's key. It is the record's sort key.
    #[serde(rename = "what")]
    pub name: String,
    pub cause: String,
    #[serde(rename = "since")]
    pub first_failed_at: Time,
    #[serde(rename = "at")]
    pub last_failed_at: Time,
    #[serde(rename = "times")]
    pub failure_count: u32,
    /// The document that failed. The record applies only while that document has the attribute that
    /// `Table::mark_failing` sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Key>,
}

fn build_failure_key(name: &str) -> Key {
    Key::new(keys::FAILURES, name.chars().take(250).collect::<String>())
}

impl Store {
    /// Logs a failure and stores it under `name` for `doctor`. A storage error is logged, not returned.
    pub async fn record_failure(&self, name: &str, cause: &str) -> FailureRecord {
        self.put_failure_record(name, cause, None, false).await
    }

    /// Like [`Self::record_failure`], for the document at `key`. Rewriting the document invalidates the record and
    /// resets its `failure_count`.
    pub(crate) async fn record_item_failure(&self, key: &Key, cause: &str) -> FailureRecord {
        let was_failing = self.table.mark_failing(key).await.ok().flatten();
        let item = was_failing.map(|_| key.clone());
        self.put_failure_record(&key.to_string(), cause, item, was_failing == Some(false)).await
    }

    async fn put_failure_record(
        &self,
        name: &str,
        cause: &str,
        item: Option<Key>,
        resets_count: bool,
    ) -> FailureRecord {
        tracing::error!(what = name, cause, "processing failed; recording the failure for `spyhop doctor`");
        let (key, now) = (build_failure_key(name), self.now());
        let previous = self.get_value::<FailureRecord>(&key).await.ok().flatten().filter(|_| !resets_count);
        let record = FailureRecord {
            name: key.sk.clone(),
            cause: cause.chars().take(2_000).collect(),
            first_failed_at: previous.as_ref().map_or(now, |previous| previous.first_failed_at),
            last_failed_at: now,
            failure_count: previous.map_or(1, |previous| previous.failure_count.saturating_add(1)),
            item,
        };
        if let Err(error) = self.commit(vec![build_put(&key, &record, Some(now + FAILURE_RECORD_TTL))]).await
        {
            tracing::error!(what = name, error = format!("{error:#}"), "cannot store the failure record");
        }
        record
    }

    /// Returns up to 1,000 failure records, omitting those whose document has since been rewritten or deleted.
    pub async fn list_current_failures(&self) -> Result<Vec<FailureRecord>> {
        let mut records = self.list_failure_records().await?;
        let item_keys: Vec<Key> = records.iter().filter_map(|record| record.item.clone()).collect();
        let mut failing_keys = BTreeSet::new();
        for batch in item_keys.chunks(100) {
            let items = self.table.get_many(batch).await?.into_iter().filter(is_marked_failing);
            failing_keys.extend(items.filter_map(|item| Key::from_item(&item)));
        }
        records.retain(|record| record.item.as_ref().is_none_or(|key| failing_keys.contains(key)));
        Ok(records)
    }

    pub(crate) async fn list_failure_records(&self) -> Result<Vec<FailureRecord>> {
        let range = Range::in_partition(keys::FAILURES).limit(1_000);
        let mut records = self.list_values::<FailureRecord>(&range).await?;
        records.retain(|record| record.last_failed_at + FAILURE_RECORD_TTL > self.now());
        Ok(records)
    }

    pub async fn clear_failure(&self, name: &str) -> Result<()> {
        self.delete_item(build_failure_key(name)).await
    }

    /// Like [`Self::clear_failure`], but reads the record first, so that it writes nothing if there is none.
    pub async fn clear_failure_if_exists(&self, name: &str) -> Result<()> {
        let record = self.table.get(&build_failure_key(name)).await?;
        if record.is_some() { self.clear_failure(name).await } else { Ok(()) }
    }
}
