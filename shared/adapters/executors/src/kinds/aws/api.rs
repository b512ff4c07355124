//! What differs between the services: [`JobApi`] has the actions and response paths, and [`JobKind`] builds the
//! requests from a task's fields. Every `…_path` is a JSON pointer into a response.

use super::client::{CallError, JobClient};
use crate::task::Task;
use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value;
use spyhop_aws_client::Service;
use spyhop_task_kinds::ValidationError;
use spyhop_worker::{JobPhase, JobStatus};

/// The reason given to a service that records why a job was cancelled.
pub const CANCEL_REASON: &str = "Cancelled by spyhop";

pub struct JobApi {
    pub service: Service,
    /// A REST JSON service's action, method and path. `{name}` in a path is that field of the input.
    pub routes: &'static [(&'static str, Method, &'static str)],
    /// The service's term for a job.
    pub label: &'static str,
    /// The `detail-type` of the event that reports a job's end.
    pub event_type: &'static str,
    pub start: StartApi,
    /// Finds a job by the field that holds [`JobIdentity::name`]. `None` if the start request is idempotent.
    pub search: Option<SearchApi>,
    pub status: StatusApi,
    pub cancel: CancelApi,
}

pub struct StartApi {
    pub action: &'static str,
    /// The path of the new job's id. `None` if the id comes from [`JobKind::derive_id`].
    pub id_path: Option<&'static str>,
    /// The paths of the reason in an HTTP 200 response that started no job.
    pub failure_paths: &'static [&'static str],
    /// Parts of the error codes or messages that report a limit on concurrent jobs.
    pub limit_errors: &'static [&'static str],
    /// Parts of the error codes or messages that report an existing job with this name.
    pub duplicate_errors: &'static [&'static str],
}

impl StartApi {
    pub const fn new(action: &'static str, id_path: Option<&'static str>) -> Self {
        Self { action, id_path, failure_paths: &[], limit_errors: &[], duplicate_errors: &[] }
    }
}

pub struct SearchApi {
    pub action: &'static str,
    /// The pagination token's name, in both the request and the response.
    pub page_token: &'static str,
    pub list_path: &'static str,
    /// This path and the following ones are relative to an element of the list.
    pub id_path: &'static str,
    /// The field that holds the job's [`JobIdentity::name`].
    pub marker_path: &'static str,
    /// The creation time in Unix seconds, by which the list is sorted, newest first. `None` if the request filters by
    /// the marker.
    pub time_path: Option<&'static str>,
}

pub struct StatusApi {
    pub action: &'static str,
    pub state_path: &'static str,
    pub success_state: &'static str,
    /// The other terminal states. A job in any other state is running.
    pub failure_states: &'static [&'static str],
    /// The paths of the parts of a failed job's reason.
    pub reason_paths: &'static [&'static str],
}

impl StatusApi {
    /// `description` is the response to `action`. Returns `None` if the response describes no job.
    pub fn parse_status(&self, description: &Value) -> Option<JobStatus> {
        let state = get_text(description, self.state_path)?;
        let phase = if state == self.success_state {
            JobPhase::Succeeded
        } else if self.failure_states.contains(&state) {
            JobPhase::Failed(join_reasons(description, self.reason_paths))
        } else {
            JobPhase::Running
        };
        Some(JobStatus { state: state.into(), phase })
    }
}

pub struct CancelApi {
    pub action: &'static str,
    /// The paths of the reason in an HTTP 200 response that cancelled nothing.
    pub failure_paths: &'static [&'static str],
    /// The states in which the job is already being cancelled.
    pub stopping_states: &'static [&'static str],
}

impl CancelApi {
    pub const fn new(action: &'static str, stopping_states: &'static [&'static str]) -> Self {
        Self { action, failure_paths: &[], stopping_states }
    }
}

/// Identifies an attempt's job. It is the same in every step.
pub struct JobIdentity {
    /// The idempotency token.
    pub token: String,
    /// `token` and the task's name, as at most 63 letters, digits and hyphens, which every service accepts.
    pub name: String,
}

impl JobIdentity {
    pub fn new(token: &str, task_name: &str) -> Self {
        let words = task_name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = Vec::from_iter([token].into_iter().chain(words)).join("-");
        name.truncate(63);
        Self { token: token.into(), name: name.trim_end_matches('-').into() }
    }
}

/// A page of the AWS console, without its host and query.
pub struct ConsolePage {
    pub path: String,
    pub fragment: Option<String>,
}

impl ConsolePage {
    /// A page of the single-page console `application`.
    pub fn new(application: &str, fragment: String) -> Self {
        Self { path: format!("{application}/home"), fragment: Some(fragment) }
    }
}

/// Implemented by each kind's fields.
#[async_trait]
pub trait JobKind: Send + Sync {
    fn get_api(&self) -> &'static JobApi;

    /// The field that names where the job runs, such as its queue or cluster, if that field may be an ARN. An ARN's
    /// region is the default for `region`.
    fn get_resource(&self) -> Option<&str> {
        None
    }

    /// Nulls, and empty lists and mappings, are removed from the result.
    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError>;

    /// Returns the job's id where the start request's response does not give it.
    fn derive_id(&self, identity: &JobIdentity) -> String {
        identity.name.clone()
    }

    /// Called only if the API has a `search`.
    fn build_search_input(&self, _identity: &JobIdentity) -> Value {
        Value::Null
    }

    fn build_status_input(&self, id: &str) -> Value;

    fn build_cancel_input(&self, id: &str) -> Value {
        self.build_status_input(id)
    }

    fn build_console_page(&self, id: &str) -> ConsolePage;

    /// Returns the final phase of a job that is in its API's `success_state`.
    async fn confirm_success(
        &self,
        _client: &JobClient,
        _description: &Value,
    ) -> Result<JobPhase, CallError> {
        Ok(JobPhase::Succeeded)
    }

    /// Stores the outputs other than the id. `description` is the response to the last status request.
    async fn store_outputs(
        &self,
        _task: &Task<'_>,
        _client: &JobClient,
        _description: &Value,
    ) -> anyhow::Result<()> {
        Ok(())
    }
}

pub fn get_text<'a>(value: &'a Value, path: &str) -> Option<&'a str> {
    value.pointer(path)?.as_str().filter(|text| !text.is_empty())
}

pub fn get_items<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    value.pointer(path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Joins the values at `paths`, without consecutive duplicates. A number is an exit code.
pub fn join_reasons(response: &Value, paths: &[&str]) -> String {
    let format_reason = |path: &&str| match response.pointer(path)? {
        Value::Number(code) => Some(format!("exit code {code}")),
        _ => get_text(response, path).map(|text| text.trim().to_owned()),
    };
    let mut reasons = Vec::from_iter(paths.iter().filter_map(format_reason));
    reasons.dedup();
    reasons.join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_name_is_valid_for_any_task_name() {
        assert_eq!(JobIdentity::new("token", "load_日本[3]").name, "token-load-3");
        assert_eq!(JobIdentity::new("token", "日本").name, "token");
        assert_eq!(JobIdentity::new(&"t".repeat(62), "load").name, "t".repeat(62));
    }
}
