//! A fault-injecting layer over the embedded engine, with the failures that AWS documents for DynamoDB.

use crate::chaos::{Chaos, Fault, crash_function, lock};
use crate::connector;
use aws_sdk_dynamodb::{
    Client,
    config::retry::{RetryConfig, RetryPartition, TokenBucket},
};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::HttpRequest,
};
use dynoxide::Database;
use serde_json::{Value, json};
use spyhop_dynamodb_backend::DynamoDbBackend;
use spyhop_embedded::backend;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

/// DynamoDB's limits on a transaction. The engine enforces the one on an item.
const MAX_TRANSACTION_ITEMS: usize = 100;
const MAX_TRANSACTION_BYTES: usize = 4 << 20;
/// A function that reads the run with this id is terminated, as if it ran out of memory.
pub const CRASH_ON_READ_RUN_ID: &str = "fatal";

/// The HTTP status and the body of a response.
type Reply = (u16, Vec<u8>);

#[derive(Clone)]
pub struct FaultyDynamo {
    pub database: Database,
    chaos: Arc<Chaos>,
    /// The last reply to each eventually consistent read, which `Fault::StaleRead` returns again.
    previous_replies: Arc<Mutex<BTreeMap<String, Reply>>>,
    /// The SDK invocation ids of the calls that are throttled on every retry.
    throttled_calls: Arc<Mutex<BTreeSet<String>>>,
    /// The shapes of the writes so far. A shape is a condition expression, or a transaction's partition key prefixes.
    write_shapes: Arc<Mutex<BTreeSet<String>>>,
    /// Requests by operation. Queries of the `wake` index count as `Sweep`.
    pub request_counts: Arc<Mutex<BTreeMap<String, u64>>>,
    /// The errors of writes that DynamoDB would reject whatever is stored, such as those past a size limit.
    pub invalid_writes: Arc<Mutex<Vec<String>>>,
}

impl fmt::Debug for FaultyDynamo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dynamo")
    }
}

fn build_error_reply(status: u16, code: &str, mut body: Value) -> Reply {
    body["__type"] = json!(format!("com.amazonaws.dynamodb.v20120810#{code}"));
    (status, body.to_string().into_bytes())
}

static IS_TRACING: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| std::env::var_os("SPYHOP_SIM_TRACE").is_some());

/// Parses a request for the trace, and decompresses its binary attributes.
fn decode_request(body: &[u8]) -> Value {
    fn unpack(value: &mut Value) {
        let packed = serde_json::from_value(value.clone()).ok().filter(|_| value.get("B").is_some());
        match (packed, value) {
            (Some(dynoxide::AttributeValue::B(packed)), value) => {
                *value = serde_json::from_reader(flate2::read::DeflateDecoder::new(&packed[..]))
                    .unwrap_or_default();
            }
            (_, Value::Object(map)) => map.values_mut().for_each(unpack),
            (_, Value::Array(items)) => items.iter_mut().for_each(unpack),
            _ => {}
        }
    }
    let mut request = serde_json::from_slice(body).unwrap_or_default();
    unpack(&mut request);
    request
}

impl FaultyDynamo {
    pub fn new(chaos: &Arc<Chaos>) -> Self {
        let database = Database::memory_with_clock(chaos.clone()).expect("a database in memory");
        backend::create_table(&database).expect("the table");
        let (previous_replies, throttled_calls, write_shapes, request_counts, invalid_writes) =
            Default::default();
        Self {
            database,
            chaos: chaos.clone(),
            previous_replies,
            throttled_calls,
            write_shapes,
            request_counts,
            invalid_writes,
        }
    }

    /// A backend that injects faults, through an SDK client that retries as the functions' clients do.
    pub fn create_backend(&self) -> DynamoDbBackend {
        let client = connector::build_client(self.clone(), RetryConfig::standard());
        // The default partition's retry budget is shared by the whole process, and so between seeds.
        let partition = RetryPartition::custom("simulation").token_bucket(TokenBucket::unlimited()).build();
        let client = Client::from_conf(client.config().to_builder().retry_partition(partition).build());
        DynamoDbBackend { client, table_name: backend::TABLE.into() }
    }

    async fn serve(&self, chaos: &Arc<Chaos>, request: &HttpRequest) -> Reply {
        let (operation, body) = connector::parse_request(request);
        let call_id = request.headers().get("amz-sdk-invocation-id").expect("the SDK names each call");
        let is_sweep = operation == "Query" && body.windows(8).any(|window| window == b"wake_for");
        *lock(&self.request_counts).entry(if is_sweep { "Sweep" } else { operation }.into()).or_default() +=
            1;
        chaos.simulate_network().await;
        let reply = if chaos.is_partitioned() {
            tokio::time::sleep(Duration::from_secs(5)).await;
            build_error_reply(503, "ServiceUnavailable", json!({}))
        } else if self.is_call_throttled(chaos, call_id) || chaos.should_inject(Fault::Throttle) {
            build_error_reply(400, "ProvisionedThroughputExceededException", json!({}))
        } else if matches!(operation, "GetItem" | "BatchGetItem" | "Query" | "Scan") {
            let request: Value = serde_json::from_slice(body).expect("the SDK sends JSON");
            if request["Key"]["sk"]["S"] == CRASH_ON_READ_RUN_ID {
                crash_function().await;
            }
            self.read(chaos, operation, request)
        } else {
            let request: Value = serde_json::from_slice(body).expect("the SDK sends JSON");
            self.check_transaction_size(&request);
            self.maybe_stall_write(chaos, &request).await;
            self.write(chaos, operation, body)
        };
        chaos.simulate_network().await;
        reply
    }

