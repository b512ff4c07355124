//! Deferred attempts: scheduling their next step, and ending those that need no worker to end.
//!
//! | Deferred attempt | When | Then |
//! |---|---|---|
//! | a sensor | `until` holds | complete it as succeeded |
//! | a `wait_for` with `s3` | its other parts satisfy it | send its next step now, which lists the objects and succeeds |
//! | a sensor or callback | it is stopping, or its `timeout` has passed | complete it as stopped or failed |
//! | a sensor | `poll_at`, if the run is executing and its pool has a permit | send its next step |
//! | a job | `poll_at` | send its next step |
//! | a job whose end an event reports | every `Job::PROBE_INTERVAL` | send a probe, which writes nothing unless the job's state changed |
//! | a job | its event arrives, it is stopping, or its `timeout` has passed | send its next step now |

use super::{Transition, launch::MAX_QUEUE_DELAY};
use crate::{
    context::{EvalError, Evaluated, Lookup, RequireLoaded},
    format_duration,
    records::{Poll, TaskIndex},
    saturating_add,
    until::evaluate_until,
    wait::ConditionEvaluator,
};
use chrono::{DurationRound, TimeDelta};
use spyhop_primitives::Time;
use spyhop_task_kinds::{Job, WaitMode};
use spyhop_worker_protocol::{Attempt, AttemptStatus, AttemptTransition, Deferral, Outcome, Outputs};
use spyhop_workflow_model::Action;
use std::time::Duration;

/// The longest time between the steps of a job that is about to end.
const URGENT_INTERVAL: Duration = Duration::from_secs(10);
/// How long after its event a job that is still running is polled at `URGENT_INTERVAL`.
const EVENT_URGENCY_PERIOD: Duration = Duration::from_mins(2);
/// How long before the task's `timeout` a sensor is last polled. A quarter of `timeout` applies if that is less.
const LAST_POLL_MARGIN: Duration = Duration::from_secs(10);

