//! The EventBridge rule that sends the terminal events of AWS jobs to the scheduler.

use crate::Check;
use anyhow::Result;
use serde_json::{Value, json};
use spyhop_aws_client::{Aws, Service, ignore_error_code};
use spyhop_worker_protocol::{JOB_EVENTS, JobEvent};

/// Returns the branches of the rule's `$or`.
pub fn list_patterns() -> Vec<Value> {
    let build_pattern = |event: &JobEvent| {
        let detail = json!({event.state_field: event.terminal_states});
        json!({"detail": detail, "detail-type": [event.detail_type], "source": [event.source]})
    };
    JOB_EVENTS.iter().map(build_pattern).collect()
}

/// Checks the rule of `stack`. Its pattern is compared only if `is_same_version`, because releases can differ in it.
pub async fn check_rule(aws: &Aws, stack: &str, scheduler_arn: &str, is_same_version: bool) -> Result<Check> {
    let (client, name) = (aws.signed_client(), format!("{stack}_job_events"));
    let warn = |problem: &str, remedy: &str| {
        let detail =
            format!("the rule `{name}` {problem}, so the end of an AWS job is noticed up to 15 minutes late");
        Ok(Check::warning(detail, remedy))
    };
    let restore_remedy = "If it was changed by hand, revert that; else deploy again.";
    let response = client.call_json(Service::EVENTS, "DescribeRule", &json!({"Name": name})).await;
    let Some(rule) = ignore_error_code("ResourceNotFoundException", response)? else {
        return warn("is missing", restore_remedy);
    };
    if rule["State"] == "DISABLED" {
        return warn("is disabled", &format!("Run `aws events enable-rule --name {name}`."));
    }
    let pattern = rule["EventPattern"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    if is_same_version && pattern != Some(json!({"$or": list_patterns()})) {
        return warn("has a modified pattern", restore_remedy);
    }
    let input = json!({"Rule": name});
    let targets = client.call_json_paginated(Service::EVENTS, "ListTargetsByRule", input, "Targets").await?;
    if !targets.iter().any(|target| target["Arn"] == scheduler_arn) {
        return warn("does not target the scheduler", restore_remedy);
    }
    Ok(Check::ok("the scheduler receives them"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_is_within_eventbridges_default_quota() {
        let length = json!({"$or": list_patterns()}).to_string().len();
        assert!(length <= 2048, "the pattern has {length} characters: split the rule");
    }
}
