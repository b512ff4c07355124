//! The worker side of the attempt protocol: claim the attempt, renew its lease, write its outcome. Time comes only from
//! the `Clock` port and tokio, so that a simulation can run it.

use crate::{
    AttemptContext, CANCEL_TIMEOUT, CancelReason, Execute, ExecutionStatus, GRACE_PERIOD, step::conclude_step,
};
use anyhow::{Context, Result, anyhow, ensure};
use backon::Retryable;
use parking_lot::Mutex;
use spyhop_ports::{Blobs, Clock};
use spyhop_primitives::{Backoff, MESSAGE_FORMAT, Timing};
use spyhop_table::{Claim, Renewal, Table};
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::{Attempt, AttemptStatus, Message};
use std::{future::pending, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, instrument, warn};

/// How long to retry writing the outcome. An outcome is accepted after its lease expires, unless the scheduler has
/// already marked the attempt lost, which it cannot do while the table is unavailable.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How long uploading the last log chunks may delay the outcome.
const LOG_UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a probe may take to check its job. After that, the worker claims the attempt.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const TABLE_TIMEOUT_MESSAGE: &str = "the request to the table timed out";

#[derive(Clone)]
pub struct Worker {
    pub table: Table,
    pub blobs: Arc<dyn Blobs>,
    pub clock: Arc<dyn Clock>,
    pub timing: Timing,
    pub name: String,
    pub executor: Arc<dyn Execute>,
}

/// The limits that the runtime imposes on an attempt.
#[derive(Clone, Debug, Default)]
pub struct ExecutionLimits {
    /// The runtime's remaining time. The task is terminated early enough to report its outcome.
    pub time_limit: Option<Duration>,
    /// Cancelling it terminates the task, and the attempt is reported as lost.
    pub shutdown: CancellationToken,
}

/// Returns the time reserved at the end of `limit`: `min(limit / 3, 20 s)`. Terminating the process gets 1/2, uploading
/// the log 1/4, and writing the outcome 1/4.
fn get_reserved_time(limit: Duration) -> Duration {
    (limit / 3).min(Duration::from_secs(20))
}

impl Worker {
    /// Claims and runs the attempt. An error means that nothing ran, and that `message` should be redelivered.
    pub async fn handle_message(&self, message: Message, limits: ExecutionLimits) -> Result<()> {
        self.handle_message_with(message, limits, || {}).await
    }

