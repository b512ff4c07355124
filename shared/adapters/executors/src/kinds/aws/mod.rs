//! The kinds that run a job in an AWS service. [`job::AwsJob`] runs them all, from each kind's [`api::JobApi`] and
//! [`api::JobKind`].

mod api;
mod athena;
mod batch;
mod client;
mod ecs;
mod emr;
mod glue;
mod glue_crawler;
mod job;
#[cfg(test)]
mod model_tests;
mod redshift;
mod request;
mod result_set;
mod sagemaker;
mod step_functions;

pub use glue_crawler::run_crawler;

use crate::task::Task;
use anyhow::Result;
use serde::de::DeserializeOwned;

/// Runs one step of a task whose fields are a `Kind`.
pub async fn run<Kind: api::JobKind + DeserializeOwned>(task: &Task<'_>) -> Result<()> {
    let kind: Kind = task.parse_fields()?;
    task.advance_job(&job::AwsJob::new(task, &kind).await?).await
}
