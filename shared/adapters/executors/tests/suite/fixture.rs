//! A worker fixture whose mock table and blob store record requests and return the responses that a test scripts.

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use spyhop_ports::{Blobs, Clock, Secrets, SystemClock};
use spyhop_primitives::{AttemptKey, MESSAGE_FORMAT, RunId, TaskInstance, Time, Timing};
use spyhop_table::{
    Attributes, Condition, Item, ItemPage, Key, PutOutcome, Query, Table, TableBackend, Update, Value, Write,
    inflate, logs,
};
use spyhop_task_kinds::Job;
use spyhop_worker::{AttemptContext, Execute, ExecutionResult, ExecutionStatus, Worker};
use spyhop_worker_protocol::{Attempt, Log, Message, Outcome};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Claim,
    Renew,
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MockResponse {
    Accept,
    RequestStop,
    /// The update's condition is false.
    Reject,
    /// The request returns a server error.
    Fail,
    Hang,
}

pub struct RecordedRequest {
    pub call: Call,
    /// When the request was sent, in seconds since the fixture's creation.
    pub second: u64,
    /// The attributes that the request set.
    pub values: Item,
    /// The nonce that the request's condition requires.
    pub nonce: Value,
}

#[derive(Clone)]
pub struct WorkerFixture {
    started_at: Instant,
    /// Chooses the response from the call and the seconds since `started_at`.
    respond: Arc<dyn Fn(Call, u64) -> MockResponse + Send + Sync>,
    pub requests: Arc<Mutex<Vec<RecordedRequest>>>,
    pub blobs: Arc<Mutex<BTreeMap<String, Bytes>>>,
    pub is_blob_store_available: bool,
}

impl WorkerFixture {
    pub fn new(respond: impl Fn(Call, u64) -> MockResponse + Send + Sync + 'static) -> Self {
        Self {
            started_at: Instant::now(),
            respond: Arc::new(respond),
            requests: Arc::default(),
            blobs: Arc::default(),
            is_blob_store_available: true,
        }
    }

    pub fn accepting() -> Self {
        Self::new(|_, _| MockResponse::Accept)
    }

    pub fn create_worker(&self, executor: impl Execute + 'static) -> Worker {
        let table = Table::new(self.clone(), Table::DEFAULT_RETENTION);
        let (blobs, clock) = (Arc::new(self.clone()), Arc::new(self.clone()));
        Worker { table, blobs, clock, timing: Timing::AWS, name: "test".into(), executor: Arc::new(executor) }
    }

    /// Returns each call with its `RecordedRequest::second`.
    pub fn list_calls(&self) -> Vec<(Call, u64)> {
        self.requests.lock().unwrap().iter().map(|request| (request.call, request.second)).collect()
    }

    /// Reconstructs the attempt from the recorded requests.
    pub fn get_attempt(&self) -> Attempt {
        let recorded = self.requests.lock().unwrap();
        let item: Item = recorded.iter().flat_map(|request| request.values.clone()).collect();
        let log = Log {
            chunk_count: item.get_integer("log_chunks").unwrap_or(0).try_into().unwrap(),
            tail: item.get_bytes("log_tail").map(|tail| inflate(tail).unwrap()).unwrap_or_default(),
        };
        Attempt {
            step: 0,
            deferral: None,
            key: create_message().key,
            run: create_message().run,
            number: 1,
            worker: String::new(),
            started_at: None,
            lease_until: None,
            stop_requested: false,
            outcome: item.get_string("outcome").map(|json| serde_json::from_str(json).unwrap()),
            log,
        }
    }

    pub fn get_outcome(&self) -> Outcome {
        self.get_attempt().outcome.expect("the worker has written an outcome")
    }

    pub async fn read_log(&self) -> Vec<u8> {
        logs::read_log(self, &self.get_attempt(), logs::Cursor::default(), usize::MAX).await.unwrap().bytes
    }
}

fn find_nonce(condition: &Condition) -> Option<Value> {
    match condition {
        Condition::Equal("nonce", nonce) => Some(nonce.clone()),
        Condition::And(operands) | Condition::Or(operands) => operands.iter().find_map(find_nonce),
        _ => None,
    }
}

