//! Starts a run for an EventBridge event, at most once for each event id.

use crate::Trigger;
use anyhow::Result;
use serde_json::Value;
use spyhop_control_store::StoreError;
use spyhop_primitives::{Digest, RunId, Time};
use spyhop_state_machine::{Origin, ResolvedVersion, Start, workflow_record::compute_pattern_id};
use spyhop_workflow_model::{TriggerSource, limits::EVENTS_PER_HOUR};

impl Trigger {
    /// Returns the event's run, or `None` if the workflow no longer accepts the event. `pattern` is the id of the event
    /// pattern that matched.
    pub async fn start_by_event(&self, workflow: &str, pattern: &str, event: Value) -> Result<Option<RunId>> {
        let (store, now) = (&self.store, self.store.now());
        let compute_digest = || Digest::of(event.to_string().as_bytes()).0;
        let event_id = event["id"].as_str().map_or_else(compute_digest, str::to_owned);
        let time = event["time"].as_str().and_then(|time| time.parse::<Time>().ok()).unwrap_or(now);
        let id = RunId::derive(&["event", workflow, &event_id]);

        // A workflow whose tasks emit its own trigger event would start runs without bound. Runs over the limit start
        // paused, so they emit no events and no event is lost.
        let event_count = store.count_event(workflow, now).await?;
        let is_over_limit = event_count > EVENTS_PER_HOUR;
        // Recorded for 3 of every 100 counts, because a crash or a lost response can skip any single count.
        if is_over_limit && (event_count - EVENTS_PER_HOUR) % 100 <= 2 {
            let cause = format!(
                "over {EVENTS_PER_HOUR} events arrived within an hour, so that hour's further runs start paused. Check \
                 that the workflow does not cause its own event, then resume or stop them"
            );
            store.record_failure(&format!("events for workflow {workflow}"), &cause).await;
        }

        let build_run = |resolved: &ResolvedVersion, salt, now| {
            let trigger = resolved.version.workflow.triggers.iter().find(|trigger| {
                matches!(&trigger.on, TriggerSource::Event(source) if compute_pattern_id(source) == pattern)
            });
            let Some(trigger) = trigger else { return Ok(None) };
            let start = Start::new(id.clone(), Origin::Event { id: event_id.clone() }, time);
            let mut new_run = start.create_triggered(trigger, event.clone(), resolved, salt, now);
            if is_over_limit {
                new_run.run.pause();
            }
            Ok(Some(new_run))
        };
        match store.start_run_with(workflow, &id, None, build_run).await {
            Ok(Some(_)) => Ok(Some(id.clone())),
            // The workflow is offline, deleted, or no longer has this pattern, so the rule should not exist.
            Ok(None) | Err(StoreError::Rejected(_)) => {
                self.reconcile_workflow(workflow, crate::ReconcileReason::EventBridge).await?;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}
