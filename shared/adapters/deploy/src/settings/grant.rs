//! A group's `allow`: explicit actions on resources, and short forms that grant what a task kind needs.

mod arn;
mod data;
mod jobs;
#[cfg(test)]
mod tests;

use super::{Action, Resource, SettingsResult, reject_value};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

/// Resource names or ARNs, as the file has them.
type Names = Vec<Spanned<String>>;

/// One entry of `allow`. It may have several keys.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    actions: Option<Vec<Action>>,
    resources: Option<Vec<Resource>>,
    glue: Names,
    glue_crawler: Names,
    athena: Option<Spanned<data::AthenaGrant>>,
    redshift: Option<Spanned<data::RedshiftGrant>>,
    emr_serverless: Names,
    emr_step: Names,
    batch: Option<Spanned<jobs::BatchGrant>>,
    ecs: Option<Spanned<jobs::EcsGrant>>,
    step_functions: Names,
    sagemaker: Vec<jobs::SageMakerJobType>,
    /// S3 locations that the group may read and list.
    s3: Names,
    /// The IAM roles that a job's request may pass to its service (`iam:PassRole`).
    pass_role: Names,
}

/// An IAM policy statement, as CloudFormation takes it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Statement {
    effect: &'static str,
    action: Vec<String>,
    resource: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

#[derive(Default)]
struct Policy {
    statements: Vec<Statement>,
}

impl Policy {
    /// Allows the `actions` of `service` on `arns`. Adds nothing if `arns` is empty.
    fn allow_actions(&mut self, service: &str, actions: &[&str], arns: impl IntoIterator<Item = String>) {
        self.allow_actions_if(service, actions, arns, None);
    }

    fn allow_actions_if(
        &mut self,
        service: &str,
        actions: &[&str],
        arns: impl IntoIterator<Item = String>,
        condition: Option<Value>,
    ) {
        let action = actions.iter().map(|action| format!("{service}:{action}")).collect();
        let mut resource = Vec::new();
        for arn in arns.into_iter().map(to_template_value) {
            if !resource.contains(&arn) {
                resource.push(arn);
            }
        }
        self.add_statement(Statement { effect: "Allow", action, resource, condition });
    }

    fn add_statement(&mut self, statement: Statement) {
        if !statement.resource.is_empty() && !self.statements.contains(&statement) {
            self.statements.push(statement);
        }
    }
}

/// Wraps `arn` in `Fn::Sub` if it has pseudo parameters. A short form's names cannot contain `$`.
fn to_template_value(arn: String) -> Value {
    if arn.contains("${") { json!({"Fn::Sub": arn}) } else { arn.into() }
}

pub(super) fn expand_grants(grants: &[Spanned<Grant>]) -> SettingsResult<Vec<Statement>> {
    let mut policy = Policy::default();
    for grant in grants {
        let statements = expand_grant(grant)?.statements;
        if statements.is_empty() {
            let cause =
                "this grant is empty: give `actions` and `resources`, or a short form such as `glue: [JOB]`";
            return reject_value(grant, cause);
        }
        statements.into_iter().for_each(|statement| policy.add_statement(statement));
    }
    Ok(policy.statements)
}

fn expand_grant(entry: &Spanned<Grant>) -> SettingsResult<Policy> {
    let (grant, mut policy) = (&entry.value, Policy::default());
    match (grant.actions.as_deref(), grant.resources.as_deref()) {
        (None, None) => {}
        (Some(actions @ [_, ..]), Some(resources @ [_, ..])) => policy.add_statement(Statement {
            effect: "Allow",
            action: actions.iter().map(|action| action.0.clone()).collect(),
            resource: resources.iter().map(|resource| resource.0.as_str().into()).collect(),
            condition: None,
        }),
        _ => return reject_value(entry, "a grant needs at least one action and one resource"),
    }
    policy.allow_glue_jobs(&grant.glue)?;
    policy.allow_glue_crawlers(&grant.glue_crawler)?;
    grant.athena.iter().try_for_each(|athena| policy.allow_athena(athena))?;
    grant.redshift.iter().try_for_each(|redshift| policy.allow_redshift(redshift))?;
    policy.allow_emr_serverless(&grant.emr_serverless)?;
    policy.allow_emr_steps(&grant.emr_step)?;
    grant.batch.iter().try_for_each(|batch| policy.allow_batch(batch))?;
    grant.ecs.iter().try_for_each(|ecs| policy.allow_ecs(ecs))?;
    policy.allow_step_functions(&grant.step_functions)?;
    grant.sagemaker.iter().for_each(|job_type| policy.allow_sagemaker(*job_type));
    policy.allow_s3_reads(&arn::parse_s3_locations(&grant.s3)?);
    policy.allow_pass_role(&grant.pass_role)?;
    Ok(policy)
}
