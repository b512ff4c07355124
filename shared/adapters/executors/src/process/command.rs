//! [`Command`]: a program, its arguments and its cancel commands, as a task kind specifies them.

use super::channel::{Argv, LaunchOptions};
use crate::{environment::Environment, work_directory::path_to_string};
use anyhow::{Context, Result};
use std::{os::unix::fs::PermissionsExt, path::Path};

/// Receives each line of output. If the line reports a submitted job, it returns the command that cancels that job.
pub type OutputWatcher = Box<dyn FnMut(&str) -> Option<Command> + Send>;

#[derive(Default)]
pub struct Command {
    program: &'static str,
    /// The environment variable, such as `SPARK_HOME`, whose directory's `bin` is searched for `program` before `PATH`.
    home_variable: Option<&'static str>,
    args: Vec<String>,
    pub(super) cancel_commands: Vec<Command>,
    pub(super) watcher: Option<OutputWatcher>,
    pub(super) verifier: Option<Box<dyn FnOnce() -> Result<()> + Send>>,
    /// Whether the output is kept out of the log.
    pub(super) is_quiet: bool,
}

impl Command {
    pub fn new(program: &'static str) -> Self {
        Self { program, ..Self::default() }
    }

    /// Searches `$home_variable/bin` for the program before `PATH`.
    pub fn with_home(program: &'static str, home_variable: &'static str) -> Self {
        Self { home_variable: Some(home_variable), ..Self::new(program) }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds the flag and the value, if there is a value.
    pub fn option(self, flag: &str, value: Option<impl ToString>) -> Self {
        self.args(value.into_iter().flat_map(|value| [flag.into(), value.to_string()]))
    }

    /// Runs `cancel_command` if this command is cancelled or fails, or if the worker process dies.
    pub fn on_cancel(mut self, cancel_command: Self) -> Self {
        self.cancel_commands.push(cancel_command);
        self
    }

    /// Like [`Self::on_cancel`], for a job whose id appears only in the output.
    pub fn watch_output(self, watcher: impl FnMut(&str) -> Option<Self> + Send + 'static) -> Self {
        Self { watcher: Some(Box::new(watcher)), ..self }
    }

    /// For a client that exits with status 0 whatever its job's result. If `verifier` then returns an error, the
    /// command counts as failed.
    pub fn verify_success(self, verifier: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self { verifier: Some(Box::new(verifier)), ..self }
    }

    /// Keeps the output out of the log. The watcher still receives it.
    pub fn suppress_log(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Resolves the program to a full path, so that the supervisor can use `posix_spawn` instead of `fork`.
    pub(super) fn build_argv(&self, launch: &LaunchOptions) -> Result<Argv> {
        let program = find_program(self.program, self.home_variable, &launch.env, &launch.cwd)?;
        Ok([program].into_iter().chain(self.args.clone()).collect())
    }
}

/// Finds `program` in the `bin` of the directory in the variable named `home`, or else on the `PATH` of `env`.
pub fn find_program(program: &str, home: Option<&str>, env: &Environment, cwd: &Path) -> Result<String> {
    let home_bin = home.and_then(|name| env.get(name)).map(|home| Path::new(home).join("bin"));
    let path = std::env::split_paths(env.get("PATH").map_or("", String::as_str));
    let is_executable = |file: &Path| {
        file.metadata().is_ok_and(|entry| entry.is_file() && entry.permissions().mode() & 0o111 != 0)
    };
    let mut files = home_bin.into_iter().chain(path).map(|directory| cwd.join(directory).join(program));
    let or_home = home.map(|name| format!(" or in ${name}/bin")).unwrap_or_default();
    let file = files.find(|file| is_executable(file)).map(|file| path_to_string(&file));
    let remedy = "install it on the worker, or in its image";
    file.with_context(|| format!("needs `{program}`, which is not on its PATH{or_home}; {remedy}"))
}
