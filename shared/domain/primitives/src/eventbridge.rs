//! A workflow's EventBridge schedule and rules, and the input that they send to the trigger function.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The schedule and rules that should invoke the trigger function for one workflow. The default is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// An EventBridge Scheduler expression, in UTC.
    pub wakeup: Option<String>,
    /// EventBridge patterns, each with the id that its rule passes back in [`TriggerEvent::Event`].
    pub patterns: Vec<(String, Value)>,
}

/// The input that schedules and rules give to the trigger function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "signal", rename_all = "snake_case")]
pub enum TriggerEvent {
    /// Sent by the EventBridge schedule of `workflow`.
    Schedule { workflow: String },
    /// Sent by a rule of `workflow`. `pattern` is the id of the pattern that `event` matched.
    Event { workflow: String, pattern: String, event: Value },
    /// Sent by the trigger function to itself, to deliver the notifications for `destinations`.
    Deliver { destinations: Vec<String> },
    /// Starts a sweep. It is sent once a minute, to the scheduler function too.
    Sweep,
}
