//! Serves the AWS SDK's DynamoDB requests from `dynoxide`, in process.

use aws_sdk_dynamodb::{
    Client, Config,
    config::{
        BehaviorVersion, Credentials, IdentityCache, Region, StalledStreamProtectionConfig,
        retry::RetryConfig, timeout::TimeoutConfig,
    },
};
use aws_smithy_runtime_api::{
    client::{
        http::{HttpConnector, SharedHttpConnector, http_client_fn},
        orchestrator::{HttpRequest, HttpResponse},
    },
    http::StatusCode,
};
use dynoxide::{Database, DynoxideError};
use serde::{Serialize, de::DeserializeOwned};

/// Returns the operation name and the JSON body of an SDK request.
pub fn parse_request(request: &HttpRequest) -> (&str, &[u8]) {
    let target = request.headers().get("x-amz-target").unwrap_or_default();
    (target.rsplit('.').next().unwrap_or_default(), request.body().bytes().unwrap_or_default())
}

/// Executes one request, and returns the response's HTTP status and body.
pub fn execute_operation(database: &Database, operation: &str, body: &[u8]) -> (u16, Vec<u8>) {
    match operation {
        "GetItem" => execute_json(body, |request| database.get_item(request)),
        "BatchGetItem" => execute_json(body, |request| database.batch_get_item(request)),
        "Query" => execute_json(body, |request| database.query(request)),
        "Scan" => execute_json(body, |request| database.scan(request)),
        "PutItem" => execute_json(body, |request| database.put_item(request)),
        "UpdateItem" => execute_json(body, |request| database.update_item(request)),
        "DeleteItem" => execute_json(body, |request| database.delete_item(request)),
        "TransactWriteItems" => execute_json(body, |request| database.transact_write_items(request)),
        other => encode_error(&DynoxideError::ValidationException(format!("spyhop does not use {other}"))),
    }
}

fn execute_json<In: DeserializeOwned, Out: Serialize>(
    body: &[u8],
    action: impl FnOnce(In) -> dynoxide::Result<Out>,
) -> (u16, Vec<u8>) {
    let request =
        serde_json::from_slice(body).map_err(|error| DynoxideError::ValidationException(error.to_string()));
    match request.and_then(action) {
        Ok(reply) => (200, serde_json::to_vec(&reply).expect("a response has only string map keys")),
        Err(error) => encode_error(&error),
    }
}

/// Returns the HTTP status and body for `error`.
fn encode_error(error: &DynoxideError) -> (u16, Vec<u8>) {
    (error.status_code(), error.to_json().into_bytes())
}

pub fn build_response((status, body): (u16, Vec<u8>)) -> HttpResponse {
    HttpResponse::new(StatusCode::try_from(status).expect("the HTTP status code is valid"), body.into())
}

/// An SDK client whose requests go to `connector` and never to a network.
pub fn build_client(connector: impl HttpConnector + 'static, retry: RetryConfig) -> Client {
    let connector = SharedHttpConnector::new(connector);
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("embedded"))
        .endpoint_url("http://embedded.invalid")
        .credentials_provider(Credentials::new("embedded", "embedded", None, None, "embedded"))
        .identity_cache(IdentityCache::no_cache())
        .retry_config(retry)
        .timeout_config(TimeoutConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .http_client(http_client_fn(move |_, _| connector.clone()));
    Client::from_conf(config.build())
}
