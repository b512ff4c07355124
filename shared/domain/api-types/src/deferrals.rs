//! Request and response types for attempts that hold no worker: external jobs, sensors and callbacks.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use spyhop_formatting::{format_count, format_relative_time};
use std::{collections::BTreeMap, fmt};
use utoipa::ToSchema;

/// What a deferred attempt waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    #[default]
    Job,
    Sensor,
    Callback,
}

requests! {
    pub struct Callback {
        /// The task's `$SPYHOP_CALLBACK`. Surrounding whitespace is ignored.
        pub token: String,
        /// Added to the outputs of the task's script, and replacing those of the same name.
        #[serde(default)]
        pub outputs: BTreeMap<String, String>,
        /// Fails the attempt with this reason.
        pub fail: Option<String>,
    }
}

responses! {
    pub struct CallbackResponse {
        pub run: String,
        pub task: String,
        /// What happened, in a sentence.
        pub summary: String,
    }

    /// A job that an attempt started in another system.
    pub struct ExternalJob {
        /// The service's term for it, such as `Glue job run`.
        pub label: String,
        pub id: String,
        /// The service's name for its last known state. Empty until it has been checked.
        pub state: String,
        /// Its page, always an `https` URL.
        pub url: Option<String>,
        /// If false after its attempt has ended, the job may still be running.
        pub ended: bool,
    }

    pub struct AttemptWait {
        pub kind: WaitKind,
        /// The number of polls so far.
        pub polls: u32,
        /// Null for a callback, and for a sensor that is paused or times out first.
        pub next_poll_at: Option<DateTime<Utc>>,
        pub timeout_at: Option<DateTime<Utc>>,
        /// The pool for whose slot the run is queued, if the next poll needs one.
        pub pool: Option<String>,
        /// The task's `until` expression.
        pub until: Option<String>,
        /// The outputs over which `until` was last evaluated. `progress` omits them.
        #[schema(value_type = Object)]
        pub last_outputs: Map<String, Value>,
    }
}

/// `Glue job run jr_1 (RUNNING)`.
impl fmt::Display for ExternalJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.label, self.id)?;
        if self.state.is_empty() { Ok(()) } else { write!(f, " ({})", self.state) }
    }
}

impl AttemptWait {
    /// Summarizes it in one line, with times relative to `now`: `3 polls, next in 4m, times out in 5h 45m`.
    pub fn describe(&self, now: DateTime<Utc>) -> String {
        let progress = match self.kind {
            WaitKind::Callback => "waits for a callback".into(),
            WaitKind::Job | WaitKind::Sensor => format_count(self.polls, "poll"),
        };
        let next_poll = self.next_poll_at.map(|time| match &self.pool {
            _ if time > now => format!("next {}", format_relative_time(time, now)),
            Some(pool) => format!("next waits for pool {pool}"),
            None => "next is due".into(),
        });
        let timeout_at = self.timeout_at.filter(|time| *time > now);
        let timeout = timeout_at.map(|time| format!("times out {}", format_relative_time(time, now)));
        Vec::from_iter([progress].into_iter().chain(next_poll).chain(timeout)).join(", ")
    }
}
