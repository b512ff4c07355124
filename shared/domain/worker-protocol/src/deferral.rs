//! The state that a deferred attempt keeps from one step to the next. A step is one claim of the attempt.

use crate::Outputs;
use serde::{Deserialize, Serialize};
use spyhop_primitives::Time;
use std::fmt;

/// Written by the worker, so it is not trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deferral {
    /// When the next step should run. `None` for an attempt that waits for a callback.
    pub poll_at: Option<Time>,
    /// The outputs of the last step, for `until` or for the callback to extend.
    #[serde(skip_serializing_if = "Outputs::is_empty")]
    pub outputs: Outputs,
    pub job: Option<ExternalJob>,
    /// The latest time at which a step may have sent a start request whose result is unknown. `None` once `job` is set.
    pub start_uncertain_at: Option<Time>,
    /// The number of consecutive steps that lost their worker, or failed before they could check `job`.
    pub failure_count: u32,
}

impl Deferral {
    /// At this `failure_count` the attempt ends.
    pub const MAX_FAILURES: u32 = 10;

    /// Describes the job that may still be running, if there is one.
    pub fn describe_unfinished_job(&self) -> Option<String> {
        match &self.job {
            Some(job) => (!job.has_ended).then(|| job.to_string()),
            None => self.start_uncertain_at.map(|_| "a job whose id was never recorded".into()),
        }
    }
}

/// A job that an attempt started in another system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExternalJob {
    /// The service's term for it, such as `Glue job run`.
    pub label: String,
    pub id: String,
    /// Its page in the service's console.
    pub url: Option<String>,
    /// The service's name for its last known state. Empty until it has been checked.
    pub state: String,
    pub has_ended: bool,
    /// Identifies it in the event that its service sends when it ends (see [`crate::JOB_EVENTS`]). `None` if no such
    /// event can reach the stack.
    pub event_id: Option<String>,
    /// Whatever else its executor needs to check or cancel it.
    pub handle: Outputs,
}

impl fmt::Display for ExternalJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.label, self.id)
    }
}
