//! One step of an attempt that runs an external job: start it at most once, check it, and cancel it.
//!
//! | Stored in the deferral | Attempt is terminating | Then |
//! |---|---|---|
//! | no start request was sent | no | start the job |
//! | no start request was sent | yes | end the attempt |
//! | a start request's result is unknown | any | repeat it if it is idempotent. Otherwise search for the job until `START_EXPIRY` |
//! | the job's id | no | check it |
//! | the job's id | yes | cancel it, then check it |

use crate::{AttemptContext, ExecutionStatus};
use async_trait::async_trait;
use spyhop_worker_protocol::ExternalJob;
use std::time::Duration;

/// The time after which a start request can no longer take effect. AWS rejects a signature that is 5 minutes old, and
/// the rest allows for clock skew and for a listing that lags.
const START_EXPIRY: Duration = Duration::from_secs(360);

/// The calls to one external system, for one task.
#[async_trait]
pub trait JobService: Send + Sync {
    /// Whether a second `start` with the same token returns the first one's job.
    fn is_start_idempotent(&self) -> bool;
    /// Sends at most one request that can take effect, unless `is_start_idempotent`.
    async fn start(&self, token: &str) -> Result<ExternalJob, JobError>;
    /// Searches for the job that was started with `token`. It is called only if `start` is not idempotent.
    async fn find(&self, token: &str) -> Result<Option<ExternalJob>, JobError>;
    async fn check(&self, job: &ExternalJob) -> Result<JobStatus, JobError>;
    /// Requests cancellation. It is repeated until `check` reports that the job has ended.
    async fn cancel(&self, job: &ExternalJob) -> Result<(), JobError>;
    /// Stores the outputs of a job that has succeeded.
    async fn collect_outputs(&self, job: &ExternalJob) -> Result<(), JobError>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobStatus {
    /// The service's name for the state.
    pub state: String,
    pub phase: JobPhase,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobPhase {
    Running,
    Succeeded,
    /// Holds the service's reason, which may be empty.
    Failed(String),
}

/// Each variant holds a clause that can follow the task's name, such as "could not start its job: …".
#[derive(Clone, Debug, PartialEq)]
pub enum JobError {
    /// The request had no effect, and repeating it would not help.
    Rejected(String),
    /// The request had no effect, because of throttling or a limit on concurrent jobs.
    Throttled(String),
    /// The request may have had its effect.
    Unknown(String),
}

/// Runs one step. `token` is the same in every step of the attempt. The caller must mask and log a failure's reason.
pub async fn advance_job(service: &dyn JobService, token: &str, context: &AttemptContext) -> ExecutionStatus {
    context.deferral.lock().failure_count = 0;
    let known_job = context.deferral.lock().job.clone();
    if let Some(job) = known_job.as_ref().filter(|_| context.is_probe) {
        // For a probe, `Pending` means unchanged. Any other status makes the worker claim the attempt.
        let unchanged = JobStatus { state: job.state.clone(), phase: JobPhase::Running };
        let is_unchanged = service.check(job).await == Ok(unchanged);
        return if is_unchanged { ExecutionStatus::Pending } else { ExecutionStatus::Cancelled };
    }
    let step = async {
        let job = match known_job {
            Some(job) => job,
            None => match start_or_find_job(service, token, context).await? {
                Some(job) => record_start(job, context),
                None if context.deferral.lock().start_uncertain_at.is_some() => {
                    return Ok(ExecutionStatus::Pending);
                }
                None => return Ok(ExecutionStatus::Cancelled),
            },
        };
        check_job(service, &job, context).await
    };
    match step.await {
        Ok(status) => status,
        Err(JobError::Rejected(reason)) => ExecutionStatus::Failed { reason, exit_code: None },
        Err(JobError::Throttled(reason) | JobError::Unknown(reason)) => {
            context.log.write_note(format_args!("The task will try again, because it {reason}"));
            ExecutionStatus::Pending
        }
    }
}

/// Returns `None` if there is no job yet. `start_uncertain_at` then tells whether one may still appear.
async fn start_or_find_job(
    service: &dyn JobService,
    token: &str,
    context: &AttemptContext,
) -> Result<Option<ExternalJob>, JobError> {
    let mut uncertain_at = context.deferral.lock().start_uncertain_at;
    if let Some(sent_at) = uncertain_at.filter(|_| !service.is_start_idempotent()) {
        // Evaluated before the search, which could otherwise miss a request that arrives while it runs.
        let has_expired = sent_at + START_EXPIRY <= context.clock.now();
        let job = service.find(token).await?;
        if job.is_some() || !has_expired {
            return Ok(job);
        }
        (uncertain_at, context.deferral.lock().start_uncertain_at) = (None, None);
    }
    // An idempotent start is repeated even to cancel its job, because only its response has the job's id.
    if context.get_cancel_reason().is_some() || (context.termination.is_some() && uncertain_at.is_none()) {
        return Ok(None);
    }
    context.deferral.lock().start_uncertain_at = Some(context.clock.now());
    let result = service.start(token).await;
    context.deferral.lock().start_uncertain_at = match result {
        Ok(_) => None,
        Err(JobError::Rejected(_) | JobError::Throttled(_)) => uncertain_at,
        Err(JobError::Unknown(_)) => Some(context.clock.now()),
    };
    result.map(Some)
}

fn record_start(job: ExternalJob, context: &AttemptContext) -> ExternalJob {
    let link = job.url.as_ref().map(|url| format!(": {url}")).unwrap_or_default();
    context.log.write_note(format_args!("Started {job}{link}"));
    let mut deferral = context.deferral.lock();
    deferral.start_uncertain_at = None;
    deferral.job.insert(job).clone()
}

async fn check_job(
    service: &dyn JobService,
    job: &ExternalJob,
    context: &AttemptContext,
) -> Result<ExecutionStatus, JobError> {
    // A service may refuse to cancel a job that has ended, so an error counts only if the job is still running.
    let cancellation = if context.termination.is_some() { service.cancel(job).await } else { Ok(()) };
    let JobStatus { state, phase } = match service.check(job).await {
        // A job that cannot be checked must not run beside the job of the next attempt.
        Err(error @ JobError::Rejected(_)) => {
            _ = service.cancel(job).await;
            return Err(error);
        }
        status => status?,
    };
    let has_ended = phase != JobPhase::Running;
    if state != job.state {
        context.log.write_note(format_args!("The state of {job} is {state}"));
    }
    context.deferral.lock().job = Some(ExternalJob { state: state.clone(), has_ended, ..job.clone() });
    match phase {
        JobPhase::Running => cancellation.map(|()| ExecutionStatus::Pending),
        JobPhase::Succeeded => service.collect_outputs(job).await.map(|()| ExecutionStatus::Succeeded),
        JobPhase::Failed(_) if context.termination.is_some() => Ok(ExecutionStatus::Cancelled),
        JobPhase::Failed(cause) => {
            let separator = if cause.is_empty() { "" } else { ": " };
            Err(JobError::Rejected(format!("started {job}, which ended as {state}{separator}{cause}")))
        }
    }
}
