//! Tests the decoding of invocation payloads.

use serde_json::{Value, json};
use spyhop_aws_backend::FunctionInput;
use spyhop_primitives::TriggerEvent;
use spyhop_table::{Change, Handler, Key};

/// Builds a DynamoDB stream record for `handler`. `extra` is the typed value of one more attribute of its item.
fn build_record(pk: &str, handler: &str, extra: Value) -> Value {
    let keys = json!({"pk": {"S": pk}, "sk": {"S": "-"}});
    let image = json!({"pk": {"S": pk}, "sk": {"S": "-"}, "hint": {"S": handler}, "extra": extra});
    json!({"eventName": "MODIFY", "dynamodb": {"Keys": keys, "NewImage": image}})
}

#[test]
fn an_undecodable_record_does_not_affect_the_others() {
    let every_type = json!({"M": {"l": {"L": [
        {"N": "1"}, {"B": "AQ=="}, {"BOOL": true}, {"NULL": true}, {"SS": ["a"]}, {"NS": ["1"]}, {"BS": ["AQ=="]},
    ]}}});
    let records = json!([
        build_record("first", "scheduler", every_type),
        build_record("bad-bytes", "scheduler", json!({"B": "not base64"})),
        build_record("too-deep", "scheduler", json!("DEEP")),
        7,
        {"eventName": "REMOVE", "dynamodb": {}},
        build_record("not-ours", "trigger", json!({"S": ""})),
        build_record("last", "scheduler", json!({"S": ""})),
    ]);
    let nested_arrays = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let payload = json!({"Records": records}).to_string().replace("\"DEEP\"", &nested_arrays);
    let FunctionInput::Records { changes, decode_errors } =
        FunctionInput::decode(&payload, Handler::Scheduler).unwrap()
    else {
        panic!("not read as records");
    };
    assert_eq!(changes, ["first", "last"].map(|pk| Change::Document(Handler::Scheduler, Key::new(pk, "-"))));
    // `?` stands for the key of a record that could not be parsed as far as its key.
    assert_eq!(decode_errors.iter().map(|error| &*error.key.pk).collect::<Vec<_>>(), ["bad-bytes", "?", "?"]);
}

#[test]
fn a_payload_without_records_is_a_trigger_event_or_an_error() {
    let decode = |payload| FunctionInput::decode(payload, Handler::Trigger);
    assert!(matches!(decode(r#"{"signal":"sweep"}"#), Ok(FunctionInput::Event(TriggerEvent::Sweep))));
    for payload in ["null", "{}", r#"{"signal":"other"}"#, r#"{"Records":1}"#] {
        let error = decode(payload).unwrap_err();
        assert!(error.to_string().contains("neither stream records nor"), "{payload}: {error:#}");
    }
}

#[test]
fn a_job_event_decodes_to_its_event_id() {
    let decode_event_id = |detail: Value| {
        let event = json!({"source": "aws.glue", "detail-type": "Glue Job State Change", "detail": detail});
        match FunctionInput::decode(&event.to_string(), Handler::Scheduler).unwrap() {
            FunctionInput::JobEvent(event_id) => event_id,
            input => panic!("decoded as {input:?}"),
        }
    };
    assert_eq!(decode_event_id(json!({"jobRunId": "jr_1"})).as_deref(), Some("Glue Job State Change/jr_1"));
    assert_eq!(decode_event_id(json!({})), None);
}

#[test]
fn a_mutated_record_never_affects_the_next_one() {
    let corpus = [build_record(
        "run",
        "scheduler",
        json!({"M": {"l": {"L": [{"N": "1"}, {"B": "AQ=="}, {"BS": ["AQ=="]}]}}}),
    )
    .to_string()];
    spyhop_fuzz_support::fuzz(&corpus, 5_000, |mutated| {
        let Ok(first) = serde_json::from_str::<Value>(mutated) else { return false };
        let payload =
            json!({"Records": [first, build_record("next", "scheduler", json!({"S": ""}))]}).to_string();
        let Ok(FunctionInput::Records { changes, .. }) = FunctionInput::decode(&payload, Handler::Scheduler)
        else {
            panic!("refused")
        };
        assert_eq!(changes.last(), Some(&Change::Document(Handler::Scheduler, Key::new("next", "-"))));
        true
    });
}