    /// As [`Self::handle_message`]. Calls `on_claim` when the claim succeeds, before the task starts.
    // At the error level, so that every log level that enables an event also enables its span.
    #[instrument(name = "attempt", level = "error", skip_all,
        fields(run = %message.run, task = %message.instance, attempt = message.attempt))]
    pub async fn handle_message_with(
        &self,
        message: Message,
        limits: ExecutionLimits,
        on_claim: impl FnOnce(),
    ) -> Result<()> {
        let (received_at, format) = (Instant::now(), message.format);
        ensure!(
            format <= MESSAGE_FORMAT,
            "the message has format {format} and this worker knows {MESSAGE_FORMAT}; upgrade it"
        );
        if self.clock.now() > message.claim_by {
            info!("dropped a message that is too old to claim");
            return Ok(());
        }
        ensure!(!limits.shutdown.is_cancelled(), "the worker is shutting down");
        if self.is_probed_job_unchanged(&message).await {
            return Ok(());
        }
        let claim = Claim::new(&message, &self.name, self.clock.generate_nonce(), self.clock.now());
        let Some((attempt, lease_deadline)) = self.claim_attempt(&claim).await? else {
            debug!("dropped a message that was already claimed or cancelled");
            return Ok(());
        };
        on_claim();

        let now = self.clock.now();
        let started_at = attempt.started_at.filter(|_| message.step > 0).unwrap_or(now);
        let elapsed = (now - started_at).to_std().unwrap_or_default();
        let termination = match message.timeout {
            _ if attempt.stop_requested => Some(CancelReason::StopRequested),
            limit => limit.filter(|limit| *limit <= elapsed).map(CancelReason::Timeout),
        };
        let mut context = AttemptContext::new(attempt, lease_deadline, self.clock.clone());
        match termination {
            // Cancelling a job takes a step of its own, which the stop or the timeout must not interrupt.
            Some(_) if message.job.get_wait_mode() == Some(WaitMode::Job) => {
                context.termination = termination
            }
            Some(reason) => context.cancel(reason, Duration::ZERO),
            None => {}
        }
        let task_timeout = message.timeout.filter(|_| termination.is_none());
        // The instant at which that many eighths of the reserved time remain. `None` without a time limit.
        let cutoff = |eighths: u32| {
            limits.time_limit.map(|limit| received_at + limit - get_reserved_time(limit) * eighths / 8)
        };
        let execution = async {
            let result = tokio::select! {
                biased;
                result = self.executor.execute(&message, &context) => result,
                () = async { context.wait_for_cancellation().await; sleep(GRACE_PERIOD * 2 + CANCEL_TIMEOUT).await } => ExecutionStatus::Cancelled.into(),
                () = sleep_until_optional(cutoff(3)) => ExecutionStatus::Cancelled.into(),
            };
            context.log.close();
            conclude_step(&message.job, result, &context, started_at)
        };
        let upload = async {
            tokio::select! {
                biased;
                () = context.log.upload_chunks(&*self.blobs, &message.key) => {}
                () = async { context.log.wait_until_closed().await; sleep(LOG_UPLOAD_TIMEOUT).await } => {}
                () = sleep_until_optional(cutoff(2)) => {}
            }
        };
        // The lease and the limits are polled first, so that a worker that resumes after a freeze starts nothing on an
        // expired lease.
        let (deferral, outcome) = tokio::select! {
            biased;
            never = enforce_lease(&context) => match never {},
            never = enforce_limits(task_timeout, elapsed, &limits, cutoff(8), &context) => match never {},
            (conclusion, ()) = async { tokio::join!(biased; execution, upload) } => conclusion,
            never = self.send_heartbeats(&claim, &context) => match never {},
        };

        let log = context.log.take_final_log();
        let report_deadline = cutoff(0).unwrap_or_else(|| Instant::now() + REPORT_TIMEOUT);
        let report_timeout = async {
            tokio::select! {
                biased;
                () = sleep_until(report_deadline) => {}
                () = async { limits.shutdown.cancelled().await; sleep(GRACE_PERIOD).await } => {}
            }
        };
        let report = || self.table.end_step(&claim, outcome.as_ref(), deferral.as_ref(), &log);
        let failure = outcome.as_ref().filter(|outcome| outcome.status != AttemptStatus::Succeeded);
        match self.retry_until(report_timeout, report).await {
            Ok(true) if failure.is_none() => debug!(is_deferred = outcome.is_none(), "succeeded"),
            Ok(true) => info!("{}", failure.and_then(|failure| failure.reason.as_deref()).unwrap_or("ended")),
            Ok(false) => warn!("the result was rejected: the attempt already has an outcome"),
            Err(cause) => error!("the result could not be recorded: {cause:#}"),
        }
        Ok(())
    }

    /// Whether `message` is a probe, and its job still has the state that `message.probe` records. It writes nothing to
    /// the table.
    async fn is_probed_job_unchanged(&self, message: &Message) -> bool {
        let Some(job) = &message.probe else { return false };
        let context = AttemptContext::for_probe(job, Instant::now() + PROBE_TIMEOUT, self.clock.clone());
        let result = timeout(PROBE_TIMEOUT, self.executor.execute(message, &context)).await;
        result.is_ok_and(|result| result.status == ExecutionStatus::Pending)
    }

    /// Returns the attempt as claimed, and the lease deadline, by which the task must be terminated. `None` if the claim
    /// was rejected.
    async fn claim_attempt(&self, claim: &Claim) -> Result<Option<(Attempt, Instant)>> {
        // Retries reuse `claim`: a write whose response was lost may have succeeded, and only its nonce matches it.
        let request = || async {
            let lease_deadline = self.get_lease_deadline();
            let attempt = self.table.claim_attempt(claim, self.clock.now() + self.timing.lease).await?;
            Ok(attempt.map(|attempt| (attempt, lease_deadline)))
        };
        self.retry_until(sleep(self.timing.lease), request).await
    }

    /// Returns the local deadline of a lease that starts now: 90% of `timing.lease`, to allow for clock skew. In a
    /// single process it is `INDEFINITE`.
    fn get_lease_deadline(&self) -> Instant {
        const INDEFINITE: Duration = Duration::from_hours(366 * 24);
        Instant::now() + if self.timing.is_single_process { INDEFINITE } else { self.timing.lease * 9 / 10 }
    }

    /// Retries `request` with exponential backoff until it succeeds or `deadline` completes.
    async fn retry_until<T, F: Future<Output = Result<T>>>(
        &self,
        deadline: impl Future<Output = ()>,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let last_error = Mutex::new(anyhow!(TABLE_TIMEOUT_MESSAGE));
        let try_request = || async {
            let response = timeout(self.timing.lease / 3, request()).await.map_err(drop)?;
            response.map_err(|error| *last_error.lock() = error)
        };
        let backoff = Backoff { initial: Duration::from_millis(50), max: self.timing.heartbeat };
        let retries = try_request.retry((0..).map(move |retry_count| backoff.compute_delay(retry_count)));
        tokio::select! {
            biased;
            Ok(response) = retries => Ok(response),
            () = deadline => Err(last_error.into_inner()),
        }
    }

    async fn send_heartbeats(&self, claim: &Claim, context: &AttemptContext) -> ! {
        loop {
            sleep(self.timing.heartbeat).await;
            let log = context.log.get_unpublished_log(self.timing.heartbeat / 4).await;
            let lease_deadline = self.get_lease_deadline();
            let request = self.table.renew_lease(claim, self.clock.now() + self.timing.lease, log.as_ref());
            let renewal = timeout(self.timing.lease / 3, request).await;
            match renewal.unwrap_or_else(|_| Err(anyhow!(TABLE_TIMEOUT_MESSAGE))) {
                Ok(Renewal::Rejected) => {
                    context.cancel(CancelReason::LeaseLost, Duration::ZERO);
                    pending::<!>().await;
                }
                Ok(renewal) => {
                    context.lease_deadline.send_replace(lease_deadline);
                    log.inspect(|log| context.log.mark_published(log));
                    if renewal == Renewal::Stop && context.termination.is_none() {
                        context.cancel(CancelReason::StopRequested, GRACE_PERIOD);
                    }
                }
                Err(cause) => warn!("a heartbeat failed: {cause:#}"),
            }
        }
    }
}

