//! A fake of a service that runs external jobs, which the production `advance_job` calls.

use crate::{Fault, World};
use async_trait::async_trait;
use spyhop_primitives::Time;
use spyhop_state_machine_harness::fake_command::{compute_outcome, get_numeric_option};
use spyhop_worker::{JobError, JobPhase, JobService, JobStatus};
use spyhop_worker_protocol::{ExternalJob, Message};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// The maximum delay of a start request under `Fault::JobStartLate`: how long AWS accepts a signed request.
const SIGNATURE_LIFETIME_SECONDS: f64 = 300.0;
/// The maximum time from a job's start until `find` returns it, under `Fault::JobSearchLag`.
const MAX_SEARCH_LAG_SECONDS: f64 = 45.0;

#[derive(Clone, Debug)]
pub struct FakeJob {
    pub id: String,
    /// The message of the step that started it.
    pub message: Message,
    pub started_at: Time,
    /// `None` while it runs.
    pub ended_at: Option<Time>,
    pub is_cancelled: bool,
    /// A fault or `ignores_stop` has made a request to cancel it fail.
    pub has_failed_cancellation: bool,
    /// The idempotency token of the request that started the job.
    token: String,
    /// A search finds it from this time on.
    listed_at: Time,
    cancellation: CancellationToken,
}

impl FakeJob {
    fn to_external_job(&self) -> ExternalJob {
        let event_id = has_option(&self.message, "event").then(|| self.id.clone());
        ExternalJob { label: "fake job".into(), id: self.id.clone(), event_id, ..ExternalJob::default() }
    }
}

fn has_option(message: &Message, name: &str) -> bool {
    get_numeric_option(message, name) == Some(1)
}

/// One step's connection to the service.
pub(crate) struct JobClient<'a> {
    pub world: &'a World,
    pub message: &'a Message,
}

impl JobClient<'_> {
    /// Sends one request, which `handle` answers unless it is throttled.
    async fn send_request<T>(
        &self,
        handle: impl Future<Output = Result<T, JobError>>,
    ) -> Result<T, JobError> {
        let chaos = &self.world.chaos;
        chaos.simulate_network().await;
        let response = match chaos.should_inject(Fault::JobThrottle) {
            true => Err(JobError::Throttled("was throttled".into())),
            false => handle.await,
        };
        chaos.simulate_network().await;
        if chaos.should_inject(Fault::JobReplyLost) { Err(build_timeout_error()) } else { response }
    }

    fn update_job<T>(&self, job: &ExternalJob, update: impl FnOnce(&mut FakeJob) -> T) -> T {
        let jobs = &mut self.world.lock_state().jobs;
        update(jobs.iter_mut().find(|stored| stored.id == job.id).expect("the service issued the job's id"))
    }
}

fn build_timeout_error() -> JobError {
    JobError::Unknown("got no response".into())
}

#[async_trait]
impl JobService for JobClient<'_> {
    fn is_start_idempotent(&self) -> bool {
        has_option(self.message, "idempotent")
    }

    async fn start(&self, token: &str) -> Result<ExternalJob, JobError> {
        let chaos = &self.world.chaos;
        if chaos.should_inject(Fault::JobStartLate) {
            let (world, message, token) = (self.world.clone(), self.message.clone(), token.to_owned());
            let delay = chaos.random_duration(SIGNATURE_LIFETIME_SECONDS);
            world.lock_state().pending_start_count += 1;
            tokio::spawn(async move {
                sleep(delay).await;
                _ = world.start_job(&message, &token);
                world.lock_state().pending_start_count -= 1;
            });
            return Err(build_timeout_error());
        }
        self.send_request(async {
            let job = self.world.start_job(self.message, token)?;
            chaos.interrupt_function(Fault::CrashAfterStart, Fault::FreezeAfterStart).await;
            Ok(job)
        })
        .await
    }

    async fn find(&self, token: &str) -> Result<Option<ExternalJob>, JobError> {
        self.send_request(async {
            let (now, jobs) = (self.world.now(), &self.world.lock_state().jobs);
            Ok(jobs
                .iter()
                .find(|job| job.token == token && job.listed_at <= now)
                .map(FakeJob::to_external_job))
        })
        .await
    }

    async fn check(&self, job: &ExternalJob) -> Result<JobStatus, JobError> {
        self.send_request(async {
            let (state, phase) = self.update_job(job, |job| match job.ended_at {
                None => ("RUNNING", JobPhase::Running),
                Some(_) if job.is_cancelled => ("STOPPED", JobPhase::Failed(String::new())),
                Some(time) => match compute_outcome(&job.message, time).reason {
                    Some(reason) => ("FAILED", JobPhase::Failed(reason)),
                    None => ("SUCCEEDED", JobPhase::Succeeded),
                },
            });
            Ok(JobStatus { state: state.into(), phase })
        })
        .await
    }

    async fn cancel(&self, job: &ExternalJob) -> Result<(), JobError> {
        self.send_request(async {
            let is_refused = self.world.chaos.should_inject(Fault::CancelRefused);
            self.update_job(job, |job| {
                if is_refused || has_option(&job.message, "ignores_stop") {
                    job.has_failed_cancellation = true;
                } else {
                    job.cancellation.cancel();
                }
                match is_refused || job.ended_at.is_some() {
                    true => Err(JobError::Rejected("could not cancel its job".into())),
                    false => Ok(()),
                }
            })
        })
        .await
    }

    async fn collect_outputs(&self, _: &ExternalJob) -> Result<(), JobError> {
        self.send_request(async { Ok(()) }).await
    }
}

