//! The status of a workflow's EventBridge schedule and event rules (its registration), and when it must next be
//! reconciled.
//!
//! EventBridge has no conditional write, so a slow trigger invocation can overwrite a newer registration and exit
//! without detecting that. The sweep fires the slots of a missing schedule, but a missing rule loses events. So changed
//! patterns are registered twice: immediately, and after `CONFIRMATION_DELAY`, when every invocation that read the old
//! patterns has ended.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spyhop_primitives::{Digest, Registration, Time};
use spyhop_workflow_model::is_default;

/// The time between reconciliations of a registration. After a failure, `RETRY_INTERVAL` applies.
const RECONCILE_INTERVAL: TimeDelta = TimeDelta::hours(6);
const RETRY_INTERVAL: TimeDelta = TimeDelta::minutes(1);
/// The time between the two registrations of changed patterns. It exceeds the trigger function's timeout.
const CONFIRMATION_DELAY: TimeDelta = TimeDelta::minutes(5);

/// The result of the last attempt at writing a workflow's [`Registration`] to EventBridge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegistrationStatus {
    /// The digest of the [`Registration`]. `None` if it was empty.
    pub digest: Option<Digest>,
    #[serde(rename = "at")]
    pub attempted_at: Time,
    pub error: Option<String>,
    #[serde(rename = "patterns", default, skip_serializing_if = "is_default")]
    pattern_status: PatternStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PatternStatus {
    /// The patterns need no second registration.
    #[default]
    #[serde(rename = "settled")]
    Confirmed,
    /// The patterns have changed since the last attempt. `digest` alone would miss a change that was reverted before
    /// the next one.
    Changed,
    /// The changed patterns have had one attempt, and are registered again at this time.
    ConfirmAt(Time),
}

impl RegistrationStatus {
    /// Sets `PatternStatus::Changed` if the patterns of `desired` differ from those of `previous`.
    pub fn record_change(&mut self, previous: &Registration, desired: &Registration) {
        if previous.patterns != desired.patterns {
            self.pattern_status = PatternStatus::Changed;
        }
    }

    /// For a workflow that has patterns: whether the trigger has yet to try registering them.
    pub(crate) fn has_pending_patterns(&self) -> bool {
        self.pattern_status == PatternStatus::Changed || self.digest.is_none()
    }

    /// Whether `desired` differs from what was registered, or a retry, confirmation or periodic reconciliation is due.
    pub fn is_due(&self, desired: &Registration, now: Time) -> bool {
        self.pattern_status == PatternStatus::Changed
            || self.digest != compute_digest(desired)
            || self.get_due_at().is_some_and(|time| time <= now)
    }

    /// Records an attempt at registering `desired` that began at `now`, with its `error` if it failed.
    pub fn record_result(&mut self, desired: &Registration, error: Option<String>, now: Time) {
        let pattern_status = match self.pattern_status {
            // Removing all patterns needs no confirmation: a stale rule is deleted when it delivers its first event.
            PatternStatus::Changed if !desired.patterns.is_empty() => {
                PatternStatus::ConfirmAt(now + CONFIRMATION_DELAY)
            }
            PatternStatus::ConfirmAt(time) if now < time => self.pattern_status,
            _ => PatternStatus::Confirmed,
        };
        *self = Self { digest: compute_digest(desired), attempted_at: now, error, pattern_status };
    }

    pub(crate) fn get_due_at(&self) -> Option<Time> {
        match self.pattern_status {
            _ if self.error.is_some() => Some(self.attempted_at + RETRY_INTERVAL),
            PatternStatus::ConfirmAt(time) => Some(time),
            _ => self.digest.as_ref().map(|_| self.attempted_at + RECONCILE_INTERVAL),
        }
    }
}

fn compute_digest(registration: &Registration) -> Option<Digest> {
    let json = serde_json::json!(registration).to_string();
    (*registration != Registration::default()).then(|| Digest::of(json.as_bytes()))
}
