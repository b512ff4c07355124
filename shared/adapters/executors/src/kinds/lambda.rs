//! `lambda`: invokes the user's function once, and waits for its response.

use crate::task::Task;
use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};
use spyhop_aws_client::{Aws, Service, encode_path_segment, retry_while_throttled};
use spyhop_task_kinds::kinds::lambda::Fields;
use std::time::Duration;

/// How long to wait for the function's response. It is longer than any function may run.
const INVOKE_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
/// Error codes for a function that is being created, updated or reactivated. The function has not run, so a retry is
/// safe.
const NOT_READY_CODES: [&str; 3] =
    ["ResourceNotReadyException", "ResourceConflictException", "SnapStartNotReadyException"];

pub async fn run(task: &Task<'_>) -> Result<()> {
    let Fields { function, payload } = task.parse_fields()?;
    let error_context = || format!("could not call the function `{function}`");
    let aws = task.resources.aws.get_or_try_init(Aws::load).await.with_context(error_context)?;
    let region = function.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)).unwrap_or(aws.region());
    let client = aws.signed_client().without_retries().with_timeout(INVOKE_TIMEOUT).with_region(region);
    let path = format!("/2015-03-31/functions/{}/invocations", encode_path_segment(&function));
    let payload = payload.unwrap_or_else(|| json!({})).to_string();
    let headers = [("x-amz-log-type", "Tail")];
    let invoke = || client.call_rest(Service::LAMBDA, Method::POST, &path, &headers, payload.clone().into());
    let response = retry_while_throttled(&NOT_READY_CODES, invoke).await.with_context(error_context)?;
    let encoded_log = response.headers().get("x-amz-log-result");
    if let Some(Ok(log)) = encoded_log.map(|log| BASE64_STANDARD.decode(log)) {
        task.log.write(&log).await;
    }
    task.set_response_output("response", str::from_utf8(response.body()).ok());
    if response.headers().contains_key("x-amz-function-error") {
        task.log_excerpt(&String::from_utf8_lossy(response.body()), 8192).await;
        let error: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let parts =
            Vec::from_iter(["errorType", "errorMessage"].iter().filter_map(|name| error[name].as_str()));
        bail!("got an error from the function `{function}`: {}", parts.join(": "));
    }
    Ok(())
}
