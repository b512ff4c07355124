//! Removes the ECS tasks and task definitions of Fargate groups, which CloudFormation does not manage.

use crate::Progress;
use anyhow::Result;
use serde_json::{Value, json};
use spyhop_aws_client::{Aws, Service, get_error_code};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// How many times `stop_tasks` checks for running ECS tasks; a worker has 30 seconds to exit. If any still run after
/// that, the stack's deletion fails.
const MAX_POLLS: usize = 40;

/// Stops the tasks of `cluster`, because ECS cannot delete a cluster that has any.
pub async fn stop_tasks(aws: &Aws, cluster: &str, progress: &Progress) -> Result<()> {
    let (ecs, mut stopping) = (aws.signed_client(), Vec::new());
    for _ in 0..MAX_POLLS {
        // Lists again on each poll, because the launcher still exists and may start more tasks.
        let running = match list_all_pages(aws, "ListTasks", json!({"cluster": cluster}), "taskArns").await {
            Err(error) if get_error_code(&error) == Some("ClusterNotFoundException") => break,
            running => running?,
        };
        for task in running {
            let request = json!({"cluster": cluster, "task": task, "reason": "spyhop destroy"});
            ecs.call_json(Service::ECS, "StopTask", &request).await?;
            progress(&format!("  stopped   {task}"));
            stopping.push(task);
        }
        let mut remaining = Vec::new();
        for tasks in stopping.chunks(100) {
            let request = json!({"cluster": cluster, "tasks": tasks});
            let response = ecs.call_json(Service::ECS, "DescribeTasks", &request).await?;
            let tasks = response["tasks"].as_array().into_iter().flatten();
            let active = tasks.filter(|task| task["lastStatus"] != "STOPPED");
            remaining.extend(active.filter_map(|task| task["taskArn"].as_str().map(String::from)));
        }
        stopping = remaining;
        if stopping.is_empty() {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Deregisters the definitions that launchers registered for `container` tasks, named `STACK_GROUP_task-HASH`.
pub async fn remove_task_definitions(aws: &Aws, stack: &str) -> Result<()> {
    let prefix = format!("{stack}_");
    let families = json!({"familyPrefix": prefix, "status": "ACTIVE"});
    for family in list_all_pages(aws, "ListTaskDefinitionFamilies", families, "families").await? {
        if !family.strip_prefix(&prefix).is_some_and(|rest| rest.contains("_task-")) {
            continue;
        }
        let request = json!({"familyPrefix": family});
        for arn in list_all_pages(aws, "ListTaskDefinitions", request, "taskDefinitionArns").await? {
            let request = json!({"taskDefinition": arn});
            aws.signed_client().call_json(Service::ECS, "DeregisterTaskDefinition", &request).await?;
        }
    }
    Ok(())
}

async fn list_all_pages(aws: &Aws, action: &str, mut request: Value, field: &str) -> Result<Vec<String>> {
    let mut items = Vec::new();
    loop {
        let mut response = aws.signed_client().call_json(Service::ECS, action, &request).await?;
        let page: Option<Vec<String>> = serde_json::from_value(response[field].take())?;
        items.extend(page.unwrap_or_default());
        request["nextToken"] = response["nextToken"].take();
        if request["nextToken"].is_null() {
            return Ok(items);
        }
    }
}
