//! Listing and replaying a stack's dead-letter queue.

use crate::account::{FUNCTION_ERROR_HEADER, invoke_function};
use anyhow::{Context, Result, bail};
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName::SentTimestamp};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::Value;
use spyhop_aws_backend::{SdkClients, Settings};
use spyhop_aws_client::{Aws, Service, convert_sdk_error};
use spyhop_primitives::{Time, TriggerEvent};
use spyhop_worker_protocol::JobEvent;
use std::collections::BTreeMap;

/// How long a received message is hidden from other readers, if this process dies before releasing it.
const VISIBILITY_SECONDS: i32 = 300;
/// How long one receive request waits for a message. A long poll queries every SQS server, so an empty response means
/// that no message is visible.
const POLL_SECONDS: i32 = 2;
/// The limit on concurrent invocations of the trigger. A new account runs only ten functions at once.
const REPLAY_CONCURRENCY: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// An event that could not be passed to its workflow. Only a replay starts its run.
    Event,
    /// A schedule invocation, sweep, notification delivery, stream batch or job event. The sweep repeats its work.
    WakeUp,
    /// A task's message. The scheduler resends it or records the attempt as lost.
    Task,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct DeadLetter {
    pub id: String,
    /// When the message was sent, by SQS's `SentTimestamp`.
    pub time: Option<Time>,
    pub kind: Kind,
    pub workflow: Option<String>,
    pub cause: Option<String>,
    pub payload: Value,
    #[serde(skip)]
    receipt_handle: String,
}

#[derive(Debug, Default, Serialize)]
pub struct ReplayReport {
    /// The run of each replayed event.
    pub runs: Vec<String>,
    /// Wake-ups and task messages that were deleted, because the stack has recovered their work.
    pub obsolete_count: usize,
    /// Messages that could not be replayed, each with the reason as its `cause`.
    pub failed: Vec<DeadLetter>,
}

pub struct DeadLetterQueue {
    aws: Aws,
    sqs: aws_sdk_sqs::Client,
    url: String,
    stack: String,
}

impl DeadLetterQueue {
    pub async fn open(aws: &Aws, stack: &str) -> Result<Self> {
        let url = Settings::load_from_stack(aws, stack).await?.require("DeadLetterQueue")?.into();
        Ok(Self { aws: aws.clone(), sqs: aws.sqs_client(), url, stack: stack.into() })
    }

    /// Up to `limit` messages, sorted by time. They all stay in the queue.
    pub async fn list_letters(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = BTreeMap::new();
        while letters.len() < limit
            && let Some(batch) = self.receive_batch(limit - letters.len()).await?
        {
            letters.extend(batch.into_iter().map(|letter| (letter.id.clone(), letter)));
        }
        self.release_letters(letters.into_values().collect()).await
    }

    /// Starts each event's run, and deletes the replayed and the obsolete messages. Those that fail stay in the
    /// queue unless `discards_failed` is set. An event's id determines its run, so a repeat starts no second one.
    pub async fn replay_letters(&self, discards_failed: bool) -> Result<ReplayReport> {
        let (mut report, mut failed) = (ReplayReport::default(), BTreeMap::new());
        while let Some(batch) = self.receive_batch(usize::MAX).await? {
            let replays = Vec::from_iter(batch.iter().map(|letter| self.replay_letter(letter)));
            let results: Vec<_> = stream::iter(replays).buffered(REPLAY_CONCURRENCY).collect().await;
            for (mut letter, result) in batch.into_iter().zip(results) {
                if result.is_ok() || discards_failed {
                    let request = self.sqs.delete_message().queue_url(&self.url);
                    let response = request.receipt_handle(&letter.receipt_handle).send().await;
                    response.map_err(convert_sdk_error).context("deleting a dead letter")?;
                }
                failed.remove(&letter.id);
                match result {
                    Ok(Some(run)) => report.runs.push(run),
                    Ok(None) => report.obsolete_count += 1,
                    Err(error) => {
                        letter.cause = Some(format!("{error:#}"));
                        failed.insert(letter.id.clone(), letter);
                    }
                }
            }
        }
        report.failed = failed.into_values().collect();
        if !discards_failed {
            report.failed = self.release_letters(report.failed).await?;
        }
        Ok(report)
    }

    /// Returns the event's run, or `None` for a message that needs no replay.
    async fn replay_letter(&self, letter: &DeadLetter) -> Result<Option<String>> {
        match letter.kind {
            Kind::Event => {}
            Kind::WakeUp | Kind::Task => return Ok(None),
            Kind::Unknown => bail!("it is not a message that spyhop recognizes"),
        }
        let (function, payload) = (format!("{}_trigger", self.stack), letter.payload.to_string());
        let response = invoke_function(&self.aws, &function, payload.into()).await?;
        let body: Value =
            serde_json::from_slice(response.body()).context("the trigger's reply is not JSON")?;
        if response.headers().contains_key(FUNCTION_ERROR_HEADER) {
            bail!("the trigger failed: {}", body["errorMessage"].as_str().unwrap_or("no error message"));
        }
        let cause = "its workflow is offline or deleted, or no longer has this event pattern";
        Ok(Some(body.as_str().context(cause)?.into()))
    }