impl Transition<'_> {
    /// Updates the task's `Poll` from its deferred `attempt`. `is_due` means that its `check_at` has passed.
    pub(super) fn observe_deferral(
        &mut self,
        index: TaskIndex,
        attempt: &Attempt,
        is_due: bool,
    ) -> Lookup<()> {
        let (task, now, timing) = (self.cx.get_task(index), self.cx.now, self.policy.timing);
        let deferral = attempt.deferral.clone().unwrap_or_default();
        let timeout_at = self.get_timeout_at(index, attempt);
        let is_job = task.get_wait_mode() == Some(WaitMode::Job);
        if !is_job && let Some(outcome) = self.find_deferred_outcome(index, &deferral, timeout_at)? {
            let outcome = Box::new(outcome);
            self.transition_attempt(index, AttemptTransition::Complete { step: attempt.step, outcome });
            self.schedule_check(index, now + timing.recheck);
            return Ok(());
        }
        let previous = self.get_dispatch_mut(index).poll;
        let event_id = deferral.job.as_ref().and_then(|job| job.event_id.clone());
        let event_id = event_id.filter(|_| is_job && !timing.is_single_process);
        let is_watched = previous.is_some_and(|poll| poll.is_watched);
        if let Some(event_id) = event_id.as_ref().filter(|_| !is_watched) {
            self.job_watches.push((event_id.clone(), attempt.key.clone()));
        }
        let was_urgent = previous.is_some_and(|poll| poll.is_urgent);
        let has_event = self.cx.read_set.ended_jobs.contains(&attempt.key);
        let event_at = has_event.then_some(now).or(previous.and_then(|poll| poll.event_at));
        let is_urgent = attempt.stop_requested
            || self.met_conditions.contains(&index)
            || deferral.job.as_ref().is_some_and(|job| job.has_ended)
            || timeout_at.is_some_and(|time| time <= now)
            || event_at.is_some_and(|time| now < time + EVENT_URGENCY_PERIOD);
        let mut poll = Poll {
            step: attempt.step,
            due_at: None,
            timeout_at: None,
            is_sent: false,
            // A change wakes the run through the stream, so this only matters if that record is lost.
            check_at: now + timing.max_recheck_interval() * 6,
            is_idle: !is_job,
            is_urgent,
            is_watched: is_watched || event_id.is_some(),
            event_at,
        };
        let uses_probes = poll.uses_probes(task);
        match previous.filter(|previous| previous.step == attempt.step) {
            _ if is_urgent && !was_urgent => {
                poll.due_at = Some(now);
                // Only a job that has needed probes keeps its deadline: see `try_send_poll`.
                let is_long = attempt.started_at.is_some_and(|time| time <= now - Job::PROBE_INTERVAL);
                poll.check_at = previous.filter(|_| is_long).map_or(now, |previous| previous.check_at);
            }
            Some(previous) if !is_due => poll = Poll { event_at, ..previous },
            Some(previous) => {
                // A message that was sent and has not been claimed was lost, unless it was a probe.
                let is_probed = uses_probes && previous.is_sent && previous.due_at <= Some(now);
                let interval = if is_probed { Job::PROBE_INTERVAL } else { Duration::ZERO };
                (poll.due_at, poll.is_idle) = (previous.due_at.map(|time| time + interval), previous.is_idle);
            }
            None if task.get_wait_mode() == Some(WaitMode::Callback) => {}
            // A released step left `poll_at` empty, and is repeated at once.
            None if uses_probes && deferral.poll_at.is_some() => {
                // Whole minutes compress better in the run's item.
                poll.due_at = Some(round_down(now + Job::PROBE_INTERVAL, TimeDelta::minutes(1)));
            }
            None => {
                let max_interval = if is_urgent { URGENT_INTERVAL } else { Job::MAX_POLL_INTERVAL };
                let due_at = deferral.poll_at.unwrap_or(now).clamp(now, now + max_interval);
                // A job is cancelled at its timeout. A sensor is polled a last time just before it.
                let margin = task.timeout.filter(|_| !is_job).map(|limit| LAST_POLL_MARGIN.min(limit / 4));
                let last_at = timeout_at.map(|time| time - margin.unwrap_or_default());
                poll.due_at =
                    Some(last_at.filter(|time| *time > now).map_or(due_at, |time| time.min(due_at)));
            }
        }
        poll.timeout_at = timeout_at.filter(|time| *time > now);
        self.get_dispatch_mut(index).poll = Some(poll);
        Ok(())
    }

    /// Sets when the attempt of a task that has been deferred is next read.
    pub(super) fn schedule_check(&mut self, index: TaskIndex, check_at: Time) {
        if let Some(poll) = &mut self.get_dispatch_mut(index).poll {
            (poll.check_at, poll.timeout_at) = (check_at, None);
        }
    }

    /// Returns when the task's `timeout` passes. A `wait_for` counts from before its attempt.
    pub(super) fn get_timeout_at(&self, index: TaskIndex, attempt: &Attempt) -> Option<Time> {
        let task = self.cx.get_task(index);
        let start = match task.action {
            Action::WaitFor(_) => self.run.active_tasks[&index].since,
            _ => attempt.started_at?.min(self.cx.now),
        };
        Some(saturating_add(start, task.timeout?))
    }

    /// Returns the outcome of a deferred attempt that has no external job, if it should end now.
    fn find_deferred_outcome(
        &self,
        index: TaskIndex,
        deferral: &Deferral,
        timeout_at: Option<Time>,
    ) -> Lookup<Option<Outcome>> {
        let task = self.cx.get_task(index);
        let (status, reason) = match self.is_condition_met(index, &deferral.outputs).require_loaded()? {
            _ if task.get_wait_mode().is_none() => {
                (AttemptStatus::Failed, "left a result that cannot be read".into())
            }
            Ok(true) => {
                let outcome = Outcome::new(AttemptStatus::Succeeded, self.cx.now, None);
                return Ok(Some(Outcome { outputs: deferral.outputs.clone(), ..outcome }));
            }
            _ if self.run.active_tasks[&index].stopping_since.is_some() => {
                (AttemptStatus::Stopped, "was stopped".into())
            }
            Err(cause) => {
                (AttemptStatus::Failed, format!("has a condition that could not be evaluated: {cause}"))
            }
            Ok(false) => match task.timeout.filter(|_| timeout_at <= Some(self.cx.now)) {
                Some(limit) => {
                    let awaited = self.describe_awaited(index)?;
                    (
                        AttemptStatus::Failed,
                        format!("timed out after {} waiting for {awaited}", format_duration(limit)),
                    )
                }
                None => return Ok(None),
            },
        };
        Ok(Some(Outcome::new(status, self.cx.now, Some(reason))))
    }

    /// Returns what a sensor or callback waits for, as a clause that can follow "waiting for".
    fn describe_awaited(&self, index: TaskIndex) -> Lookup<String> {
        let (task, evaluator) =
            (self.cx.get_task(index), ConditionEvaluator { cx: &self.cx, run: &self.run, index });
        let description = match (&task.action, &task.until) {
            (Action::WaitFor(condition), _) => {
                evaluator.describe(condition, false).require_loaded()?.ok().flatten()
            }
            (_, Some(until)) => Some(format!("`{}`", crate::truncate_chars(until, 200))),
            _ => (task.get_wait_mode() == Some(WaitMode::Callback)).then(|| "its callback".into()),
        };
        Ok(description.unwrap_or_else(|| "a poll that succeeds".into()))
    }

    /// Evaluates the task's `until` over the `outputs` of its last poll. A poll with no outputs, such as a query with no
    /// rows, does not meet it.
    fn is_condition_met(&self, index: TaskIndex, outputs: &Outputs) -> Evaluated<bool> {
        let Some(until) = self.cx.get_task(index).until.as_ref().filter(|_| !outputs.is_empty()) else {
            return Ok(false);
        };
        Ok(evaluate_until(&self.cx.build_expression_scope(&self.run, index, until)?, until, outputs)?)
    }

    /// Builds the transition for a claimed `attempt` whose lease has expired. A poll is repeated, and anything else is lost.
    pub(super) fn build_lease_expiry(
        &self,
        index: TaskIndex,
        attempt: &Attempt,
        lease_until: Time,
    ) -> AttemptTransition {
        let (mode, mut deferral) =
            (self.cx.get_task(index).get_wait_mode(), attempt.deferral.clone().unwrap_or_default());
        deferral.failure_count = deferral.failure_count.saturating_add(1);
        if !matches!(mode, Some(WaitMode::Job | WaitMode::Sensor))
            || deferral.failure_count >= Deferral::MAX_FAILURES
        {
            return AttemptTransition::ExpireLease { lease_until };
        }
        let may_have_started = mode == Some(WaitMode::Job) && deferral.job.is_none();
        (deferral.poll_at, deferral.start_uncertain_at) = (None, may_have_started.then_some(self.cx.now));
        AttemptTransition::Release {
            lease_until,
            step: attempt.step.saturating_add(1),
            deferral: Box::new(deferral),
        }
    }

    /// Adds to the run's reason the job of an ended `attempt`, if that job may still be running.
    pub(super) fn report_unfinished_job(&mut self, index: TaskIndex, attempt: &Attempt) {
        /// Once the run's reason has this length, no further job is added to it.
        const MAX_REASON_BYTES: usize = 1_000;
        let is_lost = attempt.outcome.as_ref().is_some_and(|outcome| outcome.status == AttemptStatus::Lost);
        let start_uncertain_at = (is_lost && self.cx.get_task(index).get_wait_mode() == Some(WaitMode::Job))
            .then_some(self.cx.now);
        let deferral =
            attempt.deferral.clone().unwrap_or(Deferral { start_uncertain_at, ..Deferral::default() });
        if let (Some(job), Some(reason)) = (deferral.describe_unfinished_job(), &mut self.run.summary.reason)
        {
            let clause = format!("{} may still be running", crate::truncate_chars(&job, 300));
            if !reason.contains(&clause) && reason.len() < MAX_REASON_BYTES {
                reason.push_str(&format!("; for task `{}`, {clause}", index.to_instance(self.cx.workflow)));
            }
        }
    }

    /// Sends the next step of each deferred attempt that is due within `MAX_QUEUE_DELAY`.
    pub(super) fn send_polls(&mut self) {
        let polls =
            self.run.active_tasks.iter().filter_map(|(index, active)| Some((*index, *active.get_poll()?)));
        for (index, poll) in polls.filter(|(_, poll)| !poll.is_sent).collect::<Vec<_>>() {
            let Some(due_at) = poll.due_at else { continue };
            if let Err(EvalError::Invalid(cause)) = self.try_send_poll(index, poll, due_at) {
                let reason = Some(format!("could not be polled: {cause}"));
                let outcome = Box::new(Outcome::new(AttemptStatus::Failed, self.cx.now, reason));
                self.transition_attempt(index, AttemptTransition::Complete { step: poll.step, outcome });
            }
        }
    }

    fn try_send_poll(&mut self, index: TaskIndex, mut poll: Poll, due_at: Time) -> Evaluated<()> {
        let (task, now, timing) = (self.cx.get_task(index), self.cx.now, self.policy.timing);
        if poll.is_idle
            && (!self.run.is_executing() || self.run.active_tasks[&index].stopping_since.is_some())
        {
            return Ok(());
        }
        let pool = task.pool.as_ref().filter(|_| poll.is_idle);
        // The sweep may wake the run a minute late, so a delayed message is sent well before it is due.
        let send_at = if pool.is_some() { due_at } else { due_at - MAX_QUEUE_DELAY };
        if !self.has_passed(send_at) || self.defer_if_over_budget() {
            return Ok(());
        }
        if let Some(pool) = pool {
            if !self.request_permit(pool, task.priority)? {
                return Ok(());
            }
            poll.is_idle = false;
        }
        let mut message = self.build_message(index, Some(due_at).filter(|time| *time > now))?;
        message.step = poll.step;
        let overdue = (now - due_at).to_std().unwrap_or_default();
        let recheck_at = due_at.max(now) + overdue.clamp(timing.recheck, timing.max_recheck_interval());
        // The poll for an event keeps the run's deadline, because moving it and moving it back costs four index writes.
        let is_for_event =
            poll.event_at == Some(now) && self.run.active_tasks[&index].stopping_since.is_none();
        poll.check_at = if is_for_event {
            poll.check_at.min(now + Job::PROBE_INTERVAL).max(recheck_at)
        } else {
            recheck_at
        };
        if poll.uses_probes(task) {
            let deferral = self.cx.get_attempt(&message.key)?.and_then(|attempt| attempt.deferral.as_ref());
            message.probe = deferral.and_then(|deferral| deferral.job.clone()).map(Box::new);
            // Rounded down, so that one wake-up serves many jobs of a run. It precedes the next probe by 2 to 12 minutes.
            let latest = due_at.max(now) + Job::PROBE_INTERVAL - Duration::from_mins(2);
            poll.check_at = round_down(latest, TimeDelta::minutes(10));
            poll.due_at = Some(due_at.max(now));
        }
        self.messages.push(message);
        self.get_dispatch_mut(index).poll = Some(Poll { is_sent: true, ..poll });
        Ok(())
    }
}

fn round_down(time: Time, unit: TimeDelta) -> Time {
    time.duration_trunc(unit).unwrap_or(time)
}
