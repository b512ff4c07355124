//! Counting semaphores with a wait queue: pools, and each workflow's overlap lock, which has one permit.
//!
//! A semaphore's item lists its holders, and each queued run has a separate [`Waiter`] item. A decision changes either
//! only in a transaction that is conditional on the revisions of both the run and the semaphore. Only the first waiter
//! may acquire a permit, and a run that leaves a permit free wakes the first waiter.

use crate::{Holder, Run, Semaphore, SemaphoreId, Waiter};
use spyhop_primitives::RunId;
use spyhop_workflow_model::{Overlap, Workflow};

impl Holder {
    pub(crate) fn new(run: &Run, permit_count: u32) -> Self {
        Self { workflow: run.summary.workflow.clone(), permit_count, is_background: run.is_background() }
    }

    /// The permits of semaphore `id` that `run` holds, according to the run's item. `None` if it holds none.
    pub fn from_run(run: &Run, id: &SemaphoreId) -> Option<Self> {
        let claim = run.semaphore_claims.get(id)?;
        (claim.permit_count > 0).then(|| Self::new(run, claim.permit_count))
    }
}

impl Waiter {
    /// Sorts background runs last; then by descending workflow priority and `task_priority`; then oldest first.
    pub(crate) fn new(run: &Run, workflow: &Workflow, task_priority: i32) -> Self {
        let encode_descending = |priority: i32| i32::MAX.abs_diff(priority);
        let encode_ascending = |time: spyhop_primitives::Time| time.timestamp_millis().abs_diff(-(1 << 47));
        let is_background = run.is_background();
        let sort_key = format!(
            "{}{:08x}{:08x}{:013x}{:013x}{}",
            u8::from(is_background),
            encode_descending(workflow.priority),
            encode_descending(task_priority),
            encode_ascending(run.reopened_at.unwrap_or(run.summary.created_at)),
            encode_ascending(run.summary.time),
            run.id()
        );
        Self { sort_key, run: run.id().clone(), workflow: workflow.name.clone(), is_background }
    }

    /// Extracts the run's id from a `sort_key`, after the background flag, two priorities and two times.
    pub fn parse_run_id(sort_key: &str) -> RunId {
        RunId(sort_key.chars().skip(1 + 2 * 8 + 2 * 13).collect())
    }
}

/// A semaphore's item, and the first waiters of its queue, which are read after it.
#[derive(Clone, Debug, Default)]
pub struct SemaphoreSnapshot {
    pub semaphore: Option<Semaphore>,
    pub revision: Option<u64>,
    pub queue: Vec<Waiter>,
}

impl SemaphoreSnapshot {
    /// The maximum length of `queue`.
    pub const MAX_WAITERS: usize = 8;

    pub(crate) fn iter_waiters_ahead(&self, waiter: &Waiter) -> impl Iterator<Item = &Waiter> {
        self.queue.iter().filter(|other| other.run != waiter.run && other.sort_key < waiter.sort_key)
    }

    pub(crate) fn iter_other_holders(&self, run: &RunId) -> impl Iterator<Item = (&RunId, &Holder)> {
        self.semaphore.iter().flat_map(|semaphore| &semaphore.holders).filter(move |(id, _)| *id != run)
    }

    /// The other holders, then the waiters ahead of `waiter`, each with its `is_background`.
    pub(crate) fn iter_runs_ahead(&self, waiter: &Waiter) -> impl Iterator<Item = (&RunId, bool)> {
        let holders = self.iter_other_holders(&waiter.run).map(|(id, holder)| (id, holder.is_background));
        holders.chain(self.iter_waiters_ahead(waiter).map(|other| (&other.run, other.is_background)))
    }

    pub(crate) fn has_unlocked_runs(&self) -> bool {
        self.semaphore.as_ref().is_some_and(|semaphore| semaphore.has_unlocked_runs)
    }
}

/// The changes to one semaphore in a decision's transaction.
#[derive(Clone, Debug)]
pub struct SemaphoreWrite {
    pub id: SemaphoreId,
    /// The revision that was read.
    pub revision: Option<u64>,
    /// None for a pool that no longer exists.
    pub semaphore: Option<Semaphore>,
    /// The `sort_key` of the waiter to delete.
    pub dequeue: Option<String>,
    pub enqueue: Option<Waiter>,
}

impl Run {
    /// Whether it is a backfill run or a trial. Such a run queues behind all others. Under `overlap`, it never skips or
    /// replaces a run, and no run is skipped because of it.
    pub(crate) fn is_background(&self) -> bool {
        self.lineage.backfill.is_some() || self.summary.is_trial()
    }

    /// Whether no `overlap` applies to the run, whatever its workflow says.
    pub(crate) fn ignores_overlap(&self) -> bool {
        self.lineage.ignores_overlap || self.summary.is_dry
    }

    /// The overlap lock that it must hold to start, if any.
    pub(crate) fn get_overlap_lock(&self, workflow: &Workflow) -> Option<SemaphoreId> {
        let needs_lock = workflow.overlap != Overlap::Parallel || self.requires_overlap_lock;
        (needs_lock && !self.ignores_overlap()).then(|| SemaphoreId::OverlapLock(workflow.name.clone()))
    }

    /// Whether it has a waiter in the queue of the semaphore `id`.
    pub(crate) fn is_queued(&self, id: &SemaphoreId) -> bool {
        self.semaphore_claims.get(id).is_some_and(|claim| claim.waiter_key.is_some())
    }
}