#[async_trait]
impl TableBackend for WorkerFixture {
    async fn update(&self, update: &Update) -> Result<Option<Item>> {
        let values: Item =
            update.assignments.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        let call = match (values.get("worker"), values.get("outcome")) {
            (Some(_), _) => Call::Claim,
            (_, Some(_)) => Call::Finish,
            _ => Call::Renew,
        };
        let nonce = find_nonce(&update.condition).expect("every write of a worker requires its nonce");
        let second = self.started_at.elapsed().as_secs();
        self.requests.lock().unwrap().push(RecordedRequest { call, second, values, nonce });
        match (self.respond)(call, second) {
            MockResponse::Accept => Ok(Some(Item::new())),
            MockResponse::RequestStop => Ok(Some([("stop_asked".into(), Value::Bool(true))].into())),
            MockResponse::Reject => Ok(None),
            MockResponse::Fail => bail!("InternalServerError"),
            MockResponse::Hang => std::future::pending().await,
        }
    }

    async fn get(&self, _: &Key) -> Result<Option<Item>> {
        unreachable!("workers only update items")
    }

    async fn get_batch(&self, _: &[Key]) -> Result<Vec<Item>> {
        unreachable!("workers only update items")
    }

    async fn query(&self, _: &Query, _: Option<Item>, _: usize) -> Result<ItemPage> {
        unreachable!("workers only update items")
    }

    async fn scan(&self, _: &Condition) -> Result<Vec<Item>> {
        unreachable!("workers only update items")
    }

    async fn put(&self, _: &Item, _: Option<&Condition>) -> Result<PutOutcome> {
        unreachable!("workers only update items")
    }

    async fn delete(&self, _: &Key) -> Result<()> {
        unreachable!("workers only update items")
    }

    async fn transact(&self, _: &[Write], _: &str) -> Result<bool> {
        unreachable!("workers only update items")
    }
}

impl Clock for WorkerFixture {
    fn now(&self) -> Time {
        Time::default() + self.started_at.elapsed()
    }

    fn generate_nonce(&self) -> String {
        SystemClock.generate_nonce()
    }
}

#[async_trait]
impl Blobs for WorkerFixture {
    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        sleep(Duration::from_millis(30)).await;
        ensure!(self.is_blob_store_available, "the bucket is down");
        self.blobs.lock().unwrap().insert(key.into(), content);
        Ok(())
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.blobs.lock().unwrap().get(key).cloned())
    }
}

#[async_trait]
impl Secrets for WorkerFixture {
    async fn get(&self, _: &str, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn set(&self, _: &str, _: &str, _: &str) -> Result<()> {
        unreachable!("workers only read secrets")
    }

    async fn delete(&self, _: &str, _: &str) -> Result<bool> {
        unreachable!("workers only read secrets")
    }

    async fn list(&self) -> Result<Vec<(String, String)>> {
        unreachable!("workers only read secrets")
    }
}

pub fn create_message() -> Message {
    Message {
        step: 0,
        probe: None,
        format: MESSAGE_FORMAT,
        key: AttemptKey::new("default", "hash"),
        workflow: "flow".into(),
        run: RunId("run".into()),
        instance: TaskInstance::parse("task"),
        attempt: 1,
        priority: (0, 0),
        not_before: None,
        claim_by: Time::default() + Message::LIFETIME,
        timeout: None,
        files: None,
        job: Job::default(),
    }
}

/// For each `(delay_ms, output)`, sleeps and then writes `output` to the log. Then it succeeds.
pub struct ScriptedExecutor(pub Vec<(u64, Vec<u8>)>);

pub fn create_sleeping_executor(seconds: u64) -> ScriptedExecutor {
    ScriptedExecutor(vec![(seconds * 1000, Vec::new())])
}

#[async_trait]
impl Execute for ScriptedExecutor {
    async fn execute(&self, _: &Message, context: &AttemptContext) -> ExecutionResult {
        for (delay_ms, output) in &self.0 {
            tokio::select! {
                biased;
                () = context.wait_for_cancellation() => return ExecutionStatus::Cancelled.into(),
                () = sleep(Duration::from_millis(*delay_ms)) => context.log.write(output).await,
            }
        }
        ExecutionStatus::Succeeded.into()
    }
}
