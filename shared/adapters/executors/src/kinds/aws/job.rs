//! [`AwsJob`]: the [`JobService`] of every AWS kind.

use super::api::{ConsolePage, JobIdentity, JobKind, get_items, get_text, join_reasons};
use super::client::{CallError, ErrorKind, JobClient};
use super::request::{merge_request, remove_empty_fields};
use crate::task::Task;
use anyhow::Context;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use spyhop_aws_client::{Aws, ServiceError, get_console_domain};
use spyhop_primitives::Time;
use spyhop_worker::{JobError, JobPhase, JobService, JobStatus};
use spyhop_worker_protocol::{ExternalJob, JobEvent};
use std::time::Duration;

/// The output that holds the job's id.
const ID_OUTPUT: &str = "job_id";
/// The key in [`ExternalJob::handle`] of the time at which the job's id became known.
const RECORDED_AT: &str = "recorded_at";
/// How long an eventually consistent service may report a new job as not found.
const CONSISTENCY_TIMEOUT: Duration = Duration::from_mins(5);
/// How long before the attempt's start `find` searches for its job. AWS rejects a request with more clock skew.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(15);

pub struct AwsJob<'a> {
    pub task: &'a Task<'a>,
    kind: &'a dyn JobKind,
    client: JobClient,
    region: String,
    /// Whether `region` is the worker's own. If not, the job's EventBridge events cannot reach the stack.
    is_in_worker_region: bool,
    /// The response to the last status request.
    description: Mutex<Value>,
}

impl<'a> AwsJob<'a> {
    pub async fn new(task: &'a Task<'a>, kind: &'a dyn JobKind) -> anyhow::Result<Self> {
        let aws = task.resources.aws.get_or_try_init(Aws::load).await.context("cannot call AWS")?;
        let arn_region =
            kind.get_resource().and_then(|resource| resource.strip_prefix("arn:")?.split(':').nth(2));
        let region =
            task.job.settings.get("region").and_then(Value::as_str).or(arn_region).unwrap_or(aws.region());
        let client = JobClient { api: kind.get_api(), signed: aws.signed_client().with_region(region) };
        let is_in_worker_region = region == aws.region();
        Ok(Self {
            task,
            kind,
            client,
            region: region.into(),
            is_in_worker_region,
            description: Mutex::default(),
        })
    }

    fn build_identity(&self, token: &str) -> JobIdentity {
        JobIdentity::new(token, &self.task.message.instance.to_string())
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, String> {
        let job = &self.task.job;
        // The parser could not validate the settings that were templates.
        let validation = job.kind.get_descriptor().map_or(Ok(()), |descriptor| (descriptor.validate)(job));
        let mut input = validation
            .and_then(|()| self.kind.build_start_input(identity))
            .map_err(|error| error.to_string())?;
        remove_empty_fields(&mut input);
        if let Some(request) = job.settings.get("request").filter(|request| !request.is_null()) {
            merge_request(&mut input, request, "request")?;
        }
        Ok(input)
    }

    async fn send_start(&self, input: Value, identity: &JobIdentity) -> Result<String, CallError> {
        let api = self.client.api;
        let response = match self.client.call_action(api.start.action, input).await {
            Err(error) if error.kind == ErrorKind::Duplicate => return Ok(self.kind.derive_id(identity)),
            response => response?,
        };
        let Some(id_path) = api.start.id_path else { return Ok(self.kind.derive_id(identity)) };
        if let Some(id) = get_text(&response, id_path) {
            return Ok(id.into());
        }
        let message = join_reasons(&response, api.start.failure_paths);
        if message.is_empty() {
            return Err(CallError { kind: ErrorKind::Unknown, message: "the response has no id".into() });
        }
        let failure = ServiceError { status: 200, code: "Failure".into(), message };
        Err(CallError::from_response(api, api.start.action, &failure))
    }

    /// Converts an error of the start request. Bad credentials are fatal here, since no job depends on them yet.
    pub fn convert_start_error(&self, mut error: CallError) -> JobError {
        if error.kind == ErrorKind::Credentials {
            error.kind = ErrorKind::Invalid;
        }
        error.to_job_error(&format!("start its {}", self.client.api.label))
    }

    pub fn convert_search_error(&self, error: &CallError) -> JobError {
        error.to_job_error(&format!("search for its {}", self.client.api.label))
    }

    pub fn build_job(&self, id: String) -> ExternalJob {
        let (api, region) = (self.client.api, &self.region);
        let ConsolePage { path, fragment } = self.kind.build_console_page(&id);
        let fragment = fragment.map(|fragment| format!("#{fragment}")).unwrap_or_default();
        ExternalJob {
            label: api.label.into(),
            url: Some(format!(
                "https://{region}.{}/{path}?region={region}{fragment}",
                get_console_domain(region)
            )),
            event_id: self.is_in_worker_region.then(|| JobEvent::build_event_id(api.event_type, &id)),
            handle: [(RECORDED_AT.into(), self.task.context.clock.now().to_rfc3339())].into(),
            id,
            ..ExternalJob::default()
        }
    }

    pub async fn fetch_description(&self, id: &str) -> Result<Value, CallError> {
        self.client.call_action(self.client.api.status.action, self.kind.build_status_input(id)).await
    }

    /// Checks `job` by passing its description to `parse_status`, which returns `None` if that has no such job.
    pub async fn check_with(
        &self,
        job: &ExternalJob,
        parse_status: impl FnOnce(&Value) -> Option<JobStatus>,
    ) -> Result<JobStatus, JobError> {
        let convert_error = |error: CallError| error.to_job_error(&format!("check {job}"));
        let description = match self.fetch_description(&job.id).await {
            Err(error) if error.kind == ErrorKind::NotFound => Value::Null,
            description => description.map_err(convert_error)?,
        };
        let Some(mut status) = parse_status(&description) else { return self.classify_missing_job(job) };
        if status.phase == JobPhase::Succeeded {
            status.phase =
                self.kind.confirm_success(&self.client, &description).await.map_err(convert_error)?;
        }
        *self.description.lock() = description;
        Ok(status)
    }

    fn classify_missing_job(&self, job: &ExternalJob) -> Result<JobStatus, JobError> {
        let recorded_at = job.handle.get(RECORDED_AT).and_then(|time| time.parse::<Time>().ok());
        if recorded_at.is_some_and(|time| self.task.context.clock.now() - CONSISTENCY_TIMEOUT < time) {
            return Err(JobError::Throttled(format!("could not find {job} yet")));
        }
        let phase = JobPhase::Failed("AWS has no record of it, so its result is unknown".into());
        Ok(JobStatus { state: "NOT_FOUND".into(), phase })
    }
}

#[async_trait]
impl JobService for AwsJob<'_> {
    fn is_start_idempotent(&self) -> bool {
        self.client.api.search.is_none()
    }

