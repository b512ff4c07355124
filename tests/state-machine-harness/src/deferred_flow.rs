//! Turns the nodes of a generated [`Flow`] into jobs, sensors and callbacks, which only the simulation can execute.

use crate::flow::{EndlessKind, Flow, Node, NodeKind};
use fastrand::Rng;
use serde_json::{Value, json};

/// An S3 object that appears 15 s after a seed's start, which is the time in its key.
const LATE_OBJECT: &str = "s3://bucket/2027-01-04T00:00:15Z";
/// An S3 object that never appears.
const MISSING_OBJECT: &str = "s3://bucket/never";
/// The time that a `WaitUntil` node waits for: 10 s after a seed's start.
const UNTIL_TIME: &str = "2027-01-04T00:00:10Z";
const POLL_INTERVAL: &str = "5s";

/// How a node waits without holding a worker. It does not change the node's final state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeferralKind {
    Job {
        /// Whether a repeated start request returns the first request's job.
        is_idempotent: bool,
        /// Whether the job's service sends an event when the job ends.
        sends_event: bool,
    },
    /// A `shell` task with `poll`, which is not ready in its first `poll_count` steps.
    ScriptSensor { poll_count: u32 },
    /// An `http` task with `until`, which has no `env` and no output `x`.
    UntilSensor { poll_count: u32 },
    /// Holds the value of the `callback` option.
    Callback(&'static str),
    /// The node's `wait_for` also needs an object that appears.
    AllWithObject,
    /// The node's `wait_for` would also accept an object that never appears.
    AnyWithObject,
}

impl DeferralKind {
    fn random_job(rng: &mut Rng) -> Self {
        Self::Job { is_idempotent: rng.f64() < 0.4, sends_event: rng.f64() < 0.6 }
    }

    fn random_for_work(rng: &mut Rng, is_endless: bool) -> Self {
        let poll_count = if is_endless { u32::MAX } else { rng.u32(0..=3) };
        match rng.u32(..13) {
            0..=6 => Self::random_job(rng),
            7 | 8 => Self::ScriptSensor { poll_count },
            9 => Self::UntilSensor { poll_count },
            _ if is_endless => Self::Callback("never"),
            _ => Self::Callback(["early", "late", "twice"][rng.usize(..3)]),
        }
    }

    /// Rewrites `task`, which is the node's `shell` or `wait_for` task.
    pub(crate) fn apply(self, task: &mut Value) {
        let keys = task.as_object_mut().expect("a task is a mapping");
        let script = keys.remove("shell").and_then(|script| script.as_str().map(String::from));
        let mut script = script.unwrap_or_default();
        if !matches!(self, Self::Job { .. }) {
            script = script.replace("seconds=1000000", "seconds=1");
        }
        let condition = keys.remove("wait_for");
        let added = match self {
            Self::Job { is_idempotent, sends_event } => {
                let (idempotent, event) = (u8::from(is_idempotent), u8::from(sends_event));
                let start = format!("{script} idempotent={idempotent} event={event}");
                json!({"job": {"start": start, "check": "check", "cancel": "cancel"}})
            }
            Self::ScriptSensor { poll_count } => {
                json!({"shell": format!("{script} polls={poll_count}"), "poll": POLL_INTERVAL})
            }
            Self::UntilSensor { poll_count } => {
                let body = format!("{script} polls={poll_count}");
                let request = json!({"url": "https://example.com/", "method": "POST", "body": body});
                json!({"http": request, "poll": POLL_INTERVAL, "until": "status == 200"})
            }
            Self::Callback(timing) => {
                json!({"shell": format!("{script} callback={timing}"), "callback": true})
            }
            Self::AllWithObject => {
                json!({"wait_for": {"all": [condition, {"s3": LATE_OBJECT}]}, "poll": POLL_INTERVAL})
            }
            Self::AnyWithObject => {
                json!({"wait_for": {"any": [{"s3": MISSING_OBJECT}, condition]}, "poll": "20s"})
            }
        };
        keys.extend(added.as_object().expect("`added` is a mapping").clone());
        // With `lost: 0`, the task fails if a lost poll is wrongly counted as a lost attempt.
        if let Some(retry) = keys.get_mut("retry").filter(|_| !matches!(self, Self::Callback(_))) {
            retry["lost"] = json!(0);
        }
    }
}

/// Returns the task of a [`NodeKind::WaitUntil`] node.
pub(crate) fn build_time_wait() -> Value {
    json!({"wait_for": {"until": UNTIL_TIME}})
}

impl Flow {
    /// Adds a job that starts with its run, and runs long enough for a stop to cancel it.
    pub fn add_long_job(&mut self, rng: &mut Rng, uses_pool: bool) {
        let mut node = Node { deferral: Some(DeferralKind::random_job(rng)), ..Node::work(60, Vec::new()) };
        node.scheduling_keys.extend(uses_pool.then(|| ("pool".into(), json!("pool"))));
        self.nodes.push(node);
    }

    /// Gives most nodes a [`DeferralKind`]. If `adds_waits`, some `Work` nodes become `WaitUntil` nodes first.
    pub fn defer_nodes(&mut self, rng: &mut Rng, adds_waits: bool) {
        for node in &mut self.nodes {
            if adds_waits && matches!(node.kind, NodeKind::Work { .. }) && rng.f64() < 0.12 {
                node.kind = NodeKind::WaitUntil;
                node.scheduling_keys.retain(|key, _| !["pool", "worker", "priority"].contains(&key.as_str()));
            }
            let deferral = match &mut node.kind {
                NodeKind::Work { seconds, .. } => {
                    let deferral = DeferralKind::random_for_work(rng, false);
                    match deferral {
                        // Otherwise most jobs would end before their first check.
                        DeferralKind::Job { .. } => {
                            *seconds = (*seconds).max([4, 10, 20, 45][rng.usize(..4)])
                        }
                        _ => *seconds = (*seconds).min(12),
                    }
                    deferral
                }
                NodeKind::Endless(EndlessKind::Work) => DeferralKind::random_for_work(rng, true),
                NodeKind::Endless(EndlessKind::Wait) => DeferralKind::AnyWithObject,
                NodeKind::Wait { .. } | NodeKind::WaitUntil if rng.bool() => DeferralKind::AllWithObject,
                NodeKind::Wait { .. } | NodeKind::WaitUntil => DeferralKind::AnyWithObject,
                _ => continue,
            };
            node.deferral = (rng.f64() < 0.9).then_some(deferral);
        }
    }
}
