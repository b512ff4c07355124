//! EventBridge schedules and rules are reconciled with their workflow, even after manual edits.

use serde_json::{Value, json};
use spyhop_aws_backend::{AwsTriggerRegistry, build_rule_prefix};
use spyhop_aws_client::Service;
use spyhop_e2e::{Host, Stack, block_on, expect_str, wait_for, wait_until};
use spyhop_ports::TriggerRegistry;
use spyhop_primitives::Registration;

const SCHEDULER: Service = Service::new("scheduler", "");

fn belongs_to_workflow(workflow: &str, rule: &Value) -> bool {
    rule["Description"].as_str().is_some_and(|text| text.contains(&format!(" {workflow}. ")))
}

fn build_schedule_path(stack: &Stack, schedule: &Value) -> String {
    format!(
        "/schedules/{}?groupName={}",
        expect_str(&schedule["Name"]),
        stack.settings.schedule_group().unwrap()
    )
}

fn find_schedule(stack: &Stack, workflow: &str) -> Option<Value> {
    let path = format!(
        "/schedules?ScheduleGroup={}&NamePrefix={workflow}.",
        stack.settings.schedule_group().unwrap()
    );
    let listed = stack.emulator.call_rest(SCHEDULER, "GET", &path, None);
    let mut summaries = listed["Schedules"].as_array().unwrap().iter();
    let path = build_schedule_path(
        stack,
        summaries.find(|summary| expect_str(&summary["Name"]).starts_with(&format!("{workflow}.")))?,
    );
    // The schedule may be deleted between the two requests.
    let signed = stack.emulator.aws.signed_client();
    let reply =
        block_on(signed.call_rest(SCHEDULER, http::Method::GET, &path, &[], Default::default())).ok()?;
    Some(serde_json::from_slice(reply.body()).unwrap())
}

/// Returns the fields that determine when a schedule fires and what it sends.
fn extract_firing_settings(schedule: Value) -> [Value; 5] {
    ["/ScheduleExpression", "/ScheduleExpressionTimezone", "/State", "/Target/Arn", "/Target/Input"]
        .map(|field| schedule.pointer(field).cloned().unwrap_or_default())
}

/// Each of the workflow's rules with each of its targets.
pub fn list_rule_targets(stack: &Stack, workflow: &str) -> Vec<(Value, Value)> {
    let signed = stack.emulator.aws.signed_client();
    let list =
        |action, input, field| block_on(signed.call_json_paginated(Service::EVENTS, action, input, field));
    let rules = list("ListRules", json!({"NamePrefix": build_rule_prefix(&stack.name)}), "Rules").unwrap();
    let with_targets = |rule: Value| {
        let targets = list("ListTargetsByRule", json!({"Rule": rule["Name"]}), "Targets").unwrap_or_default();
        let rule =
            json!({"Name": rule["Name"], "State": rule["State"], "EventPattern": rule["EventPattern"]});
        targets.into_iter().map(move |target| (rule.clone(), target))
    };
    rules.into_iter().filter(|rule| belongs_to_workflow(workflow, rule)).flat_map(with_targets).collect()
}

