//! Predicates on an active task. Every `match` is exhaustive, so a new `WaitState` must be classified in each.

#![deny(clippy::wildcard_enum_match_arm)]

use super::{
    ActiveTask, Poll,
    WaitState::{Approval, Child, Delayed, Dependency, Dispatched},
};

impl ActiveTask {
    /// Whether it has a dispatch.
    pub(crate) fn is_dispatched(&self) -> bool {
        match self.wait_state {
            Dispatched(_) => true,
            Delayed { .. } | Child { .. } | Dependency | Approval { .. } => false,
        }
    }

    pub(crate) fn get_poll(&self) -> Option<&Poll> {
        if let Dispatched(dispatch) = &self.wait_state { dispatch.poll.as_ref() } else { None }
    }

    pub(crate) fn get_poll_mut(&mut self) -> Option<&mut Poll> {
        if let Dispatched(dispatch) = &mut self.wait_state { dispatch.poll.as_mut() } else { None }
    }

    /// Whether it is a sensor between polls, or waits for a callback.
    pub(crate) fn is_idle(&self) -> bool {
        self.get_poll().is_some_and(|poll| poll.is_idle)
    }

    pub(crate) fn holds_permit(&self) -> bool {
        self.is_dispatched() && !self.is_idle()
    }

    pub(crate) fn counts_toward_parallelism(&self) -> bool {
        self.is_delegated() && !self.is_idle()
    }

    /// Whether its attempt is read at `Run::check_at`. A deferred one has its own deadline, until it is being stopped.
    pub(crate) fn needs_recheck(&self, is_run_terminating: bool) -> bool {
        self.is_dispatched()
            && (self.get_poll().is_none() || self.stopping_since.is_some() || is_run_terminating)
    }

    /// Whether a worker or a child run executes it, so that ending it requires a stop request.
    pub(crate) fn is_delegated(&self) -> bool {
        match self.wait_state {
            Dispatched(_) | Child { .. } => true,
            Delayed { .. } | Dependency | Approval { .. } => false,
        }
    }

    /// Whether only another run or a user can end its wait before its `timeout`.
    pub(crate) fn awaits_external_event(&self) -> bool {
        match self.wait_state {
            Dependency | Approval { .. } => true,
            Delayed { .. } | Dispatched(_) | Child { .. } => false,
        }
    }

    pub(crate) fn awaits_approval(&self) -> bool {
        match self.wait_state {
            Approval { .. } => true,
            Delayed { .. } | Dispatched(_) | Child { .. } | Dependency => false,
        }
    }

    /// Whether exceeding its `warn_after` sends a notification.
    pub(crate) fn may_warn(&self) -> bool {
        match self.wait_state {
            Dispatched(_) | Child { .. } | Dependency | Approval { .. } => {
                !self.has_warned && self.stopping_since.is_none()
            }
            Delayed { .. } => false,
        }
    }
}
