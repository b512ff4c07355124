//! Detects, in a command's output, the errors that a missing `/dev/fd` or `/dev/shm` causes. A script can ignore such
//! an error and exit with status 0, skipping commands that it would run on any other worker.

use regex::bytes::Regex;
use std::{path::Path, sync::LazyLock};

/// Bytes kept between reads, so that an error that spans two reads still matches.
const OVERLAP_BYTES: usize = 256;

struct Device {
    path: &'static str,
    error_pattern: &'static str,
    /// A clause that can follow the task's name.
    reason: &'static str,
}

const DEVICES: [Device; 2] = [
    Device {
        path: "/dev/fd",
        error_pattern: r#"(?-u)/dev/fd/\d+['"]?:? \(?[Nn]o such file|(?:o such file[^\n/]{0,40}|cannot create )/dev/fd/\d"#,
        reason: "needs /dev/fd, which Lambda lacks; use /proc/self/fd, or set `worker` to a Fargate group",
    },
    Device {
        path: "/dev/shm",
        // Python's traceback does not name the path, only the call.
        error_pattern: r"(?-u)_multiprocessing\.SemLock\(|_posixshmem\.shm_open\(|/dev/shm\b[^\n]{0,200}[Nn]o such file|(?:o such file[^\n/]{0,40}|cannot create )/dev/shm\b",
        reason: "needs /dev/shm, which Lambda lacks and Python's multiprocessing uses for pools, queues and locks; \
                 use threads, or set `worker` to a Fargate group",
    },
];

/// The error pattern and the reason of each device that this machine lacks.
static MISSING_DEVICES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let compile = |pattern| Regex::new(pattern).expect("the pattern is a valid constant");
    let missing = DEVICES.iter().filter(|device| !Path::new(device.path).exists());
    missing.map(|device| (compile(device.error_pattern), device.reason)).collect()
});

#[derive(Default)]
pub struct DeviceErrorScanner {
    window: Vec<u8>,
    /// The reason for the first error found.
    pub reason: Option<&'static str>,
}

impl DeviceErrorScanner {
    pub fn scan_output(&mut self, bytes: &[u8]) {
        if self.reason.is_some() {
            return;
        }
        self.window.extend_from_slice(bytes);
        let found = MISSING_DEVICES.iter().find(|(pattern, _)| pattern.is_match(&self.window));
        self.reason = found.map(|(_, reason)| *reason);
        self.window.drain(..self.window.len().saturating_sub(OVERLAP_BYTES));
    }
}
