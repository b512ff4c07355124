//! The health checks of `spyhop doctor` that inspect a deployed stack through AWS's APIs.

use crate::VERSION;
use crate::account::{self, create_dynamodb_client, get_lambda_resource};
use crate::stack::{Stack, StackState};
use anyhow::{Context, Result, bail};
use aws_sdk_sqs::types::QueueAttributeName;
use futures::{FutureExt, future::join_all};
use serde::Serialize;
use serde_json::Value;
use spyhop_api_types::Finding;
pub use spyhop_api_types::Health as Status;
use spyhop_aws_backend::{NoSuchStack, SdkClients};
use spyhop_aws_client::{Aws, Service, ServiceError, convert_sdk_error, encode_path_segment};
use spyhop_primitives::Runtime;
use std::fmt;

/// The functions that read the table's stream. Each also has a sweep schedule.
const STREAM_READERS: [&str; 2] = ["trigger", "scheduler"];

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Check {
    pub(crate) fn ok(detail: impl Into<String>) -> Self {
        Self { name: String::new(), status: Status::Ok, detail: detail.into(), remedy: None }
    }

    pub(crate) fn warning(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status: Status::Warning, remedy: Some(remedy.into()), ..Self::ok(detail) }
    }

    pub(crate) fn failed(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status: Status::Failed, ..Self::warning(detail, remedy) }
    }

    /// Converts `result` to a check called `name`. An error that is a `Check` is used as it is. An `AccessDenied` error
    /// is only a warning, because the denial concerns the caller's credentials and not the stack.
    pub(crate) fn from_result(name: &str, result: Result<Self>) -> Self {
        let check = result.or_else(anyhow::Error::downcast).unwrap_or_else(|error| {
            if let Some(ServiceError { code, message, .. }) = error.downcast_ref()
                && code.contains("AccessDenied")
            {
                let remedy = "Run this with the credentials that deploy the stack.";
                return Self::warning(format!("not checked: {message}"), remedy);
            }
            Self::failed(format!("{error:#}"), "If this was changed by hand, revert it; else deploy again.")
        });
        Self { name: name.into(), ..check }
    }
}

impl From<Finding> for Check {
    fn from(Finding { name, health, detail, remedy }: Finding) -> Self {
        Self { name, status: health, detail, remedy }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:7} {}: {}", self.status, self.name, self.detail)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\n        {remedy}"))
    }
}

pub async fn diagnose_stack(aws: &Aws, name: &str) -> Vec<Check> {
    let failure = match Stack::new(aws, name).get_state().await {
        Ok(Some(state)) if state.outputs.contains_key("SpyhopVersion") => {
            return StackInspector { aws, name, state }.run_checks().await;
        }
        Ok(Some(state)) => Check::failed(
            format!("it is in {}, and is not a working spyhop stack", state.status),
            format!("Run `spyhop deploy --stack {name}`."),
        ),
        Ok(None) => {
            let missing = NoSuchStack { stack: name.into(), region: aws.region().into() };
            Check { status: Status::Failed, ..Check::ok(missing.to_string()) }
        }
        Err(error) => Check::failed(format!("{error:#}"), "Check AWS_PROFILE and AWS_REGION."),
    };
    vec![Check { name: "stack".into(), ..failure }]
}

struct StackInspector<'a> {
    aws: &'a Aws,
    name: &'a str,
    state: StackState,
}

