//! Invokes a Fargate group's poller: a Lambda worker with the group's role, which runs the steps that only call AWS.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spyhop_aws_client::{Service, SignedClient, encode_path_segment};
use spyhop_task_kinds::{Job, TaskKind};
use spyhop_worker_protocol::Message;
use std::time::Duration;

/// Whether the steps of `job` run none of the user's code, and so need neither the group's image nor its network.
pub fn accepts_job(job: &Job) -> bool {
    job.is_aws_job() || job.kind == TaskKind::S3Wait
}

/// Invokes `function` with `message` as an SQS batch of one, and waits for its step to end. An error means that
/// `message` should be redelivered. A repeated invocation is safe, because only one can claim the step.
pub async fn run_step(
    aws: &SignedClient,
    function: &str,
    message: &Message,
    timeout: Duration,
) -> Result<()> {
    let event = json!({"Records": [{"messageId": "step", "body": serde_json::to_string(message)?}]});
    let path = format!("/2015-03-31/functions/{}/invocations", encode_path_segment(function));
    let client = aws.with_timeout(timeout);
    let response =
        client.call_rest(Service::LAMBDA, "POST".parse()?, &path, &[], event.to_string().into()).await;
    let body = response.with_context(|| format!("cannot invoke `{function}`"))?.into_body();
    // A function error has status 200, and a body without `batchItemFailures`.
    let output: Value = serde_json::from_slice(&body).unwrap_or_default();
    ensure!(
        output["batchItemFailures"].as_array().is_some_and(Vec::is_empty),
        "`{function}` did not process the message: {:.300}",
        String::from_utf8_lossy(&body)
    );
    Ok(())
}
