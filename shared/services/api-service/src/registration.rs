//! Waits for the trigger function to register event rules, because EventBridge drops events that match no rule.

use crate::ApiService;
use spyhop_primitives::Backoff;
use spyhop_state_machine::workflow_record::WorkflowRecord;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// The intervals between reads of a `WorkflowRecord`.
const POLL_BACKOFF: Backoff = Backoff { initial: Duration::from_millis(100), max: Duration::from_secs(1) };

impl ApiService {
    /// Waits until the trigger has tried to register the event rules of each of `records`, and replaces each with its
    /// last read value. All share `registration_timeout`. Returns immediately if that is `None`.
    pub(crate) async fn wait_for_event_rules(&self, records: impl IntoIterator<Item = &mut WorkflowRecord>) {
        let Some(timeout) = self.registration_timeout else { return };
        let (deadline, mut poll_count) = (Instant::now() + timeout, 0);
        for record in records {
            while record.has_pending_event_rules() {
                // The change is already stored, so a failed read is retried and does not fail the request.
                if let Ok(Some(stored)) = self.store.get_workflow_document(&record.name).await {
                    *record = stored.value;
                }
                if !record.has_pending_event_rules() {
                    break;
                }
                if Instant::now() >= deadline {
                    return;
                }
                sleep_until(deadline.min(Instant::now() + POLL_BACKOFF.compute_delay(poll_count))).await;
                poll_count += 1;
            }
        }
    }

    /// Returns why the event rules of `record` are not registered. `None` if they are, or if it needs none.
    pub(crate) fn get_event_rule_error(&self, record: &WorkflowRecord) -> Option<String> {
        if self.registration_timeout.is_none() || !record.needs_event_rules() {
            None
        } else if record.has_pending_event_rules() {
            Some("the trigger function has not registered the rules yet".into())
        } else {
            record.registration_status.error.clone()
        }
    }
}
