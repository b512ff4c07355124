//! Dependency rules: the phase that a task gets from its `run_on` and the results of its upstream tasks.
//!
//! An edge is taken if its source succeeded or failed with `allow_failure`. It is skipped if its source was skipped, or
//! is a switch that did not choose it.
//!
//! | `run_on` | Upstreams, once all have ended | Task |
//! |---|---|---|
//! | `always`, `done` | any | runs |
//! | `failure` | one failed or is `upstream_failed` | runs |
//! | `failure` | all are outside a partial run | runs |
//! | `failure` | otherwise | `skipped` |
//! | `success` | one failed without `allow_failure`, or is `upstream_failed` | `upstream_failed` |
//! | `success` | one was stopped | `stopped` |
//! | `success` | no edge is taken, and a dry run could not evaluate one | `unevaluated` |
//! | `success` | every edge is skipped | `skipped` |
//! | `success` | otherwise | runs |

use crate::{Run, records::TaskPhase};
use spyhop_workflow_model::{Action, RunOn, Workflow};
use std::collections::{BTreeMap, BTreeSet};

/// The union of the states of all edges into one task.
#[derive(Clone, Copy, Debug, Default)]
struct UpstreamSummary {
    has_taken_edge: bool,
    has_skipped_edge: bool,
    /// An upstream task failed, with or without `allow_failure`. `is_blocked` is set only without it.
    has_failure: bool,
    is_blocked: bool,
    has_stopped: bool,
    /// A partial run excludes an upstream task.
    has_excluded: bool,
    /// A dry run could not evaluate whether an edge is taken.
    has_unevaluated: bool,
}

impl UpstreamSummary {
    fn merge(self, other: Self) -> Self {
        Self {
            has_taken_edge: self.has_taken_edge | other.has_taken_edge,
            has_skipped_edge: self.has_skipped_edge | other.has_skipped_edge,
            has_failure: self.has_failure | other.has_failure,
            is_blocked: self.is_blocked | other.is_blocked,
            has_stopped: self.has_stopped | other.has_stopped,
            has_excluded: self.has_excluded | other.has_excluded,
            has_unevaluated: self.has_unevaluated | other.has_unevaluated,
        }
    }

    fn compute_phase(self, run_on: RunOn) -> TaskPhase {
        let is_only_excluded =
            self.has_excluded && !(self.has_taken_edge || self.has_skipped_edge || self.has_stopped);
        match run_on {
            RunOn::Always | RunOn::Done => TaskPhase::Ready,
            RunOn::Failure if self.has_failure || is_only_excluded => TaskPhase::Ready,
            RunOn::Failure => TaskPhase::Skipped,
            RunOn::Success if self.is_blocked => TaskPhase::UpstreamFailed,
            RunOn::Success if self.has_stopped => TaskPhase::Stopped,
            RunOn::Success if self.has_unevaluated && !self.has_taken_edge => TaskPhase::Undecided,
            RunOn::Success if self.has_skipped_edge && !self.has_taken_edge => TaskPhase::Skipped,
            RunOn::Success => TaskPhase::Ready,
        }
    }
}

pub(crate) struct DependencyEvaluator<'a> {
    workflow: &'a Workflow,
    /// For each disabled or excluded task, the summary of its upstreams, which it forwards to its dependents.
    forwarded: BTreeMap<usize, UpstreamSummary>,
    /// Tasks that have ended, but have an ancestor that has not. Their dependents wait for that ancestor too.
    transitively_pending: BTreeSet<usize>,
    /// Tasks that succeeded, but have an ancestor, such as a setup, that has since run again and failed.
    transitively_blocked: BTreeSet<usize>,
}

impl<'a> DependencyEvaluator<'a> {
    pub(crate) fn new(workflow: &'a Workflow) -> Self {
        let (forwarded, transitively_pending, transitively_blocked) = Default::default();
        Self { workflow, forwarded, transitively_pending, transitively_blocked }
    }

    /// Adds `task` to `forwarded`. Call it for each disabled or excluded task in index order, before evaluating any
    /// later task. Returns false if an upstream task has not ended.
    pub(crate) fn forward_upstreams(&mut self, run: &Run, task: usize) -> bool {
        self.summarize_upstreams(run, task).map(|summary| self.forwarded.insert(task, summary)).is_some()
    }

