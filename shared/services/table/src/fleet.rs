//! Heartbeats of long-running workers. They are stored under their group's attempt key prefix and use a subset of an
//! attempt's attributes, so a worker needs no additional permission.

use crate::{
    Attributes, Condition, Key, Range, Table, Update,
    attempt_item::{NONCE, WORKER},
    attr,
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use spyhop_primitives::{AttemptKey, Time, WORKER_ITEM_FORMAT};
use std::time::Duration;

/// The time between a worker's heartbeats, unless its state changes.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(75);
/// How long a worker stays listed after its last heartbeat.
const STATUS_TTL: Duration = Duration::from_secs(3600);
/// The maximum number of status items that `list_workers` reads for one group.
const MAX_WORKERS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub name: String,
    pub group: String,
    /// The version of spyhop that the worker runs.
    pub version: String,
    pub started_at: Time,
    /// The time of the worker's last heartbeat.
    pub seen_at: Time,
    /// The number of attempts that the worker is executing.
    pub running: u32,
    /// The maximum number of attempts that the worker executes at once.
    pub capacity: u32,
    /// CPU utilization, from 0 to 1.
    pub cpu: f32,
    /// Memory utilization, from 0 to 1.
    pub memory: f32,
    pub state: WorkerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkerState {
    Ready,
    /// At its concurrency limit.
    Busy,
    /// Over its CPU or memory limit, so it accepts no new task.
    Overloaded,
    /// Shutting down: it accepts no new task, and waits for its running tasks.
    Draining,
    /// It has sent no heartbeat for `UNRESPONSIVE_AFTER`, and has not reported a shutdown.
    #[serde(rename = "silent")]
    #[strum(serialize = "silent")]
    Unresponsive,
    /// It has shut down, and is not listed.
    #[serde(rename = "left")]
    #[strum(serialize = "left")]
    Terminated,
}

impl WorkerState {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

fn build_partition(group: &str) -> String {
    AttemptKey::new(group, "fleet").0
}

impl Table {
    pub async fn put_worker_status(&self, status: &WorkerStatus) -> Result<()> {
        let key = Key::new(build_partition(&status.group), &status.name);
        let update = Update::new(&key, Condition::NotExists(NONCE))
            .set(attr::FORMAT, i64::from(WORKER_ITEM_FORMAT))
            .set(WORKER, &*serde_json::to_string(status)?)
            .set(attr::EXPIRES, (status.seen_at + STATUS_TTL).timestamp());
        self.update(update, "recording the heartbeat").await.map(drop)
    }

    /// Returns a group's workers, sorted by name. Tasks can write to this partition too, so invalid items are skipped.
    pub async fn list_workers(&self, group: &str, now: Time) -> Result<Vec<WorkerStatus>> {
        let items = self.query(&Range::in_partition(build_partition(group)).limit(MAX_WORKERS)).await?;
        let statuses = items.iter().filter_map(|item| {
            item.get_integer(attr::FORMAT).filter(|format| *format <= i64::from(WORKER_ITEM_FORMAT))?;
            let status: WorkerStatus = serde_json::from_str(item.get_string(WORKER)?).ok()?;
            let heartbeat_age = (now - status.seen_at).to_std().unwrap_or_default();
            let state =
                if heartbeat_age > UNRESPONSIVE_AFTER { WorkerState::Unresponsive } else { status.state };
            let is_listed = status.state != WorkerState::Terminated && heartbeat_age < STATUS_TTL;
            is_listed.then(|| WorkerStatus { group: group.into(), state, ..status })
        });
        Ok(statuses.collect())
    }
}
