//! `spyhop dead-letters`, on messages in the formats that AWS documents for each sender.

use aws_sdk_sqs::types::MessageAttributeValue;
use serde_json::{Value, json};
use spyhop_aws_backend::{SdkClients, build_rule_prefix};
use spyhop_aws_client::Service;
use spyhop_e2e::*;

#[test]
fn replay_starts_each_event_once_and_keeps_what_it_cannot_start() {
    let host = Host::with_stack(Stack::deploy(Emulator::shared(), "{}"));
    let stack = host.stack().unwrap();
    let name = host.apply("job", "triggers: [{event: {source: [shop]}}]\ntasks: {t: {switch: [{then: []}]}}");
    let call_events = |action, input| stack.emulator.call_json(Service::EVENTS, action, input);
    let (rule, target) = wait_for("the rule's target", || {
        let rules = call_events("ListRules", json!({"NamePrefix": build_rule_prefix(&stack.name)}));
        let rule = rules["Rules"].get(0)?.clone();
        let target =
            call_events("ListTargetsByRule", json!({"Rule": rule["Name"]}))["Targets"].get(0)?.clone();
        Some((rule, target))
    });
    let create_trigger_event = |id: &str| -> Value {
        let event = json!({"id": id, "source": "shop"}).to_string();
        let template = expect_str(&target["InputTransformer"]["InputTemplate"]);
        template.replace("<aws.events.event.json>", &event).parse().unwrap()
    };
    let send_message = |body: Value, rule_arn: Option<&str>| {
        let mut request = (stack.emulator.aws.sqs_client().send_message())
            .queue_url(stack.settings.require("DeadLetterQueue").unwrap())
            .message_body(body.to_string());
        if let Some(arn) = rule_arn {
            let value = MessageAttributeValue::builder().data_type("String").string_value(arn).build();
            request = request.message_attributes("RULE_ARN", value.unwrap());
        }
        block_on(request.send()).unwrap();
    };
    // The same event twice, which must start one run.
    for id in ["from-lambda", "from-lambda"] {
        let response = json!({"errorMessage": "throttled"});
        send_message(json!({"requestPayload": create_trigger_event(id), "responsePayload": response}), None);
    }
    send_message(create_trigger_event("transformed"), Some(expect_str(&rule["Arn"])));
    send_message(json!({"id": "untransformed", "source": "shop"}), Some(expect_str(&rule["Arn"])));
    send_message(json!({"DDBStreamBatchInfo": {}}), None);
    let job_event =
        json!({"source": "aws.batch", "detail-type": "Batch Job State Change", "detail": {"jobId": "1"}});
    send_message(json!({"requestPayload": job_event}), None);
    send_message(json!("something else"), None);
    let list_kinds = || {
        let letters = host.run_json(&["dead-letters", "list"]);
        let mut kinds: Vec<_> =
            letters.as_array().unwrap().iter().map(|letter| expect_str(&letter["kind"])).collect();
        kinds.sort_unstable();
        kinds.join(" ")
    };
    host.run(&["doctor", "--read-only"]).assert_stdout_contains("dead-letters replay");
    host.run(&["dead-letters", "list"])
        .assert_exit_code(0)
        .assert_contains("throttled")
        .assert_contains(&name);
    assert_eq!(list_kinds(), "event event event event unknown wake_up wake_up");

    let report = host.run(&["dead-letters", "replay", "--json"]).assert_exit_code(1).parse_json();
    assert_eq!((report["runs"].as_array().unwrap().len(), &report["obsolete_count"]), (4, &json!(2)));
    assert_eq!((host.list_runs(&name).len(), list_kinds().as_str()), (3, "unknown"));

    host.run_json(&["workflow", "offline", &name]);
    send_message(json!({"requestPayload": create_trigger_event("while-offline")}), None);
    host.run(&["dead-letters", "replay"])
        .assert_exit_code(1)
        .assert_stdout_contains("Kept 2 messages")
        .assert_stdout_contains("its workflow is offline");
    host.run_json(&["workflow", "online", &name]);
    host.run(&["dead-letters", "replay", "--discard-failed"])
        .assert_exit_code(0)
        .assert_contains("Deleted 1 message");
    assert_eq!((host.list_runs(&name).len(), list_kinds().as_str()), (4, ""));
}
