//! What `doctor` reports about a home's disk.

use crate::{Home, scope::is_locked};
use anyhow::{Context, Result};

/// A process locks this file once a sync has failed in it. Locking needs no disk write.
pub(crate) const SYNC_FAILURE_LOCK: &str = "sync-failure.lock";

impl Home {
    /// Returns the bytes available to this user on the home's file system.
    pub fn get_free_bytes(&self) -> Result<u64> {
        let statistics = nix::sys::statvfs::statvfs(&self.path).context("reading the free disk space")?;
        Ok(statistics.blocks_available().saturating_mul(statistics.fragment_size()))
    }

    /// Whether a running process rejects writes because `fdatasync` has failed in it.
    pub fn has_sync_failure(&self) -> bool {
        is_locked(&self.path.join(SYNC_FAILURE_LOCK))
    }
}