impl World {
    /// Handles a start request that has reached the service.
    fn start_job(&self, message: &Message, token: &str) -> Result<ExternalJob, JobError> {
        let mut state = self.lock_state();
        let existing = state.jobs.iter().find(|job| job.token == token);
        if let Some(job) = existing.filter(|_| has_option(message, "idempotent")) {
            return Ok(job.to_external_job());
        }
        if state.jobs.iter().any(|job| job.ended_at.is_none()) && self.chaos.should_inject(Fault::JobLimit) {
            return Err(JobError::Throttled("reached the limit of concurrent jobs".into()));
        }
        let max_lag =
            if self.chaos.should_inject(Fault::JobSearchLag) { MAX_SEARCH_LAG_SECONDS } else { 0.0 };
        let index = state.jobs.len();
        let job = FakeJob {
            id: format!("job-{index}"),
            message: message.clone(),
            started_at: self.now(),
            ended_at: None,
            is_cancelled: false,
            has_failed_cancellation: false,
            token: token.into(),
            listed_at: self.now() + self.chaos.random_duration(max_lag),
            cancellation: CancellationToken::new(),
        };
        state.jobs.push(job.clone());
        drop(state);
        self.check_job_is_unique(&job);
        let external_job = job.to_external_job();
        tokio::spawn(self.clone().run_job(index, job));
        Ok(external_job)
    }

    /// Ends `jobs[index]` after its `seconds` or its cancellation, and sends its event.
    async fn run_job(self, index: usize, job: FakeJob) {
        let duration = Duration::from_secs(get_numeric_option(&job.message, "seconds").unwrap_or(0).into());
        let sends_event = has_option(&job.message, "event");
        let is_event_early = sends_event && self.chaos.should_inject(Fault::JobEventEarly);
        if is_event_early {
            let delay = self.chaos.random_duration(duration.as_secs_f64().min(10.0));
            tokio::spawn(self.clone().deliver_job_event(job.id.clone(), delay));
        }
        let is_cancelled = timeout(duration, job.cancellation.cancelled()).await.is_ok();
        if is_cancelled && self.chaos.should_inject(Fault::CancelSlow) {
            sleep(Duration::from_secs(5) + self.chaos.random_duration(20.0)).await;
        }
        self.check_running_job(index).await;
        let now = self.now();
        if let Some(job) = self.lock_state().jobs.get_mut(index) {
            (job.ended_at, job.is_cancelled) = (Some(now), is_cancelled);
        }
        if sends_event && !is_event_early {
            let (dropped, repeated) = (Fault::JobEventDropped, Fault::JobEventRepeated);
            for delay in self.generate_delivery_delays(dropped, repeated, Fault::JobEventLate) {
                tokio::spawn(self.clone().deliver_job_event(job.id.clone(), delay));
            }
        }
    }

    /// Invokes the scheduler with the event after `delay`.
    pub async fn deliver_job_event(self, event_id: String, delay: Duration) {
        sleep(delay).await;
        self.invoke_with_retries(|| async { self.build_scheduler().handle_job_event(&event_id).await }).await;
    }
}
