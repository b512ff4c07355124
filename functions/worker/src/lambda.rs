//! The worker's `main`: a Lambda worker, a Fargate group's launcher, or the entry point of a Fargate task.

use crate::fargate::{self, Launcher};
use crate::{create_aws_worker, temp_cleaner::TempCleaner};
use anyhow::{Result, anyhow, ensure};
use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use lambda_runtime::{LambdaEvent, service_fn};
use spyhop_aws_backend::Settings;
use spyhop_aws_client::Aws;
use spyhop_executors::RuntimeKind;
use spyhop_table::LAMBDA_WORKER_PREFIX;
use spyhop_worker::{ExecutionLimits, Worker, parse_message};
use std::time::{Duration, Instant, SystemTime};

/// Messages of a batch that have not started within this time return to the queue, so that each task gets nearly
/// the function's whole timeout.
const BATCH_TIMEOUT: Duration = Duration::from_secs(5);

pub fn main() -> Result<()> {
    spyhop_executors::supervise_if_requested();
    spyhop_aws_backend::init_logging();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let settings = Settings::from_env()?;
        let aws = Aws::load().await?;
        if let Some(key) = settings.get("Message") {
            return fargate::run_task(&aws, &settings, key).await;
        }
        ensure!(
            std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some(),
            "this program runs on Lambda or Fargate; on your own machines run `spyhop worker --group NAME`"
        );
        let handler = &LambdaHandler {
            worker: create_aws_worker(&aws, &settings, RuntimeKind::Lambda, String::new())?,
            group: settings.group()?.into(),
            launcher: Launcher::new(&aws, &settings)?,
            temp_cleaner: TempCleaner::from_snapshot(),
        };
        let handle = |event| async move { Ok::<_, lambda_runtime::Error>(handler.handle_batch(event).await) };
        lambda_runtime::run(service_fn(handle)).await.map_err(|error| anyhow!(error))
    })
}

struct LambdaHandler {
    worker: Worker,
    group: String,
    /// Set for a Fargate group, whose messages go to the launcher instead of running in this function.
    launcher: Option<Launcher>,
    temp_cleaner: Option<TempCleaner>,
}

impl LambdaHandler {
    /// Reports only unprocessed messages in `batchItemFailures`. A task that ran and failed is not one of them.
    async fn handle_batch(&self, event: LambdaEvent<SqsEvent>) -> SqsBatchResponse {
        let (started_at, deadline) = (Instant::now(), event.context.deadline());
        let name = format!("{LAMBDA_WORKER_PREFIX}{}", event.context.request_id);
        let worker = Worker { name, ..self.worker.clone() };
        let mut response = SqsBatchResponse::default();
        for record in event.payload.records {
            let time_limit = deadline.duration_since(SystemTime::now()).unwrap_or_default();
            let body = record.body.unwrap_or_default();
            if started_at.elapsed() > BATCH_TIMEOUT || !self.process_message(&worker, &body, time_limit).await
            {
                response.add_failure(record.message_id.unwrap_or_default());
            }
        }
        response
    }

    /// Returns false if the message must be redelivered.
    async fn process_message(&self, worker: &Worker, body: &str, time_limit: Duration) -> bool {
        let parsed = parse_message(body.as_bytes(), &self.group);
        let Ok(message) = parsed.inspect_err(|cause| tracing::error!("{cause:#}")) else { return false };
        let (run, task, attempt) = (message.run.clone(), message.instance.clone(), message.attempt);
        // Cleans before the attempt rather than after, because Lambda keeps `/tmp` when it kills a function.
        if let Some(temp_cleaner) = &self.temp_cleaner {
            temp_cleaner.remove_new_entries();
        }
        let limits = ExecutionLimits { time_limit: Some(time_limit), ..ExecutionLimits::default() };
        let result = match &self.launcher {
            Some(launcher) => launcher.launch_task(worker, message, time_limit).await,
            None => worker.handle_message(message, limits).await,
        };
        if let Err(cause) = &result {
            tracing::warn!(%run, %task, attempt, "the message will be redelivered: {cause:#}");
        }
        result.is_ok()
    }
}