    async fn start(&self, token: &str) -> Result<ExternalJob, JobError> {
        let identity = self.build_identity(token);
        let input = self
            .build_start_input(&identity)
            .map_err(|cause| JobError::Rejected(format!("cannot run: {cause}")))?;
        let id = self.send_start(input, &identity).await.map_err(|error| self.convert_start_error(error))?;
        Ok(self.build_job(id))
    }

    async fn find(&self, token: &str) -> Result<Option<ExternalJob>, JobError> {
        let Some(search) = &self.client.api.search else { return Ok(None) };
        let identity = self.build_identity(token);
        let earliest_time = (self.task.context.started_at - MAX_CLOCK_SKEW).timestamp() as f64;
        let is_too_old = |item: &Value| {
            search
                .time_path
                .and_then(|path| item.pointer(path)?.as_f64())
                .is_some_and(|time| time < earliest_time)
        };
        let search_page = |page: &Value| {
            let items = get_items(page, search.list_path);
            let item = items.iter().find(|item| get_text(item, search.marker_path) == Some(&identity.name));
            let id = item.and_then(|item| get_text(item, search.id_path)).map(str::to_owned);
            (id.is_some() || items.last().is_some_and(is_too_old)).then_some(id)
        };
        let input = self.kind.build_search_input(&identity);
        let result = self.client.visit_pages(search.action, input, search.page_token, search_page).await;
        Ok(result.map_err(|error| self.convert_search_error(&error))?.flatten().map(|id| self.build_job(id)))
    }

    async fn check(&self, job: &ExternalJob) -> Result<JobStatus, JobError> {
        self.check_with(job, |description| self.client.api.status.parse_status(description)).await
    }

    /// Only a denial is final: services also refuse to cancel a job that is starting or already stopping.
    async fn cancel(&self, job: &ExternalJob) -> Result<(), JobError> {
        let api = &self.client.api.cancel;
        if api.stopping_states.contains(&job.state.as_str()) {
            return Ok(());
        }
        let result = self.client.call_action(api.action, self.kind.build_cancel_input(&job.id)).await;
        let error = match result.map(|response| join_reasons(&response, api.failure_paths)) {
            Ok(message) if message.is_empty() => return Ok(()),
            Err(error) if error.kind == ErrorKind::Denied => error,
            Ok(message) | Err(CallError { message, .. }) => CallError { kind: ErrorKind::Transient, message },
        };
        Err(error.to_job_error(&format!("cancel {job}")))
    }

    async fn collect_outputs(&self, job: &ExternalJob) -> Result<(), JobError> {
        let description = self.description.lock().take();
        let result = self.kind.store_outputs(self.task, &self.client, &description).await;
        result.map_err(|error| match error.downcast_ref::<CallError>() {
            Some(error) => error.to_job_error(&format!("read the result of {job}")),
            None => JobError::Rejected(format!("{error:#}")),
        })?;
        let mut outputs = self.task.outputs.lock();
        if outputs.has_capacity(ID_OUTPUT, &job.id) {
            outputs.values.entry(ID_OUTPUT.into()).or_insert_with(|| job.id.clone());
        }
        Ok(())
    }
}
