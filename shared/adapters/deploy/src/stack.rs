//! CloudFormation: reading a stack, and changing it through change sets.

mod events;

use crate::Progress;
use anyhow::{Context, Result, bail};
use aws_sdk_cloudformation::types::{Capability, ChangeSetStatus, ChangeSetType, OnStackFailure, Parameter};
use aws_sdk_cloudformation::{Client, types::Replacement, types::ResourceChange, types::Tag};
use backon::BackoffBuilder;
use events::{MAX_POLL_INTERVAL, POLL_BACKOFF};
use indexmap::IndexMap;
use serde::Serialize;
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::{Aws, ServiceError, convert_sdk_error};
use spyhop_ports::{Clock, SystemClock};
use std::collections::{BTreeMap, BTreeSet};

/// A stack's current state, from DescribeStacks.
#[derive(Clone, Debug)]
pub struct StackState {
    pub id: String,
    pub status: String,
    pub parameters: BTreeMap<String, String>,
    pub outputs: BTreeMap<String, String>,
}

impl StackState {
    pub fn get_output(&self, name: &str) -> Result<&str> {
        Ok(self.outputs.get(name).with_context(|| format!("the stack has no output `{name}`"))?)
    }

    pub fn parse_groups(&self) -> Result<BTreeMap<String, spyhop_primitives::Group>> {
        Ok(serde_json::from_str(self.get_output("Groups")?)?)
    }

    /// True if the stack's creation never started or was rolled back.
    pub fn has_no_resources(&self) -> bool {
        matches!(&*self.status, "REVIEW_IN_PROGRESS" | "ROLLBACK_COMPLETE")
    }

    /// Whether it is a spyhop stack or its artifact stack. Checks `parameters`, since a failed stack has no outputs.
    pub fn is_spyhop_stack(&self) -> bool {
        let has_parameter = |name| self.parameters.contains_key(name);
        has_parameter("TriggerKey") || (has_parameter("Stack") && has_parameter("Images"))
    }

    pub fn is_in_progress(&self) -> bool {
        self.status.ends_with("_IN_PROGRESS") && !self.has_no_resources()
    }
}

/// What a change set does to a resource. Ordered by severity: `Replace` and `Remove` delete the existing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Add,
    /// Imports a resource that an earlier stack of this name retained.
    Adopt,
    Change,
    Replace,
    Remove,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub action: Action,
    /// The resource's logical id in the template.
    pub resource: String,
    /// The CloudFormation resource type, such as `AWS::S3::Bucket`.
    pub kind: String,
    /// The names of the resource's properties that change.
    pub properties: Vec<String>,
}

impl From<&ResourceChange> for Change {
    fn from(change: &ResourceChange) -> Self {
        let action = match change.action().map(|action| action.as_str()) {
            Some("Add") => Action::Add,
            Some("Import") => Action::Adopt,
            Some("Remove") => Action::Remove,
            _ if change.replacement() == Some(&Replacement::True) => Action::Replace,
            _ => Action::Change,
        };
        let properties = change.details().iter().filter_map(|detail| Some(detail.target()?.name()?.into()));
        let properties = BTreeSet::<String>::from_iter(properties).into_iter().collect();
        let resource = change.logical_resource_id().unwrap_or_default().into();
        Self { action, resource, kind: change.resource_type().unwrap_or_default().into(), properties }
    }
}

pub enum Template {
    Body(String),
    Url(String),
}

pub struct ChangeSetRequest<'a> {
    pub template: Template,
    pub parameters: Vec<(String, String)>,
    pub tags: &'a IndexMap<String, String>,
    pub creates_stack: bool,
    /// Whether to import the table and bucket that an earlier stack of this name retained.
    pub imports_data: bool,
}

/// A change set's id, and its changes.
type ChangeSet = (String, Vec<Change>);

pub struct Stack {
    client: Client,
    pub name: String,
}

impl Stack {
    pub fn new(aws: &Aws, name: &str) -> Self {
        Self { client: aws.cloudformation_client(), name: name.into() }
    }

    /// The stack that holds the binaries and images of the stack `name`.
    pub fn for_artifacts(aws: &Aws, name: &str) -> Self {
        // The upper-case `A` prevents a collision: a spyhop stack's name is lower-case.
        Self::new(aws, &format!("{name}-Artifacts"))
    }

    pub async fn get_state(&self) -> Result<Option<StackState>> {
        self.describe_stack(&self.name).await
    }

    /// Returns `None` if the stack does not exist, or was deleted.
    async fn describe_stack(&self, name_or_id: &str) -> Result<Option<StackState>> {
        let request = self.client.describe_stacks().stack_name(name_or_id);
        let is_not_found = |error: &ServiceError| error.message.contains("does not exist");
        let response = match request.send().await.map_err(convert_sdk_error) {
            Err(error) if error.downcast_ref().is_some_and(is_not_found) => return Ok(None),
            response => response.with_context(|| format!("cannot read the stack `{}`", self.name))?,
        };
        let Some(stack) = response.stacks.into_iter().flatten().next() else { return Ok(None) };
        let status = stack.stack_status().map_or("", |status| status.as_str()).to_owned();
        let (parameters, outputs) =
            (stack.parameters.into_iter().flatten(), stack.outputs.into_iter().flatten());
        let parameters =
            parameters.filter_map(|entry| entry.parameter_key.zip(entry.parameter_value)).collect();
        let outputs = outputs.filter_map(|entry| entry.output_key.zip(entry.output_value)).collect();
        let state = StackState { id: stack.stack_id.unwrap_or_default(), status, parameters, outputs };
        Ok(Some(state).filter(|state| state.status != "DELETE_COMPLETE"))
    }

