//! The invariants of jobs, sensors and callbacks.

use crate::{
    FakeJob, World,
    callbacks::CALLER_OUTPUT,
    checks::{describe_attempt, require},
};
use spyhop_primitives::AttemptKey;
use spyhop_state_machine::{Run, RunState, TaskState, report::DetailLevel};
use spyhop_task_kinds::{TaskKind, WaitMode};
use spyhop_worker_protocol::{Attempt, AttemptStatus, Message};
use spyhop_workflow_model::Task;
use std::{collections::BTreeSet, time::Duration};
use tokio::time::{Instant, sleep};

/// Whether `message` is a sensor's poll that `max_parallel` does not limit.
pub(crate) fn is_poll(message: &Message) -> bool {
    message.job.kind == TaskKind::S3Wait
        || (message.step > 0 && message.job.get_wait_mode() == Some(WaitMode::Sensor))
}

/// Whether `message` is a poll that the scheduler queues with a delay, while `task` is idle.
pub(crate) fn is_idle_poll(message: &Message, task: &Task) -> bool {
    is_poll(message) && message.step > 0 && task.pool.is_none()
}

impl World {
    pub async fn get_attempt(&self, key: &AttemptKey) -> Option<Attempt> {
        self.store.table.get_attempts(std::slice::from_ref(key)).await.expect("the store is fault-free").pop()
    }

    /// Returns when a later step of the attempt of `message` first started.
    pub(crate) fn find_next_step_start(&self, message: &Message) -> Option<Instant> {
        let (now, executions) = (self.now(), &self.lock_state().executions);
        let next = executions.iter().find(|execution| {
            execution.message.key == message.key && execution.message.step > message.step
        })?;
        Some(Instant::now() - (now - next.started_at).to_std().unwrap_or_default())
    }

    /// Checks that the previous step is not running, unless its lease expired and the scheduler released it.
    pub(crate) async fn check_previous_step_has_ended(&self, message: &Message) {
        let is_running = self.lock_state().executions.iter().any(|execution| {
            let previous = &execution.message;
            previous.key == message.key && previous.step + 1 == message.step && execution.ended_at.is_none()
        });
        if is_running && let Some(attempt) = self.get_attempt(&message.key).await {
            let was_released = attempt.deferral.is_some_and(|deferral| deferral.failure_count > 0);
            require!(self, was_released, "two steps of {} overlap", describe_attempt(message));
        }
    }

    pub(crate) fn check_job_is_unique(&self, job: &FakeJob) {
        let job_count =
            self.lock_state().jobs.iter().filter(|other| other.message.key == job.message.key).count();
        require!(self, job_count == 1, "{} started {job_count} jobs", describe_attempt(&job.message));
    }

    /// Checks the running job `jobs[index]`. Its run is active and holds its permit. If its attempt has ended, then a
    /// request to cancel it has failed, and the attempt's reason names it.
    pub(crate) async fn check_running_job(&self, index: usize) {
        let FakeJob { id, message, has_failed_cancellation, .. } = self.lock_state().jobs[index].clone();
        let Some(attempt) = self.get_attempt(&message.key).await else { return };
        let description = describe_attempt(&message);
        if let Some(outcome) = attempt.outcome {
            let clause = format!("`{id}` may still be running");
            let is_named = outcome.reason.as_ref().is_some_and(|reason| reason.contains(&clause));
            return require!(
                self,
                has_failed_cancellation && is_named,
                "{id} is running after {description} has ended with {outcome:?}"
            );
        }
        let run = self.get_run(&message.run).await;
        self.check_active(&run, &message).await;
        if let Some(pool) = &self.get_task(&run, &message).await.pool {
            let holds_permit = self.get_pool(pool).await.holders.contains_key(run.id());
            require!(self, holds_permit, "the job of {description} holds no permit of its pool");
        }
    }

    /// Checks that `run` holds no more permits of `pool` than it has queued or running tasks in that pool.
    pub(crate) async fn check_idle_tasks_hold_no_permit(&self, run: &Run, pool: &str) {
        let permit_count =
            self.get_pool(pool).await.holders.get(run.id()).map_or(0, |holder| holder.permit_count);
        let tasks = self.list_tasks(run, DetailLevel::States).await;
        let busy_tasks =
            tasks.iter().filter(|task| matches!(task.state, TaskState::Queued | TaskState::Running));
        let busy_count = busy_tasks.filter(|task| task.held_pool.as_deref() == Some(pool)).count();
        require!(
            self,
            permit_count as usize <= busy_count && (permit_count == 0 || run.state() != RunState::Paused),
            "run {} holds {permit_count} permits for {busy_count} tasks that are not idle",
            run.id()
        );
    }

    /// Called after all runs have ended. Checks the jobs that still run, that no lost step ended a job's or a sensor's
    /// attempt, and that an accepted callback is the one that ended its attempt.
    pub async fn check_deferred_attempts(&self) {
        while self.lock_state().pending_start_count > 0 {
            sleep(Duration::from_secs(10)).await;
        }
        let job_count = self.lock_state().jobs.len();
        for index in 0..job_count {
            if self.lock_state().jobs[index].ended_at.is_none() {
                self.check_running_job(index).await;
            }
        }
        let is_repeatable = |message: &&Message| {
            matches!(message.job.get_wait_mode(), Some(WaitMode::Job | WaitMode::Sensor))
        };
        let keys: BTreeSet<AttemptKey> = self
            .lock_state()
            .messages
            .iter()
            .filter(is_repeatable)
            .map(|message| message.key.clone())
            .collect();
        for key in keys {
            let Some(Attempt { run, outcome: Some(outcome), .. }) = self.get_attempt(&key).await else {
                continue;
            };
            let is_forced =
                outcome.reason.as_ref().is_some_and(|reason| reason.starts_with("did not answer"));
            require!(
                self,
                outcome.status != AttemptStatus::Lost || is_forced,
                "a lost step ended an attempt of run {run} with {outcome:?}"
            );
        }
        let accepted_callbacks = self.lock_state().accepted_callbacks.clone();
        for (key, caller) in accepted_callbacks {
            let Some(Attempt { run, outcome: Some(outcome), .. }) = self.get_attempt(&key).await else {
                continue;
            };
            require!(
                self,
                outcome.status != AttemptStatus::Succeeded
                    || outcome.outputs.get(CALLER_OUTPUT) == Some(&caller.to_string()),
                "the callback of caller {caller} was accepted, but its attempt in run {run} has {outcome:?}"
            );
        }
    }
}
