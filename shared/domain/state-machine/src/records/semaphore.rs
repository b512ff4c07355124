//! The stored items of a semaphore and of its queue. `crate::semaphore` describes the protocol.

use serde::{Deserialize, Serialize};
use spyhop_primitives::RunId;
use std::collections::BTreeMap;

/// A pool by its name, or an overlap lock by its workflow's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SemaphoreId {
    Pool(String),
    #[serde(rename = "turn")]
    OverlapLock(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Semaphore {
    /// The total number of permits.
    pub size: u32,
    pub holders: BTreeMap<RunId, Holder>,
    /// A deleted pool keeps its item, so that its revision never repeats.
    #[serde(rename = "deleted", default, skip_serializing_if = "spyhop_workflow_model::is_default")]
    pub is_deleted: bool,
    /// For an overlap lock: runs of a version with `overlap: parallel` may be active without holding it.
    #[serde(default, skip_serializing_if = "spyhop_workflow_model::is_default")]
    pub has_unlocked_runs: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub workflow: String,
    #[serde(rename = "slots")]
    pub permit_count: u32,
    /// Its run is a backfill run or a trial.
    #[serde(rename = "backfill")]
    pub is_background: bool,
}

impl Semaphore {
    pub fn new(size: u32) -> Self {
        Self { size, holders: BTreeMap::new(), is_deleted: false, has_unlocked_runs: false }
    }

    pub fn count_used_permits(&self) -> u32 {
        self.holders.values().map(|holder| holder.permit_count).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    /// Waiters acquire permits in ascending order of this key.
    #[serde(rename = "place")]
    pub sort_key: String,
    pub run: RunId,
    pub workflow: String,
    /// Its run is a backfill run or a trial.
    #[serde(rename = "backfill")]
    pub is_background: bool,
}
