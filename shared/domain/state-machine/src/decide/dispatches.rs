//! Dispatches: sending tasks to workers, and applying the state of their attempts.
//!
//! | Attempt | Run | Then |
//! |---|---|---|
//! | succeeded | any | the task succeeds |
//! | failed or lost | any | it is retried by its policy, or fails |
//! | stopped or lost | stopping it | it is stopped |
//! | cancelled | any | it is runnable again, under a new dispatch number |
//! | absent | pausing, or stopping it | cancel the dispatch |
//! | absent | otherwise | resend the message, with backoff (see [`Transition::resend_unclaimed`]) |
//! | claimed | stopping it | request a stop; record it as lost after `STOP_GRACE_PERIOD` |
//! | claimed, lease expired | any | record it as lost, or release it if its step can be repeated |
//! | deferred | any | see `deferrals` |
//!
//! Attempts are read at `check_at`, at a poll's deadline, and after a deferral, a job's event or a met condition.
//! Otherwise a decision sees only those that the table's stream delivered.

use super::{MAX_DECISION_BYTES, Transition};
use crate::{
    Effect,
    context::{EvalError, Lookup, RequireLoaded},
    format_duration,
    records::{ActiveTask, DesiredState, Dispatch, TaskIndex, TaskPhase, WaitState},
    saturating_add, teardown,
};
use spyhop_primitives::{Time, Timing};
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::{Attempt, AttemptStatus, AttemptTransition, Outcome};
use std::{collections::BTreeSet, time::Duration};

/// How long after a stop request or a timeout an attempt that still sends heartbeats is recorded as lost.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(300);
/// How long an external job may take to end once it has been cancelled.
const JOB_STOP_GRACE_PERIOD: Duration = Duration::from_mins(15);
/// A task with more cancelled dispatches than this is assumed to be in a loop, and fails.
const MAX_CANCELLED_DISPATCHES: u32 = 1_000;

