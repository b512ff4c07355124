//! The parts of a report that describe a deferred attempt: its external job, and its wait.

use crate::{Run, SemaphoreId, Values, records::Poll, truncate_chars};
use spyhop_primitives::Time;
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::{Attempt, ExternalJob};
use spyhop_workflow_model::Task;
use std::fmt;

const MAX_NAME_CHARS: usize = 100;
const MAX_ID_CHARS: usize = 300;
const MAX_URL_BYTES: usize = 2_000;

/// An attempt's external job. A worker wrote it, so each field is truncated and has no control character.
#[derive(Clone, Debug, PartialEq)]
pub struct JobReport {
    pub label: String,
    pub id: String,
    /// Empty until the job has been checked.
    pub state: String,
    /// Always an `https` URL.
    pub url: Option<String>,
    pub has_ended: bool,
}

impl JobReport {
    pub fn from_attempt(attempt: &Attempt) -> Option<Self> {
        attempt.deferral.as_ref()?.job.as_ref().map(Self::from)
    }
}

impl From<&ExternalJob> for JobReport {
    fn from(job: &ExternalJob) -> Self {
        let sanitize = |text: &str, max_chars| truncate_chars(text, max_chars).replace(char::is_control, " ");
        Self {
            label: sanitize(&job.label, MAX_NAME_CHARS),
            id: sanitize(&job.id, MAX_ID_CHARS),
            state: sanitize(&job.state, MAX_NAME_CHARS),
            url: job.url.clone().filter(|url| is_linkable(url)),
            has_ended: job.has_ended,
        }
    }
}

impl fmt::Display for JobReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.label, self.id)
    }
}

fn is_linkable(url: &str) -> bool {
    let is_url_byte = |byte: u8| byte.is_ascii_graphic() && !b"\"<>`\\".contains(&byte);
    url.starts_with("https://") && url.len() <= MAX_URL_BYTES && url.bytes().all(is_url_byte)
}

/// The wait of an attempt that has been deferred and has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitReport {
    pub mode: WaitMode,
    pub poll_count: u32,
    pub next_poll_at: Option<Time>,
    pub timeout_at: Option<Time>,
    /// The pool for whose permit the run is queued, if the next poll needs one.
    pub pool: Option<String>,
    pub until: Option<String>,
    /// The outputs over which `until` was last evaluated. Empty below `DetailLevel::Previews`.
    pub last_outputs: Values,
}

impl WaitReport {
    pub(crate) fn from_poll(run: &Run, task: &Task, poll: &Poll) -> Option<Self> {
        let mode = task.get_wait_mode()?;
        let is_suspended = poll.is_idle && !poll.is_sent && !run.is_executing();
        // A sensor ends at its timeout, so a poll that is due then never runs.
        let is_before_timeout = |time: &Time| {
            mode == WaitMode::Job || poll.timeout_at.is_none_or(|timeout_at| *time < timeout_at)
        };
        let next_poll_at = poll.due_at.filter(|time| !is_suspended && is_before_timeout(time));
        let needs_permit = poll.is_idle && !poll.is_sent && next_poll_at.is_some();
        Some(Self {
            mode,
            poll_count: if mode == WaitMode::Callback { 0 } else { poll.step },
            next_poll_at,
            timeout_at: poll.timeout_at,
            pool: task
                .pool
                .clone()
                .filter(|pool| needs_permit && run.is_queued(&SemaphoreId::Pool(pool.clone()))),
            until: task.until.clone(),
            last_outputs: Values::new(),
        })
    }
}
