//! The `time` of an event trigger, through the deployed trigger function.

use serde_json::json;
use spyhop_e2e::{Host, expect_str, wait_for};
use spyhop_state_machine::workflow_record::compute_pattern_id;

#[test]
fn an_event_sets_the_logical_time_and_starts_one_run() {
    let yaml = r#"
timezone: Asia/Tokyo
params: {day: ""}
triggers:
  - event: {source: [partner]}
    time: "{{ event.detail.day }}"
    params: {day: "{{ date }}"}
tasks:
  load: {shell: 'echo "$SPYHOP_TIME $day" >> @DIR@/loads'}"#;
    let host = Host::deployed();
    let workflow = host.apply("event-time", yaml);
    let pattern = compute_pattern_id(&json!({"source": ["partner"]}));
    let send_event = |id: &str, day: &str| {
        let event =
            json!({"id": id, "source": "partner", "time": "2020-02-01T00:00:00Z", "detail": {"day": day}});
        let input = json!({"signal": "event", "workflow": workflow, "pattern": pattern, "event": event});
        host.stack().unwrap().invoke("trigger", &input).unwrap();
    };
    send_event("valid", "2020-01-07");
    let first_run = wait_for("the first run", || host.list_runs(&workflow).pop());
    host.wait_for_final_state(expect_str(&first_run["id"]), "succeeded");

    send_event("valid", "2020-01-08");
    send_event("invalid", "latest");
    let find_second_run = || host.list_runs(&workflow).into_iter().find(|run| run["id"] != first_run["id"]);
    let second_run = wait_for("the second run", find_second_run);
    let status = host.wait_for_final_state(expect_str(&second_run["id"]), "failed");
    let expected = "its trigger's `time` could not be evaluated: `latest` is not a date or a time";
    assert!(expect_str(&status["reason"]).contains(expected), "{status:#}");
    assert_eq!(host.list_runs(&workflow).len(), 2);
    assert_eq!(host.read_lines("loads"), ["2020-01-06T15:00:00Z 2020-01-07"]);
}
