//! The `ecs` task kind.

use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};
use crate::{Job, KindDescriptor, ValidationError};
use std::collections::BTreeMap;

const DOC: &str = "A task in your own Amazon ECS cluster.";
pub(super) const DESCRIPTOR: KindDescriptor = build_aws_descriptor("ecs", FIELDS, DOC, validate_job);

declare_aws_fields! {
    required {
        cluster: String = (Text, "The cluster's name or ARN.");
        task_definition: String = (Text, "The task definition's family, `family:revision` or ARN.");
    }
    optional {
        container: Option<String> = (Text, "The container whose exit code decides, and that `command` and `environment` apply to.");
        command: Vec<String> = (Texts, "Replaces the container's command, one argument a list item.");
        environment: BTreeMap<String, String> = (TextMap, "The container's environment variables.");
        launch_type: Option<String> =
            (Keyword(&["FARGATE", "EC2", "EXTERNAL"]), "The default is the cluster's capacity provider strategy.");
        subnets: Vec<String> = (Texts, "The subnets of a task in the `awsvpc` network mode.");
        security_groups: Vec<String> = (Texts, "The task's security groups.");
        public_ip: bool = (Boolean, "Whether the task gets a public IP address.");
    }
}

fn validate_job(job: &Job) -> Result<(), ValidationError> {
    const CONTAINER_REMEDY: &str = "name the container of the task definition that it applies to";
    const SUBNETS_REMEDY: &str = "list the subnets in which the task may run";
    for (field, dependency, remedy) in [
        ("command", "container", CONTAINER_REMEDY),
        ("environment", "container", CONTAINER_REMEDY),
        ("security_groups", "subnets", SUBNETS_REMEDY),
        ("public_ip", "subnets", SUBNETS_REMEDY),
    ] {
        if job.settings.contains_key(field) && !job.settings.contains_key(dependency) {
            return Err(ValidationError::new(format!("`{field}` needs `{dependency}`")).with_remedy(remedy));
        }
    }
    check_aws_job(job, &["/clientToken", "/cluster", "/count"])
}
