//! The worker's client for a supervisor: sends it commands, leases and cancellations, and relays output to the log.

use super::channel::{Argv, ExitReason, ExitReport, LaunchOptions, SupervisorChannel, SupervisorRequest};
use super::{
    Command, ExitError, SupervisorLost, command::OutputWatcher, process_tree, supervisor::SUPERVISOR_ARGUMENT,
};
use crate::{cancellation::Cancelled, lambda_compat::DeviceErrorScanner};
use anyhow::{Context, Result, anyhow, bail};
use nix::{sys::signal::Signal, unistd::Pid};
use spyhop_worker::{AttemptContext, CANCEL_TIMEOUT};
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::ExitStatusExt};
use std::process::{ExitStatus, Stdio};
use std::{borrow::Cow, fs::File, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio::{io::AsyncReadExt, net::unix::pipe, time::Instant};

const READ_BUFFER_BYTES: usize = 64 * 1024;
/// The most output that is read from the pipe after the command has ended. It is Linux's default limit on a pipe's
/// size.
const MAX_PIPE_BYTES: u64 = 1 << 20;
/// The length to which a line of output is truncated for an `OutputWatcher`.
const MAX_WATCHED_LINE_BYTES: usize = 4096;

/// Runs commands one at a time, under a supervisor that it starts when first needed.
#[derive(Default)]
pub struct SupervisorClient {
    idle_supervisor: Option<SupervisorProcess>,
}

/// A running supervisor. Dropping this closes the socket, which makes the supervisor kill its command and exit.
struct SupervisorProcess {
    channel: SupervisorChannel,
    pid: Pid,
    _process: tokio::process::Child,
}

impl SupervisorProcess {
    fn start() -> io::Result<Self> {
        let (client_socket, supervisor_socket) = UnixStream::pair()?;
        // On Linux this is the running program even after an upgrade has replaced its file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = tokio::process::Command::new(program);
        command.arg0("task-supervisor").arg(SUPERVISOR_ARGUMENT).env_clear().current_dir("/");
        command.stdin(OwnedFd::from(supervisor_socket)).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn()?;
        let pid = Pid::from_raw(process.id().expect("the child has not been reaped").cast_signed());
        Ok(Self { channel: SupervisorChannel::new(client_socket)?, pid, _process: process })
    }
}

/// Writes a command's output to the log, and collects the cancel commands that `watcher` derives from it.
struct OutputRelay<'a> {
    context: &'a AttemptContext,
    launch: &'a LaunchOptions,
    watcher: Option<OutputWatcher>,
    scanner: Option<DeviceErrorScanner>,
    /// Whether the output is kept out of the log.
    is_quiet: bool,
    /// The incomplete last line of output, which `watcher` has not yet received.
    line: Vec<u8>,
    cancel_commands: Vec<Argv>,
}

impl OutputRelay<'_> {
    async fn process_bytes(&mut self, bytes: &[u8]) {
        if !self.is_quiet {
            self.context.log.write(bytes).await;
        }
        if let Some(scanner) = &mut self.scanner {
            scanner.scan_output(bytes);
        }
        let Some(watcher) = &mut self.watcher else { return };
        for segment in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(segment);
            self.line.truncate(MAX_WATCHED_LINE_BYTES);
            if !segment.ends_with(b"\n") {
                break;
            }
            let cancel_command = watcher(&String::from_utf8_lossy(&self.line));
            self.line.clear();
            match cancel_command.map(|command| command.build_argv(self.launch)) {
                Some(Ok(argv)) if !self.cancel_commands.contains(&argv) => self.cancel_commands.push(argv),
                Some(Err(cause)) => {
                    self.context.log.write_note(format!("To cancel this job the task {cause}"))
                }
                _ => {}
            }
        }
    }
}

impl SupervisorClient {
    /// Whether it has an idle supervisor, which requires that the last command left no process running.
    pub fn is_reusable(&self) -> bool {
        self.idle_supervisor.is_some()
    }