impl StackInspector<'_> {
    async fn run_checks(&self) -> Vec<Check> {
        let checks = [
            ("stack", async { self.check_stack() }.boxed()),
            ("table", self.check_table().boxed()),
            ("stream", self.check_stream().boxed()),
            ("sweeps", self.check_sweeps().boxed()),
            ("job events", self.check_job_events().boxed()),
            ("workers", self.check_workers().boxed()),
            ("dead letters", self.check_dead_letters().boxed()),
            ("alarms", self.check_alarms().boxed()),
        ];
        join_all(checks.map(|(name, check)| check.map(move |result| Check::from_result(name, result)))).await
    }

    fn check_stack(&self) -> Result<Check> {
        let (status, version) = (&self.state.status, self.state.get_output("SpyhopVersion")?);
        Ok(if self.state.is_in_progress() {
            Check::warning(format!("it is in {status}"), "Wait for that to end.")
        } else if status.ends_with("FAILED") || status.contains("ROLLBACK") {
            Check::warning(format!("its last change ended in {status}"), "Deploy again, to see the cause.")
        } else if version != VERSION {
            let detail = format!("it runs spyhop {version}, and this is {VERSION}");
            Check::warning(detail, "Upgrade the older one.")
        } else {
            Check::ok(format!("spyhop {version} in {}", self.aws.region()))
        })
    }

    async fn check_table(&self) -> Result<Check> {
        let (client, table) = (create_dynamodb_client(self.aws), self.state.get_output("Table")?);
        let request = client.describe_time_to_live().table_name(table);
        let ttl = request.send().await.map_err(convert_sdk_error)?.time_to_live_description;
        let ttl_status = ttl.and_then(|ttl| ttl.time_to_live_status);
        let request = client.describe_continuous_backups().table_name(table);
        let backups = request.send().await.map_err(convert_sdk_error)?;
        let recovery = (backups.continuous_backups_description)
            .and_then(|backups| backups.point_in_time_recovery_description?.point_in_time_recovery_status);
        Ok(if recovery.is_none_or(|status| status.as_str() != "ENABLED") {
            let remedy = format!(
                "Run `aws dynamodb update-continuous-backups --table-name {table} \
                 --point-in-time-recovery-specification PointInTimeRecoveryEnabled=true`."
            );
            Check::warning("point-in-time recovery is off", remedy)
        } else if ttl_status.is_none_or(|status| !status.as_str().starts_with("ENABL")) {
            Check::warning("old runs never expire", format!("Turn on time to live for `expires` in {table}."))
        } else {
            let days = self.state.get_output("RetentionDays")?;
            Check::ok(format!("recoverable; ended runs are kept {days} days"))
        })
    }

    /// Returns the event source mapping that matches `query` and reads `source`. If it is missing, disabled or failing,
    /// the error is a failed [`Check`].
    async fn get_mapping(&self, query: &str, source: &str) -> Result<Value> {
        let path = format!("/2015-03-31/event-source-mappings?{query}");
        let mapping = get_lambda_resource(self.aws, &path).await?["EventSourceMappings"][0].take();
        let Some(id) = mapping["UUID"].as_str() else {
            let remedy = "Its event source mapping was deleted. Destroy the stack, which keeps its data, and deploy it.";
            bail!(Check::failed(format!("nothing reads {source}"), remedy));
        };
        let result = mapping["LastProcessingResult"].as_str().unwrap_or_default();
        if mapping["State"].as_str().is_some_and(|state| state.starts_with("Disabl")) {
            let remedy = format!("Run `aws lambda update-event-source-mapping --uuid {id} --enabled`.");
            bail!(Check::failed(format!("reading {source} is disabled"), remedy));
        }
        if result.starts_with("PROBLEM") {
            bail!(Check::failed(format!("reading {source}: {result}"), self.format_logs_remedy()));
        }
        Ok(mapping)
    }

    fn format_logs_remedy(&self) -> String {
        format!("See `aws logs tail /spyhop/{}/control`.", self.name)
    }

    async fn check_stream(&self) -> Result<Check> {
        for reader in STREAM_READERS {
            let query = format!("FunctionName={}", encode_path_segment(&format!("{}_{reader}", self.name)));
            self.get_mapping(&query, &format!("the stream for the {reader}")).await?;
        }
        Ok(Check::ok("the trigger and the scheduler read it"))
    }

    /// Also invokes each sweep. That is safe at any time, and verifies that its function starts and can reach the
    /// table.
    async fn check_sweeps(&self) -> Result<Check> {
        let (scheduler, group) =
            (aws_sdk_scheduler::Client::new(self.aws.config()), self.state.get_output("SweepGroup")?);
        for reader in STREAM_READERS {
            let name = format!("{}_{reader}", self.name);
            let request = scheduler.get_schedule().group_name(group).name(&name);
            let schedule = request.send().await.map_err(convert_sdk_error);
            let schedule = schedule.with_context(|| format!("reading the {reader}'s schedule"))?;
            if schedule.state().is_some_and(|state| state.as_str() != "ENABLED") {
                let remedy =
                    format!("Enable the schedule `{name}` of the group `{group}` in EventBridge Scheduler.");
                return Ok(Check::failed(format!("the {reader}'s sweep is disabled"), remedy));
            }
            let sweep = serde_json::to_vec(&spyhop_primitives::TriggerEvent::Sweep)?;
            let response = account::invoke_function(self.aws, &name, sweep.into()).await?;
            if response.headers().contains_key(account::FUNCTION_ERROR_HEADER) {
                let detail =
                    format!("the {reader} failed: {:.300}", String::from_utf8_lossy(response.body()));
                return Ok(Check::failed(detail, self.format_logs_remedy()));
            }
        }
        Ok(Check::ok("both are scheduled, and each ran when invoked"))
    }

    async fn check_job_events(&self) -> Result<Check> {
        let is_same_version = self.state.get_output("SpyhopVersion")? == VERSION;
        let scheduler_arn = self.state.get_output("SchedulerArn")?;
        crate::job_event_rule::check_rule(self.aws, self.name, scheduler_arn, is_same_version).await
    }

    async fn get_queue_length(&self, queue: &str) -> Result<u64> {
        let name = QueueAttributeName::ApproximateNumberOfMessages;
        let request =
            self.aws.sqs_client().get_queue_attributes().queue_url(queue).attribute_names(name.clone());
        let attributes = request.send().await.map_err(convert_sdk_error)?.attributes.unwrap_or_default();
        Ok(attributes.get(&name).context("the SQS response has no message count")?.parse()?)
    }

    async fn check_workers(&self) -> Result<Check> {
        let groups = self.state.parse_groups()?;
        let queue_arn = self.state.get_output("DeadLetterArn")?;
        let arn_prefix = queue_arn.strip_suffix("dead").context("`DeadLetterArn` has an unknown suffix")?;
        let (mut worker_concurrency, mut lines) = (0, Vec::new());
        for (name, group) in &groups {
            if group.runtime != Runtime::Machines {
                let arn = encode_path_segment(&format!("{arn_prefix}work_{name}"));
                let query = format!("EventSourceArn={arn}");
                let mapping = self.get_mapping(&query, &format!("the queue of `{name}`")).await?;
                // Without a maximum, Lambda scales an SQS event source to 1,250 invocations.
                worker_concurrency += mapping["ScalingConfig"]["MaximumConcurrency"].as_u64().unwrap_or(1250);
            }
            let queue = format!("{}{name}", self.state.get_output("QueuePrefix")?);
            lines.push(format!("{} waiting in `{name}`", self.get_queue_length(&queue).await?));
        }
        let quota = account::get_concurrency_quota(self.aws).await?;
        let detail =
            format!("{}; they take up to {worker_concurrency} of Lambda's {quota} at once", lines.join(", "));
        Ok(match account::check_spare_concurrency(quota, worker_concurrency) {
            Some(remedy) => Check::warning(detail, remedy),
            None => Check::ok(detail),
        })
    }

    async fn check_dead_letters(&self) -> Result<Check> {
        let count = self.get_queue_length(self.state.get_output("DeadLetterQueue")?).await?;
        if count == 0 {
            return Ok(Check::ok("none"));
        }
        let effect = "The sweep recovers slots and tasks, but an event there started no run";
        let remedy = "See them with `spyhop dead-letters list`, and start their runs with `spyhop dead-letters replay`.";
        Ok(Check::warning(format!("{count} undelivered. {effect}"), remedy))
    }

    async fn check_alarms(&self) -> Result<Check> {
        let prefix = format!("{}_", self.name);
        let parameters = [("AlarmNamePrefix", &*prefix)];
        let response =
            self.aws.signed_client().call_query(Service::CLOUDWATCH, "DescribeAlarms", &parameters).await?;
        let list_tag_values = |tag| response.split(tag).skip(1).filter_map(|rest| rest.split('<').next());
        let alarms = list_tag_values("<AlarmName>").zip(list_tag_values("<StateValue>"));
        let firing: Vec<&str> =
            alarms.filter_map(|(name, state)| (state == "ALARM").then_some(name)).collect();
        let has_alarm_topic = self.state.parameters.get("AlarmTopic").is_some_and(|topic| !topic.is_empty());
        Ok(if !firing.is_empty() {
            let remedy =
                "The other checks name the cause. The sweep's alarm can fire in a stack's first 15 minutes.";
            Check::warning(format!("firing: {}", firing.join(", ")), remedy)
        } else if has_alarm_topic {
            Check::ok("none is firing")
        } else {
            let remedy = "Set `alarm_topic` in spyhop.yaml.";
            Check::warning("none is firing, but none would notify anyone", remedy)
        })
    }
}
