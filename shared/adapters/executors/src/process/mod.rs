//! Runs commands so that none of their processes outlives the task or the worker process.
//!
//! Each command runs under a supervisor: this same program, started once with a hidden argument and then reused, one
//! command at a time. A supervisor is a child subreaper, so a process cannot escape it with `setsid`. It detects the
//! worker's exit as EOF on its socket, and a frozen worker as an expired lease.

mod channel;
mod client;
mod command;
mod exit;
#[cfg_attr(not(target_os = "linux"), path = "process_tree_fallback.rs")]
mod process_tree;
mod supervisor;

pub use channel::LaunchOptions;
pub use client::SupervisorClient;
pub use command::{Command, find_program};
pub use exit::{ExitError, SupervisorLost};
pub use supervisor::supervise_if_requested;
