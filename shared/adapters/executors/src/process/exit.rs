//! The errors for a command that did not exit with status 0.

use nix::sys::signal::Signal;
use std::fmt;

/// A command's supervisor died, so its exit status is unknown.
#[derive(Debug, thiserror::Error)]
#[error("lost its supervisor, which something killed")]
pub struct SupervisorLost;

/// A command exited with a non-zero status, or was killed by a signal.
#[derive(Debug, thiserror::Error)]
pub enum ExitError {
    Status(i32),
    Signal(i32),
}

impl ExitError {
    pub fn to_exit_code(&self) -> i32 {
        match self {
            Self::Status(status) => *status,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl fmt::Display for ExitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "exited with status {status}")?,
            Self::Signal(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "was killed by {signal}")?,
                Err(_) => write!(f, "was killed by signal {number}")?,
            },
        }
        match self.to_exit_code() {
            127 => f.write_str(" (command not found)"),
            137 => f.write_str(" (often a lack of memory)"),
            _ => Ok(()),
        }
    }
}