#[test]
fn one_sync_undoes_any_edit() {
    let host = Host::deployed();
    let (stack, name) = (host.stack().unwrap(), host.expand_placeholders("edited-@ID@"));
    let registrar = AwsTriggerRegistry::new(&stack.emulator.aws, &stack.settings).unwrap();
    let desired = Registration {
        wakeup: Some("cron(0 2 1 1 ? 2199)".into()),
        patterns: vec![("p".into(), json!({"source": [name]}))],
    };
    let sync = |desired: &Registration| block_on(registrar.sync(&name, desired)).unwrap();
    let read_registration =
        || (find_schedule(stack, &name).map(extract_firing_settings), list_rule_targets(stack, &name));
    sync(&desired);
    let (expected, original) = (read_registration(), find_schedule(stack, &name).unwrap());
    let (rule, target) = expected.1[0].clone();

    let path = build_schedule_path(stack, &original);
    let edit_schedule = |field: &str, value: &str| {
        let copied_fields = [
            "GroupName",
            "ScheduleExpression",
            "ScheduleExpressionTimezone",
            "State",
            "FlexibleTimeWindow",
            "Target",
        ];
        let mut edited: Value =
            copied_fields.map(|name| (name, original[name].clone())).into_iter().collect();
        *edited.pointer_mut(field).unwrap() = value.into();
        stack.emulator.call_rest(SCHEDULER, "PUT", &path, Some(edited))
    };
    let call_events = |action, input| stack.emulator.call_json(Service::EVENTS, action, input);
    let put_target = |id: &Value| {
        call_events(
            "PutTargets",
            json!({"Rule": rule["Name"], "Targets": [{"Id": id, "Arn": target["Arn"], "Input": "{}"}]}),
        )
    };
    let remove_target = || call_events("RemoveTargets", json!({"Rule": rule["Name"], "Ids": [target["Id"]]}));
    let edits: [(&str, &dyn Fn() -> Value); 11] = [
        ("schedule deleted", &|| {
            stack.emulator.call_rest(SCHEDULER, "DELETE", &format!("{path}&clientToken=1"), None)
        }),
        ("schedule disabled", &|| edit_schedule("/State", "DISABLED")),
        ("other expression", &|| edit_schedule("/ScheduleExpression", "cron(0 3 1 1 ? 2199)")),
        ("other zone", &|| edit_schedule("/ScheduleExpressionTimezone", "Asia/Tokyo")),
        ("other input", &|| edit_schedule("/Target/Input", "{}")),
        ("rule disabled", &|| call_events("DisableRule", json!({"Name": rule["Name"]}))),
        ("other pattern", &|| {
            call_events("PutRule", json!({"Name": rule["Name"], "EventPattern": r#"{"source":["x"]}"#}))
        }),
        ("target removed", &remove_target),
        ("target changed", &|| put_target(&target["Id"])),
        ("target added", &|| put_target(&json!("stranger"))),
        ("rule deleted", &|| {
            remove_target();
            call_events("DeleteRule", json!({"Name": rule["Name"]}))
        }),
    ];
    for (description, edit) in edits {
        edit();
        assert_ne!(read_registration(), expected, "{description}: the edit had no effect");
        sync(&desired);
        assert_eq!(read_registration(), expected, "{description}");
    }

    let get_modification_date = || find_schedule(stack, &name).unwrap()["LastModificationDate"].clone();
    let before = get_modification_date();
    sync(&desired);
    assert_eq!(get_modification_date(), before, "a correct schedule must not be rewritten");
    sync(&Registration::default());
    assert_eq!(read_registration(), (None, Vec::new()));
}

/// Builds a workflow that runs at `hour` on 1 January, and on events from the source `s{hour}-@ID@`.
fn build_yearly_workflow(hour: u32) -> String {
    format!(
        "schedule: '0 {hour} 1 1 *'\ntriggers: [{{event: {{source: [s{hour}-@ID@]}}}}]\ntasks: {{a: {{shell: 'true'}}}}"
    )
}

#[test]
fn registrations_follow_the_file_and_the_online_flags() {
    let host = Host::deployed();
    let stack = host.stack().unwrap();
    let wait_for_registration = |name: &str, expression: Option<&str>, source: Option<&str>| {
        let patterns: Vec<_> =
            source.iter().map(|source| json!({"source": [host.expand_placeholders(source)]})).collect();
        wait_until(&format!("{expression:?} and {patterns:?}"), || {
            let pattern =
                |(rule, _): (Value, Value)| expect_str(&rule["EventPattern"]).parse::<Value>().unwrap();
            find_schedule(stack, name).map(|found| found["ScheduleExpression"].clone())
                == expression.map(Value::from)
                && list_rule_targets(stack, name).into_iter().map(pattern).eq(patterns.clone())
        });
    };
    let name = host.apply("follows", &build_yearly_workflow(2));
    wait_for_registration(&name, Some("cron(0 2 1 1 ? *)"), Some("s2-@ID@"));
    host.apply("follows", &build_yearly_workflow(3));
    wait_for_registration(&name, Some("cron(0 3 1 1 ? *)"), Some("s3-@ID@"));
    host.run_json(&["schedule", "offline", &name]);
    wait_for_registration(&name, None, Some("s3-@ID@"));
    host.run_json(&["schedule", "online", &name]);
    wait_for_registration(&name, Some("cron(0 3 1 1 ? *)"), Some("s3-@ID@"));
    host.run_json(&["workflow", "offline", &name]);
    wait_for_registration(&name, None, None);
}

#[test]
fn a_firing_for_a_deleted_workflow_removes_its_registration() {
    let host = Host::deployed();
    let (stack, name) = (host.stack().unwrap(), host.expand_placeholders("orphan-@ID@"));
    let orphaned = Registration { wakeup: Some("cron(0 2 1 1 ? 2199)".into()), patterns: Vec::new() };
    block_on(AwsTriggerRegistry::new(&stack.emulator.aws, &stack.settings).unwrap().sync(&name, &orphaned))
        .unwrap();
    let input = expect_str(&find_schedule(stack, &name).unwrap()["Target"]["Input"]).parse().unwrap();
    stack.invoke("trigger", &input).unwrap();
    assert_eq!(find_schedule(stack, &name), None);
}

#[test]
#[ignore = "waits up to three minutes for a slot to be overdue"]
fn the_sweep_fires_the_slot_of_a_deleted_schedule_and_registers_it_again() {
    let host = Host::deployed();
    let stack = host.stack().unwrap();
    let name = host.apply("deleted", "schedule: '* * * * *'\ntasks: {a: {shell: 'true'}}");
    let original = wait_for("the schedule", || find_schedule(stack, &name));
    stack.emulator.call_rest(
        SCHEDULER,
        "DELETE",
        &format!("{}&clientToken=1", build_schedule_path(stack, &original)),
        None,
    );
    let missed = host.run_json(&["schedule", "preview", &name, "--count", "1"])[0].clone();

    let restored = wait_for("the repair", || {
        stack.sweep();
        find_schedule(stack, &name)
    });
    assert_eq!(extract_firing_settings(restored), extract_firing_settings(original));
    let run =
        wait_for("the missed slot", || host.list_runs(&name).into_iter().find(|run| run["time"] == missed));
    host.wait_for_final_state(expect_str(&run["id"]), "succeeded");
    host.run_json(&["workflow", "offline", &name]);
}

#[test]
fn event_rules_exist_when_a_command_returns() {
    let host = Host::deployed();
    let stack = host.stack().unwrap();
    let assert_registered = |name: &str, source: &str| {
        let patterns = list_rule_targets(stack, name)
            .into_iter()
            .map(|(rule, _)| expect_str(&rule["EventPattern"]).parse::<Value>().unwrap());
        assert_eq!(Vec::from_iter(patterns), [json!({"source": [host.expand_placeholders(source)]})]);
    };
    let name = host.apply("prompt", &build_yearly_workflow(2));
    assert_registered(&name, "s2-@ID@");
    host.apply("prompt", &build_yearly_workflow(3));
    assert_registered(&name, "s3-@ID@");
    host.run_json(&["workflow", "rollback", &name]);
    assert_registered(&name, "s2-@ID@");
    host.run_json(&["workflow", "offline", &name]);
    wait_until("the rule to be removed", || list_rule_targets(stack, &name).is_empty());
    host.run_json(&["workflow", "online", &name]);
    assert_registered(&name, "s2-@ID@");
}
