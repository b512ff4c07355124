//! The worker's entry points on Lambda and Fargate.

mod fargate;
mod lambda;
mod temp_cleaner;

pub use lambda::main;

use anyhow::Result;
use spyhop_aws_backend::{S3Blobs, SdkClients, Settings, WorkerSecrets};
use spyhop_aws_client::Aws;
use spyhop_executors::{Executor, RuntimeKind};
use spyhop_ports::SystemClock;
use spyhop_primitives::Timing;
use spyhop_worker::Worker;
use std::sync::Arc;

fn create_aws_worker(aws: &Aws, settings: &Settings, runtime: RuntimeKind, name: String) -> Result<Worker> {
    let blobs = Arc::new(S3Blobs::new(aws, settings)?);
    let executor = Executor::new(blobs.clone(), Arc::new(WorkerSecrets::new(aws, settings)), runtime)
        .with_aws(aws.clone());
    let (table, clock) = (aws.open_table(settings)?, Arc::new(SystemClock));
    Ok(Worker { table, blobs, clock, timing: Timing::AWS, name, executor: Arc::new(executor) })
}