    /// Adds `task` to `transitively_pending` or `transitively_blocked` if either applies. Call it in index order for
    /// each ended task that is neither disabled nor excluded, if the run is `manually_modified` or terminating.
    pub(crate) fn record_ancestor_state(&mut self, run: &Run, task: usize) {
        let has_succeeded = run.tasks[task].phase == TaskPhase::Succeeded;
        match self.compute_phase(run, task) {
            None => drop(self.transitively_pending.insert(task)),
            Some(TaskPhase::UpstreamFailed) if has_succeeded => drop(self.transitively_blocked.insert(task)),
            Some(_) => {}
        }
    }

    /// `Ready` if `task` is to run, and otherwise its final phase. `None` until every upstream task has ended.
    pub(crate) fn compute_phase(&self, run: &Run, task: usize) -> Option<TaskPhase> {
        Some(self.summarize_upstreams(run, task)?.compute_phase(self.workflow.tasks[task].run_on))
    }

    fn summarize_upstreams(&self, run: &Run, task: usize) -> Option<UpstreamSummary> {
        let mut edges =
            self.workflow.tasks[task].needs.iter().rev().map(|&from| self.evaluate_edge(run, from, task));
        edges.try_fold(UpstreamSummary::default(), |merged, edge| Some(merged.merge(edge?)))
    }

    fn evaluate_edge(&self, run: &Run, from: usize, to: usize) -> Option<UpstreamSummary> {
        let (source, record) = (&self.workflow.tasks[from], &run.tasks[from]);
        let empty = UpstreamSummary::default();
        let taken = UpstreamSummary { has_taken_edge: true, ..empty };
        let skipped = UpstreamSummary { has_skipped_edge: true, ..empty };
        let blocked = UpstreamSummary { has_failure: true, is_blocked: true, ..empty };
        let unevaluated = UpstreamSummary { has_unevaluated: true, ..empty };
        Some(match (record.phase, &source.action) {
            _ if self.transitively_pending.contains(&from) => return None,
            _ if self.transitively_blocked.contains(&from) => blocked,
            (TaskPhase::Pending | TaskPhase::Ready | TaskPhase::Runnable, _) => return None,
            (TaskPhase::Active | TaskPhase::Expanded, _) => return None,
            (TaskPhase::Succeeded, Action::Switch(cases)) => {
                let case = cases.get(record.case_index as usize);
                if case.is_some_and(|case| case.then.contains(&to)) { taken } else { skipped }
            }
            (TaskPhase::Unevaluated, Action::Switch(_)) | (TaskPhase::Undecided, _) => unevaluated,
            (TaskPhase::Succeeded | TaskPhase::Unevaluated, _) => taken,
            (TaskPhase::MarkedSuccessful | TaskPhase::DryRunSkipped, _) => taken,
            (TaskPhase::Failed, action) if source.allow_failure => {
                let edge = if matches!(action, Action::Switch(_)) { skipped } else { taken };
                UpstreamSummary { has_failure: true, ..edge }
            }
            (TaskPhase::Failed | TaskPhase::UpstreamFailed, _) => blocked,
            (TaskPhase::Skipped, _) => skipped,
            (TaskPhase::Stopped, _) => UpstreamSummary { has_stopped: true, ..empty },
            (TaskPhase::Excluded, _) => UpstreamSummary { has_excluded: true, ..*self.forwarded.get(&from)? },
            (TaskPhase::Disabled, _) => *self.forwarded.get(&from)?,
        })
    }
}

/// Returns `tasks` and their transitive dependencies.
pub fn find_ancestors(workflow: &Workflow, tasks: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    let (mut ancestors, mut stack) = (BTreeSet::new(), Vec::from_iter(tasks));
    while let Some(task) = stack.pop() {
        if ancestors.insert(task) {
            stack.extend(&workflow.tasks[task].needs);
        }
    }
    ancestors
}

/// Returns `tasks` and their transitive dependents.
pub fn find_descendants(workflow: &Workflow, tasks: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    let mut descendants = BTreeSet::from_iter(tasks);
    for (index, task) in workflow.tasks.iter().enumerate() {
        if task.needs.iter().any(|need| descendants.contains(need)) {
            descendants.insert(index);
        }
    }
    descendants
}
