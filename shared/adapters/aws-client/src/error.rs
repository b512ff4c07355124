//! Parses and classifies the errors of AWS requests.

use anyhow::{Error, anyhow};
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use bytes::Bytes;
use serde_json::Value;

/// An error response from an AWS service.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({code}, HTTP {status})")]
pub struct ServiceError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

/// Why a request never reached AWS. Each variant holds the whole message.
#[derive(Debug, thiserror::Error)]
pub enum NotSent {
    /// No usable credentials could be loaded.
    #[error("{0}")]
    Credentials(String),
    /// The connection could not be opened. Reported only by [`crate::SignedClient::without_retries`].
    #[error("{0}")]
    Connection(String),
}

impl ServiceError {
    /// Parses the error response of a JSON, REST or query service.
    pub(crate) fn from_response(response: &http::Response<Bytes>) -> Self {
        let text = String::from_utf8_lossy(response.body());
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let get_field = |json_names: [&str; 2], xml_name| {
            let value = json_names.iter().find_map(|name| json[name].as_str());
            value.map(str::to_owned).or_else(|| extract_xml_text(&text, xml_name))
        };
        let header = response.headers().get("x-amzn-errortype").and_then(|value| value.to_str().ok());
        let code = header.map(str::to_owned).or_else(|| get_field(["__type", "code"], "Code"));
        // A code may come as `namespace#Code:address`.
        let code = code.as_deref().and_then(|code| code.split(':').next()?.rsplit('#').next());
        let message = get_field(["message", "Message"], "Message");
        let message = message.unwrap_or_else(|| text.chars().take(300).collect());
        Self { status: response.status().as_u16(), code: code.unwrap_or("Unknown").into(), message }
    }

    /// Whether the service throttled the request without executing it, so that a retry is safe.
    pub fn is_throttling(&self) -> bool {
        // ECS passes EC2's throttling on as an InvalidParameterException.
        let message = self.message.to_lowercase();
        let is_rate_limited = message.contains("rate exceeded") || message.contains("errorcode: throttling");
        self.status == 429
            || (self.status == 400 && is_rate_limited)
            || self.code.contains("Throttl")
            || matches!(&*self.code, "RequestLimitExceeded" | "TooManyRequestsException" | "TooManyUpdates")
    }
}

/// The service's code for an error, such as `ParameterNotFound`.
pub fn get_error_code(error: &Error) -> Option<&str> {
    error.downcast_ref::<ServiceError>().map(|service_error| &*service_error.code)
}

/// Converts a `ServiceError` with `code` to `Ok(None)`.
pub fn ignore_error_code<T>(code: &str, result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if get_error_code(&error) == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

/// Converts an SDK error to a one-line error. A service's response becomes a [`ServiceError`], which [`get_error_code`]
/// recognizes.
pub fn convert_sdk_error<E>(error: SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    match &error {
        SdkError::ServiceError(reply) => Error::new(ServiceError {
            status: reply.raw().status().as_u16(),
            code: reply.err().code().unwrap_or("Unknown").into(),
            message: reply.err().message().unwrap_or("the request was rejected").into(),
        }),
        SdkError::TimeoutError(_) => anyhow!("the request to AWS timed out"),
        _ => to_transport_error(Error::new(error)),
    }
}

/// Describes a request that got no response by its root cause, because the outer errors only say "dispatch failure".
pub(crate) fn to_transport_error(error: Error) -> Error {
    let cause = error.root_cause();
    if !error.chain().any(|cause| cause.is::<CredentialsError>()) {
        let message = format!("cannot reach AWS: {cause}");
        let is_connect = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
        return if is_connect { NotSent::Connection(message).into() } else { anyhow!(message) };
    }
    Error::new(NotSent::Credentials(if cause.to_string().contains("credentials-login") {
        let command = "eval \"$(aws configure export-credentials --format env)\"";
        format!("spyhop cannot read a session of `aws login`: run `{command}` first")
    } else {
        format!("no usable AWS credentials ({cause}): set AWS_PROFILE, or sign in with the AWS CLI")
    }))
}

/// Returns the unescaped text of the first `element` in a query service's response. Text with an invalid
/// entity is returned unchanged.
pub fn extract_xml_text(xml: &str, element: &str) -> Option<String> {
    let (_, rest) = xml.split_once(&format!("<{element}>"))?;
    let (text, _) = rest.split_once(&format!("</{element}>"))?;
    Some(quick_xml::escape::unescape(text).unwrap_or(text.into()).into_owned())
}
