//! Builds the ECS task definition for a `container` task: the group's definition, plus a container for the user's
//! image. RunTask cannot override an image, so each image gets its own definition.

use super::WORKER_CONTAINER;
use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use spyhop_executors::{Container, sidecar};
use spyhop_primitives::Digest;
use spyhop_task_kinds::fargate;
use spyhop_worker_protocol::Message;

/// The fields that are copied from the group's task definition.
const COPIED_FIELDS: &[&str] = &[
    "taskRoleArn",
    "executionRoleArn",
    "networkMode",
    "requiresCompatibilities",
    "cpu",
    "memory",
    "ephemeralStorage",
    "runtimePlatform",
];

/// Returns the smallest Fargate size that satisfies `container`, as CPU units and MiB. `None` means the group's size.
pub fn select_task_size(container: &Container) -> Result<Option<(u32, u32)>> {
    if container.cpus.is_none() && container.memory_mib.is_none() {
        return Ok(None);
    }
    let (cpu, memory) = (container.cpus.unwrap_or(0.0) * 1024.0, container.memory_mib.unwrap_or(0));
    let smallest =
        fargate::list_sizes().find(|&(cpu_units, mib)| f64::from(cpu_units) >= cpu && mib >= memory);
    smallest.context("asks for more than Fargate's 16 CPUs or 120GB").map(Some)
}

/// Returns the input of RegisterTaskDefinition. The family name includes the content's digest, so it is registered
/// once.
pub fn build_task_definition(
    base: &Value,
    image: &str,
    secrets: Vec<Value>,
    message: &Message,
) -> Result<Value> {
    let mut containers = base["containerDefinitions"].as_array().into_iter().flatten();
    let worker = containers.find(|container| container["name"] == WORKER_CONTAINER);
    let mut worker = worker.context("found no worker in its group's task definition")?.clone();
    let mounts = json!([{"sourceVolume": "spyhop", "containerPath": sidecar::MOUNT_PATH}]);
    let mut task = json!({
        "name": sidecar::CONTAINER_NAME,
        "image": image,
        "essential": false,
        "dependsOn": [{"containerName": WORKER_CONTAINER, "condition": "HEALTHY"}],
        "stopTimeout": 10,
        "secrets": secrets,
        "mountPoints": mounts,
        // Without options, output goes only to the worker (the log router). `awslogs` would store secrets unmasked.
        "logConfiguration": {"logDriver": "awsfirelens"},
    });
    if message.files.is_some() {
        task["workingDirectory"] = sidecar::WORKING_DIRECTORY.into();
    }
    worker["firelensConfiguration"] = json!({"type": "fluentbit"});
    // A new volume belongs to root, and so does the directory of FireLens's socket.
    worker["user"] = "0".into();
    worker["essential"] = true.into();
    worker["mountPoints"] = mounts;
    let ready_file = format!("{}/{}", sidecar::MOUNT_PATH, sidecar::READY_FILE);
    worker["healthCheck"] = json!({"command": ["CMD", "test", "-f", ready_file], "interval": 5, "timeout": 2, "retries": 3, "startPeriod": 300});

    let mut input: Map<String, Value> =
        COPIED_FIELDS.iter().filter_map(|name| Some((name.to_string(), base.get(name)?.clone()))).collect();
    input.insert("volumes".into(), json!([{"name": "spyhop"}]));
    input.insert("containerDefinitions".into(), json!([worker, task]));
    let digest = Digest::of(&serde_json::to_vec(&input)?);
    let family = format!("{}-{}", base["family"].as_str().unwrap_or_default(), &digest.as_str()[..24]);
    input.insert("family".into(), family.into());
    Ok(input.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_up_to_what_fargate_offers() {
        let select_size = |cpus, memory_mib| {
            select_task_size(&Container { image: String::new(), command: Vec::new(), cpus, memory_mib }).ok()
        };
        assert_eq!(select_size(None, None), Some(None));
        assert_eq!(select_size(Some(0.1), None), Some(Some((256, 512))));
        assert_eq!(select_size(None, Some(1500)), Some(Some((256, 2048))));
        assert_eq!(select_size(Some(3.0), Some(512)), Some(Some((4096, 8192))));
        assert_eq!(select_size(Some(1.0), Some(31 * 1024)), Some(Some((8192, 32768))));
        assert_eq!(select_size(Some(17.0), None), None);
    }
}
