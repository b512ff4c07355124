//! A child process whose output goes to files, so that nothing blocks on a full pipe.

use crate::{WAIT_TIMEOUT, wait_for, workspace::WORKSPACE};
use nix::{sys::signal::Signal, unistd::Pid};
use serde_json::Value;
use std::{
    fmt, fs,
    path::PathBuf,
    process::{Child, Command},
    time::{Duration, Instant},
};

/// A child process that is killed when dropped.
pub struct BackgroundProcess {
    command_line: String,
    child: Child,
    stdout_path: PathBuf,
    stderr_path: PathBuf,
}

impl BackgroundProcess {
    pub fn start(command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let command_line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let create_capture_file = || {
            let file = tempfile::Builder::new().prefix("output-").tempfile_in(&WORKSPACE.dir);
            file.expect("a temporary file").keep().expect("it can be kept")
        };
        let (stdout, stdout_path) = create_capture_file();
        let (stderr, stderr_path) = create_capture_file();
        WORKSPACE.add_to_process_group(command);
        let child = command.stdout(stdout).stderr(stderr).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start `{command_line}`: {error}")),
            command_line,
            stdout_path,
            stderr_path,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the output so far. `code` is `None` while the process runs.
    pub fn read_output(&mut self) -> Output {
        let code = self
            .child
            .try_wait()
            .expect("the process is a child of this one")
            .map(|status| status.code().unwrap_or(-1));
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Output {
            command_line: self.command_line.clone(),
            code,
            stdout: read(&self.stdout_path),
            stderr: read(&self.stderr_path),
        }
    }

    /// Waits for `text` on either stream, and returns the line that contains it.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        wait_for(&format!("`{}` to print `{text}`", self.command_line), || {
            let output = self.read_output();
            let line = output.stdout.lines().chain(output.stderr.lines()).find(|line| line.contains(text));
            assert!(
                line.is_some() || output.code.is_none(),
                "the process exited without printing `{text}`: {output}"
            );
            line.map(str::to_owned)
        })
    }

    /// `name` is `INT`, `TERM`, `KILL`, `STOP` or the like.
    pub fn send_signal(&self, name: &str) {
        let signal: Signal = format!("SIG{name}").parse().expect("a signal's name");
        nix::sys::signal::kill(Pid::from_raw(self.pid().cast_signed()), signal)
            .expect("the process is a child of this one");
    }

    #[track_caller]
    pub fn wait_for_exit(self) -> Output {
        self.wait_for_exit_within(WAIT_TIMEOUT)
    }

    #[track_caller]
    pub fn wait_for_exit_within(mut self, timeout: Duration) -> Output {
        let start = Instant::now();
        while self.child.try_wait().expect("the process is a child of this one").is_none() {
            assert!(
                start.elapsed() < timeout,
                "the process did not exit within {timeout:?}: {}",
                self.read_output()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        self.read_output()
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        if std::thread::panicking() && self.read_output().code.is_none() {
            eprintln!("still running: {}", self.read_output());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    command_line: String,
    /// The exit status: `None` while the process runs, and -1 if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit status {code}: {self}");
        self
    }

    /// Parses standard output, which must be one JSON value.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("standard output is not JSON ({error}): {self}"),
        }
    }

    /// Asserts that the command succeeded, and that either stream contains `text`. A test of a failure must name the
    /// stream.
    #[track_caller]
    pub fn assert_contains(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected `{text}`: {self}");
        self.assert_exit_code(0)
    }

    /// Asserts that standard output, which has the CLI's reports, contains `text`.
    #[track_caller]
    pub fn assert_stdout_contains(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected `{text}` on standard output: {self}");
        self
    }

    /// Asserts that standard error, which has the CLI's errors, progress and hints, contains `text`.
    #[track_caller]
    pub fn assert_stderr_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected `{text}` on standard error: {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.code.map_or("running".into(), |code| format!("exit status {code}"));
        write!(
            f,
            "`{}` ({status})\n--- stdout\n{}\n--- stderr\n{}",
            self.command_line, self.stdout, self.stderr
        )
    }
}
