//! A pool of sandboxes. Each is a work directory and a supervisor, reused as a pair across attempts so that the
//! supervisor can remove the directory however the worker process exits.

use crate::{process::SupervisorClient, work_directory::WorkDirectory};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::{io, path::Path, time::Duration};

const MAX_IDLE_SANDBOXES: usize = 64;
/// Each supervisor uses a few megabytes, so the pool is emptied once no sandbox has been released for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Sandbox {
    pub directory: WorkDirectory,
    pub supervisor: SupervisorClient,
}

#[derive(Default)]
pub struct SandboxPool(Arc<Mutex<PoolState>>);

#[derive(Default)]
struct PoolState {
    /// The sandboxes that are not in use. A supervisor has no directory if its last one could not be recycled.
    idle: Vec<(Option<WorkDirectory>, SupervisorClient)>,
    /// Whether a sandbox was released since `evict_when_idle` last checked. `None` if that task is not running.
    recently_used: Option<bool>,
}

impl SandboxPool {
    pub fn acquire(&self, temp_directory: &Path) -> io::Result<Sandbox> {
        let (directory, supervisor) = self.0.lock().idle.pop().unwrap_or_default();
        let directory = directory.filter(WorkDirectory::is_intact);
        let directory = directory.map_or_else(|| WorkDirectory::create(temp_directory), Ok)?;
        Ok(Sandbox { directory, supervisor })
    }

    /// Returns after the attempt's files are removed. Keeps the sandbox only if its supervisor is reusable.
    pub async fn release(&self, Sandbox { mut directory, supervisor }: Sandbox) {
        let directory = if supervisor.is_reusable() && directory.recycle() {
            Some(directory)
        } else {
            let _ = tokio::task::spawn_blocking(|| drop(directory)).await;
            None
        };
        let mut pool = self.0.lock();
        if supervisor.is_reusable() && pool.idle.len() < MAX_IDLE_SANDBOXES {
            pool.idle.push((directory, supervisor));
            if pool.recently_used.replace(true).is_none() {
                tokio::spawn(evict_when_idle(Arc::downgrade(&self.0)));
            }
        }
    }
}

/// Empties `pool` after `IDLE_TIMEOUT` without a release. Returns `None` if `pool` is dropped first.
async fn evict_when_idle(pool: Weak<Mutex<PoolState>>) -> Option<()> {
    loop {
        pool.upgrade()?.lock().recently_used = Some(false);
        tokio::time::sleep(IDLE_TIMEOUT).await;
        let pool = pool.upgrade()?;
        let mut state = pool.lock();
        if state.recently_used == Some(false) {
            *state = PoolState::default();
            return Some(());
        }
    }
}