    /// Waits for any operation in progress, and returns the stack's state, or `None` if it must be created. Deletes a
    /// stack whose creation was rolled back.
    pub async fn wait_until_ready(&self, progress: &Progress) -> Result<Option<StackState>> {
        let (name, mut state) = (&self.name, self.get_state().await?);
        if let Some(StackState { id, status, .. }) = state.take_if(|state| state.is_in_progress()) {
            progress(&format!("Waiting for `{name}`, which is in {status}"));
            (state, _) = self.wait_for_operation(&id, self.get_last_event_id(&id).await?, progress).await?;
        }
        let Some(state) = state else { return Ok(None) };
        match &*state.status {
            // Another deployment may be awaiting confirmation of its change set, so the stack is not deleted.
            "REVIEW_IN_PROGRESS" => Ok(None),
            _ if !state.is_spyhop_stack() => bail!("the stack `{name}` is not spyhop's: choose another name"),
            _ if state.has_no_resources() => self.delete(&state, &|_| {}).await.map(|()| None),
            "UPDATE_ROLLBACK_FAILED" => bail!(
                "`{name}` could not roll back its last update: fix the cause in its events, then run \
                 `aws cloudformation continue-update-rollback --stack-name {name}`"
            ),
            status @ ("ROLLBACK_FAILED" | "DELETE_FAILED" | "CREATE_FAILED") => {
                bail!("`{name}` is in {status}: run `spyhop destroy`, which keeps the data, and deploy again")
            }
            _ => Ok(Some(state)),
        }
    }

    /// Returns `None` if nothing would change.
    pub async fn create_change_set(&self, options: ChangeSetRequest<'_>) -> Result<Option<ChangeSet>> {
        let parameters = (options.parameters.into_iter())
            .map(|(key, value)| Parameter::builder().parameter_key(key).parameter_value(value).build());
        let tags = options.tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let change_set_type =
            if options.creates_stack { ChangeSetType::Create } else { ChangeSetType::Update };
        let request = (self.client.create_change_set())
            .stack_name(&self.name)
            .change_set_name(format!("spyhop-{}", SystemClock.generate_nonce().replace('_', "-")))
            .change_set_type(change_set_type)
            .set_on_stack_failure(options.creates_stack.then_some(OnStackFailure::Rollback))
            .set_import_existing_resources(options.imports_data.then_some(true))
            // Validation rejects a resource name that is in use, as the retained table's and bucket's are.
            .set_disable_validation(options.imports_data.then_some(true))
            .capabilities(Capability::CapabilityIam)
            .set_parameters(Some(parameters.collect()))
            .set_tags(Some(tags.collect()));
        let request = match options.template {
            Template::Body(body) => request.template_body(body),
            Template::Url(url) => request.template_url(url),
        };
        let rejection = format!("CloudFormation refused the change set for `{}`", self.name);
        let response = request.send().await.map_err(convert_sdk_error).context(rejection.clone())?;
        let id = response.id.context("the change set has no id")?;
        let (mut delays, mut changes) = (POLL_BACKOFF.build(), Vec::new());
        let mut request = self.client.describe_change_set().change_set_name(&id);
        loop {
            let response = request.clone().send().await.map_err(convert_sdk_error);
            let response = response.context("reading the change set")?;
            match response.status() {
                Some(ChangeSetStatus::CreatePending | ChangeSetStatus::CreateInProgress) => {
                    tokio::time::sleep(delays.next().unwrap_or(MAX_POLL_INTERVAL)).await
                }
                Some(ChangeSetStatus::CreateComplete) => {
                    let page = response.changes().iter().filter_map(|entry| entry.resource_change());
                    changes.extend(page.map(Change::from));
                    if response.next_token.is_none() {
                        changes.sort_by_key(|change| change.action);
                        return Ok(Some((id, changes)));
                    }
                    request = request.set_next_token(response.next_token);
                }
                _ => {
                    let reason = response.status_reason().unwrap_or("no reason was given");
                    if !reason.contains("didn't contain changes") && !reason.contains("No updates") {
                        let reason = self.get_validation_detail(reason.into(), Some(&id)).await;
                        bail!("{rejection}: {reason}");
                    }
                    return self.delete_change_set(&id).await.map(|()| None);
                }
            }
        }
    }

    pub async fn delete_change_set(&self, change_set: &str) -> Result<()> {
        let request = self.client.delete_change_set().change_set_name(change_set);
        request.send().await.map_err(convert_sdk_error).context("deleting the change set").map(drop)
    }

    pub async fn execute_change_set(&self, change_set: &str, progress: &Progress) -> Result<StackState> {
        let state = self.get_state().await?;
        let id = state.with_context(|| format!("the stack `{}` no longer exists", self.name))?.id;
        let last_event_id = self.get_last_event_id(&id).await?;
        let request = self.client.execute_change_set().change_set_name(change_set);
        request.send().await.map_err(convert_sdk_error).context("applying the change set")?;
        let error_context =
            "cannot poll the change, which CloudFormation continues: run this again to follow it";
        let is_success = |status: &str| status.ends_with("_COMPLETE") && !status.contains("ROLLBACK");
        match self.wait_for_operation(&id, last_event_id, progress).await.context(error_context)? {
            (Some(state), _) if is_success(&state.status) => Ok(state),
            (state, cause) => Err(self.build_error("deploy", state, cause).await),
        }
    }

    pub async fn delete(&self, state: &StackState, progress: &Progress) -> Result<()> {
        let last_event_id = self.get_last_event_id(&state.id).await?;
        let request = self.client.delete_stack().stack_name(&state.id);
        request.send().await.map_err(convert_sdk_error).context("deleting the stack")?;
        match self.wait_for_operation(&state.id, last_event_id, progress).await? {
            (None, _) => Ok(()),
            (state, cause) => Err(self.build_error("delete", state, cause).await),
        }
    }
}
