//! The Fargate runtime. A launcher function receives each message and starts an ECS task for it. The worker in that
//! task claims the attempt, like any other worker. The steps of AWS jobs and S3 waits go to the poller instead.

mod definition;
mod launcher;
mod poller;

pub use launcher::Launcher;

use crate::create_aws_worker;
use anyhow::{Context, Result};
use spyhop_aws_backend::Settings;
use spyhop_aws_client::Aws;
use spyhop_executors::RuntimeKind;
use spyhop_executors::os::{get_hostname, listen_for_stop_signals};
use spyhop_worker::{ExecutionLimits, parse_message};

/// The name of the worker's container in the group's task definition.
const WORKER_CONTAINER: &str = "worker";

/// The ECS task's entry point: runs one attempt, whose message is the blob at `key`.
pub async fn run_task(aws: &Aws, settings: &Settings, key: &str) -> Result<()> {
    let mut wait_for_stop_signal = listen_for_stop_signals()?;
    let worker =
        create_aws_worker(aws, settings, RuntimeKind::Fargate, format!("fargate:{}", get_hostname()))?;
    let body = worker.blobs.get(key).await?.with_context(|| format!("the message `{key}` is missing"))?;
    let limits = ExecutionLimits::default();
    let mut handling =
        std::pin::pin!(worker.handle_message(parse_message(&body, settings.group()?)?, limits.clone()));
    tokio::select! {
        result = &mut handling => return result,
        () = wait_for_stop_signal() => limits.shutdown.cancel(),
    }
    handling.await
}
