//! The short forms of `allow` for the compute services. Each action has the resource type that the Service
//! Authorization Reference lists for it, or `*` if it lists none.

use super::arn::{Arn, ResourceType, build_default_scope};
use super::{Names, Policy, to_template_value};
use crate::settings::{SettingsResult, reject_value};
use serde::Deserialize;
use serde_json::json;
use serde_saphyr::Spanned;

const GLUE_JOB: ResourceType = ResourceType::new("glue", "job/", "a Glue job's name");
const GLUE_CRAWLER: ResourceType = ResourceType::new("glue", "crawler/", "a Glue crawler's name");
const EMR_APPLICATION: ResourceType = ResourceType {
    name_pattern: r"[0-9a-z]+|\*",
    ..ResourceType::new("emr-serverless", "/applications/", "an EMR Serverless application's id")
};
const EMR_CLUSTER: ResourceType = ResourceType {
    name_pattern: r"j-[0-9A-Z]+|\*",
    ..ResourceType::new("elasticmapreduce", "cluster/", "an EMR cluster's id (j-…)")
};
const BATCH_QUEUE: ResourceType = ResourceType::new("batch", "job-queue/", "a Batch job queue's name");
const BATCH_DEFINITION: ResourceType =
    ResourceType::new("batch", "job-definition/", "a Batch job definition's name (without a revision)");
const ECS_CLUSTER: ResourceType = ResourceType::new("ecs", "cluster/", "an ECS cluster's name");
const ECS_DEFINITION: ResourceType =
    ResourceType::new("ecs", "task-definition/", "an ECS task definition's family (without a revision)");
