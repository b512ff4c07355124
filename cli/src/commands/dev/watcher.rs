//! Detects changes to workflow files and their inputs. A file system event triggers a scan, and the scan decides
//! whether anything relevant changed, so that an editor's temporary files cause no reload.

use crate::sources::is_yaml;
use notify::{Config, EventKindMask, PathOp, RecommendedWatcher, Watcher};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, os::unix::fs::MetadataExt, sync::Arc};
use tokio::sync::Notify;

/// How long to wait for a file system event before scanning anyway: a network file system may send none.
const EVENT_TIMEOUT: Duration = Duration::from_secs(5);

/// `ctime` is in seconds and nanoseconds. It also changes with the file's mode.
#[derive(PartialEq)]
enum PathState {
    Directory,
    File { inode: u64, size: u64, ctime: (i64, i64) },
    Missing,
}

#[derive(Default, PartialEq)]
pub struct Snapshot {
    entries: BTreeMap<PathBuf, PathState>,
}

impl Snapshot {
    /// Records all files under `inputs`, and the YAML files under `workflow_paths`.
    pub fn new<'a>(inputs: impl Iterator<Item = &'a PathBuf>, workflow_paths: &[PathBuf]) -> Self {
        let mut snapshot = Self::default();
        inputs.for_each(|root| snapshot.add_tree(root, |_| true));
        // `workflow_paths` come last: each directory is walked only once, and their walk omits non-YAML files.
        workflow_paths.iter().for_each(|root| snapshot.add_tree(root, is_yaml));
        snapshot
    }

    /// Records the file `path`, or the files under that directory that match `predicate`.
    fn add_tree(&mut self, path: &Path, predicate: fn(&Path) -> bool) {
        if !path.is_dir() {
            let entry = fs::metadata(path).map_or(PathState::Missing, |file| {
                let ctime = (file.ctime(), file.ctime_nsec());
                PathState::File { inode: file.ino(), size: file.size(), ctime }
            });
            self.entries.insert(path.into(), entry);
            return;
        }
        // A directory is recorded by its canonical path, which also breaks symlink cycles.
        let Ok(canonical_path) = path.canonicalize() else { return };
        if self.entries.insert(canonical_path, PathState::Directory).is_some() {
            return;
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let path = entry.path();
            // Hidden directories are skipped: one may be the home, which changes constantly.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let is_included = if path.is_dir() { !is_hidden } else { predicate(&path) && path.exists() };
            if is_included {
                self.add_tree(&path, predicate);
            }
        }
    }

    /// Returns once `take_snapshot` returns something other than `self`.
    pub async fn wait_for_change(&self, take_snapshot: impl Fn() -> Self) {
        let events = Arc::new(Notify::new());
        // The watcher starts before the first scan, so that no change falls between them.
        let watcher = self.start_watcher(events.clone());
        if let Err(error) = &watcher {
            tracing::debug!("cannot watch files, so they are polled: {error}");
        }
        loop {
            let started_at = Instant::now();
            if take_snapshot() != *self {
                return;
            }
            // Limits the CPU time of scans while unrelated files change constantly.
            let min_interval = started_at.elapsed() * 300;
            tokio::time::sleep(min_interval.clamp(Duration::from_millis(300), Duration::from_secs(3))).await;
            if watcher.is_ok() {
                let _ = tokio::time::timeout(EVENT_TIMEOUT, events.notified()).await;
            }
        }
    }

    /// Watches directories and not files, because a save by rename replaces the inode. No watch is recursive, because
    /// it would include hidden directories. A new subdirectory changes the snapshot, so the next watcher covers it.
    fn start_watcher(&self, events: Arc<Notify>) -> anyhow::Result<RecommendedWatcher> {
        let directories = self.entries.keys().filter_map(|path| {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
            path.ancestors().find(|ancestor| ancestor.is_dir()).map(PathBuf::from)
        });
        // `CORE` excludes access events, which the scan itself would cause.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(move |_| events.notify_one(), config)?;
        let watches = BTreeSet::from_iter(directories).into_iter().map(PathOp::watch_non_recursive);
        watcher.update_paths(watches.collect())?;
        Ok(watcher)
    }
}
