//! The settings that differ between hosts: worker groups and time intervals.

use crate::Backoff;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const DEFAULT_GROUP: &str = "default";
/// How long the scheduler or the trigger may spend on one item before it counts as failed.
pub const ITEM_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    Lambda,
    Fargate,
    /// `spyhop worker` on the user's own machines.
    Machines,
}

/// The properties of a deployed worker group that `apply` needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub runtime: Runtime,
    /// The maximum task duration that the runtime allows, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// The time from a claim or a heartbeat until the attempt's lease expires.
    pub lease: Duration,
    /// The interval between heartbeats. Each uploads the attempt's log so far, and its response carries any stop
    /// request.
    pub heartbeat: Duration,
    /// The interval between rereads of a run's dispatched attempts.
    pub recheck: Duration,
    /// The backoff before an unclaimed message is resent. The delay quadruples with each resend.
    pub resend: Backoff,
    /// How long after a slot's time the sweep fires that slot, if EventBridge Scheduler has not.
    pub firing_grace: Duration,
    /// The interval between the batches in which the runs of missed slots are created.
    pub catch_up: Duration,
    /// The scheduler and the worker are one process, so a suspend, a clock step or a full disk stalls both. The
    /// worker then kills a command only when its renewal is rejected, and the scheduler confirms an expired lease
    /// at its next recheck before it records the attempt as lost.
    pub is_single_process: bool,
}

impl Timing {
    pub const AWS: Self = Self {
        lease: Duration::from_secs(60),
        heartbeat: Duration::from_secs(5),
        recheck: Duration::from_secs(60),
        resend: Backoff { initial: Duration::from_secs(120), max: Duration::from_secs(3600) },
        firing_grace: Duration::from_secs(90),
        catch_up: Duration::from_secs(30),
        is_single_process: false,
    };

    /// Resends do not back off, because the embedded queue drops duplicates and is lost when its process exits.
    pub const EMBEDDED: Self = Self {
        lease: Duration::from_secs(15),
        heartbeat: Duration::from_secs(1),
        recheck: Duration::from_secs(5),
        resend: Backoff { initial: Duration::from_secs(4), max: Duration::from_secs(4) },
        firing_grace: Duration::ZERO,
        catch_up: Duration::from_secs(1),
        is_single_process: true,
    };

    /// The polling interval for state that is unlikely to have changed.
    pub fn max_recheck_interval(&self) -> Duration {
        self.recheck * 10
    }
}