async fn sleep_until_optional(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}

async fn enforce_lease(context: &AttemptContext) -> ! {
    let mut lease = context.lease_deadline.subscribe();
    loop {
        let lease_deadline = *lease.borrow_and_update();
        if lease_deadline <= Instant::now() || timeout_at(lease_deadline, lease.changed()).await.is_err() {
            context.cancel(CancelReason::LeaseLost, Duration::ZERO);
            pending::<!>().await;
        }
    }
}

/// Cancels the execution after `task_timeout - elapsed`, at `runtime_cutoff`, or when the worker shuts down.
async fn enforce_limits(
    task_timeout: Option<Duration>,
    elapsed: Duration,
    limits: &ExecutionLimits,
    runtime_cutoff: Option<Instant>,
    context: &AttemptContext,
) -> ! {
    let timeout = async {
        sleep_until_optional(
            task_timeout.and_then(|timeout| Instant::now().checked_add(timeout.saturating_sub(elapsed))),
        )
        .await;
        context.cancel(CancelReason::Timeout(task_timeout.unwrap_or_default()), GRACE_PERIOD);
    };
    let limit = async {
        sleep_until_optional(runtime_cutoff).await;
        let limit = limits.time_limit.unwrap_or_default();
        context.cancel(CancelReason::RuntimeLimit(limit), get_reserved_time(limit) / 2);
    };
    let shutdown = async {
        limits.shutdown.cancelled().await;
        context.cancel(CancelReason::Shutdown, GRACE_PERIOD);
    };
    tokio::join!(biased; timeout, limit, shutdown);
    pending().await
}

/// Parses `body` and checks its group. It is untrusted: tasks share the worker's IAM role, and so its queue access.
pub fn parse_message(body: &[u8], group: &str) -> Result<Message> {
    let message: Message =
        serde_json::from_slice(body).context("a message cannot be read; is this worker out of date?")?;
    let message_group = message.group();
    ensure!(message_group == group, "a message for the group `{message_group}` came to `{group}`");
    Ok(message)
}
