//! Tests how messages are batched, encoded and retried for SQS.

use crate::server::{MockServer, RecordedRequest, build_settings};
use serde_json::{Value, json};
use spyhop_aws_backend::SqsQueue;
use spyhop_ports::{Clock, Queue, SystemClock};
use spyhop_primitives::{AttemptKey, MESSAGE_FORMAT, RunId, TaskInstance};
use spyhop_task_kinds::Job;
use spyhop_worker_protocol::Message;
use std::time::Duration;

fn build_message(group: &str, task: &str) -> Message {
    Message {
        step: 0,
        probe: None,
        format: MESSAGE_FORMAT,
        key: AttemptKey::new(group, "hash"),
        workflow: "w".into(),
        run: RunId::derive(&["r"]),
        instance: TaskInstance::parse(task),
        attempt: 1,
        priority: (0, 0),
        not_before: None,
        claim_by: SystemClock.now(),
        timeout: None,
        files: None,
        job: Job::default(),
    }
}

fn parse_entries(request: &RecordedRequest) -> Vec<Value> {
    request.json()["Entries"].as_array().unwrap().clone()
}

/// `failing` lists the id and the `SenderFault` of each entry to fail. The other entries succeed.
fn build_response(request: &RecordedRequest, failing: &[(&str, bool)]) -> (u16, Value) {
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for entry in parse_entries(request) {
        match failing.iter().find(|(id, _)| entry["Id"] == *id) {
            Some((id, is_sender_fault)) => {
                failed.push(json!({"Id": id, "SenderFault": is_sender_fault, "Code": "Bad", "Message": "no"}))
            }
            None => successful.push(json!({"Id": entry["Id"], "MessageId": "m", "MD5OfMessageBody": "0"})),
        }
    }
    (200, json!({"Successful": successful, "Failed": failed}))
}

async fn send_messages(server: &MockServer, messages: Vec<Message>) -> anyhow::Result<()> {
    SqsQueue::new(&server.build_aws().await, &build_settings()).unwrap().send(messages).await
}

#[tokio::test]
async fn batches_are_limited_to_one_group_ten_entries_and_a_mebibyte() {
    let server = MockServer::start(|request, _| build_response(request, &[])).await;
    let long_task_name = "x".repeat(400_000);
    let messages =
        (0..23).map(|_| build_message("a", "t")).chain((0..3).map(|_| build_message("b", &long_task_name)));
    send_messages(&server, messages.collect()).await.unwrap();
    let get_group_and_entry_count = |request: &RecordedRequest| {
        (request.json()["QueueUrl"].as_str().unwrap().chars().last().unwrap(), parse_entries(request).len())
    };
    let mut batches: Vec<_> = server.requests().iter().map(get_group_and_entry_count).collect();
    batches.sort();
    assert_eq!(batches, [('a', 3), ('a', 10), ('a', 10), ('b', 1), ('b', 2)]);
}

#[tokio::test]
async fn an_entry_that_sqs_dropped_is_retried_and_a_rejected_one_is_reported() {
    let server = MockServer::start(|request, index| {
        build_response(request, if index == 0 { &[("1", false), ("2", true)] } else { &[] })
    })
    .await;
    let error = send_messages(&server, vec![build_message("a", "t"); 4]).await.unwrap_err();
    assert_eq!(error.to_string(), "the queue of worker group `a` rejected a message: no (Bad)");
    let resent: Vec<_> =
        server.requests()[1..].iter().flat_map(parse_entries).map(|entry| entry["Id"].clone()).collect();
    assert_eq!(resent, ["1"]);
}

#[tokio::test]
async fn a_missing_queue_does_not_block_another() {
    let server = MockServer::start(|request, _| match request.body.contains("prod_work_gone") {
        true => (400, json!({"__type": "com.amazonaws.sqs#QueueDoesNotExist", "message": "no such queue"})),
        false => build_response(request, &[]),
    })
    .await;
    let error = send_messages(&server, vec![build_message("gone", "t"), build_message("here", "t")])
        .await
        .unwrap_err();
    assert!(format!("{error:#}").contains("worker group `gone`: no such queue"), "{error:#}");
    assert!(server.requests().iter().any(|request| request.body.contains("prod_work_here")));
}

#[tokio::test]
async fn a_delay_is_rounded_up_and_capped_at_the_limit() {
    let server = MockServer::start(|request, _| build_response(request, &[])).await;
    let now = SystemClock.now();
    let times =
        [now - Duration::from_secs(5), now + Duration::from_millis(600_999), now + Duration::from_secs(2000)];
    send_messages(
        &server,
        times.map(|at| Message { not_before: Some(at), ..build_message("a", "t") }).into(),
    )
    .await
    .unwrap();
    let delays: Vec<_> =
        parse_entries(&server.requests()[0]).iter().map(|entry| entry["DelaySeconds"].as_u64()).collect();
    assert_eq!((delays[0], delays[2]), (None, Some(900)));
    assert!(
        SystemClock.now() + Duration::from_secs(delays[1].unwrap()) >= times[1] && delays[1] <= Some(601)
    );
}

#[tokio::test]
async fn characters_that_sqs_forbids_are_escaped() {
    let server = MockServer::start(|request, _| build_response(request, &[])).await;
    let sent = build_message("a", "\0\u{1b}\u{fffe}\u{ffff}");
    send_messages(&server, vec![sent.clone()]).await.unwrap();
    let body = parse_entries(&server.requests()[0])[0]["MessageBody"].as_str().unwrap().to_owned();
    assert!(body.chars().all(|c| (' '..='~').contains(&c)), "{body:?}");
    assert_eq!(serde_json::from_str::<Message>(&body).unwrap(), sent);
}
