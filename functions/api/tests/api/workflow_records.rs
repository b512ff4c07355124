//! Tests of what operations read from a `WorkflowRecord`: stored overrides, and the status of its event rules.

use crate::fixture::*;
use serde_json::json;
use spyhop_api_service::{ApiService, Role};
use spyhop_api_types::*;
use spyhop_control_store::AuditEvent;
use spyhop_primitives::Time;
use spyhop_state_machine::workflow_record::WorkflowRecord;
use std::time::Duration;

const EVENT_TRIGGERED_WORKFLOW: &str = "triggers: [{event: {source: [shop]}}]\ntasks: {a: {shell: 'true'}}";

async fn edit_workflow_record(stack: &Stack, name: &str, edit: impl Fn(&mut WorkflowRecord, Time)) {
    let change = |record: &mut WorkflowRecord, now| {
        edit(record, now);
        Ok(())
    };
    stack.home.store().update_workflow(name, &AuditEvent::new("test", "edit", ""), change).await.unwrap();
}

#[tokio::test]
async fn overrides_are_inferred_if_the_workflow_record_does_not_store_them() {
    let text = "schedule: '@daily'\nparams: {bucket: dev, key: null, limit: 1}\ntasks: {a: {shell: v1}}";
    let expected = json!({"bucket": "prod", "key": "k"});
    for rolls_back in [false, true] {
        let stack = Stack::without_host().await;
        stack.apply_online("job", HELLO).await;
        let sources = json!([{"file": "job.yaml", "text": text, "overrides": expected}]);
        stack.apply_workflows(build_request(json!({"sources": sources}))).await.unwrap();
        edit_workflow_record(&stack, "job", |record, _| record.overrides = None).await;
        if rolls_back {
            stack.roll_back_workflow(build_request(json!({"name": "job"}))).await.unwrap();
        }
        assert_eq!(
            json!(stack.list_sources(ListSources::default()).await.unwrap().items[0].overrides),
            expected
        );
        assert_eq!(json!(stack.apply_online("job", &text.replace("v1", "v2")).await.overrides), expected);
    }
}

#[tokio::test]
async fn a_pending_or_failed_event_rule_is_reported() {
    let stack = Stack::without_host().await;
    let service =
        ApiService::new(stack.home.store(), stack.home.secrets(), None, build_principal(Role::Operator));
    let apply = async |timeout, name, text| {
        let request = Apply { online: true, ..build_apply(&[(name, text)]) };
        let applied =
            service.clone().with_registration_timeout(timeout).apply_workflows(request).await.unwrap();
        applied.workflows[0].event_rule_error.clone()
    };
    // No trigger function runs here, so a request that waited for its registration would exceed the outer timeout.
    let hour = Duration::from_secs(3600);
    assert_eq!(tokio::time::timeout(hour / 60, apply(hour, "plain", HELLO)).await, Ok(None));
    assert!(
        apply(Duration::from_millis(50), "events", EVENT_TRIGGERED_WORKFLOW)
            .await
            .unwrap()
            .contains("not registered")
    );

    let record_registration_result = async |error: Option<&str>| {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let record_result = |record: &mut WorkflowRecord, now| {
            record.registration_status.record_result(
                &record.build_registration(now),
                error.map(Into::into),
                now,
            )
        };
        edit_workflow_record(&stack, "events", record_result).await;
    };
    let (error, ()) = tokio::join!(
        apply(hour, "events", EVENT_TRIGGERED_WORKFLOW),
        record_registration_result(Some("too many rules"))
    );
    assert_eq!(error.as_deref(), Some("too many rules"));
    record_registration_result(None).await;
    assert_eq!(apply(hour, "events", EVENT_TRIGGERED_WORKFLOW).await, None);
}

#[tokio::test]
async fn starts_and_backfills_warn_of_expressions_in_parameter_values() {
    let stack = Stack::without_host().await;
    stack.apply_online("job", "params: {days: []}\ntasks: {a: {shell: 'true'}}").await;
    let params = json!({"days": ["$[yyyyMMdd]"]});
    let backfill = json!({"name": "job", "dates": ["2020-01-01"], "dry_run": true, "params": params});
    let warnings = stack.start_backfill(build_request(backfill)).await.unwrap().warnings;
    assert!(matches!(&warnings[..], [warning] if warning.contains("`days` contains `$[…]`")), "{warnings:?}");
    let started = stack
        .start_workflow(build_request(json!({"name": "job", "options": {"params": params}})))
        .await
        .unwrap();
    assert_eq!(started.warnings, warnings);
}
