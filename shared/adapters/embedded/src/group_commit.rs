//! Group commit. SQLite appends each write to its write-ahead log without syncing, and a write is acknowledged only
//! when a sync that began after it has finished. Concurrent writes share one sync, and the database can serve other
//! requests during the sync.

use std::path::{Path, PathBuf};
use std::{fs::File, io, sync::mpsc};
use tokio::sync::oneshot;

/// Sends the result of a sync to one caller of `GroupCommit::sync`.
type Waiter = oneshot::Sender<Result<(), String>>;

pub(crate) struct GroupCommit(mpsc::Sender<Waiter>);

impl GroupCommit {
    /// `wal_path` is the write-ahead log of a database that stays open as long as the `GroupCommit` exists. After a
    /// failed sync, the sync thread holds a shared lock on `failure_lock`, by which other processes detect the failure.
    pub fn new(wal_path: PathBuf, failure_lock: Option<File>) -> io::Result<Self> {
        let (sender, waiters) = mpsc::channel::<Waiter>();
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            let (mut cached_wal, mut sync_error) = (None, None);
            while let Ok(first) = waiters.recv() {
                let group: Vec<Waiter> = [first].into_iter().chain(waiters.try_iter()).collect();
                let file = get_or_open_wal(&wal_path, &mut cached_wal).map_err(|error| error.to_string());
                let result = file.and_then(|file| sync_unless_failed(&mut sync_error, || file.sync_data()));
                if let (Some(_), Some(lock)) = (&sync_error, &failure_lock) {
                    let _ = lock.lock_shared();
                }
                group.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
            }
        })?;
        Ok(Self(sender))
    }

    /// Makes all earlier writes durable.
    pub async fn sync(&self) -> Result<(), String> {
        let (waiter, synced) = oneshot::channel();
        self.0.send(waiter).map_err(|error| error.to_string())?;
        synced.await.map_err(|error| error.to_string())?
    }
}

/// Returns `cached_wal`. The first call opens it, and makes its directory entry durable.
fn get_or_open_wal<'a>(wal_path: &Path, cached_wal: &'a mut Option<File>) -> io::Result<&'a File> {
    match cached_wal {
        Some(file) => Ok(file),
        None => {
            crate::files::sync_parent_directory(wal_path)?;
            Ok(cached_wal.insert(File::open(wal_path)?))
        }
    }
}

/// After a failed sync the log may be missing data, which a later sync neither writes nor reports. So every later call
/// returns `first_error`.
fn sync_unless_failed(
    first_error: &mut Option<String>,
    sync: impl FnOnce() -> io::Result<()>,
) -> Result<(), String> {
    if first_error.is_none() {
        let consequence = "so this process acknowledges no more writes; restart it";
        *first_error = sync().err().map(|error| format!("the disk failed to sync ({error}), {consequence}"));
    }
    first_error.clone().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_sync_is_reported_to_every_later_write() {
        let mut first_error = None;
        assert_eq!(sync_unless_failed(&mut first_error, || Ok(())), Ok(()));
        let failure = sync_unless_failed(&mut first_error, || Err(io::ErrorKind::StorageFull.into()));
        let cause = io::Error::from(io::ErrorKind::StorageFull).to_string();
        assert!(failure.as_ref().is_err_and(|error| error.contains(&cause)), "{failure:?}");
        assert_eq!(sync_unless_failed(&mut first_error, || Ok(())), failure);
    }
}