    /// An error that `scanner` finds in the output fails the command, even with exit status 0.
    pub async fn run_command(
        &mut self,
        launch: &LaunchOptions,
        command: Command,
        scanner: Option<DeviceErrorScanner>,
        context: &AttemptContext,
    ) -> Result<()> {
        let argv = command.build_argv(launch)?;
        let Command { cancel_commands, watcher, verifier, is_quiet, .. } = command;
        let cancel_commands = cancel_commands.iter().map(|command| command.build_argv(launch));
        let cancel_commands = cancel_commands.collect::<Result<_>>()?;
        let mut output =
            OutputRelay { context, launch, watcher, scanner, is_quiet, line: Vec::new(), cancel_commands };
        let program = argv[0].clone();
        // The cancel commands run even if this command never starts: they may cancel an earlier command's job.
        let mut exit_reason = match context.get_cancel_reason() {
            Some(_) => Ok(ExitReason::Cancelled),
            None => self.run_supervised(argv, &mut output, None).await,
        };
        let device_error = output.scanner.take().and_then(|scanner| scanner.reason);
        if let (Ok(ExitReason::Exited(0)), Some(reason)) = (&exit_reason, device_error) {
            exit_reason = Err(anyhow!(reason));
        }
        if let (Ok(ExitReason::Exited(0)), Some(verifier)) = (&exit_reason, verifier) {
            exit_reason = verifier().and(exit_reason);
        }
        if !matches!(exit_reason, Ok(ExitReason::Exited(0) | ExitReason::LeaseExpired)) {
            self.run_cancel_commands(output).await;
        }
        match exit_reason? {
            ExitReason::Exited(0) => Ok(()),
            ExitReason::Exited(wait_status) => {
                let status = ExitStatus::from_raw(wait_status);
                let exit_code = status.code().unwrap_or(wait_status);
                let exit_error = status.signal().map_or(ExitError::Status(exit_code), ExitError::Signal);
                let Some(reason) = device_error else { bail!(exit_error) };
                context.log.write_note(format!("The task {reason}"));
                Err(anyhow!(exit_error).context(reason))
            }
            ExitReason::NotStarted(cause) => bail!("could not start {program}: {cause}"),
            ExitReason::Cancelled | ExitReason::LeaseExpired => Err(Cancelled.into()),
        }
    }

    async fn run_cancel_commands(&mut self, mut output: OutputRelay<'_>) {
        let deadline = Instant::now() + CANCEL_TIMEOUT;
        output.watcher = None;
        for argv in std::mem::take(&mut output.cancel_commands).into_iter().rev() {
            let log = &output.context.log;
            log.write_note(format!("Running the cancel command: {}", argv.join(" ")));
            let exit_reason = self.run_supervised(argv, &mut output, Some(deadline)).await;
            if !matches!(exit_reason, Ok(ExitReason::Exited(0))) {
                log.write_note("The cancel command failed. Unless the job had ended, it may still run.");
            }
        }
    }

