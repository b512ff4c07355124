//! Finds and signals a command's processes on Linux, through `/proc`.

use nix::sys::resource::{Resource::RLIMIT_LOCKS, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::{sys::prctl, unistd::Pid};
use procfs::process::{LimitValue, Process, all_processes};
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{ffi::OsStr, path::Path};

/// Makes this process a child subreaper, which adopts orphaned descendants. Returns whether that succeeded.
pub fn become_subreaper() -> bool {
    // A distinct process name, so that killing the worker by name leaves the supervisor alive to clean up.
    let _ = prctl::set_name(c"task-supervisor");
    prctl::set_child_subreaper(true).is_ok()
}

/// Returns a hash of `directory` that is at least 2^62, so that it restricts nothing as a resource limit.
fn derive_marker(directory: &Path) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(directory) >> 2 | 1 << 62
}

/// Marks every process that this one starts from now on as belonging to `directory`. The marker is the soft
/// `RLIMIT_LOCKS`, which Linux does not enforce, and which survives `setsid`, `exec` and a cleared environment.
pub fn mark_descendants(directory: &Path) {
    // Under a finite hard limit this fails, and only `SPYHOP_OUTPUT` marks the processes.
    let _ =
        getrlimit(RLIMIT_LOCKS).and_then(|(_, hard)| setrlimit(RLIMIT_LOCKS, derive_marker(directory), hard));
}

/// Whether `process` has the marker of `directory`, or a `SPYHOP_OUTPUT` inside `directory`.
fn is_marked(process: &Process, directory: &Path) -> bool {
    let lock_limit = process.limits().map(|limits| limits.max_file_locks.soft_limit);
    let read_output_file = || process.environ().ok()?.remove(OsStr::new("SPYHOP_OUTPUT"));
    matches!(lock_limit, Ok(LimitValue::Value(limit)) if limit == derive_marker(directory))
        || read_output_file().is_some_and(|file| Path::new(&file).starts_with(directory))
}

/// Sends `signal`, if any, to the descendants of `supervisor` and the processes in its session, and returns their
/// number. If it is not a subreaper or has died, pass `directory` to include the processes marked with it.
pub fn signal_descendants(supervisor: Pid, directory: Option<&Path>, signal: Option<Signal>) -> usize {
    let supervisor = supervisor.as_raw();
    let (mut children, mut stack) = (HashMap::<i32, Vec<i32>>::new(), vec![supervisor]);
    for process in all_processes().into_iter().flatten().flatten() {
        // A process whose main thread has exited has the state `Z` while its other threads still run.
        let live_stat = process.stat().ok().filter(|stat| stat.state != 'Z' || stat.num_threads > 1);
        let Some(stat) = live_stat else { continue };
        children.entry(stat.ppid).or_default().push(process.pid);
        if stat.session == supervisor || directory.is_some_and(|directory| is_marked(&process, directory)) {
            stack.push(process.pid);
        }
    }
    let mut descendants = HashSet::new();
    while let Some(pid) = stack.pop() {
        descendants.insert(pid);
        stack.extend(children.remove(&pid).unwrap_or_default());
    }
    descendants.remove(&supervisor);
    descendants.iter().for_each(|pid| _ = kill(Pid::from_raw(*pid), signal));
    descendants.len()
}
