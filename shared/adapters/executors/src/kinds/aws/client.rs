//! Calls a job's service, and classifies its errors.

use super::api::JobApi;
use serde_json::Value;
use spyhop_aws_client::{NotSent, ServiceError, SignedClient, encode_path_segment};
use spyhop_worker::JobError;

/// Parts of the error codes or messages by which the services report an unknown id.
const NOT_FOUND_ERRORS: &[&str] =
    &["NotFound", "DoesNotExist", "not found", "does not exist", "Could not find", "is not valid"];
const CREDENTIAL_ERRORS: &[&str] =
    &["ExpiredToken", "InvalidClientTokenId", "InvalidSignature", "RequestExpired", "UnrecognizedClient"];
/// Parts of the error codes that leave a request's effect unknown, although their HTTP status may be 400.
const SERVER_ERRORS: &[&str] = &["Internal", "ServerException", "Timeout"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// IAM does not allow the action.
    Denied,
    /// The credentials are missing, expired or invalid.
    Credentials,
    /// The request had no effect, and may succeed later.
    Transient,
    /// A job with the request's name exists.
    Duplicate,
    /// The job, or another resource that the request names, does not exist.
    NotFound,
    /// The service rejected the request for any other reason.
    Invalid,
    /// The request may have had its effect.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: ErrorKind,
    pub message: String,
}

impl CallError {
    /// Classifies a service's error response to `action`.
    pub fn from_response(api: &JobApi, action: &str, error: &ServiceError) -> Self {
        let iam_action = format!("{}:{action}", api.service.name);
        let has_code = |parts: &[&str]| parts.iter().any(|part| error.code.contains(part));
        let has_text =
            |parts: &[&str]| has_code(parts) || parts.iter().any(|part| error.message.contains(part));
        // The denied action may be another one that the request needs, such as `iam:PassRole`.
        let denied_action = error.message.split_once("not authorized to perform").and_then(|(_, rest)| {
            rest.trim_start_matches(':').split_whitespace().next().filter(|word| word.contains(':'))
        });
        if error.code.starts_with("AccessDenied") || denied_action.is_some() {
            let denied_action = denied_action.unwrap_or(&iam_action);
            let message = format!("the worker's IAM identity is not allowed `{denied_action}`: {error}");
            return Self { kind: ErrorKind::Denied, message };
        }
        let is_start = action == api.start.action;
        // With no instance in use, SageMaker's quota is too low for this job alone, so waiting for other jobs cannot
        // help.
        let is_quota_too_low = error.message.contains("current utilization of 0 ");
        let kind = if error.is_throttling() {
            ErrorKind::Transient
        } else if error.status >= 500 || error.status == 408 || has_code(SERVER_ERRORS) {
            ErrorKind::Unknown
        } else if has_code(CREDENTIAL_ERRORS) {
            ErrorKind::Credentials
        } else if is_start && has_text(api.start.duplicate_errors) {
            ErrorKind::Duplicate
        } else if is_start && has_text(api.start.limit_errors) && !is_quota_too_low {
            ErrorKind::Transient
        } else if has_text(NOT_FOUND_ERRORS) {
            ErrorKind::NotFound
        } else {
            ErrorKind::Invalid
        };
        Self { kind, message: format!("{iam_action}: {error}") }
    }

    /// `operation` completes "could not …". Bad credentials are not fatal, because they may be renewed while the job
    /// runs.
    pub fn to_job_error(&self, operation: &str) -> JobError {
        let reason = format!("could not {operation}: {}", self.message);
        match self.kind {
            ErrorKind::Transient | ErrorKind::Credentials => JobError::Throttled(reason),
            ErrorKind::Unknown => JobError::Unknown(reason),
            ErrorKind::Denied | ErrorKind::Duplicate | ErrorKind::NotFound | ErrorKind::Invalid => {
                JobError::Rejected(reason)
            }
        }
    }
}

pub struct JobClient {
    pub api: &'static JobApi,
    pub signed: SignedClient,
}

