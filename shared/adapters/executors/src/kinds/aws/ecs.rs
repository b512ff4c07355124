//! `ecs`: a task in the user's own cluster.

use super::api::{CANCEL_REASON, CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, StartApi, StatusApi};
use super::api::{get_items, join_reasons};
use super::client::{CallError, ErrorKind, JobClient};
use super::request::build_environment;
use async_trait::async_trait;
use serde_json::{Value, json};
use spyhop_aws_client::{Service, encode_path_segment};
use spyhop_task_kinds::{ValidationError, kinds::ecs::Fields};
use spyhop_worker::JobPhase;

pub static API: JobApi = JobApi {
    service: Service::ECS,
    routes: &[],
    label: "ECS task",
    event_type: "ECS Task State Change",
    start: StartApi {
        failure_paths: &["/failures/0/reason", "/failures/0/detail"],
        limit_errors: &[
            "RESOURCE:",
            "AGENT",
            "Capacity is unavailable",
            "reached the limit",
            "capacity limit exceeded",
        ],
        ..StartApi::new("RunTask", Some("/tasks/0/taskArn"))
    },
    search: None,
    status: StatusApi {
        action: "DescribeTasks",
        state_path: "/tasks/0/lastStatus",
        success_state: "STOPPED",
        failure_states: &[],
        reason_paths: &["/tasks/0/stopCode", "/tasks/0/stoppedReason"],
    },
    cancel: CancelApi::new("StopTask", &["DEACTIVATING", "STOPPING", "DEPROVISIONING"]),
};

#[async_trait]
impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        &API
    }

    fn get_resource(&self) -> Option<&str> {
        Some(&self.cluster)
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let environment = build_environment(&self.environment);
        let overrides = self
            .container
            .as_ref()
            .map(|name| json!([{"name": name, "command": self.command, "environment": environment}]));
        Ok(json!({
            "clientToken": identity.token,
            "startedBy": identity.name,
            "cluster": self.cluster,
            "taskDefinition": self.task_definition,
            "launchType": self.launch_type,
            "overrides": {"containerOverrides": overrides},
            "networkConfiguration": {"awsvpcConfiguration": {
                "subnets": self.subnets,
                "securityGroups": self.security_groups,
                "assignPublicIp": self.public_ip.then_some("ENABLED"),
            }},
        }))
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"cluster": self.cluster, "tasks": [id]})
    }

    fn build_cancel_input(&self, id: &str) -> Value {
        json!({"cluster": self.cluster, "task": id, "reason": CANCEL_REASON})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        let [cluster, task] =
            [self.cluster.as_str(), id].map(|arn| encode_path_segment(arn.rsplit('/').next().unwrap_or(arn)));
        ConsolePage { path: format!("ecs/v2/clusters/{cluster}/tasks/{task}"), fragment: None }
    }

    async fn confirm_success(&self, client: &JobClient, description: &Value) -> Result<JobPhase, CallError> {
        let task = &description["tasks"][0];
        // A container that was stopped from outside may exit with 0 before its work is done.
        if task["stopCode"] != "EssentialContainerExited" {
            return Ok(JobPhase::Failed(join_reasons(description, API.status.reason_paths)));
        }
        let containers = get_items(task, "/containers");
        let mut failed = Vec::from_iter(containers.iter().filter(|container| container["exitCode"] != 0));
        let mut reasons = Vec::new();
        if let Some(name) = &self.container {
            failed.retain(|container| container["name"] == *name);
        } else if !failed.is_empty() && failed.len() < containers.len() {
            // Only the task definition tells which containers are essential.
            let input = json!({"taskDefinition": task["taskDefinitionArn"]});
            match client.call_action("DescribeTaskDefinition", input).await {
                Ok(response) => {
                    let definitions = get_items(&response, "/taskDefinition/containerDefinitions");
                    let is_sidecar = |name: &Value| {
                        definitions.iter().any(|item| item["name"] == *name && item["essential"] == false)
                    };
                    failed.retain(|container| !is_sidecar(&container["name"]));
                }
                Err(error) if error.kind == ErrorKind::Denied => {
                    reasons.push(format!("every container counts as essential, because {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        reasons.splice(..0, failed.iter().map(|container| describe_failure(container)));
        Ok(if reasons.is_empty() { JobPhase::Succeeded } else { JobPhase::Failed(reasons.join("; ")) })
    }
}

fn describe_failure(container: &Value) -> String {
    let cause = join_reasons(container, &["/exitCode", "/reason"]);
    let name = container["name"].as_str().unwrap_or_default();
    format!("the container `{name}` stopped with {}", if cause.is_empty() { "no exit code" } else { &cause })
}
