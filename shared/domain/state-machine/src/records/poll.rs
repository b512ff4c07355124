//! What a run stores about the next step of a deferred attempt.

use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use serde::{Deserialize, Serialize};
use spyhop_primitives::Time;
use spyhop_workflow_model::{Action, Task, is_default};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Poll {
    /// The attempt's `step` when it was last read as deferred.
    pub step: u32,
    /// When the message for `step` should reach a worker. `None` while the attempt waits for a callback.
    #[serde(with = "ts_milliseconds_option")]
    pub due_at: Option<Time>,
    /// The message for `step` has been sent to the queue.
    pub is_sent: bool,
    /// When to read the attempt again, unless the table's stream reports a change first.
    #[serde(with = "ts_milliseconds")]
    pub check_at: Time,
    /// When the task's `timeout` passes, if that is in the future.
    #[serde(with = "ts_milliseconds_option")]
    pub timeout_at: Option<Time>,
    /// The attempt is a sensor between polls or waits for a callback, so it holds no permit and does not delay a pause.
    pub is_idle: bool,
    /// The attempt is about to end, as when its job has ended or must be cancelled, so its steps are seconds apart.
    pub is_urgent: bool,
    /// The attempt is registered for the event that reports its job's end. This is unrelated to a run's `Watch`.
    pub is_watched: bool,
    /// When that event last arrived. It may be premature, or about another job with the same name.
    #[serde(with = "ts_milliseconds_option")]
    pub event_at: Option<Time>,
}

impl Poll {
    /// When a decision must next read the attempt.
    pub(crate) fn get_deadline(&self) -> Time {
        self.timeout_at.map_or(self.check_at, |time| time.min(self.check_at))
    }

    /// Whether the attempt relies on its job's event, and sends probes only in case that event is lost.
    pub(crate) fn uses_probes(&self, task: &Task) -> bool {
        self.is_watched
            && !self.is_urgent
            && self.event_at.is_none()
            && matches!(&task.action, Action::Work { job, .. } if job.poll.is_none())
    }
}
