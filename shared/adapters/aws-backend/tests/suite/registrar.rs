//! Tests the registration of a workflow's schedule and rules with EventBridge.

use crate::server::{MockServer, RecordedRequest, build_settings};
use serde_json::{Value, json};
use spyhop_aws_backend::AwsTriggerRegistry;
use spyhop_ports::TriggerRegistry;
use spyhop_primitives::{Registration, TriggerEvent};

async fn sync_registration(server: &MockServer, workflow: &str, desired: Registration) -> anyhow::Result<()> {
    AwsTriggerRegistry::new(&server.build_aws().await, &build_settings())
        .unwrap()
        .sync(workflow, &desired)
        .await
}

fn respond_as_unregistered(request: &RecordedRequest) -> (u16, Value) {
    match request.method.as_str() {
        "GET" => (404, json!({"__type": "ResourceNotFoundException", "Message": "none"})),
        _ => (200, json!({"ScheduleArn": "arn"})),
    }
}

/// Returns the `CreateSchedule` requests. Requests about rules are POSTs too, but to `/`.
fn list_create_requests(server: &MockServer) -> Vec<RecordedRequest> {
    server
        .requests()
        .into_iter()
        .filter(|request| request.method == "POST" && request.uri.path() != "/")
        .collect()
}

fn build_hourly_registration() -> Registration {
    Registration { wakeup: Some("cron(0 * * * ? *)".into()), patterns: Vec::new() }
}

#[tokio::test]
async fn every_workflow_gets_a_unique_name_that_eventbridge_accepts() {
    let server = MockServer::start(|request, _| respond_as_unregistered(request)).await;
    let long_prefix = "a".repeat(100);
    for workflow in ["日报", "周报", &format!("{long_prefix}1"), &format!("{long_prefix}2")] {
        sync_registration(&server, workflow, build_hourly_registration()).await.unwrap();
    }
    let get_schedule_name =
        |request: &RecordedRequest| request.uri.path().strip_prefix("/schedules/").unwrap().to_owned();
    let names: std::collections::BTreeSet<_> =
        list_create_requests(&server).iter().map(get_schedule_name).collect();
    assert_eq!(names.len(), 4);
    for name in names {
        assert!(
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_role_propagation_error_is_retried_and_an_invalid_expression_is_not() {
    let role_propagation_error =
        "The execution role you provide must allow AWS EventBridge Scheduler to assume the role.";
    for (message, expected_tries) in [(role_propagation_error, 2), ("Invalid Schedule Expression", 1)] {
        // The first three requests read the schedule, read the rules and create the schedule.
        let server = MockServer::start(move |request, index| {
            match request.method == "POST" && request.uri.path() != "/" && index < 3 {
                true => (400, json!({"__type": "ValidationException", "Message": message})),
                false => respond_as_unregistered(request),
            }
        })
        .await;
        assert_eq!(
            sync_registration(&server, "w", build_hourly_registration()).await.is_ok(),
            expected_tries == 2
        );
        assert_eq!(list_create_requests(&server).len(), expected_tries);
    }
}

#[tokio::test]
async fn a_target_passes_the_whole_event_and_its_failure_under_http_200_is_an_error() {
    let failed =
        json!({"FailedEntryCount": 1, "FailedEntries": [{"ErrorCode": "Busy", "ErrorMessage": "later"}]});
    let is_put_targets = |request: &RecordedRequest| request.header("x-amz-target") == "AWSEvents.PutTargets";
    let server = MockServer::start(move |request, _| {
        if is_put_targets(request) { (200, failed.clone()) } else { respond_as_unregistered(request) }
    })
    .await;
    let desired = Registration { wakeup: None, patterns: vec![("p".into(), json!({"source": ["shop"]}))] };
    let error = sync_registration(&server, "a\"<b>", desired).await.unwrap_err();
    assert_eq!(format!("{error:#}"), "cannot register the event triggers: events:PutTargets: later (Busy)");

    let put = server.requests().into_iter().find(is_put_targets).unwrap().json();
    let template = put["Targets"][0]["InputTransformer"]["InputTemplate"].as_str().unwrap();
    assert_eq!(template.matches('<').count(), 1);
    let trigger_event: TriggerEvent =
        serde_json::from_str(&template.replace("<aws.events.event.json>", r#"{"id":"1"}"#)).unwrap();
    assert_eq!(
        trigger_event,
        TriggerEvent::Event { workflow: "a\"<b>".into(), pattern: "p".into(), event: json!({"id": "1"}) }
    );
}
