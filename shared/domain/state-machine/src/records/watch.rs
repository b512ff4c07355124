//! The stored subscription of a run that waits for other runs.

use serde::{Deserialize, Serialize};
use spyhop_primitives::{RunId, Time};
use std::collections::BTreeSet;

/// A run's subscription to another workflow's runs in `from..to`. The waiting run stores the watch and then reads those
/// runs; each of them commits and then reads the watches. So no wake-up is lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    /// The waiting run.
    pub run: RunId,
    /// `from..to` is a range of logical times. `None` means that it has no lower bound.
    pub from: Option<Time>,
    pub to: Time,
    /// The upstream tasks that `run` waits for. Empty if it waits only for whole runs.
    pub tasks: BTreeSet<String>,
}

impl Watch {
    pub fn covers(&self, time: Time) -> bool {
        self.from.is_none_or(|from| from <= time) && time < self.to
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.from = self.from.min(other.from);
        self.to = self.to.max(other.to);
        self.tasks.extend(other.tasks.iter().cloned());
    }
}