    /// With a `deadline`, the command may run until then, regardless of the attempt's cancellation and lease.
    async fn run_supervised(
        &mut self,
        argv: Argv,
        output: &mut OutputRelay<'_>,
        deadline: Option<Instant>,
    ) -> Result<ExitReason> {
        const START_ERROR: &str = "could not start its supervisor";
        let OutputRelay { context, launch, .. } = *output;
        let time_until = |until: Instant| until.saturating_duration_since(Instant::now());
        let mut cancellation = context.cancellation.subscribe();
        cancellation.mark_changed();
        let mut lease_deadline = context.lease_deadline.subscribe();
        let lease = time_until(deadline.unwrap_or(*lease_deadline.borrow()));
        let cancel_commands = output.cancel_commands.clone();
        let request = SupervisorRequest::Run { argv, launch: Cow::Borrowed(launch), lease, cancel_commands };
        let (reader, writer) = io::pipe().context(START_ERROR)?;
        let mut reader = pipe::Receiver::from_owned_fd(reader.into()).context(START_ERROR)?;
        let mut supervisor = self.send_run_request(&request, writer).await.context(START_ERROR)?;

        // Requests are sent concurrently with the output relay, so that a blocked log delays no stop or lease renewal.
        let (exit_sender, mut exit_receiver) = oneshot::channel();
        let (cancel_sender, mut cancel_receiver) = mpsc::unbounded_channel();
        let send_requests = async {
            let report: Option<ExitReport> = loop {
                let request = tokio::select! {
                    biased;
                    _ = cancellation.changed(), if deadline.is_none() => cancellation.borrow().map(|cancellation| SupervisorRequest::Terminate(time_until(cancellation.kill_at))),
                    _ = lease_deadline.changed(), if deadline.is_none() => Some(SupervisorRequest::RenewLease(time_until(*lease_deadline.borrow()))),
                    Some(argv) = cancel_receiver.recv() => Some(SupervisorRequest::AddCancelCommand(argv)),
                    report = supervisor.channel.receive() => break report,
                };
                if let Some(request) = request {
                    // If the supervisor has died, the next `receive` returns `None`.
                    let _ = supervisor.channel.send(&request, None).await;
                }
            };
            if report.is_none() {
                kill_orphans(supervisor.pid, launch).await;
            }
            let _ = exit_sender.send(());
            report
        };
        let relay_output = async {
            let mut bytes = Vec::with_capacity(READ_BUFFER_BYTES);
            loop {
                tokio::select! {
                    biased;
                    _ = &mut exit_receiver => break,
                    read = reader.read_buf(&mut bytes) => if !read.is_ok_and(|length| length > 0) { return },
                }
                let previous_count = output.cancel_commands.len();
                output.process_bytes(&bytes).await;
                for argv in &output.cancel_commands[previous_count..] {
                    let _ = cancel_sender.send(argv.clone());
                }
                bytes.clear();
            }
            // Drains the pipe without waiting for EOF, because an unrelated process may hold its write end open.
            if let Ok(pipe) = reader.into_nonblocking_fd() {
                let _ = File::from(pipe).take(MAX_PIPE_BYTES).read_to_end(&mut bytes);
                output.process_bytes(&bytes).await;
            }
        };
        let (report, ()) = tokio::join!(send_requests, relay_output);

        let ExitReport { reason, leftover_count, survivor_count } = report.ok_or(SupervisorLost)?;
        let log = &context.log;
        if let count @ 1.. = leftover_count {
            let note = format!("Ended what the task left running in the background (processes: {count}).");
            log.write_note(note);
        }
        if let count @ 1.. = survivor_count {
            log.write_note(format!("SIGKILL did not end all of the task's processes (left: {count})."));
        } else {
            self.idle_supervisor = Some(supervisor);
        }
        Ok(reason)
    }

    /// Returns the supervisor that accepted `request`, with `output` as the command's stdout and stderr.
    async fn send_run_request(
        &mut self,
        request: &SupervisorRequest<'_>,
        output: PipeWriter,
    ) -> io::Result<SupervisorProcess> {
        // The send fails if the idle supervisor has died, so retrying on a new one cannot run the command twice.
        if let Some(mut idle) = self.idle_supervisor.take()
            && idle.channel.send(request, Some(output.as_raw_fd())).await.is_ok()
        {
            return Ok(idle);
        }
        let mut supervisor = SupervisorProcess::start()?;
        supervisor.channel.send(request, Some(output.as_raw_fd())).await?;
        Ok(supervisor)
    }
}

/// Kills the processes of a `supervisor` that has died. Retries for about 2 s, because they may fork.
async fn kill_orphans(supervisor: Pid, launch: &LaunchOptions) {
    let directory = Some(launch.attempt_directory.as_path());
    for _ in 0..100 {
        if process_tree::signal_descendants(supervisor, directory, Some(Signal::SIGKILL)) == 0 {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
