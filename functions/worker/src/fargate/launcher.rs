//! Starts an ECS task for a message, and fails the attempt with ECS's reason if that task cannot start.

use super::{WORKER_CONTAINER, definition, poller};
use anyhow::{Error, Result, anyhow, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use spyhop_aws_backend::Settings;
use spyhop_aws_client::{Aws, Service, ServiceError, SignedClient, get_error_code};
use spyhop_executors::{Container, sidecar};
use spyhop_primitives::MESSAGE_FORMAT;
use spyhop_task_kinds::{TaskKind, get_secret_name};
use spyhop_worker::{AttemptContext, Execute, ExecutionLimits, ExecutionResult, ExecutionStatus, Worker};
use spyhop_worker_protocol::Message;
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

/// ECS's limit on the JSON of a task's overrides.
const MAX_OVERRIDE_CHARS: usize = 8192;
/// The time between DescribeTasks requests while an ECS task starts.
const POLL_INTERVAL: Duration = Duration::from_secs(3);

pub struct Launcher {
    aws: SignedClient,
    stack: String,
    cluster: String,
    /// The group's ECS task definition, as RunTask's `taskDefinition`.
    definition: String,
    /// The name of the group's poller function.
    poller: String,
    /// RunTask's `networkConfiguration`.
    network: Value,
}

type LaunchResult<T> = Result<T, LaunchError>;

/// Why an ECS task did not start.
enum LaunchError {
    /// The message should be redelivered.
    Transient(Error),
    /// Fails the attempt. The error message is phrased to follow the task's name.
    Permanent(Error),
}

impl From<Error> for LaunchError {
    /// Classifies an AWS error. A status below 500 is permanent, except for throttling or lack of capacity.
    fn from(error: Error) -> Self {
        let is_retryable = |error: &ServiceError| {
            error.status >= 500 || error.is_throttling() || is_capacity_error(&error.message)
        };
        if error.downcast_ref().is_none_or(is_retryable) {
            return Self::Transient(error);
        }
        Self::Permanent(error.context("could not start on Fargate"))
    }
}

/// Whether `reason` reports a transient capacity, quota or throttling error.
fn is_capacity_error(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    let phrases = [
        "capacity is unavailable",
        "reached the limit",
        "concurrent",
        "try again",
        "rate exceeded",
        "request limit exceeded",
        "throttlingexception",
    ];
    // IAM's denials also contain "resource:", though not at the start, and quote names that could contain any phrase.
    let is_denied = reason.contains("not authorized");
    !is_denied && (reason.starts_with("resource:") || phrases.iter().any(|phrase| reason.contains(phrase)))
}

/// An executor that runs nothing and fails its attempt with `reason`, for an ECS task that could not start.
struct FailingExecutor {
    reason: String,
}

#[async_trait]
impl Execute for FailingExecutor {
    async fn execute(&self, _: &Message, context: &AttemptContext) -> ExecutionResult {
        context.log.write(format!("[spyhop] The task {}\n", self.reason).as_bytes()).await;
        ExecutionStatus::Failed { reason: self.reason.clone(), exit_code: None }.into()
    }
}

fn build_env_entry(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

impl Launcher {
    /// `None` unless this function serves a Fargate group.
    pub fn new(aws: &Aws, settings: &Settings) -> Result<Option<Self>> {
        let Some(cluster) = settings.get("FargateCluster") else { return Ok(None) };
        let parse_list = |name| {
            Vec::from_iter(settings.get(name).into_iter().flat_map(|list| list.split(',')).map(str::trim))
        };
        let network = json!({"awsvpcConfiguration": {
            "subnets": parse_list("FargateSubnets"),
            "securityGroups": parse_list("FargateSecurityGroups"),
            "assignPublicIp": settings.get("FargatePublicIp").unwrap_or("DISABLED"),
        }});
        let (stack, definition) = (settings.stack.clone(), settings.require("FargateTask")?.into());
        let poller = settings.require("FargatePoller")?.into();
        Ok(Some(Self {
            aws: aws.signed_client(),
            stack,
            cluster: cluster.into(),
            definition,
            poller,
            network,
        }))
    }

    /// An error means that `message` should be redelivered. `time_limit` is the invocation's remaining time.
    pub async fn launch_task(&self, worker: &Worker, message: Message, time_limit: Duration) -> Result<()> {
        if message.format > MESSAGE_FORMAT || worker.clock.now() > message.claim_by {
            // `handle_message` rejects or drops such a message without claiming it.
            return worker.handle_message(message, ExecutionLimits::default()).await;
        }
        if poller::accepts_job(&message.job) {
            return poller::run_step(&self.aws, &self.poller, &message, time_limit).await;
        }
        // A probe saves only table writes, which cost far less than the ECS task. So it runs as an ordinary step.
        let message = Message { probe: None, ..message };
        let reason = match self.start_task(worker, &message).await {
            Err(LaunchError::Transient(cause)) => return Err(cause),
            Err(LaunchError::Permanent(cause)) => format!("{cause:#}"),
            Ok(None) => return Ok(()),
            Ok(Some(task)) => match timeout(time_limit * 4 / 5, self.wait_for_startup_failure(&task)).await {
                // If the ECS task's worker never claims the attempt, the scheduler resends the message.
                Err(_) | Ok(None) => return Ok(()),
                Ok(Some(reason)) if is_capacity_error(&reason) => return Ok(()),
                Ok(Some(reason)) => format!("could not start on Fargate: {reason}"),
            },
        };
        // This changes nothing if the task's own worker has claimed the step. A step of a running job is retried.
        Worker { executor: Arc::new(FailingExecutor { reason }), ..worker.clone() }
            .handle_message(message, ExecutionLimits::default())
            .await
    }

    /// Returns the ECS task's ARN, or `None` if an earlier try of the same request already started one.
    async fn start_task(&self, worker: &Worker, message: &Message) -> LaunchResult<Option<String>> {
        let body = serde_json::to_vec(message).expect("a message has only string keys");
        let (group, hash) = message.key.to_parts();
        // Each step has its own key, so that a late duplicate cannot replace the message that a newer task will read.
        let key = format!("messages/{group}/{hash}-{}", message.step);
        let mut request = json!({
            "cluster": self.cluster,
            "taskDefinition": self.definition,
            "launchType": "FARGATE",
            "count": 1,
            "networkConfiguration": self.network,
            // ECS replays its first response for a `clientToken`, even one without a task, so each delivery has its own
            // token. If two deliveries each start a task, only one worker wins the claim.
            "clientToken": worker.clock.generate_nonce(),
            "startedBy": format!("spyhop-{}", message.run),
            "propagateTags": "TASK_DEFINITION",
            "overrides": {"containerOverrides": [{"name": WORKER_CONTAINER, "environment": [build_env_entry("SPYHOP_MESSAGE", &key)]}]},
        });
        if message.job.kind == TaskKind::Container {
            self.add_container(&mut request, message, &key).await?;
        }
        worker.blobs.put(&key, body.into()).await?;
        let response = match self.aws.call_json(Service::ECS, "RunTask", &request).await {
            Err(error) if get_error_code(&error) == Some("ConflictException") => return Ok(None),
            response => response?,
        };
        if let Some(arn) = response["tasks"][0]["taskArn"].as_str() {
            return Ok(Some(arn.into()));
        }
        // A response with status 200 can still contain only `failures`.
        let reason = join_reasons([&response["failures"][0]["reason"], &response["failures"][0]["detail"]]);
        Err(match reason.is_empty() || is_capacity_error(&reason) {
            true => LaunchError::Transient(anyhow!("Fargate has no capacity for the task: {reason}")),
            false => LaunchError::Permanent(anyhow!("could not start on Fargate: {reason}")),
        })
    }

    /// Changes the RunTask `request` to run the user's image beside the worker. `key` is the blob key of `message`.
    async fn add_container(&self, request: &mut Value, message: &Message, key: &str) -> LaunchResult<()> {
        let container = Container::from_job(&message.job).map_err(LaunchError::Permanent)?;
        let mut environment = vec![
            build_env_entry("SPYHOP_OUTPUT", sidecar::OUTPUT_FILE),
            build_env_entry("SPYHOP_OUTPUT_DIR", sidecar::OUTPUT_DIRECTORY),
        ];
        let mut secrets = Vec::new();
        for (name, value) in &message.job.env {
            if let Some(secret) = get_secret_name(value) {
                let arn = self.get_secret_arn(message.group(), secret).await?;
                secrets.push(json!({"name": name, "valueFrom": arn}));
            } else {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                environment.push(build_env_entry(name, &text));
            }
        }
        request["overrides"] =
            build_overrides(&container, environment, key).map_err(LaunchError::Permanent)?;

        let describe_definition = async |name: &Value| {
            self.aws.call_json(Service::ECS, "DescribeTaskDefinition", &json!({"taskDefinition": name})).await
        };
        let base = describe_definition(&request["taskDefinition"]).await?["taskDefinition"].take();
        let desired = definition::build_task_definition(&base, &container.image, secrets, message);
        let desired = desired.map_err(LaunchError::Permanent)?;
        let mut response = match describe_definition(&desired["family"]).await {
            Err(error) if get_error_code(&error) == Some("ClientException") => {
                self.aws.call_json(Service::ECS, "RegisterTaskDefinition", &desired).await?
            }
            response => response?,
        };
        request["taskDefinition"] = response["taskDefinition"]["taskDefinitionArn"].take();
        Ok(())
    }

    /// ECS reads the secret by its ARN, so the value appears in no request.
    async fn get_secret_arn(&self, group: &str, name: &str) -> LaunchResult<Value> {
        let path = format!("spyhop/{}/{group}/{name}", self.stack);
        match self.aws.call_json(Service::SSM, "GetParameter", &json!({"Name": format!("/{path}")})).await {
            Err(error) if get_error_code(&error) == Some("ParameterNotFound") => {}
            response => return Ok(response?["Parameter"]["ARN"].take()),
        }
        match self.aws.call_json(Service::SECRETS_MANAGER, "DescribeSecret", &json!({"SecretId": path})).await
        {
            Err(error) if get_error_code(&error) == Some("ResourceNotFoundException") => {
                Err(LaunchError::Permanent(spyhop_executors::create_missing_secret_error(group, name)))
            }
            response => Ok(response?["ARN"].take()),
        }
    }

    /// Returns ECS's reason if the task stops, or `None` once two polls have seen it `RUNNING` or a poll fails.
    async fn wait_for_startup_failure(&self, arn: &str) -> Option<String> {
        let (input, mut was_running) = (json!({"cluster": self.cluster, "tasks": [arn]}), false);
        loop {
            // DescribeTasks is eventually consistent, so a new task may be missing at first.
            let response = self.aws.call_json(Service::ECS, "DescribeTasks", &input).await.ok()?;
            let task = &response["tasks"][0];
            match task["lastStatus"].as_str() {
                Some("RUNNING") if was_running => return None,
                Some("RUNNING") => was_running = true,
                Some("STOPPED") => {
                    let containers = task["containers"].as_array().into_iter().flatten();
                    let reasons = containers.map(|container| &container["reason"]);
                    return Some(join_reasons([&task["stoppedReason"]].into_iter().chain(reasons)));
                }
                _ => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn build_overrides(container: &Container, environment: Vec<Value>, key: &str) -> Result<Value> {
    let worker = [
        build_env_entry("SPYHOP_MESSAGE", key),
        build_env_entry(sidecar::VOLUME_VARIABLE, sidecar::MOUNT_PATH),
        build_env_entry(sidecar::LOG_SOCKET_VARIABLE, sidecar::LOG_SOCKET),
    ];
    let mut task = json!({"name": sidecar::CONTAINER_NAME, "environment": environment});
    if !container.command.is_empty() {
        task["command"] = json!(container.command);
    }
    let mut overrides =
        json!({"containerOverrides": [{"name": WORKER_CONTAINER, "environment": worker}, task]});
    if let Some((cpu, memory)) = definition::select_task_size(container)? {
        overrides["cpu"] = cpu.to_string().into();
        overrides["memory"] = memory.to_string().into();
    }
    let length = overrides.to_string().chars().count();
    ensure!(
        length <= MAX_OVERRIDE_CHARS,
        "has {length} characters of command, parameters and `env`, and Fargate takes {MAX_OVERRIDE_CHARS}"
    );
    Ok(overrides)
}

fn join_reasons<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    Vec::from_iter(values.into_iter().filter_map(Value::as_str).filter(|text| !text.is_empty())).join("; ")
}