    /// Receives up to `limit` messages, and at most 10. Returns `None` if none is visible.
    async fn receive_batch(&self, limit: usize) -> Result<Option<Vec<DeadLetter>>> {
        let request = (self.sqs.receive_message().queue_url(&self.url))
            .max_number_of_messages(limit.min(10) as i32)
            .visibility_timeout(VISIBILITY_SECONDS)
            .wait_time_seconds(POLL_SECONDS)
            .message_attribute_names("All")
            .message_system_attribute_names(SentTimestamp);
        let response =
            request.send().await.map_err(convert_sdk_error).context("reading the dead-letter queue")?;
        let letters = stream::iter(response.messages()).then(|message| self.parse_message(message));
        let letters: Vec<_> = letters.collect().await;
        Ok((!letters.is_empty()).then_some(letters))
    }

    /// Makes `letters` visible again, and returns them sorted by time.
    async fn release_letters(&self, mut letters: Vec<DeadLetter>) -> Result<Vec<DeadLetter>> {
        let requests = letters.iter().map(|letter| {
            let request = self.sqs.change_message_visibility().queue_url(&self.url);
            request.receipt_handle(&letter.receipt_handle).visibility_timeout(0).send()
        });
        let responses = stream::iter(requests).buffer_unordered(16).map_ok(drop).try_collect::<()>();
        responses.await.map_err(convert_sdk_error).context("returning dead letters to the queue")?;
        letters.sort_by_key(|letter| letter.time);
        Ok(letters)
    }

    /// Lambda wraps the payload in an invocation record. EventBridge puts the cause in message attributes.
    async fn parse_message(&self, message: &Message) -> DeadLetter {
        let get_attribute = |name: &str| message.message_attributes()?.get(name)?.string_value();
        let text = message.body().unwrap_or_default();
        let body: Value = serde_json::from_str(text).unwrap_or_else(|_| text.into());
        let mut payload = body.get("requestPayload").unwrap_or(&body).clone();
        if let Some(rule_arn) = get_attribute("RULE_ARN").filter(|_| payload.get("signal").is_none()) {
            payload = self.apply_input_template(rule_arn, &payload).await.unwrap_or(payload);
        }
        let (kind, workflow) = match serde_json::from_value(payload.clone()) {
            Ok(TriggerEvent::Event { workflow, .. }) => (Kind::Event, Some(workflow)),
            Ok(TriggerEvent::Schedule { workflow }) => (Kind::WakeUp, Some(workflow)),
            Ok(TriggerEvent::Sweep | TriggerEvent::Deliver { .. }) => (Kind::WakeUp, None),
            _ if body.get("DDBStreamBatchInfo").or(payload.get("Records")).is_some() => (Kind::WakeUp, None),
            // Only the scheduler is invoked with an event that has no `signal`.
            _ if JobEvent::parse_event_id(&body["requestPayload"]).is_some() => (Kind::WakeUp, None),
            _ if get_attribute("SCHEDULE_ARN").is_some() => (Kind::WakeUp, None),
            _ if serde_json::from_str::<spyhop_worker_protocol::Message>(text).is_ok() => (Kind::Task, None),
            _ => (Kind::Unknown, None),
        };
        let cause = (body["responsePayload"]["errorMessage"].as_str())
            .or(body["requestContext"]["condition"].as_str())
            .or(get_attribute("ERROR_MESSAGE"));
        let sent_at = message.attributes().and_then(|attributes| attributes.get(&SentTimestamp));
        DeadLetter {
            id: message.message_id().unwrap_or_default().into(),
            time: sent_at.and_then(|millis| Time::from_timestamp_millis(millis.parse().ok()?)),
            kind,
            workflow,
            cause: cause.map(str::to_owned),
            payload,
            receipt_handle: message.receipt_handle().unwrap_or_default().into(),
        }
    }

    /// Builds the `TriggerEvent` JSON that the rule would have sent for `event`. `None` if the rule cannot be read.
    async fn apply_input_template(&self, rule_arn: &str, event: &Value) -> Option<Value> {
        let input = serde_json::json!({"Rule": rule_arn.rsplit('/').next()?});
        let response =
            self.aws.signed_client().call_json(Service::EVENTS, "ListTargetsByRule", &input).await.ok()?;
        let template = response["Targets"][0]["InputTransformer"]["InputTemplate"].as_str()?;
        serde_json::from_str(&template.replace("<aws.events.event.json>", &event.to_string())).ok()
    }
}
