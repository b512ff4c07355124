//! The hourly count of the events that start runs of a workflow.

use crate::{Result, Store, keys};
use spyhop_primitives::{Digest, Time};
use spyhop_table::{Attributes, attr};
use spyhop_workflow_model::limits;
use std::time::Duration;

/// The number of items in a workflow's hourly event counter. One item supports only 1,000 writes a second.
const COUNTER_SHARDS: u8 = 16;
/// How long a counter's item is kept after its last increment.
const COUNTER_TTL: Duration = Duration::from_hours(2);

impl Store {
    /// Counts one event. Returns the hour's total if it is near `EVENTS_PER_HOUR`, and otherwise one shard's count.
    pub async fn count_event(&self, workflow: &str, now: Time) -> Result<i64> {
        let digest = Digest::of(self.clock.generate_nonce().as_bytes());
        let shard = u8::from_str_radix(&digest.0[..2], 16).expect("a digest is hexadecimal") % COUNTER_SHARDS;
        let build_key = |shard| keys::build_event_counter_key(workflow, now, shard);
        let shard_total = self.table.increment_counter(&build_key(shard), now + COUNTER_TTL).await?;
        // Shards are chosen uniformly, so at the limit each holds far more than 80% of the mean.
        if shard_total < limits::EVENTS_PER_HOUR / i64::from(COUNTER_SHARDS) * 4 / 5 {
            return Ok(shard_total);
        }
        let items = self.table.get_many(&Vec::from_iter((0..COUNTER_SHARDS).map(build_key))).await?;
        Ok(items.iter().filter_map(|item| item.get_integer(attr::COUNT)).sum())
    }
}
