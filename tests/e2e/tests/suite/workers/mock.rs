//! Loopback mocks of a web service and of the Lambda Runtime API, and helpers for SQS and ECS.

use axum::{
    Router,
    body::Bytes,
    extract::Request,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::Service;
use spyhop_e2e::{Stack, WAIT_TIMEOUT, block_on, expect_str, wait_for};
use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, SystemTime},
};

/// Serves until the tests end, and returns its `host:port`. The handler may block.
pub fn serve(handler: impl Fn(http::Request<Bytes>) -> Response + Send + Sync + 'static) -> String {
    let handler = Arc::new(handler);
    let route = move |request: Request| async move {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        tokio::task::spawn_blocking(move || handler(http::Request::from_parts(parts, body))).await.unwrap()
    };
    block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, Router::new().fallback(route)).into_future());
        address
    })
}

/// A mock of the Lambda Runtime API. Each event is queued with the timeout of its invocation.
pub struct RuntimeApi {
    address: String,
    events: mpsc::Sender<(Value, Duration)>,
    replies: mpsc::Receiver<Value>,
}

impl RuntimeApi {
    pub fn start() -> Self {
        let ((events, next), (reply, replies)) = (mpsc::channel::<(Value, Duration)>(), mpsc::channel());
        let next = Mutex::new(next);
        let address = serve(move |request| {
            if !request.uri().path().ends_with("/next") {
                let _ = reply.send(serde_json::from_slice(request.body()).unwrap());
                return http::StatusCode::ACCEPTED.into_response();
            }
            let Ok((event, timeout)) = next.lock().unwrap().recv() else {
                return http::StatusCode::GONE.into_response();
            };
            let deadline = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + timeout).as_millis().to_string();
            let headers = [
                ("lambda-runtime-aws-request-id", "request-1".into()),
                ("lambda-runtime-deadline-ms", deadline),
            ];
            (headers, event.to_string()).into_response()
        });
        Self { address, events, replies }
    }

    /// Returns the environment that Lambda and the stack's template give the worker function of `group`.
    pub fn build_env(&self, stack: &Stack, group: &str) -> Vec<(String, String)> {
        let function_env = [
            ("AWS_LAMBDA_RUNTIME_API", self.address.as_str()),
            ("AWS_LAMBDA_FUNCTION_NAME", "worker"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
            ("SPYHOP_STACK", &stack.name),
            ("SPYHOP_TABLE", stack.settings.table().unwrap()),
            ("SPYHOP_BUCKET", stack.settings.bucket().unwrap()),
            ("SPYHOP_GROUP", group),
        ];
        function_env
            .into_iter()
            .chain(stack.emulator.env_vars())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Queues one SQS message for the function, without waiting for its reply.
    pub fn send_message(&self, body: &str, timeout: Duration) {
        self.events.send((json!({"Records": [{"messageId": "m1", "body": body}]}), timeout)).unwrap();
    }

    /// Delivers one SQS message. Returns false if the function lists it in `batchItemFailures` for redelivery.
    pub fn deliver(&self, body: &str, timeout: Duration) -> bool {
        self.send_message(body, timeout);
        let reply = self.replies.recv_timeout(WAIT_TIMEOUT).expect("the function answers");
        reply["batchItemFailures"]
            .as_array()
            .unwrap_or_else(|| panic!("the function failed: {reply}"))
            .is_empty()
    }
}

/// Takes the next message off a group's queue.
pub fn take_message(stack: &Stack, group: &str) -> String {
    let (sqs, url) = (stack.emulator.aws.sqs_client(), stack.settings.queue_url(group).unwrap());
    let receive = || block_on(sqs.receive_message().queue_url(&url).send()).unwrap().messages?.pop();
    let message = wait_for("a message", receive);
    block_on(sqs.delete_message().queue_url(&url).set_receipt_handle(message.receipt_handle).send()).unwrap();
    message.body.unwrap()
}

/// Waits until the launcher function of `group` has started an ECS task for `run`. Returns it and its definition.
pub fn wait_for_ecs_task(stack: &Stack, group: &str, run: &str) -> (Value, Value) {
    let call_ecs = |action, input| stack.emulator.call_json(Service::ECS, action, input);
    let cluster = format!("{}_{group}", stack.name);
    let task = wait_for("the launcher to start a task", || {
        let arns = call_ecs("ListTasks", json!({"cluster": cluster}))["taskArns"].clone();
        arns.get(0)?;
        let tasks = call_ecs("DescribeTasks", json!({"cluster": cluster, "tasks": arns}))["tasks"].clone();
        tasks.as_array()?.iter().find(|task| task["startedBy"] == format!("spyhop-{run}")).cloned()
    });
    let definition = call_ecs("DescribeTaskDefinition", json!({"taskDefinition": task["taskDefinitionArn"]}));
    (task, definition["taskDefinition"].clone())
}

/// The environment that ECS would give `container`, for a result of `wait_for_ecs_task`.
pub fn build_ecs_env((task, definition): &(Value, Value), container: &str) -> Vec<(String, String)> {
    let lists = [&definition["containerDefinitions"], &task["overrides"]["containerOverrides"]];
    let matching_containers = lists
        .into_iter()
        .flat_map(|list| list.as_array().unwrap())
        .filter(|entry| entry["name"] == container);
    let variables = matching_containers.filter_map(|entry| entry["environment"].as_array()).flatten();
    variables
        .map(|variable| (expect_str(&variable["name"]).into(), expect_str(&variable["value"]).into()))
        .collect()
}