impl Transition<'_> {
    pub(super) fn observe_dispatch(&mut self, index: TaskIndex) -> Lookup<()> {
        let key = self.cx.get_attempt_key(&self.run, index);
        let (active, read_set) = (&self.run.active_tasks[&index], self.cx.read_set);
        let is_poll_due = active.get_poll().is_some_and(|poll| poll.get_deadline() <= self.cx.now);
        let is_due = is_poll_due || (self.is_check_due() && self.needs_recheck(active));
        let has_wake_up = read_set.deferred_attempts.contains(&key) || read_set.ended_jobs.contains(&key);
        if !is_due
            && !has_wake_up
            && !read_set.attempts.contains_key(&key)
            && !self.met_conditions.contains(&index)
        {
            return Ok(());
        }
        let attempt = self.cx.get_attempt(&key)?;
        if attempt.is_some() {
            self.run.last_delivered_at = self.run.last_delivered_at.max(Some(self.get_sent_at(index)));
        }
        match attempt.map(|attempt| (attempt, &attempt.outcome)) {
            Some((attempt, Some(outcome))) => {
                self.apply_outcome(index, outcome);
                self.report_unfinished_job(index, attempt);
            }
            Some((attempt, None)) => {
                self.supervise_attempt(index, attempt, is_due);
                if attempt.is_deferred() {
                    self.observe_deferral(index, attempt, is_poll_due)?;
                }
            }
            None if self.get_dispatch_mut(index).is_claimed => {
                let reason = Some("lost its attempt, which has expired".into());
                self.apply_outcome(index, &Outcome::new(AttemptStatus::Lost, self.cx.now, reason));
            }
            None => self.unclaimed.push(index),
        }
        Ok(())
    }

    pub(super) fn needs_recheck(&self, active: &ActiveTask) -> bool {
        active.needs_recheck(self.run.termination_cause.is_some())
    }

    pub(super) fn get_dispatch_mut(&mut self, index: TaskIndex) -> &mut Dispatch {
        match &mut self.run.get_active_mut(index).wait_state {
            WaitState::Dispatched(dispatch) => dispatch,
            _ => unreachable!("the task must be in `WaitState::Dispatched`"),
        }
    }

    fn apply_outcome(&mut self, index: TaskIndex, outcome: &Outcome) {
        let is_stopping = self.run.active_tasks[&index].stopping_since.is_some();
        let is_marked = self.get_dispatch_mut(index).is_marked;
        let reason = outcome.reason.as_deref().unwrap_or("failed");
        if outcome.status != AttemptStatus::Cancelled {
            self.run.get_record_mut(index).attempt_count += 1;
        }
        let record = self.run.get_record(index);
        let cancelled_count = record.dispatch_count.saturating_sub(record.attempt_count);
        match outcome.status {
            AttemptStatus::Succeeded => self.end_task(index, TaskPhase::Succeeded, None),
            _ if is_marked => self.end_task(index, TaskPhase::MarkedSuccessful, None),
            AttemptStatus::Cancelled | AttemptStatus::Stopped | AttemptStatus::Lost if is_stopping => {
                if self.run.termination_cause.is_some() && !self.should_cancel(index.task) {
                    let limit = format_duration(teardown::DEFAULT_TIMEOUT);
                    let reason = format!("passed the default teardown timeout of {limit}; set its `timeout`");
                    self.end_with_annotation(index, TaskPhase::Failed, Some(reason));
                } else {
                    self.end_task(index, TaskPhase::Stopped, None);
                }
            }
            AttemptStatus::Cancelled if cancelled_count > MAX_CANCELLED_DISPATCHES => {
                let cause = format!("over {MAX_CANCELLED_DISPATCHES} of its dispatches were cancelled");
                self.fail_task(index, "was abandoned", &cause);
            }
            AttemptStatus::Cancelled => {
                let until = self.get_dispatch_mut(index).not_before.unwrap_or(self.cx.now);
                self.delay_task(index, until);
            }
            AttemptStatus::Lost if record.lost_count < self.cx.get_task(index).retry.lost => {
                self.run.get_record_mut(index).lost_count += 1;
                self.schedule_retry(index);
            }
            AttemptStatus::Failed | AttemptStatus::Stopped | AttemptStatus::Lost => {
                self.retry_or_fail(index, reason)
            }
        }
    }

    /// Handles the lease, timeout and stop of an `attempt` with no outcome. `is_due` means that `attempt` was read
    /// because its recheck is due.
    fn supervise_attempt(&mut self, index: TaskIndex, attempt: &Attempt, is_due: bool) {
        let dispatch = self.get_dispatch_mut(index);
        (dispatch.is_claimed, dispatch.stop_requested) = (true, attempt.stop_requested);
        let (now, timeout) = (self.cx.now, self.cx.get_task(index).timeout);
        let started_at = attempt.started_at.map(|time| time.min(now));
        // A worker enforces the task's own `timeout`, but is not sent `teardown::DEFAULT_TIMEOUT`.
        if timeout.is_none() && started_at.and_then(|time| self.check_timeout_since(index, time)).is_some() {
            self.run.get_active_mut(index).stopping_since.get_or_insert(now);
        }
        if !attempt.is_deferred() {
            self.schedule_check(index, now + self.policy.timing.recheck);
            if self.cx.read_set.ended_jobs.contains(&attempt.key) {
                self.get_dispatch_mut(index).poll.iter_mut().for_each(|poll| poll.event_at = Some(now));
            }
        }
        let mut timeout_at = self.get_timeout_at(index, attempt).filter(|time| *time <= now);
        let grace_period = match self.cx.get_task(index).get_wait_mode() {
            Some(WaitMode::Job) => {
                // After an outage of the scheduler, the job must still be checked and cancelled.
                let noticed_at = &mut self.get_dispatch_mut(index).timeout_noticed_at;
                timeout_at = timeout_at.map(|_| *noticed_at.get_or_insert(now));
                JOB_STOP_GRACE_PERIOD
            }
            // `observe_deferral` ends it without a worker.
            _ if attempt.is_deferred() => return,
            _ => STOP_GRACE_PERIOD,
        };
        let stop_at = self.run.active_tasks[&index].stopping_since.into_iter().chain(timeout_at).min();
        if let Some(lease_until) = attempt.lease_until.filter(|until| *until < now) {
            // An embedded host may have been suspended with its worker, so two rechecks must see the same lease.
            let is_expiry_confirmed = !self.policy.timing.is_single_process
                || (is_due
                    && self.get_dispatch_mut(index).expired_lease.replace(lease_until) == Some(lease_until));
            if is_expiry_confirmed {
                self.transition_attempt(index, self.build_lease_expiry(index, attempt, lease_until));
            }
        } else if stop_at.is_some_and(|since| saturating_add(since, grace_period) <= now) {
            self.attempt_transitions.push((attempt.key.clone(), AttemptTransition::ForceLost));
        }
    }

    pub(super) fn transition_attempt(&mut self, index: TaskIndex, transition: AttemptTransition) {
        self.attempt_transitions.push((self.cx.get_attempt_key(&self.run, index), transition));
    }

    pub(super) fn is_check_due(&self) -> bool {
        self.run.check_at.is_some_and(|check_at| check_at <= self.cx.now)
    }

    fn get_sent_at(&mut self, index: TaskIndex) -> Time {
        let (since, dispatch) = (self.run.active_tasks[&index].since, self.get_dispatch_mut(index));
        dispatch.resent_at.unwrap_or(since)
    }

    /// Resends unclaimed messages, with exponential backoff. A queue backlog cannot be told from message loss, so it
    /// resends only those sent before `last_delivered_at`, and the newest of each worker group. A claim of that one
    /// advances `last_delivered_at` past the others.
    pub(super) fn resend_unclaimed(&mut self) {
        let mut resent_groups = BTreeSet::new();
        for index in self.unclaimed.clone().into_iter().rev() {
            let sent_at = self.get_sent_at(index);
            let resend_count = self.get_dispatch_mut(index).resend_count;
            let backoff = self.policy.timing.resend.compute_delay(resend_count.saturating_mul(2));
            let may_start = self.run.is_executing() && !self.should_cancel(index.task);
            let is_due = may_start && saturating_add(sent_at, backoff) <= self.cx.now;
            let is_presumed_lost = Some(sent_at) < self.run.last_delivered_at;
            if !is_due || !(is_presumed_lost || resent_groups.insert(self.cx.get_task(index).worker_group()))
            {
                continue;
            }
            let (byte_count, _) = self.cx.meter.add(0, 0);
            if byte_count >= MAX_DECISION_BYTES {
                return;
            }
            match self.build_message(index, None) {
                Ok(message) => self.messages.push(message),
                // After the cancellation, the next `dispatch_task` gets the same error and fails the task with it.
                Err(EvalError::Invalid(_)) => self.transition_attempt(index, AttemptTransition::Cancel),
                Err(EvalError::Pending(_)) => {}
            }
            let (now, dispatch) = (self.cx.now, self.get_dispatch_mut(index));
            (dispatch.resend_count, dispatch.resent_at) = (resend_count + 1, Some(now));
        }
    }

    /// Returns the next value for `check_at`. The interval is `recheck`. It grows with the age of the newest dispatch
    /// while all are unclaimed, and with the time since the run's end while an effect keeps failing.
    pub(super) fn compute_next_check(&self) -> Time {
        let Timing { recheck, resend, .. } = self.policy.timing;
        let dispatches = self.run.active_tasks.iter().filter(|(_, active)| self.needs_recheck(active));
        let has_work = self.requeue || !self.run.outbox.is_empty() || !self.attempt_transitions.is_empty();
        let is_idle = self.is_check_due() && !has_work;
        let are_all_unclaimed =
            is_idle && dispatches.clone().all(|(index, _)| self.unclaimed.contains(index));
        let newest = dispatches.map(|(_, active)| active.since).max().filter(|_| are_all_unclaimed);
        match newest.or(self.run.summary.ended_at.filter(|_| self.is_check_due())) {
            Some(newest) if newest <= self.cx.now => {
                let age = (self.cx.now - newest).to_std().unwrap_or_default();
                self.cx.now + age.min(self.policy.timing.max_recheck_interval()).min(resend.max).max(recheck)
            }
            _ => self.cx.now + recheck,
        }
    }

    /// Sends the task at `index` to its worker group. The queue delays the message until `not_before`.
    pub(super) fn dispatch_task(&mut self, index: TaskIndex, not_before: Option<Time>) -> Lookup<()> {
        self.run.get_record_mut(index).dispatch_count += 1;
        self.activate_task(index, WaitState::Dispatched(Dispatch { not_before, ..Dispatch::default() }));
        self.run.get_active_mut(index).since = not_before.unwrap_or(self.cx.now);
        match self.build_message(index, not_before).require_loaded()? {
            Ok(message) => {
                self.messages.push(message);
                self.check_warn_after(index);
            }
            Err(cause) => self.fail_task(index, "could not be prepared", &cause),
        }
        Ok(())
    }

    /// Cancels or stops attempts and updates each child's `desired_state`, to match the run's state.
    pub(super) fn propagate_desired_state(&mut self) {
        let is_paused = self.run.is_paused();
        for index in Vec::from_iter(self.run.active_tasks.keys().copied()) {
            let is_stopping = self.run.active_tasks[&index].stopping_since.is_some();
            match self.run.active_tasks[&index].wait_state {
                WaitState::Dispatched(Dispatch { is_claimed: false, .. }) if is_stopping || is_paused => {
                    self.transition_attempt(index, AttemptTransition::Cancel);
                }
                WaitState::Dispatched(Dispatch { stop_requested: false, .. }) if is_stopping => {
                    self.transition_attempt(index, AttemptTransition::Stop);
                }
                WaitState::Child { desired_state: current_state, timed_out, resuming_attempt } => {
                    let desired_state = match (is_stopping, is_paused) {
                        (true, _) if self.run.is_force_stopped => DesiredState::ForceStop,
                        (true, _) => DesiredState::Stop,
                        (false, true) => DesiredState::Pause,
                        (false, false) => DesiredState::Run,
                    };
                    if desired_state != current_state {
                        let wait_state = WaitState::Child { desired_state, timed_out, resuming_attempt };
                        self.run.get_active_mut(index).wait_state = wait_state;
                        self.run.enqueue_effect(Effect::WakeRun(self.cx.get_child_id(&self.run, index)));
                    }
                }
                _ => {}
            }
        }
    }
}
