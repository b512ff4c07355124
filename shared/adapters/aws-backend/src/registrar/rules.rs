//! A workflow's rules on the default event bus, one for each pattern.

use super::{NOT_FOUND, compute_short_hash};
use crate::Settings;
use anyhow::Result;
use futures::future::join_all;
use serde_json::{Value, json};
use spyhop_aws_client::{Aws, Service, SignedClient, ignore_error_code};
use std::collections::BTreeMap;

/// The id of each rule's only target, the trigger function.
const TARGET_ID: &str = "trigger";

/// Returns the prefix of a stack's rule names. Stack names contain no dot, so it matches no other stack's rules.
pub fn build_rule_prefix(stack: &str) -> String {
    format!("{stack}.")
}

/// Removes every rule that a stack's workflows registered. CloudFormation does not manage these rules.
pub async fn remove_rules(aws: &Aws, stack: &str) -> Result<()> {
    let (client, prefix) = (aws.signed_client(), build_rule_prefix(stack));
    let rules = list_rules(&client, &prefix).await?;
    for name in rules.keys().filter(|name| is_generated_suffix(&name[prefix.len()..])) {
        remove_rule(&client, name).await?;
    }
    Ok(())
}

/// Whether `suffix` is the two hashes that `Rules::sync` generates. A user's own rule may also start with the stack's
/// name.
fn is_generated_suffix(suffix: &str) -> bool {
    let is_hash = |part: &str, length| part.len() == length && part.chars().all(|c| c.is_ascii_hexdigit());
    suffix.split_once('.').is_some_and(|(workflow, pattern)| is_hash(workflow, 16) && is_hash(pattern, 10))
}

#[derive(Clone)]
pub(super) struct Rules {
    client: SignedClient,
    prefix: String,
    /// The fields that the targets of all rules share.
    base_target: Value,
}

impl Rules {
    pub fn new(aws: &Aws, settings: &Settings) -> Result<Self> {
        let mut base_target = json!({"Id": TARGET_ID, "Arn": settings.trigger_arn()?});
        if let Some(arn) = settings.dead_letter_arn() {
            base_target["DeadLetterConfig"] = json!({"Arn": arn});
        }
        Ok(Self { client: aws.signed_client(), prefix: build_rule_prefix(&settings.stack), base_target })
    }

    /// Registers `patterns`, which are pairs of an id and an event pattern. A pattern that EventBridge rejects does not
    /// prevent the others from being registered.
    pub async fn sync(&self, workflow: &str, patterns: &[(String, Value)]) -> Result<()> {
        let prefix = format!("{}{}.", self.prefix, compute_short_hash(workflow, 16));
        let actual = &list_rules(&self.client, &prefix).await?;
        let build_name = |id: &str| format!("{prefix}{}", compute_short_hash(id, 10));
        let desired: BTreeMap<_, _> = patterns.iter().map(|entry| (build_name(&entry.0), entry)).collect();
        let puts = desired.iter().map(|(name, (id, pattern))| async move {
            if !actual.get(name).is_some_and(|rule| is_up_to_date(rule, pattern)) {
                self.put_rule(name, workflow, pattern).await?;
            }
            self.sync_targets(name, build_input_template(workflow, id)).await
        });
        let mut results = join_all(puts).await;
        // Removed after the puts, so that no event is missed while a new pattern replaces an old one.
        let obsolete = actual.keys().filter(|name| !desired.contains_key(*name));
        results.extend(join_all(obsolete.map(|name| remove_rule(&self.client, name))).await);
        results.into_iter().collect()
    }

    async fn put_rule(&self, name: &str, workflow: &str, pattern: &Value) -> Result<()> {
        let rule = json!({
            "Name": name,
            "EventPattern": pattern.to_string(),
            "State": "ENABLED",
            "Description": format!("Starts the spyhop workflow {workflow}. Edits are undone."),
        });
        self.client.call_events("PutRule", rule).await
    }

    /// Makes the trigger function the only target of `rule`.
    async fn sync_targets(&self, rule: &str, input_template: String) -> Result<()> {
        let mut desired = self.base_target.clone();
        desired["InputTransformer"] = json!({"InputTemplate": input_template});
        let mut targets = list_targets(&self.client, rule).await?;
        let foreign_targets = Vec::from_iter(targets.extract_if(.., |target| target["Id"] != TARGET_ID));
        remove_targets(&self.client, rule, &foreign_targets).await?;
        let paths = ["/Arn", "/RoleArn", "/InputTransformer/InputTemplate", "/DeadLetterConfig/Arn"];
        let is_desired =
            |target: &Value| paths.iter().all(|path| target.pointer(path) == desired.pointer(path));
        if !targets.iter().any(is_desired) {
            self.client.call_events("PutTargets", json!({"Rule": rule, "Targets": [desired]})).await?;
        }
        Ok(())
    }
}

fn is_up_to_date(rule: &Value, pattern: &Value) -> bool {
    let stored = rule["EventPattern"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let has_no_schedule = rule["ScheduleExpression"].as_str().is_none_or(str::is_empty);
    stored.as_ref() == Some(pattern) && rule["State"] == "ENABLED" && has_no_schedule
}

/// Returns the input template of a `TriggerEvent::Event`, into which EventBridge substitutes the whole event.
fn build_input_template(workflow: &str, id: &str) -> String {
    // EventBridge reads `<name>` as a variable, even inside a string.
    let quote_json = |text: &str| Value::from(text).to_string().replace('<', r"\u003c");
    let (workflow, id) = (quote_json(workflow), quote_json(id));
    format!(r#"{{"signal":"event","workflow":{workflow},"pattern":{id},"event":<aws.events.event.json>}}"#)
}

/// Returns the rules whose name starts with `prefix`, by name.
async fn list_rules(client: &SignedClient, prefix: &str) -> Result<BTreeMap<String, Value>> {
    let input = json!({"NamePrefix": prefix});
    let rules = client.call_json_paginated(Service::EVENTS, "ListRules", input, "Rules").await?;
    Ok(rules.into_iter().filter_map(|rule| Some((rule["Name"].as_str()?.to_owned(), rule))).collect())
}

async fn list_targets(client: &SignedClient, rule: &str) -> Result<Vec<Value>> {
    client.call_json_paginated(Service::EVENTS, "ListTargetsByRule", json!({"Rule": rule}), "Targets").await
}

async fn remove_targets(client: &SignedClient, rule: &str, targets: &[Value]) -> Result<()> {
    let ids: Vec<_> = targets.iter().map(|target| &target["Id"]).collect();
    let input = json!({"Rule": rule, "Ids": ids});
    if targets.is_empty() { Ok(()) } else { client.call_events("RemoveTargets", input).await }
}

/// A rule cannot be deleted while it has targets.
async fn remove_rule(client: &SignedClient, rule: &str) -> Result<()> {
    let remove = async {
        remove_targets(client, rule, &list_targets(client, rule).await?).await?;
        client.call_events("DeleteRule", json!({"Name": rule})).await
    };
    ignore_error_code(NOT_FOUND, remove.await).map(drop)
}
