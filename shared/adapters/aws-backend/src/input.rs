//! Decodes the invocation payloads of the trigger and scheduler functions.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_dynamo::AttributeValue;
use serde_json::value::RawValue;
use spyhop_primitives::{Time, TriggerEvent};
use spyhop_table::{Change, DecodeError, Handler, Item, Key, Value, attr};
use spyhop_worker_protocol::JobEvent;
use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

/// `Records` is a batch from the table's stream. Retrying would not fix the records in its `decode_errors`.
#[derive(Debug)]
pub enum FunctionInput {
    Records {
        changes: Vec<Change>,
        decode_errors: Vec<DecodeError>,
    },
    /// An invocation with a `signal`, such as a schedule's firing or a sweep.
    Event(TriggerEvent),
    /// An event of the rule for AWS jobs, with its job's `event_id`. `None` if the event names no job.
    JobEvent(Option<String>),
}

impl FunctionInput {
    /// Decodes `payload`, keeping only the changes addressed to `handler`.
    pub fn decode(payload: &str, handler: Handler) -> Result<Self> {
        #[derive(Deserialize)]
        struct Batch<'a> {
            #[serde(rename = "Records", borrow)]
            records: Vec<&'a RawValue>,
        }
        let Ok(Batch { records }) = serde_json::from_str(payload) else {
            return Self::decode_event(payload)
                .context("the input is neither stream records nor a trigger event");
        };
        let (mut changes, mut decode_errors) = (Vec::new(), Vec::new());
        for record in records {
            match decode_record(record) {
                Ok(change) => changes.extend(change.filter(|change| change.get_handler() == handler)),
                Err(error) => decode_errors.push(error),
            }
        }
        Ok(Self::Records { changes, decode_errors })
    }

    fn decode_event(payload: &str) -> serde_json::Result<Self> {
        let event: serde_json::Value = serde_json::from_str(payload)?;
        let Some(detail_type) = event["detail-type"].as_str() else {
            return serde_json::from_value(event).map(Self::Event);
        };
        let event_id = JobEvent::parse_event_id(&event);
        if event_id.is_none() {
            tracing::warn!("ignored an event of type `{detail_type}`, which identifies no job");
        }
        Ok(Self::JobEvent(event_id))
    }
}

fn decode_record(record: &RawValue) -> Result<Option<Change>, DecodeError> {
    let record: serde_json::Value = serde_json::from_str(record.get()).unwrap_or_default();
    let body = &record["dynamodb"];
    if record["eventName"] == "REMOVE" {
        return Ok(None);
    }
    let image = decode_item(&body["NewImage"]).map_err(|cause| {
        let get_key_attribute = |name: &str| body["Keys"][name]["S"].as_str().unwrap_or("?");
        let key = Key::new(get_key_attribute(attr::PK), get_key_attribute(attr::SK));
        DecodeError::new(key, format!("in its stream record, {cause:#}"))
    })?;
    Change::from_image(&image)
}

fn decode_item(image: &serde_json::Value) -> Result<Item> {
    let decode_value = |value| match value {
        AttributeValue::S(text) => Value::String(text),
        AttributeValue::N(text) => Value::from_number(&text),
        AttributeValue::B(bytes) => Value::Bytes(bytes),
        AttributeValue::Bool(flag) => Value::Bool(flag),
        _ => Value::Unsupported,
    };
    let attributes = HashMap::<String, AttributeValue>::deserialize(image)?;
    Ok(attributes.into_iter().map(|(name, value)| (name, decode_value(value))).collect())
}

/// The last time at which a sweep may start an item, so that the item's timeout fires and is recorded before the
/// invocation's `deadline`.
pub fn compute_sweep_cutoff(deadline: SystemTime) -> Time {
    /// The time reserved for writing the failure record of an item that timed out.
    const RECORDING_TIME: Duration = Duration::from_secs(15);
    (deadline - spyhop_primitives::ITEM_TIMEOUT - RECORDING_TIME).into()
}
