//! Many events for one workflow at once.

use crate::harness::*;
use serde_json::json;
use spyhop_control_store::keys;
use spyhop_primitives::TriggerEvent;
use spyhop_state_machine::workflow_record::compute_pattern_id;
use spyhop_table::Handler;

/// Each event takes one transaction only if none depends on the workflow's record, which keeps changing here.
#[test]
fn event_starts_share_no_item() {
    run_simulation(NOON, async |sim| {
        let pattern = json!({"source": ["test"]});
        sim.apply("job", &format!("triggers: [{{event: {pattern}}}]\n{SINGLE_TASK_WORKFLOW}")).await;
        advance_time(5).await;
        sim.lock_state().down_until = parse_time("2028-01-01 00:00");
        let count_transactions = || sim.get_request_counts().get("TransactWriteItems").copied().unwrap_or(0);
        let (trigger, initial_count) = (sim.build_trigger(), count_transactions());
        let starts = (0..100).map(|id| {
            let event = json!({"id": id.to_string()});
            trigger.handle_event(TriggerEvent::Event {
                workflow: "job".into(),
                pattern: compute_pattern_id(&pattern),
                event,
            })
        });
        #[allow(clippy::disallowed_methods, reason = "simulates a concurrent writer")]
        let increment_revision_forever = async {
            loop {
                sim.store
                    .table
                    .wake(&keys::build_workflow_key("job"), Handler::Trigger, sim.now())
                    .await
                    .unwrap();
                tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            }
        };
        tokio::select! {
            result = futures::future::try_join_all(starts) => drop(result.unwrap()),
            _ = increment_revision_forever => {}
        }
        assert_eq!((sim.list_runs("job").await.len(), count_transactions() - initial_count), (100, 100));
        let shards: Vec<_> =
            (0..16).map(|shard| keys::build_event_counter_key("job", sim.now(), shard)).collect();
        assert!(sim.store.table.get_many(&shards).await.unwrap().len() > 12);
    });
}
