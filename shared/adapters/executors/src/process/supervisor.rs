//! The supervisor process: spawns each command, enforces its lease, and terminates its process tree.

use super::channel::{Argv, ExitReason, ExitReport, LaunchOptions, SupervisorChannel, SupervisorRequest};
use super::process_tree::{become_subreaper, mark_descendants, signal_descendants};
use crate::work_directory::remove_tree;
use nix::libc;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, setsid};
use spyhop_worker::CANCEL_TIMEOUT;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{io, time::Duration};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep_until};

pub(super) const SUPERVISOR_ARGUMENT: &str = "--supervise-tasks";
/// The delay between the script's exit and SIGTERM, so that helpers such as `> >(tee file)` can finish.
const LEFTOVER_TERM_DELAY: Duration = Duration::from_millis(250);
/// The delay between SIGTERM and SIGKILL, for processes that outlive the script.
const LEFTOVER_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How long processes may survive SIGKILL before the supervisor reports them as survivors.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The time between checks for remaining processes, once a command's termination is scheduled.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Never returns if this process was started as a supervisor. Call it first in `main`, before any
/// runtime or thread starts.
pub fn supervise_if_requested() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == SUPERVISOR_ARGUMENT) {
        close_inherited_descriptors();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let result = runtime.and_then(|runtime| runtime.block_on(serve_requests()));
        std::process::exit(result.is_err().into());
    }
}

/// The worker may have inherited file descriptors, such as a lock file's, that must not leak to tasks.
fn close_inherited_descriptors() {
    // Lambda has no /dev/fd.
    let directory = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let descriptors =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok()));
    for descriptor in descriptors.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process has yet opened, or taken ownership of, any descriptor.
        unsafe { libc::close(descriptor) };
    }
}

async fn serve_requests() -> io::Result<()> {
    // Detaches from the terminal and ignores the signals meant for the worker, which the supervisor must outlive.
    setsid()?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        drop(unix::signal(kind)?);
    }
    let mut supervisor = Supervisor {
        channel: SupervisorChannel::new(io::stdin().as_fd().try_clone_to_owned()?.into())?,
        sigchld: unix::signal(SignalKind::child())?,
        is_subreaper: become_subreaper(),
        is_worker_disconnected: false,
    };
    let mut last_attempt_directory = None::<PathBuf>;
    while let Some(request) = supervisor.channel.receive().await {
        // Any other request is stale: its command has already exited.
        let SupervisorRequest::Run { argv, launch, lease, cancel_commands } = request else { continue };
        let output = supervisor.channel.descriptor.take();
        let mut state = CommandState::new(lease, cancel_commands);
        let report = supervisor.run_command(&argv, &launch, output, &mut state).await;
        if supervisor.is_worker_disconnected || report.reason == ExitReason::LeaseExpired {
            let deadline = Instant::now() + CANCEL_TIMEOUT;
            for argv in state.cancel_commands.iter().rev() {
                let lease = deadline.saturating_duration_since(Instant::now());
                supervisor.run_command(argv, &launch, None, &mut CommandState::new(lease, Vec::new())).await;
            }
        }
        last_attempt_directory = Some(launch.into_owned().attempt_directory);
        if supervisor.is_worker_disconnected || supervisor.channel.send(&report, None).await.is_err() {
            break;
        }
    }
    last_attempt_directory.inspect(|directory| remove_tree(directory));
    Ok(())
}

struct Supervisor {
    channel: SupervisorChannel,
    sigchld: unix::Signal,
    /// Whether orphaned descendants are reparented to this process. A restricted kernel may deny the `prctl`.
    is_subreaper: bool,
    is_worker_disconnected: bool,
}

struct CommandState {
    lease_deadline: Instant,
    cancel_commands: Vec<Argv>,
    exit_reason: Option<ExitReason>,
    /// When to send SIGTERM. `None` before termination is scheduled, and once the signal is sent.
    sigterm_at: Option<Instant>,
    sigkill_at: Option<Instant>,
}

impl CommandState {
    fn new(lease: Duration, cancel_commands: Vec<Argv>) -> Self {
        let lease_deadline = Instant::now() + lease;
        Self { lease_deadline, cancel_commands, exit_reason: None, sigterm_at: None, sigkill_at: None }
    }

    /// The first call sets `exit_reason` and `sigterm_at`. A later call can only move `sigkill_at` earlier.
    fn schedule_termination(&mut self, reason: ExitReason, sigterm_delay: Duration, grace_period: Duration) {
        let sigterm_at = Instant::now() + sigterm_delay;
        if self.exit_reason.is_none() {
            (self.exit_reason, self.sigterm_at) = (Some(reason), Some(sigterm_at));
        }
        self.sigkill_at = self.sigkill_at.into_iter().chain([sigterm_at + grace_period]).min();
    }
}