    fn check_transaction_size(&self, request: &Value) {
        let Some(parts) = request["TransactItems"].as_array() else { return };
        let attributes = parts.iter().filter_map(|part| part["Put"]["Item"].as_object()).flatten();
        let sizes = attributes.map(|(name, value)| match value["B"].as_str() {
            Some(base64) => name.len() + base64.len() / 4 * 3,
            None => name.len() + value.to_string().len(),
        });
        let (item_count, byte_count) = (parts.len(), sizes.sum::<usize>());
        if item_count > MAX_TRANSACTION_ITEMS || byte_count > MAX_TRANSACTION_BYTES {
            lock(&self.invalid_writes)
                .push(format!("a transaction has {item_count} items and {byte_count} bytes"));
        }
    }

    /// Injects `HotKey`, which throttles every retry of the SDK call `call_id`, and no other call.
    fn is_call_throttled(&self, chaos: &Chaos, call_id: &str) -> bool {
        let mut throttled_calls = lock(&self.throttled_calls);
        if chaos.should_inject(Fault::HotKey) {
            throttled_calls.insert(call_id.into());
        }
        throttled_calls.contains(call_id)
    }

    /// Injects `StalledWrite`, which widens the race between a read and its write. The first write of each shape gets 6
    /// chances instead of 1, because the rare shapes are the ones that resolve races.
    async fn maybe_stall_write(&self, chaos: &Chaos, request: &Value) {
        let parts = request["TransactItems"].as_array().into_iter().flatten();
        let kinds = parts.filter_map(|part| part["Put"]["Item"]["pk"]["S"].as_str()?.split('#').next());
        let is_new_shape =
            lock(&self.write_shapes).insert(kinds.chain(request["ConditionExpression"].as_str()).collect());
        if (0..if is_new_shape { 6 } else { 1 }).any(|_| chaos.should_inject(Fault::StalledWrite)) {
            tokio::time::sleep(chaos.random_duration(40.0)).await;
        }
    }

    fn write(&self, chaos: &Arc<Chaos>, operation: &str, body: &[u8]) -> Reply {
        let internal_error = || build_error_reply(500, "InternalServerError", json!({}));
        if chaos.should_inject(Fault::TransactionConflict) {
            let reasons = json!({"CancellationReasons": [{"Code": "TransactionConflict"}, {"Code": "None"}]});
            return match operation {
                "TransactWriteItems" => build_error_reply(400, "TransactionCanceledException", reasons),
                _ => build_error_reply(400, "TransactionConflictException", json!({})),
            };
        }
        if chaos.should_inject(Fault::LateWrite) {
            let (database, operation, body, delay) =
                (self.database.clone(), operation.to_owned(), body.to_vec(), chaos.random_duration(5.0));
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                connector::execute_operation(&database, &operation, &body)
            });
            return internal_error();
        }
        let reply = connector::execute_operation(&self.database, operation, body);
        let error = String::from_utf8_lossy(if reply.0 == 200 { &[] } else { &reply.1 });
        if error.contains("ValidationException") || error.contains("ValidationError") {
            lock(&self.invalid_writes).push(error.into_owned());
        }
        if *IS_TRACING {
            eprintln!("{} {operation} {}: {}", chaos.now().format("%T%.3f"), reply.0, decode_request(body));
        }
        if chaos.should_inject(Fault::LostReply) { internal_error() } else { reply }
    }

    fn read(&self, chaos: &Chaos, operation: &str, mut request: Value) -> Reply {
        let mut unprocessed = Value::Null;
        if operation == "Query" && chaos.should_inject(Fault::ShortPage) {
            request["Limit"] = json!(1);
        }
        if operation == "BatchGetItem" && chaos.should_inject(Fault::PartialBatch) {
            unprocessed = request["RequestItems"].clone();
            let keys =
                request["RequestItems"][backend::TABLE]["Keys"].as_array_mut().expect("a batch has keys");
            unprocessed[backend::TABLE]["Keys"] = keys.split_off(1).into();
        }
        let mut reply =
            connector::execute_operation(&self.database, operation, request.to_string().as_bytes());
        if unprocessed[backend::TABLE]["Keys"].get(0).is_some() {
            let mut partial: Value = serde_json::from_slice(&reply.1).expect("the engine sends JSON");
            partial["UnprocessedKeys"] = unprocessed;
            reply.1 = partial.to_string().into_bytes();
        }
        if request["ConsistentRead"] == true
            || request["RequestItems"][backend::TABLE]["ConsistentRead"] == true
        {
            return reply;
        }
        if let Some(values) = request["ExpressionAttributeValues"].as_object_mut() {
            values.retain(|placeholder, _| !placeholder.starts_with(":wake_at"));
        }
        let previous_reply = lock(&self.previous_replies).insert(request.to_string(), reply.clone());
        previous_reply.filter(|_| chaos.should_inject(Fault::StaleRead)).unwrap_or(reply)
    }
}

impl HttpConnector for FaultyDynamo {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let dynamo = self.clone();
        HttpConnectorFuture::new(async move {
            Ok(connector::build_response(dynamo.serve(&dynamo.chaos, &request).await))
        })
    }
}
