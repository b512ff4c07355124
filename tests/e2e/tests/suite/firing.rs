//! Schedules and events, from EventBridge through the deployed functions.

use chrono::{DateTime, Timelike, Utc};
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_e2e::{Host, block_on, expect_str, wait_for};
use spyhop_primitives::Timing;
use std::{sync::Barrier, thread};

const DIAMOND: &str = r#"
tasks:
  top:    {shell: 'echo top >> "@DIR@/$SPYHOP_RUN"; echo n=20 >> "$SPYHOP_OUTPUT"'}
  left:   {needs: [top], shell: 'echo side >> "@DIR@/$SPYHOP_RUN"'}
  right:  {needs: [top], shell: 'echo side >> "@DIR@/$SPYHOP_RUN"'}
  bottom:
    needs: [left, right]
    env: {N: "{{ tasks.top.outputs.n }}"}
    shell: echo "bottom $N" >> "@DIR@/$SPYHOP_RUN"
"#;

fn parse_time(value: &Value) -> DateTime<Utc> {
    expect_str(value).parse().unwrap()
}

fn fire_schedule(host: &Host, workflow: &str) {
    host.stack().unwrap().invoke("trigger", &json!({"signal": "schedule", "workflow": workflow})).unwrap();
}

#[test]
fn a_minutely_schedule_fires_by_itself_and_an_offline_one_does_not() {
    let host = Host::deployed();
    let minutely = format!("schedule: '* * * * *'{DIAMOND}");
    let offline = ["schedule", "workflow"].map(|subcommand| {
        let name = host.apply(&format!("{subcommand}-offline"), &minutely);
        host.run_json(&[subcommand, "offline", &name]);
        // A slot may have fired during the short time that it was online.
        (host.list_runs(&name).len(), name)
    });
    let online = host.apply("online", &minutely);

    let first = wait_for("a firing", || host.list_runs(&online).pop());
    let run = host.wait_for_final_state(expect_str(&first["id"]), "succeeded");
    host.run_json(&["workflow", "offline", &online]);
    assert_eq!(host.read_lines(expect_str(&run["id"])), ["top", "side", "side", "bottom 20"]);
    assert_eq!((parse_time(&run["time"]).second(), parse_time(&run["time"]).nanosecond()), (0, 0));
    let delay = (parse_time(&run["started_at"]) - parse_time(&run["time"]))
        .to_std()
        .expect("no run starts before its slot");
    assert!(delay < Timing::AWS.firing_grace, "the sweep fired it, not the schedule: {run:#}");

    // A slot of the offline workflows has passed by now. Neither a late firing nor a sweep may start it.
    host.stack().unwrap().sweep();
    for (before, name) in offline {
        fire_schedule(&host, &name);
        assert_eq!(host.list_runs(&name).len(), before, "{name}");
    }
}

#[test]
fn one_firing_delivered_five_times_at_once_makes_one_run() {
    let host = Host::deployed();
    // EventBridge has minute precision, so its own firing for this slot comes after the test's.
    let name =
        host.apply("five", &format!("schedule: '{} * * * * ?'{DIAMOND}", (Utc::now().second() + 4) % 60));
    let slot = parse_time(&host.run_json(&["schedule", "preview", &name, "--count", "1"])[0]);
    thread::sleep((slot - Utc::now()).to_std().unwrap_or_default());
    let barrier = Barrier::new(5);
    thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| {
                barrier.wait();
                fire_schedule(&host, &name);
            });
        }
    });

    let list_slot_runs = || {
        host.list_runs(&name).into_iter().filter(|run| parse_time(&run["time"]) == slot).collect::<Vec<_>>()
    };
    let run = wait_for("the slot's run", || list_slot_runs().pop());
    host.wait_for_final_state(expect_str(&run["id"]), "succeeded");
    fire_schedule(&host, &name);
    host.run_json(&["workflow", "offline", &name]);
    assert_eq!(list_slot_runs().len(), 1);
    assert_eq!(host.read_lines(expect_str(&run["id"])), ["top", "side", "side", "bottom 20"]);
}

#[test]
fn an_upload_starts_a_run_and_the_same_event_again_does_not() {
    let host = Host::deployed();
    let stack = host.stack().unwrap();
    let (s3, bucket) =
        (stack.emulator.aws.s3_client(), host.expand_placeholders(&format!("{}-inbox-@ID@", stack.name)));
    block_on(s3.create_bucket().bucket(&bucket).send()).unwrap();
    let notification_configuration = aws_sdk_s3::types::NotificationConfiguration::builder()
        .event_bridge_configuration(aws_sdk_s3::types::EventBridgeConfiguration::builder().build());
    let notify = s3.put_bucket_notification_configuration().bucket(&bucket);
    block_on(notify.notification_configuration(notification_configuration.build()).send()).unwrap();
    let upload =
        |key: &str| block_on(s3.put_object().bucket(&bucket).key(key).body(vec![1].into()).send()).unwrap();

    let workflow = r#"
params: {key: null}
triggers:
  - event: {source: [aws.s3], detail: {bucket: {name: [BUCKET]}, object: {key: [{prefix: orders/}]}}}
    params: {key: "{{ event.detail.object.key }}"}
tasks:
  load:
    env: {EVENT: "{{ event | tojson }}"}
    shell: echo "$EVENT" >> "@DIR@/events"; echo "$key" >> "@DIR@/keys"
"#;
    let name = host.apply("upload", &workflow.replace("BUCKET", &bucket));
    let (_, target) = wait_for("the rule", || crate::registration::list_rule_targets(stack, &name).pop());
    let wait_for_runs = |count: usize| {
        let runs =
            wait_for("a run of the event", || Some(host.list_runs(&name)).filter(|runs| runs.len() >= count));
        runs.iter().for_each(|run| drop(host.wait_for_final_state(expect_str(&run["id"]), "succeeded")));
    };
    upload("other/ignored.csv");
    upload("orders/1.csv");
    wait_for_runs(1);

    // EventBridge gives every new event a new id, so the test repeats the first event by invoking the trigger.
    let template = expect_str(&target["InputTransformer"]["InputTemplate"]);
    let repeated_delivery: Value =
        template.replace("<aws.events.event.json>", &host.read_lines("events")[0]).parse().unwrap();
    stack.invoke("trigger", &repeated_delivery).unwrap();
    upload("orders/2.csv");
    wait_for_runs(2);
    assert_eq!(host.list_runs(&name).len(), 2);
    assert_eq!(host.read_lines("keys"), ["orders/1.csv", "orders/2.csv"]);
}
