//! Starts the tasks that are ready, within the run's parallelism limit and the pools' permits.

use super::{MAX_DECISION_EFFECTS, Transition};
use crate::{
    context::{EvalError, Lookup, RequireLoaded},
    records::{TaskIndex, TaskPhase, WaitState},
    saturating_add, truncate_chars,
};
use spyhop_workflow_model::{Action, Event, Task, Workflow};
use std::{cmp::Reverse, time::Duration};

/// The limit on a run's concurrent dispatches and children, unless `max_parallel` sets one.
const DEFAULT_MAX_PARALLEL: u32 = 64;
/// The limit on the length of `Run::active_tasks`, not counting up to `MAX_IDLE_TASKS` idle ones.
const MAX_ACTIVE_TASKS: usize = 2_000;
const MAX_IDLE_TASKS: usize = 3_000;
/// The maximum number of children that one transaction creates.
pub(super) const CHILD_BATCH_SIZE: usize = 8;
/// The longest delay that a queue supports for a message.
pub(super) const MAX_QUEUE_DELAY: Duration = Duration::from_secs(900);

/// `task` may start only while the run has fewer concurrent dispatches and children than this.
pub(crate) fn get_parallelism_limit(workflow: &Workflow, task: &Task) -> u32 {
    workflow.max_parallel.unwrap_or(DEFAULT_MAX_PARALLEL.max(task.max_parallel.unwrap_or(0)))
}

impl Transition<'_> {
    pub(super) fn launch_tasks(&mut self) {
        let tasks = &self.cx.workflow.tasks;
        let mut running_count =
            self.run.active_tasks.values().filter(|active| active.counts_toward_parallelism()).count() as u32;
        let is_startable = |&task: &usize| {
            matches!(self.run.tasks[task].phase, TaskPhase::Ready | TaskPhase::Runnable | TaskPhase::Expanded)
        };
        let mut order: Vec<usize> = (0..tasks.len()).filter(is_startable).collect();
        order.sort_by_key(|&task| Reverse(tasks[task].priority));
        self.waiters.clear();
        for task in order {
            if self.run.tasks[task].phase != TaskPhase::Expanded {
                self.try_start_task(TaskIndex::new(task), &mut running_count);
                continue;
            }
            // A copy counts toward its task's `max_parallel` during its delays and retries too.
            let has_started = |phase: TaskPhase| matches!(phase, TaskPhase::Runnable | TaskPhase::Active);
            let copies = self.run.expansions[&task].get_current_copies();
            let mut started_count = copies.iter().filter(|copy| has_started(copy.phase)).count() as u32;
            for index in self.run.iter_copies(task) {
                let phase = self.run.get_phase(index);
                let is_below_limit = started_count < tasks[task].max_parallel.unwrap_or(u32::MAX);
                if phase == TaskPhase::Runnable || (phase == TaskPhase::Ready && is_below_limit) {
                    if !self.try_start_task(index, &mut running_count) {
                        break;
                    }
                    started_count += u32::from(has_started(self.run.get_phase(index)));
                    started_count -= u32::from(has_started(phase));
                }
            }
        }
        self.dispatch_delayed(running_count);
    }

    /// Returns false if the task at `index` cannot start in this decision, because of a limit, a pool or a
    /// cancellation.
    fn try_start_task(&mut self, index: TaskIndex, running_count: &mut u32) -> bool {
        let task = self.cx.get_task(index);
        let active = &self.run.active_tasks;
        let count_idle = || active.values().filter(|active| active.is_idle()).count().min(MAX_IDLE_TASKS);
        let is_at_active_limit =
            active.len() >= MAX_ACTIVE_TASKS && active.len() >= MAX_ACTIVE_TASKS + count_idle();
        if is_at_active_limit || self.should_cancel(index.task) || self.defer_if_over_budget() {
            return false;
        }
        if self.is_simulated(index) {
            _ = self.simulate_task(index);
            return true;
        }
        let delay = task.delay.filter(|_| !self.run.summary.is_dry);
        if let (TaskPhase::Ready, Some(delay)) = (self.run.get_phase(index), delay) {
            self.delay_task(index, saturating_add(self.cx.now, delay));
            if self.run.get_phase(index) != TaskPhase::Runnable {
                return true;
            }
        }
        let counts_toward_limit = matches!(task.action, Action::Work { .. } | Action::Workflow { .. });
        if counts_toward_limit && *running_count >= get_parallelism_limit(self.cx.workflow, task) {
            return false;
        }
        if let Some(pool) = &task.pool {
            match self.request_permit(pool, task.priority) {
                Ok(true) => {}
                Ok(false) | Err(EvalError::Pending(_)) => return false,
                Err(EvalError::Invalid(cause)) => {
                    self.fail_task(index, "could not start", &cause);
                    return true;
                }
            }
        }
        _ = match &task.action {
            Action::Work { .. } => self.dispatch_task(index, None),
            Action::Switch(cases) => self.evaluate_switch(index, cases),
            Action::Workflow { .. } if self.children.len() == CHILD_BATCH_SIZE => {
                self.requeue = true;
                return false;
            }
            Action::Approval { .. } if self.run.outbox.len() >= MAX_DECISION_EFFECTS => {
                self.requeue = true;
                return false;
            }
            Action::Workflow { name, params } => self.start_child(index, name, params),
            Action::WaitFor(_) => {
                self.activate_task(index, WaitState::Dependency);
                self.observe_task(index)
            }
            Action::Approval { message } => self.request_approval(index, message),
        };
        *running_count += u32::from(counts_toward_limit && !self.run.get_phase(index).is_terminal());
        true
    }

    /// Dispatches tasks due within `MAX_QUEUE_DELAY` (900 s) now, with `not_before` set, because the sweep runs only
    /// once a minute. Stops when `running_count` reaches `DEFAULT_MAX_PARALLEL / 2`. Skips tasks with a `pool` and
    /// workflows with `max_parallel`.
    fn dispatch_delayed(&mut self, mut running_count: u32) {
        let max_until = self.cx.now + MAX_QUEUE_DELAY;
        let delayed = self.run.active_tasks.iter().filter_map(|(index, active)| match active.wait_state {
            WaitState::Delayed { until } if until <= max_until => Some((*index, until)),
            _ => None,
        });
        for (index, until) in delayed.collect::<Vec<_>>() {
            let task = self.cx.get_task(index);
            let has_no_limit_or_pool = self.cx.workflow.max_parallel.is_none() && task.pool.is_none();
            if matches!(task.action, Action::Work { .. })
                && has_no_limit_or_pool
                && running_count < DEFAULT_MAX_PARALLEL / 2
                && !self.should_cancel(index.task)
                && !self.defer_if_over_budget()
            {
                _ = self.dispatch_task(index, Some(until));
                running_count += 1;
            }
        }
    }

    fn request_approval(&mut self, index: TaskIndex, template: &str) -> Lookup<()> {
        let message = match self.cx.render_text(&self.run, index, template).require_loaded()? {
            Ok(message) => truncate_chars(&message, 500),
            Err(cause) => {
                self.fail_task(index, "has a message that could not be evaluated", &cause);
                return Ok(());
            }
        };
        let instance = index.to_instance(self.cx.workflow);
        let clause = format!("needs approval of task `{instance}`: {message}");
        self.notify(Event::Approval, Some((instance, self.run.get_record(index).attempt_count)), &clause);
        self.activate_task(index, WaitState::Approval { message });
        self.observe_task(index)
    }
}
