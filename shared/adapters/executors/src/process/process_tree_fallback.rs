//! Replaces `process_tree.rs` on a system without `/proc`, where no descendant can be found.

use nix::{sys::signal::Signal, unistd::Pid};
use std::path::Path;

pub fn become_subreaper() -> bool {
    false
}

pub fn mark_descendants(_directory: &Path) {}

pub fn signal_descendants(_supervisor: Pid, _directory: Option<&Path>, _signal: Option<Signal>) -> usize {
    0
}
