//! Pins the serialized form of every stored type and of the queue message.
//!
//! Each line of a golden file is a value as the released build serialized it. Together they set every field
//! and variant. A version's id is the digest of its JSON, so the comparison is byte for byte.

use crate::{AuditRecord, FailureRecord, PendingNotification, Subscription, VersionEntry};
use crate::{backfills::BackfillEntry, content::Content};
use serde::{Serialize, de::DeserializeOwned};
use spyhop_primitives::{Group, Registration, TriggerEvent};
use spyhop_state_machine::workflow_record::WorkflowRecord;
use spyhop_state_machine::{Run, Semaphore, Summary, Waiter, backfill::Backfill, plan::Plan};
use spyhop_table::fleet::WorkerStatus;
use spyhop_worker_protocol::{Message, Outcome};
use spyhop_workflow_model::Version;
use std::{fs, path::Path};

fn reserialize<T: Serialize + DeserializeOwned>(json: &str) -> serde_json::Result<String> {
    serde_json::to_string(&serde_json::from_str::<T>(json)?)
}

fn reserialize_as(type_name: &str, json: &str) -> serde_json::Result<String> {
    match type_name {
        "audit" => reserialize::<AuditRecord>(json),
        "backfill" => reserialize::<Backfill>(json),
        "backfill_entry" => reserialize::<BackfillEntry>(json),
        "content" => reserialize::<Content>(json),
        "failure_record" => reserialize::<FailureRecord>(json),
        "gate" => reserialize::<Semaphore>(json),
        "group" => reserialize::<Group>(json),
        "link" => reserialize::<Subscription>(json),
        "message" => reserialize::<Message>(json),
        "outcome" => reserialize::<Outcome>(json),
        "pending_notification" => reserialize::<PendingNotification>(json),
        "plan" => reserialize::<Plan>(json),
        "registration" => reserialize::<Registration>(json),
        "run" => reserialize::<Run>(json),
        "signal" => reserialize::<TriggerEvent>(json),
        "summary" => reserialize::<Summary>(json),
        "ticket" => reserialize::<Waiter>(json),
        "version" => reserialize::<Version>(json),
        "version_entry" => reserialize::<VersionEntry>(json),
        "worker_status" => reserialize::<WorkerStatus>(json),
        "workflow" => reserialize::<WorkflowRecord>(json),
        _ => panic!("the golden file `{type_name}.jsonl` names no stored type"),
    }
}

#[test]
fn format_1_values_round_trip_byte_for_byte() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures/format-1/golden");
    let paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    // One file for each type in `reserialize_as`.
    assert_eq!(paths.len(), 21);
    for path in paths {
        let type_name = path.file_stem().unwrap().to_str().unwrap();
        let content = fs::read_to_string(&path).unwrap();
        assert!(!content.is_empty(), "{} is empty", path.display());
        for (index, expected) in content.lines().enumerate() {
            let location = format!("{type_name}.jsonl:{}", index + 1);
            let actual =
                reserialize_as(type_name, expected).unwrap_or_else(|error| panic!("{location}: {error}"));
            assert_eq!(actual, expected, "{location}");
        }
    }
}