impl JobClient {
    /// Sends at most one start request that can take effect. Even an idempotent one is not retried here, because a
    /// retry's error would hide that an earlier try may have started the job.
    pub async fn call_action(&self, action: &str, mut input: Value) -> Result<Value, CallError> {
        let api = self.api;
        let client =
            if action == api.start.action { self.signed.without_retries() } else { self.signed.clone() };
        let result = match api.routes.iter().find(|(name, ..)| *name == action) {
            Some((_, method, template)) => {
                let path = expand_path(template, &mut input);
                client.call_rest_json(api.service, method.clone(), &path, &input).await
            }
            None => client.call_json(api.service, action, &input).await,
        };
        result.map_err(|error| {
            let kind = match (error.downcast_ref::<ServiceError>(), error.downcast_ref::<NotSent>()) {
                (Some(response), _) => return CallError::from_response(api, action, response),
                (_, Some(NotSent::Credentials(_))) => ErrorKind::Credentials,
                (_, Some(NotSent::Connection(_))) => ErrorKind::Transient,
                (None, None) => ErrorKind::Unknown,
            };
            CallError { kind, message: format!("{error:#}") }
        })
    }

    /// Passes each page of the response to `visit_page`, until that returns `Some`.
    pub async fn visit_pages<T>(
        &self,
        action: &str,
        mut input: Value,
        page_token: &str,
        mut visit_page: impl FnMut(&Value) -> Option<T>,
    ) -> Result<Option<T>, CallError> {
        loop {
            let page = self.call_action(action, input.clone()).await?;
            match (visit_page(&page), page[page_token].as_str()) {
                (None, Some(token)) if !token.is_empty() => input[page_token] = token.into(),
                (result, _) => return Ok(result),
            }
        }
    }
}

/// Moves each field that `template` names from `input` into the path.
fn expand_path(template: &str, input: &mut Value) -> String {
    let expand_segment = |segment: &str| {
        let Some(name) = segment.strip_circumfix('{', '}') else { return segment.to_owned() };
        let value = input.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default();
        encode_path_segment(value.as_str().unwrap_or_default())
    };
    Vec::from_iter(template.split('/').map(expand_segment)).join("/")
}

#[cfg(test)]
mod tests {
    use super::super::{emr, glue, sagemaker};
    use super::{ErrorKind::*, *};

    #[test]
    fn start_errors_are_classified_by_their_effect() {
        let cases = [
            (&glue::API, 400, "ThrottlingException", "Rate exceeded", Transient),
            (&glue::API, 400, "ConcurrentRunsExceededException", "", Transient),
            (&glue::API, 400, "OperationTimeoutException", "", Unknown),
            (&glue::API, 400, "InternalServiceException", "", Unknown),
            (&glue::API, 503, "Unknown", "", Unknown),
            (&glue::API, 400, "InvalidInputException", "Timeout must be positive", Invalid),
            (&glue::API, 400, "ExpiredTokenException", "", Credentials),
            (
                &emr::STEP_API,
                400,
                "ValidationException",
                "Maximum number of active steps exceeded",
                Transient,
            ),
            (&sagemaker::TRAINING_API, 400, "ResourceInUse", "", Duplicate),
            (
                &sagemaker::TRAINING_API,
                400,
                "ResourceLimitExceeded",
                "current utilization of 2 Instances",
                Transient,
            ),
            (
                &sagemaker::TRAINING_API,
                400,
                "ResourceLimitExceeded",
                "current utilization of 0 Instances",
                Invalid,
            ),
        ];
        for (api, status, code, message, expected) in cases {
            let error = ServiceError { status, code: code.into(), message: message.into() };
            assert_eq!(CallError::from_response(api, api.start.action, &error).kind, expected, "{error}");
        }
    }

    #[test]
    fn a_denial_names_the_action_that_aws_reports() {
        let message = "User: u is not authorized to perform: iam:PassRole on resource: r";
        let error = ServiceError { status: 400, code: "ValidationException".into(), message: message.into() };
        assert_eq!(
            CallError::from_response(&emr::SERVERLESS_API, "StartJobRun", &error).message,
            format!("the worker's IAM identity is not allowed `iam:PassRole`: {error}")
        );
    }
}
