//! Polls a stack's events until an operation ends, and reports the first failure as its cause.

use super::{Stack, StackState};
use crate::Progress;
use anyhow::{Error, Result, anyhow};
use aws_sdk_cloudformation::types::StackEvent;
use backon::{BackoffBuilder, ExponentialBuilder};
use spyhop_aws_client::convert_sdk_error;
use std::time::Duration;

pub const MAX_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// The delays between polls. They start low for emulators and small changes.
pub const POLL_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_factor(1.3)
    .with_max_delay(MAX_POLL_INTERVAL)
    .without_max_times();

impl Stack {
    /// Describes a failed operation. `verb` is `deploy` or `delete`, and `state` is `None` if the stack is deleted.
    pub async fn build_error(&self, verb: &str, state: Option<StackState>, cause: Option<String>) -> Error {
        let cause = cause.unwrap_or_else(|| "its events give no cause".into());
        let cause = self.get_validation_detail(cause, None).await;
        let final_state = match state.as_ref().map(|state| &*state.status) {
            Some("UPDATE_ROLLBACK_COMPLETE") => "The stack was rolled back.".into(),
            Some("ROLLBACK_COMPLETE") | None => "The created resources were deleted.".into(),
            Some(status) => format!("The stack is in {status}."),
        };
        let remedy = REMEDIES.iter().find(|(fragment, _)| cause.contains(fragment));
        let remedy = remedy.map(|(_, remedy)| format!("\n{remedy}")).unwrap_or_default();
        anyhow!("cannot {verb} `{}`: {cause}\n{final_state}{remedy}", self.name)
    }

    /// CloudFormation's pre-deployment validation reports only that it failed. If `cause` is such a failure, this
    /// returns the detail from DescribeEvents, and otherwise `cause`.
    pub async fn get_validation_detail(&self, cause: String, change_set: Option<&str>) -> String {
        if !cause.contains("DescribeEvents") {
            return cause;
        }
        let request = self.client.describe_events().stack_name(&self.name);
        let response = request.set_change_set_name(change_set.map(Into::into)).send().await;
        let events = response.ok().and_then(|response| response.operation_events).unwrap_or_default();
        let finding = events.iter().find_map(|event| {
            Some(format!("{}: {}", event.logical_resource_id()?, event.validation_status_reason()?))
        });
        finding.unwrap_or(cause)
    }

    pub async fn get_last_event_id(&self, id: &str) -> Result<Option<String>> {
        let response =
            self.client.describe_stack_events().stack_name(id).send().await.map_err(convert_sdk_error)?;
        Ok(response.stack_events().first().and_then(StackEvent::event_id).map(Into::into))
    }

    /// Returns the events after `last_event_id`, oldest first.
    async fn list_events_after(&self, id: &str, last_event_id: Option<&str>) -> Result<Vec<StackEvent>> {
        let request = self.client.describe_stack_events().stack_name(id);
        let (mut paginator, mut events) = (request.into_paginator().items().send(), Vec::new());
        let is_new = |event: &StackEvent| event.event_id() != last_event_id;
        while let Some(event) = paginator.try_next().await.map_err(convert_sdk_error)?.filter(is_new) {
            events.push(event);
        }
        events.reverse();
        Ok(events)
    }

    /// Reports each completed resource until the operation ends. Returns the stack's state (`None` if it
    /// is deleted) and the first failure's reason.
    pub async fn wait_for_operation(
        &self,
        id: &str,
        mut last_event_id: Option<String>,
        progress: &Progress,
    ) -> Result<(Option<StackState>, Option<String>)> {
        let (mut delays, mut cause, mut has_new_events) = (POLL_BACKOFF.build(), None, false);
        loop {
            // A status read before any new event has appeared may be that of the previous operation.
            let is_status_current = has_new_events;
            let Some(state) = self.describe_stack(id).await? else { return Ok((None, cause)) };
            for event in self.list_events_after(id, last_event_id.as_deref()).await? {
                let resource = event.logical_resource_id().unwrap_or_default();
                let status = event.resource_status().map_or("", |status| status.as_str());
                let reason = event.resource_status_reason().unwrap_or_default();
                let is_failure = status.ends_with("_FAILED") || status.ends_with("ROLLBACK_IN_PROGRESS");
                if is_failure && !reason.is_empty() && !reason.contains("cancelled") {
                    if resource != self.name {
                        progress(&format!("  failed    {resource}: {reason}"));
                    }
                    cause.get_or_insert_with(|| format!("{resource}: {reason}"));
                } else if let Some(verb) = get_completion_verb(status).filter(|_| resource != self.name) {
                    progress(&format!("  {verb:9} {resource}"));
                }
                (last_event_id, has_new_events) = (event.event_id().map(Into::into), true);
            }
            let delay = delays.next().unwrap_or(MAX_POLL_INTERVAL);
            if state.status.ends_with("_IN_PROGRESS") || !has_new_events && delay < MAX_POLL_INTERVAL {
                tokio::time::sleep(delay).await;
            } else if is_status_current || !has_new_events {
                return Ok((Some(state), cause));
            }
        }
    }
}

fn get_completion_verb(status: &str) -> Option<&'static str> {
    Some(match status {
        "CREATE_COMPLETE" => "created",
        "UPDATE_COMPLETE" => "updated",
        "IMPORT_COMPLETE" => "adopted",
        "DELETE_COMPLETE" => "deleted",
        "DELETE_SKIPPED" => "kept",
        _ => return None,
    })
}

/// Each fragment of a CloudFormation failure reason, with its remedy.
const REMEDIES: [(&str, &str); 7] = [
    ("not authorized", "Your credentials lack a permission: docs/deploy.md lists the required ones."),
    ("must allow AWS EventBridge Scheduler to assume", "A new IAM role had not propagated: deploy again."),
    ("already exists", "A resource outside the stack has the name: delete it, or choose another stack name."),
    ("MemorySize", "A new account allows a function 3,008 MB: lower `memory`, or ask AWS for more."),
    ("Source image", "Lambda takes images only from ECR in this region, built for `worker_architecture`."),
    ("Tasks are active", "Fargate tasks are still stopping: run this again in a few minutes."),
    ("LimitExceeded", "An account quota is exceeded: raise it in Service Quotas, then deploy again."),
];
