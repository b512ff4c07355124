//! Sends task messages through SQS, with one queue for each worker group.

use crate::{SdkClients, Settings};
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry as Entry;
use backon::BackoffBuilder;
use futures::{StreamExt, stream};
use spyhop_aws_client::{Aws, RETRY_BACKOFF, convert_sdk_error};
use spyhop_ports::{Clock, Queue, SystemClock};
use spyhop_primitives::Time;
use spyhop_worker_protocol::Message;
use std::collections::BTreeMap;

/// SQS's limits on one `SendMessageBatch` request: its messages, and their total size.
const MAX_BATCH_ENTRIES: usize = 10;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// The longest that SQS can delay a message.
const MAX_DELAY_SECONDS: u64 = 900;
/// The maximum number of concurrent `SendMessageBatch` requests in one call of `send`.
const BATCH_CONCURRENCY: usize = 16;

#[derive(Clone)]
pub struct SqsQueue {
    client: aws_sdk_sqs::Client,
    /// A group's queue URL is this prefix followed by the group's name.
    url_prefix: String,
}

impl SqsQueue {
    pub fn new(aws: &Aws, settings: &Settings) -> Result<Self> {
        Ok(Self { client: aws.sqs_client(), url_prefix: settings.queue_url("")? })
    }

    /// SQS returns HTTP 200 even when entries failed. Failed entries without `sender_fault` are retried.
    async fn send_batch(&self, group: &str, mut entries: Vec<Entry>) -> Result<()> {
        let (mut rejection, mut delays) = (None, RETRY_BACKOFF.build());
        loop {
            let request = self.client.send_message_batch().queue_url(format!("{}{group}", self.url_prefix));
            let reply = request.set_entries(Some(entries.clone())).send().await.map_err(convert_sdk_error);
            let reply =
                reply.with_context(|| format!("cannot send to the queue of worker group `{group}`"))?;
            entries.retain(|entry| reply.successful().iter().all(|sent| sent.id() != entry.id()));
            let delay = delays.next();
            for failure in reply.failed().iter().filter(|entry| entry.sender_fault() || delay.is_none()) {
                entries.retain(|entry| entry.id() != failure.id());
                rejection = Some(format!("{} ({})", failure.message().unwrap_or_default(), failure.code()));
            }
            let Some(delay) = delay.filter(|_| !entries.is_empty()) else { break };
            tokio::time::sleep(delay).await;
        }
        match rejection {
            Some(cause) => bail!("the queue of worker group `{group}` rejected a message: {cause}"),
            None if entries.is_empty() => Ok(()),
            None => bail!("the queue of worker group `{group}` did not confirm {} messages", entries.len()),
        }
    }
}

#[async_trait]
impl Queue for SqsQueue {
    async fn send(&self, messages: Vec<Message>) -> Result<()> {
        let mut sends = Vec::new();
        for (group, batches) in build_batches(&messages, SystemClock.now())? {
            sends.extend(batches.into_iter().map(|entries| self.send_batch(group, entries)));
        }
        let results: Vec<_> = stream::iter(sends).buffer_unordered(BATCH_CONCURRENCY).collect().await;
        results.into_iter().collect()
    }
}

/// Returns the batches of each worker group. A batch is within SQS's limits, unless a single message exceeds them.
fn build_batches(messages: &[Message], now: Time) -> Result<BTreeMap<&str, Vec<Vec<Entry>>>> {
    let mut by_group: BTreeMap<&str, Vec<Vec<Entry>>> = BTreeMap::new();
    for (index, message) in messages.iter().enumerate() {
        // JSON escapes every other character that SQS forbids.
        let body =
            serde_json::to_string(message)?.replace('\u{fffe}', r"\ufffe").replace('\u{ffff}', r"\uffff");
        let remaining_bytes = MAX_BATCH_BYTES.saturating_sub(body.len());
        let entry = Entry::builder().id(index.to_string()).message_body(body);
        let entry = entry.set_delay_seconds(compute_delay_seconds(message, now)).build()?;
        let batches = by_group.entry(message.group()).or_default();
        let count_bytes = |batch: &[Entry]| batch.iter().map(|entry| entry.message_body.len()).sum::<usize>();
        match batches.last_mut() {
            Some(batch) if batch.len() < MAX_BATCH_ENTRIES && count_bytes(batch) <= remaining_bytes => {
                batch.push(entry)
            }
            _ => batches.push(vec![entry]),
        }
    }
    Ok(by_group)
}

/// Returns the time until `not_before`, rounded up and at most `MAX_DELAY_SECONDS`. `None` if it is unset or past.
fn compute_delay_seconds(message: &Message, now: Time) -> Option<i32> {
    let millis = u64::try_from((message.not_before? - now).num_milliseconds()).ok()?;
    i32::try_from(millis.div_ceil(1000).min(MAX_DELAY_SECONDS)).ok()
}
