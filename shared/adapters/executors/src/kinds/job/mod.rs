//! `job`: a job in another system, which the task's scripts start, check and cancel.

mod handle;

use super::shell;
use crate::process::{ExitError, SupervisorLost};
use crate::{cancellation::Cancelled, outputs::OutputCollector, task::Task};
use anyhow::{Error, Result};
use async_trait::async_trait;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use spyhop_task_kinds::kinds::job::Fields;
use spyhop_worker::{JobError, JobPhase, JobService, JobStatus, NOT_READY_EXIT_CODE};
use spyhop_worker_protocol::{ExternalJob, Outputs};
use std::sync::OnceLock;

const TOKEN_VARIABLE: &str = "SPYHOP_IDEMPOTENCY_TOKEN";
/// The signals that another process sends to end a script, as opposed to those of a crash.
const INTERRUPT_SIGNALS: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGKILL, Signal::SIGTERM];

pub async fn run(task: &Task<'_>) -> Result<()> {
    let fields = task.parse_fields()?;
    // Loaded into the cache before any script runs, so that a storage error is retried and cancels no job.
    task.load_bundle().await?;
    task.advance_job(&ScriptService { task, fields, start_output_error: OnceLock::new() }).await
}

struct ScriptService<'a> {
    task: &'a Task<'a>,
    fields: Fields,
    /// Set if `start` succeeded with an invalid output. `check` reports it, so that the job is recorded and cancelled.
    start_output_error: OnceLock<String>,
}

impl ScriptService<'_> {
    /// Runs `script` in a new sandbox, with `handle` as variables. Also returns its outputs, whatever its result.
    async fn run_script(&self, script: &str, handle: &Outputs) -> (Result<()>, OutputCollector) {
        let (task, outputs) = (self.task, Mutex::default());
        let mut env = handle::to_environment(handle);
        env.insert(TOKEN_VARIABLE.into(), task.message.build_idempotency_token());
        let result = async {
            let mut sandbox = task.acquire_sandbox().await?;
            let result = shell::run_script(task, &mut sandbox, script, env).await;
            task.release_sandbox(sandbox, &outputs).await;
            result
        };
        (result.await, outputs.into_inner())
    }

    /// Fails if the attempt is stopped or timed out and has no `cancel` script. The error names `job_description`.
    fn require_cancel_script(&self, job_description: &str) -> Result<(), JobError> {
        match self.task.context.describe_termination().filter(|_| self.fields.cancel.is_none()) {
            Some(cause) => {
                Err(JobError::Rejected(format!("{cause}, and has no `cancel` script for {job_description}")))
            }
            None => Ok(()),
        }
    }
}

#[async_trait]
impl JobService for ScriptService<'_> {
    fn is_start_idempotent(&self) -> bool {
        true
    }

    async fn start(&self, token: &str) -> Result<ExternalJob, JobError> {
        self.require_cancel_script("its job")?;
        let (result, mut outputs) = self.run_script(&self.fields.start, &Outputs::new()).await;
        if let Err(error) = result {
            *self.task.outputs.lock() = outputs;
            return Err(convert_script_error("could not start its job", "start", &error));
        }
        if let Some(redactor) = &self.task.redactor {
            outputs.remove_secrets(&redactor.outputs);
        }
        let (job, output_error) = handle::build_job(outputs, token);
        if let Some(error) = output_error {
            self.start_output_error.get_or_init(|| format!("started {job}, but `start` {error:#}"));
        }
        Ok(job)
    }

    async fn find(&self, _token: &str) -> Result<Option<ExternalJob>, JobError> {
        unreachable!("`start` is idempotent")
    }

    async fn check(&self, job: &ExternalJob) -> Result<JobStatus, JobError> {
        self.task.outputs.lock().values = job.handle.clone();
        if let Some(reason) = self.start_output_error.get() {
            return Err(JobError::Rejected(reason.clone()));
        }
        self.require_cancel_script(&job.to_string())?;
        let (result, OutputCollector { values, errors }) =
            self.run_script(&self.fields.check, &job.handle).await;
        let mut outputs = self.task.outputs.lock();
        outputs.values.extend(values);
        outputs.errors = errors;
        let (state, phase) = match result {
            Ok(()) => ("succeeded", JobPhase::Succeeded),
            Err(error) if is_not_ready(&error) => ("running", JobPhase::Running),
            Err(error) if error.is::<ExitError>() && !is_interruption(&error) => {
                // The exit status of `check` does not distinguish a cancelled job from a failed one.
                let is_terminating = self.task.context.describe_termination().is_some();
                (
                    if is_terminating { "cancelled" } else { "failed" },
                    JobPhase::Failed(format!("`check` {error:#}")),
                )
            }
            Err(error) => {
                return Err(convert_script_error(&format!("could not check {job}"), "check", &error));
            }
        };
        Ok(JobStatus { state: state.into(), phase })
    }

    /// Does nothing without a `cancel` script. The `check` that follows then ends the attempt.
    async fn cancel(&self, job: &ExternalJob) -> Result<(), JobError> {
        let Some(script) = &self.fields.cancel else { return Ok(()) };
        let (result, _) = self.run_script(script, &job.handle).await;
        let summary = format!("could not cancel {job}");
        result.map_err(|error| convert_script_error(&summary, "cancel", &error))
    }

    /// Does nothing, because `check` has already stored the outputs.
    async fn collect_outputs(&self, _job: &ExternalJob) -> Result<(), JobError> {
        Ok(())
    }
}

fn is_not_ready(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(ExitError::Status(NOT_READY_EXIT_CODE)))
}

/// Whether the script was ended before it could report a result.
fn is_interruption(error: &Error) -> bool {
    match error.downcast_ref() {
        Some(ExitError::Signal(number)) => INTERRUPT_SIGNALS.iter().any(|signal| *signal as i32 == *number),
        _ => error.is::<Cancelled>() || error.is::<SupervisorLost>(),
    }
}

fn convert_script_error(summary: &str, script_name: &str, error: &Error) -> JobError {
    let reason = format!("{summary}: `{script_name}` {error:#}");
    if is_not_ready(error) {
        JobError::Throttled(reason)
    } else if is_interruption(error) {
        JobError::Unknown(reason)
    } else {
        JobError::Rejected(reason)
    }
}
