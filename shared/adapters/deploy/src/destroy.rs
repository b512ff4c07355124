//! Deletes a stack. Its data is deleted only if `--delete-data` repeats the stack's name.

mod ecs;

use crate::{InvalidInputError, Progress, account, check_stack_name, stack::Stack, template::DataResources};
use anyhow::{Context, Result, bail};
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use serde::Serialize;
use serde_json::json;
use spyhop_aws_backend::{AwsSecrets, NoSuchStack, SdkClients, Settings, remove_rules};
use spyhop_aws_client::{Aws, Service, convert_sdk_error, get_error_code};
use spyhop_ports::Secrets;
use spyhop_primitives::Runtime;
use std::fmt;

#[derive(Clone, Debug, Serialize)]
pub struct DestroyResult {
    pub stack: String,
    /// The retained resources, such as "table prod_state".
    pub kept: Vec<String>,
}

impl fmt::Display for DestroyResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stack, kept } = self;
        if kept.is_empty() {
            return write!(f, "`{stack}` and its data are gone.");
        }
        write!(
            f,
            "`{stack}` is gone. Kept: {}, and its secrets.\nDeploying `{stack}` again imports them. To delete \
             them: `spyhop destroy --stack {stack} --delete-data {stack}`",
            kept.join(", ")
        )
    }
}

/// Idempotent: it can be repeated after any failure, or later to delete the data.
pub async fn destroy_stack(
    aws: &Aws,
    name: &str,
    delete_data: Option<&str>,
    progress: &Progress,
) -> Result<DestroyResult> {
    check_stack_name(name)?;
    if let Some(other) = delete_data.filter(|other| *other != name) {
        let cause = format!("--delete-data must repeat the stack's name, `{name}`, not `{other}`");
        bail!(InvalidInputError(cause));
    }
    let data = DataResources::new(name, &account::get_account_id(aws).await?, aws.region());
    let (stack, artifact_stack) = (Stack::new(aws, name), Stack::for_artifacts(aws, name));
    let (state, artifact_state) = (stack.get_state().await?, artifact_stack.get_state().await?);
    let created_state = state.as_ref().filter(|state| state.status != "REVIEW_IN_PROGRESS");
    if created_state.is_some_and(|state| !state.parameters.contains_key("TriggerKey")) {
        bail!("the stack `{name}` is not spyhop's, so it is left alone");
    }
    if state.is_none() && artifact_state.is_none() && !account::has_data(aws, &data).await? {
        return Err(NoSuchStack { stack: name.into(), region: aws.region().into() }.into());
    }
    let groups = state.as_ref().and_then(|state| state.parse_groups().ok()).unwrap_or_default();
    let fargate_groups = Vec::from_iter(groups.iter().filter(|(_, group)| group.runtime == Runtime::Fargate));
    for (group, _) in &fargate_groups {
        ecs::stop_tasks(aws, &format!("{name}_{group}"), progress).await.context("stopping Fargate tasks")?;
    }
    if let Some(state) = &state {
        progress(&format!("Deleting `{name}`"));
        stack.delete(state, progress).await?;
    }
    // Done after the stack is deleted, so that no function can register another rule. The schedules were deleted with
    // their schedule group.
    remove_rules(aws, name).await.context("removing the stack's event rules")?;
    if !fargate_groups.is_empty() {
        ecs::remove_task_definitions(aws, name).await.context("removing the stack's task definitions")?;
    }
    if let Some(artifact_state) = &artifact_state {
        progress(&format!("Deleting `{}`", artifact_stack.name));
        if let Ok(bucket) = artifact_state.get_output("Bucket") {
            account::ignore_not_found(empty_bucket(aws, bucket).await)?;
        }
        artifact_stack.delete(artifact_state, &|_| {}).await?;
    }

    let has_table = account::has_table(aws, &data).await?;
    let has_bucket = account::has_bucket(aws, &data).await?;
    if delete_data.is_none() {
        let table = has_table.then(|| format!("table {}", data.table));
        let bucket = has_bucket.then(|| format!("bucket {}", data.bucket));
        return Ok(DestroyResult { stack: name.into(), kept: table.into_iter().chain(bucket).collect() });
    }
    let secrets = AwsSecrets::new(aws, &Settings::from_outputs(name, []));
    for (scope, secret) in secrets.list().await? {
        let parameter = json!({"Name": format!("/spyhop/{name}/{scope}/{secret}")});
        match aws.signed_client().call_json(Service::SSM, "DeleteParameter", &parameter).await {
            Ok(_) => progress(&format!("  deleted   secret {scope}/{secret}")),
            // The secret is in Secrets Manager, which spyhop never modifies.
            Err(error) if get_error_code(&error) == Some("ParameterNotFound") => {
                progress(&format!("  kept      secret {scope}/{secret}, in Secrets Manager"));
            }
            Err(error) => return Err(error),
        }
    }
    if has_bucket {
        empty_bucket(aws, &data.bucket).await?;
        let request = aws.s3_client().delete_bucket().bucket(&data.bucket);
        request.send().await.map_err(convert_sdk_error).context("deleting the bucket")?;
        progress(&format!("  deleted   bucket {}", data.bucket));
    }
    if has_table {
        let request = account::create_dynamodb_client(aws).delete_table().table_name(&data.table);
        request.send().await.map_err(convert_sdk_error).context("deleting the table")?;
        // Waits for the deletion, because until then a new stack of this name would try to import the table.
        while account::has_table(aws, &data).await? {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        progress(&format!("  deleted   table {}", data.table));
    }
    Ok(DestroyResult { stack: name.into(), kept: Vec::new() })
}

async fn empty_bucket(aws: &Aws, bucket: &str) -> Result<()> {
    let s3 = aws.s3_client();
    loop {
        let page = s3.list_object_versions().bucket(bucket).send().await.map_err(convert_sdk_error)?;
        let versions = page.versions().iter().map(|entry| (entry.key(), entry.version_id()));
        let markers = page.delete_markers().iter().map(|entry| (entry.key(), entry.version_id()));
        let objects = versions.chain(markers).map(|(key, version)| {
            let object = ObjectIdentifier::builder().set_key(key.map(Into::into));
            object.set_version_id(version.map(Into::into)).build()
        });
        let objects: Vec<_> = objects.collect::<Result<_, _>>()?;
        if objects.is_empty() {
            return Ok(());
        }
        let delete = Delete::builder().set_objects(Some(objects)).quiet(true).build()?;
        let response =
            s3.delete_objects().bucket(bucket).delete(delete).send().await.map_err(convert_sdk_error)?;
        if let Some(error) = response.errors().first() {
            let (key, message) = (error.key().unwrap_or(""), error.message().unwrap_or(""));
            bail!("cannot delete s3://{bucket}/{key}: {message}");
        }
    }
}
