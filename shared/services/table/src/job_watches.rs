//! Routes the event that reports an external job's end to the attempt that waits for that job.
//!
//! A job watch registers an attempt for that event. `watch_job` and `record_job_event` update one item, and each learns
//! whether the other came first. So an event that arrives before the job's id is recorded is not lost.

use crate::{Attributes, Condition, Item, Key, ReturnValues, Table, Update, attr};
use anyhow::Result;
use spyhop_primitives::{AttemptKey, Digest, ITEM_FORMAT, RunId, Time};
use std::time::Duration;

/// This and the next two constants are the attribute names of a job watch's item.
const RUN_ID: &str = "watcher_run";
const ATTEMPT_KEY: &str = "watcher_attempt";
const ENDED_AT: &str = "ended";
/// How long a job watch is kept. If the job runs longer, only a poll detects its end.
const WATCH_TTL: Duration = Duration::from_hours(30 * 24);
/// How long the event of a job that no attempt watches is kept.
const EVENT_TTL: Duration = Duration::from_hours(1);

fn build_key(event_id: &str) -> Key {
    Key::new(format!("job#{}", Digest::of(event_id.as_bytes())), "-")
}

fn build_update(event_id: &str, expires: Time) -> Update {
    let update = Update::new(&build_key(event_id), Condition::NotExists(attr::BODY));
    let update = update.set(attr::FORMAT, i64::from(ITEM_FORMAT)).set(attr::EXPIRES, expires.timestamp());
    update.returning(ReturnValues::AllNew)
}

fn decode_watcher(item: Option<Item>) -> Option<(RunId, AttemptKey)> {
    let item = item?;
    Some((RunId(item.get_string(RUN_ID)?.into()), AttemptKey(item.get_string(ATTEMPT_KEY)?.into())))
}

impl Table {
    /// Registers `attempt` for the event with `event_id`. Returns true if that event has already arrived.
    pub async fn watch_job(
        &self,
        event_id: &str,
        run: &RunId,
        attempt: &AttemptKey,
        now: Time,
    ) -> Result<bool> {
        let update = build_update(event_id, now + WATCH_TTL).set(RUN_ID, run.as_str());
        let item = self.update(update.set(ATTEMPT_KEY, attempt.as_str()), "watching the job").await?;
        // All crawls of one crawler share an `event_id`, and each watch extends the item's expiry. So an event older
        // than `EVENT_TTL` may still be stored, and is ignored.
        Ok(item.and_then(|item| item.get_time(ENDED_AT)).is_some_and(|ended_at| now < ended_at + EVENT_TTL))
    }

    /// Returns the attempt that watches for `event_id`. If there is none yet, it records the event for a later watch.
    pub async fn record_job_event(&self, event_id: &str, now: Time) -> Result<Option<(RunId, AttemptKey)>> {
        if let Some(watcher) = decode_watcher(self.get(&build_key(event_id)).await?) {
            return Ok(Some(watcher));
        }
        let update = build_update(event_id, now + EVENT_TTL).set(ENDED_AT, now);
        Ok(decode_watcher(self.update(update, "recording the end of the job").await?))
    }
}