impl Supervisor {
    async fn run_command(
        &mut self,
        argv: &[String],
        launch: &LaunchOptions,
        output: Option<OwnedFd>,
        state: &mut CommandState,
    ) -> ExitReport {
        mark_descendants(&launch.attempt_directory);
        let leader = match spawn_command(argv, launch, output) {
            Ok(leader) => leader,
            Err(error) => {
                let reason = ExitReason::NotStarted(error.to_string());
                return ExitReport { reason, leftover_count: 0, survivor_count: 0 };
            }
        };
        let directory = (!self.is_subreaper).then_some(launch.attempt_directory.as_path());
        // Returns the number of processes found in `/proc`.
        let send_signal = |signal: Signal| {
            if cfg!(not(target_os = "linux")) {
                let _ = killpg(leader, signal);
            }
            signal_descendants(Pid::this(), directory, Some(signal))
        };
        let has_live_processes = || match cfg!(target_os = "linux") {
            true => signal_descendants(Pid::this(), directory, None) > 0,
            false => killpg(leader, None).is_ok(),
        };
        let mut leftover_count = 0;
        let survivor_count = loop {
            self.wait_for_event(state).await;
            let (status, is_childless) = reap_children(leader);
            if let Some(status) = status.filter(|_| state.exit_reason.is_none()) {
                let reason = ExitReason::Exited(status);
                state.schedule_termination(reason, LEFTOVER_TERM_DELAY, LEFTOVER_GRACE_PERIOD);
            }
            if is_childless && (self.is_subreaper || !has_live_processes()) {
                break 0;
            }
            let now = Instant::now();
            if now >= state.lease_deadline {
                state.schedule_termination(ExitReason::LeaseExpired, Duration::ZERO, Duration::ZERO);
            }
            if let Some(sigkill_at) = state.sigkill_at.filter(|at| *at <= Instant::now()) {
                let remaining_count = send_signal(Signal::SIGKILL);
                if now >= sigkill_at + KILL_TIMEOUT {
                    break remaining_count.max(1);
                }
            } else if state.sigterm_at.take_if(|at| *at <= Instant::now()).is_some() {
                leftover_count = send_signal(Signal::SIGTERM);
                send_signal(Signal::SIGCONT);
            }
        };
        let reason = state.exit_reason.take().unwrap_or(ExitReason::Cancelled);
        let leftover_count = if matches!(reason, ExitReason::Exited(_)) { leftover_count } else { 0 };
        ExitReport { reason, leftover_count, survivor_count }
    }

    async fn wait_for_event(&mut self, state: &mut CommandState) {
        let wake_at =
            if state.exit_reason.is_some() { Instant::now() + POLL_INTERVAL } else { state.lease_deadline };
        tokio::select! {
            biased;
            request = self.channel.receive(), if !self.is_worker_disconnected => match request {
                Some(SupervisorRequest::RenewLease(lease)) => state.lease_deadline = Instant::now() + lease,
                Some(SupervisorRequest::AddCancelCommand(argv)) => state.cancel_commands.push(argv),
                Some(SupervisorRequest::Terminate(grace_period)) => state.schedule_termination(ExitReason::Cancelled, Duration::ZERO, grace_period),
                Some(SupervisorRequest::Run { .. }) | None => {
                    self.is_worker_disconnected = true;
                    state.schedule_termination(ExitReason::Cancelled, Duration::ZERO, Duration::ZERO);
                }
            },
            _ = self.sigchld.recv() => {}
            () = sleep_until(wake_at) => {}
        }
    }
}

fn spawn_command(argv: &[String], launch: &LaunchOptions, output: Option<OwnedFd>) -> io::Result<Pid> {
    let (stdout, stderr) = match output {
        Some(pipe) => (pipe.try_clone()?.into(), pipe.into()),
        None => (Stdio::null(), Stdio::null()),
    };
    // A cancel command may run after the working directory has been removed.
    let cwd = if launch.cwd.is_dir() { &launch.cwd } else { Path::new("/") };
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).env_clear().envs(&launch.env).current_dir(cwd).process_group(0);
    Ok(Pid::from_raw(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn()?.id().cast_signed()))
}

/// Reaps exited children. Returns the wait status of `leader` if it was reaped, and whether no child remains.
fn reap_children(leader: Pid) -> (Option<i32>, bool) {
    let mut leader_status = None;
    loop {
        let mut status = 0;
        // SAFETY: `status` is valid for the call. nix's `waitpid` is not used because it loses the status of a process
        // that a real-time signal killed.
        match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) } {
            0 => return (leader_status, false),
            -1 => return (leader_status, true),
            pid if pid == leader.as_raw() => leader_status = Some(status),
            _ => {}
        }
    }
}
