//! Tests how a worker claims, renews and finishes an attempt.

use crate::fixture::{Call::*, MockResponse::*, WorkerFixture, create_message, create_sleeping_executor};
use async_trait::async_trait;
use spyhop_executors::{Executor, RuntimeKind};
use spyhop_primitives::{MESSAGE_FORMAT, Time};
use spyhop_task_kinds::Job;
use spyhop_worker::{AttemptContext, Execute, ExecutionLimits, ExecutionResult};
use spyhop_worker_protocol::{AttemptStatus, Message};
use std::{sync::Arc, time::Duration};

async fn run_attempt(fixture: &WorkerFixture, executor: impl Execute + 'static) {
    fixture
        .create_worker(executor)
        .handle_message(create_message(), ExecutionLimits::default())
        .await
        .unwrap();
}

/// The end time is in seconds since the fixture's creation.
fn get_status_and_end_time(fixture: &WorkerFixture) -> (AttemptStatus, i64) {
    (fixture.get_outcome().status, fixture.get_outcome().ended_at.timestamp())
}

#[tokio::test]
async fn a_short_script_costs_two_writes_and_no_blob() {
    let fixture = WorkerFixture::accepting();
    let mut worker = fixture.create_worker(Executor::new(
        Arc::new(fixture.clone()),
        Arc::new(fixture.clone()),
        RuntimeKind::Shared,
    ));
    // A long interval, so that no heartbeat is sent even on a busy machine.
    worker.timing.heartbeat = worker.timing.lease / 2;
    let literal = [("script".into(), "echo out; echo err >&2; echo n=1 >> $SPYHOP_OUTPUT".into())]
        .into_iter()
        .collect();
    let job = Job { kind: "shell".into(), literal, ..Job::default() };
    worker.handle_message(Message { job, ..create_message() }, ExecutionLimits::default()).await.unwrap();
    assert_eq!(Vec::from_iter(fixture.list_calls().into_iter().map(|(call, _)| call)), [Claim, Finish]);
    assert!(fixture.blobs.lock().unwrap().is_empty());
    assert_eq!((&*fixture.read_log().await, &*fixture.get_outcome().outputs["n"]), (&b"out\nerr\n"[..], "1"));
}

#[tokio::test(start_paused = true)]
async fn heartbeats_start_after_one_interval_and_renew_the_lease() {
    let fixture = WorkerFixture::accepting();
    run_attempt(&fixture, create_sleeping_executor(12)).await;
    assert_eq!(fixture.list_calls(), [(Claim, 0), (Renew, 5), (Renew, 10), (Finish, 12)]);
    let fixture =
        WorkerFixture::new(|call, second| if call == Renew && second % 40 != 0 { Fail } else { Accept });
    run_attempt(&fixture, create_sleeping_executor(300)).await;
    assert_eq!(get_status_and_end_time(&fixture), (AttemptStatus::Succeeded, 300));
}

#[tokio::test(start_paused = true)]
async fn expired_unsupported_and_unclaimed_messages_run_nothing() {
    let fixture = WorkerFixture::new(|_, _| Reject);
    let worker = fixture.create_worker(create_sleeping_executor(1));
    let expired = Message { claim_by: Time::default() - Duration::from_secs(1), ..create_message() };
    worker.handle_message(expired, ExecutionLimits::default()).await.unwrap();
    let unsupported = Message { format: MESSAGE_FORMAT + 1, ..create_message() };
    let error = worker.handle_message(unsupported, ExecutionLimits::default()).await.unwrap_err();
    assert!(error.to_string().contains(&format!("format {}", MESSAGE_FORMAT + 1)), "{error:#}");
    worker.handle_message(create_message(), ExecutionLimits::default()).await.unwrap();
    assert_eq!(fixture.list_calls(), [(Claim, 0)]);

    let worker = WorkerFixture::new(|_, _| Fail).create_worker(create_sleeping_executor(1));
    let error = worker.handle_message(create_message(), ExecutionLimits::default()).await.unwrap_err();
    assert!(format!("{error:#}").contains("claiming `attempt#default#hash"), "{error:#}");
}

#[tokio::test(start_paused = true)]
async fn a_claim_and_an_outcome_are_retried_through_an_outage() {
    let fixture = WorkerFixture::new(|_, second| {
        if second < 10 {
            Hang
        } else if (21..200).contains(&second) {
            Fail
        } else {
            Accept
        }
    });
    run_attempt(&fixture, create_sleeping_executor(2)).await;
    assert_eq!(get_status_and_end_time(&fixture), (AttemptStatus::Succeeded, 22));
    assert!(matches!(fixture.list_calls().last(), Some((Finish, 200..210))));
    let requests = fixture.requests.lock().unwrap();
    assert!(requests.iter().all(|request| request.nonce == requests[0].nonce));
}

#[tokio::test(start_paused = true)]
async fn a_task_is_cancelled_on_a_stop_or_before_its_lease_expires() {
    for (response, expected) in [
        (RequestStop, (AttemptStatus::Stopped, 5)),
        (Reject, (AttemptStatus::Lost, 5)),
        (Fail, (AttemptStatus::Lost, 54)),
        (Hang, (AttemptStatus::Lost, 54)),
    ] {
        let fixture = WorkerFixture::new(move |call, _| if call == Renew { response } else { Accept });
        run_attempt(&fixture, create_sleeping_executor(600)).await;
        assert_eq!(get_status_and_end_time(&fixture), expected, "{response:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_executor_that_ignores_lambdas_time_limit_is_still_reported_in_time() {
    struct HangingExecutor;

    #[async_trait]
    impl Execute for HangingExecutor {
        async fn execute(&self, _: &Message, _: &AttemptContext) -> ExecutionResult {
            std::future::pending().await
        }
    }

    let fixture = WorkerFixture::accepting();
    let limits = ExecutionLimits { time_limit: Some(Duration::from_secs(900)), ..ExecutionLimits::default() };
    fixture.create_worker(HangingExecutor).handle_message(create_message(), limits).await.unwrap();
    assert_eq!(get_status_and_end_time(&fixture), (AttemptStatus::Failed, 892));
    assert!(fixture.get_outcome().reason.unwrap().contains("Lambda's limit of 15m"));
}
