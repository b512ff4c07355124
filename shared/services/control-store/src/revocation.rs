//! Revokes the semaphore permits and queue entries of a corrupt run, without decoding the run.

use crate::{Result, Store, keys};
use anyhow::anyhow;
use spyhop_primitives::RunId;
use spyhop_state_machine::{SemaphoreId, SemaphoreSnapshot, SemaphoreWrite};
use spyhop_table::Write;
use spyhop_worker_protocol::AttemptTransition;

impl Store {
    /// Removes a run from every semaphore and wait queue. The run is first marked as revoked, so that it restores its
    /// permits and queue entries if it is repaired. After a crash, the next call or the repaired run's next decision
    /// completes the removal.
    ///
    /// Returns false if the run keeps its permits for now, because this call requested its attempts to stop.
    pub(crate) async fn revoke_permits(&self, id: &RunId) -> Result<bool> {
        let run_key = keys::build_run_key(id);
        let Some(run_revision) = self.table.mark_revoked(&run_key).await? else { return Ok(true) };
        let pools = self.list_pools().await?.into_iter().map(|(name, _)| SemaphoreId::Pool(name));
        let overlap_lock = self.list_active_runs().await?.remove(id).map(SemaphoreId::OverlapLock);
        let mut has_checked_attempts = false;
        for semaphore_id in pools.chain(overlap_lock) {
            let SemaphoreSnapshot { mut semaphore, revision, .. } = self.get_semaphore(&semaphore_id).await?;
            let waiters = self.list_waiters(&semaphore_id, usize::MAX).await?;
            let dequeue = waiters.into_iter().find(|waiter| waiter.run == *id).map(|waiter| waiter.sort_key);
            let holder = semaphore.as_mut().and_then(|semaphore| semaphore.holders.remove(id));
            if holder.is_some()
                && !std::mem::replace(&mut has_checked_attempts, true)
                && self.stop_attempts(id).await?
            {
                return Ok(false);
            }
            if holder.is_some() || dequeue.is_some() {
                let write =
                    SemaphoreWrite { id: semaphore_id.clone(), revision, semaphore, dequeue, enqueue: None };
                let mut writes = Self::build_semaphore_writes(&write);
                writes.push(Write::Check(run_key.clone(), run_revision));
                if !self.commit(writes).await?.is_done() {
                    return Err(anyhow!("the run or {semaphore_id:?} changed concurrently").into());
                }
            }
            self.wake_first_waiter(&semaphore_id, None).await?;
        }
        Ok(true)
    }

    /// Requests a stop of the run's attempts that have an unexpired lease. Returns true if any request was new.
    async fn stop_attempts(&self, id: &RunId) -> Result<bool> {
        let mut attempts = self.table.scan_running_attempts(id).await?;
        attempts.retain(|attempt| !attempt.stop_requested && attempt.lease_until >= Some(self.now()));
        for attempt in &attempts {
            self.apply_attempt_transition(&attempt.key, id, &AttemptTransition::Stop).await?;
        }
        Ok(!attempts.is_empty())
    }
}