const STATE_MACHINE: ResourceType = ResourceType::new("states", "stateMachine:", "a state machine's name");
const ROLE: ResourceType = ResourceType {
    name_pattern: r"[\w+=,.@-][\w*/+=,.@-]*",
    ..ResourceType::new("iam", "role/", "a role's name (which cannot start with `*`)")
};
/// The services to which a job's request can pass a role.
const PASS_ROLE_SERVICES: [&str; 4] = ["ecs-tasks", "elasticmapreduce", "emr-serverless", "sagemaker"];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchGrant {
    queues: Names,
    definitions: Names,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EcsGrant {
    clusters: Names,
    definitions: Names,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SageMakerJobType {
    Training,
    Processing,
    Transform,
}

/// Returns the ARNs of each of `names` with any revision, version or alias, and without one.
fn list_revision_arns(resource_type: &ResourceType, names: &Names) -> SettingsResult<Vec<String>> {
    Ok(resource_type.list_arns(names)?.into_iter().flat_map(|arn| [format!("{arn}:*"), arn]).collect())
}

impl Policy {
    pub(super) fn allow_glue_jobs(&mut self, names: &Names) -> SettingsResult<()> {
        let actions = ["StartJobRun", "GetJobRun", "GetJobRuns", "BatchStopJobRun"];
        self.allow_actions("glue", &actions, GLUE_JOB.list_arns(names)?);
        Ok(())
    }

    pub(super) fn allow_glue_crawlers(&mut self, names: &Names) -> SettingsResult<()> {
        let actions = ["StartCrawler", "GetCrawler", "ListCrawls", "StopCrawler"];
        self.allow_actions("glue", &actions, GLUE_CRAWLER.list_arns(names)?);
        Ok(())
    }

    pub(super) fn allow_emr_serverless(&mut self, ids: &Names) -> SettingsResult<()> {
        let applications = EMR_APPLICATION.list_arns(ids)?;
        let job_runs = Vec::from_iter(applications.iter().map(|arn| format!("{arn}/jobruns/*")));
        self.allow_actions("emr-serverless", &["StartJobRun"], applications);
        self.allow_actions("emr-serverless", &["GetJobRun", "CancelJobRun"], job_runs);
        Ok(())
    }

    pub(super) fn allow_emr_steps(&mut self, ids: &Names) -> SettingsResult<()> {
        let actions = ["AddJobFlowSteps", "DescribeStep", "ListSteps", "CancelSteps"];
        self.allow_actions("elasticmapreduce", &actions, EMR_CLUSTER.list_arns(ids)?);
        Ok(())
    }

    pub(super) fn allow_batch(&mut self, grant: &Spanned<BatchGrant>) -> SettingsResult<()> {
        let queues = BATCH_QUEUE.parse_names(&grant.value.queues)?;
        let definitions = list_revision_arns(&BATCH_DEFINITION, &grant.value.definitions)?;
        if queues.is_empty() || definitions.is_empty() {
            return reject_value(grant, "`batch` needs at least one entry in `queues` and in `definitions`");
        }
        // A job's ARN has only its random id, so it cannot be restricted to a queue.
        let jobs = Vec::from_iter(queues.iter().map(|queue| format!("{}:job/*", queue.scope)));
        let arns = queues.iter().map(Arn::format_arn).chain(definitions).chain(jobs.clone());
        self.allow_actions("batch", &["SubmitJob"], arns);
        self.allow_actions("batch", &["TerminateJob"], jobs);
        self.allow_actions("batch", &["DescribeJobs", "ListJobs"], ["*".to_owned()]);
        Ok(())
    }

    pub(super) fn allow_ecs(&mut self, grant: &Spanned<EcsGrant>) -> SettingsResult<()> {
        let clusters = ECS_CLUSTER.parse_names(&grant.value.clusters)?;
        let definitions = list_revision_arns(&ECS_DEFINITION, &grant.value.definitions)?;
        if clusters.is_empty() || definitions.is_empty() {
            return reject_value(grant, "`ecs` needs at least one entry in `clusters` and in `definitions`");
        }
        let cluster_arns = Vec::from_iter(clusters.iter().map(Arn::format_arn).map(to_template_value));
        let condition = json!({"ArnLike": {"ecs:cluster": cluster_arns}});
        self.allow_actions_if("ecs", &["RunTask"], definitions, Some(condition));
        let tasks = clusters.iter().map(|cluster| cluster.format_related_arn("task/", "/*"));
        self.allow_actions("ecs", &["DescribeTasks", "StopTask"], tasks);
        // The task definition tells which containers are essential.
        self.allow_actions("ecs", &["DescribeTaskDefinition"], ["*".to_owned()]);
        Ok(())
    }

    pub(super) fn allow_step_functions(&mut self, names: &Names) -> SettingsResult<()> {
        let state_machines = STATE_MACHINE.parse_names(names)?;
        self.allow_actions("states", &["StartExecution"], list_revision_arns(&STATE_MACHINE, names)?);
        let executions = state_machines.iter().map(|arn| arn.format_related_arn("execution:", ":*"));
        self.allow_actions("states", &["DescribeExecution", "StopExecution"], executions);
        Ok(())
    }

    /// A job's name starts with its attempt's idempotency token, which starts with `spyhop`.
    pub(super) fn allow_sagemaker(&mut self, job_type: SageMakerJobType) {
        let [create, describe, stop] =
            ["Create", "Describe", "Stop"].map(|verb| format!("{verb}{job_type:?}Job"));
        let resource_type = format!("{job_type:?}-job").to_lowercase();
        let arn = format!("{}:{resource_type}/spyhop*", build_default_scope("sagemaker"));
        self.allow_actions("sagemaker", &[&create, &describe, &stop, "AddTags", "ListTags"], [arn]);
    }

    pub(super) fn allow_pass_role(&mut self, names: &Names) -> SettingsResult<()> {
        let services = PASS_ROLE_SERVICES.map(|service| format!("{service}.amazonaws.com"));
        let condition = json!({"StringEquals": {"iam:PassedToService": services}});
        self.allow_actions_if("iam", &["PassRole"], ROLE.list_arns(names)?, Some(condition));
        Ok(())
    }
}
