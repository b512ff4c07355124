//! Deployment in two steps: [`create_plan`], which changes no running resource, and [`apply_plan`].

use crate::artifacts::{self, ArtifactSource, Binary, FUNCTIONS};
use crate::image::{ContainerEngine, ImageBuilder};
use crate::settings::{self, Settings};
use crate::stack::{ChangeSetRequest, Stack, StackState, Template};
use crate::template::{self, DataResources, DeployTarget};
use crate::{Action, Architecture, Change, Progress, VERSION, account, check_stack_name};
use anyhow::{Context, Result, bail};
use serde::Serialize;
use spyhop_aws_backend::{S3Blobs, SdkClients};
use spyhop_aws_client::{Aws, convert_sdk_error};
use spyhop_control_store::{AuditEvent, Store};
use spyhop_ports::SystemClock;
use spyhop_primitives::{Digest, Runtime};
use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

/// CloudFormation's limit on a template in a request. A larger one is uploaded to S3.
pub const MAX_INLINE_TEMPLATE_BYTES: usize = 51_200;

#[derive(Clone, Debug, Default)]
pub struct DeployRequest {
    pub stack: String,
    /// Default: `spyhop.yaml` in the current directory, if it exists.
    pub settings: Option<PathBuf>,
    /// A directory of function binaries. Default: the release package's, or else this executable.
    pub artifacts: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    pub stack: String,
    pub account: String,
    pub region: String,
    /// Whether the stack does not exist yet.
    pub creates: bool,
    pub changes: Vec<Change>,
    /// One for each destructive effect: a removed group, shorter retention or a downgrade.
    pub warnings: Vec<String>,
    /// The id of the CloudFormation change set. `None` if nothing would change.
    #[serde(skip)]
    change_set: Option<String>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.change_set.is_none()
    }

    /// Whether the plan has `warnings`, and so needs the user's confirmation.
    pub fn is_destructive(&self) -> bool {
        !self.warnings.is_empty()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let location = format!("`{}` in {} of account {}", self.stack, self.region, self.account);
        match (self.is_empty(), self.creates) {
            (true, _) => write!(f, "Nothing to change in {location}")?,
            (false, true) => write!(f, "Create {location}:")?,
            (false, false) => write!(f, "Update {location}:")?,
        }
        let width = self.changes.iter().map(|change| change.resource.len()).max().unwrap_or(0);
        for Change { action, resource, kind, properties } in &self.changes {
            write!(f, "\n  {action:7} {resource:width$}  {}", kind.trim_start_matches("AWS::"))?;
            if !properties.is_empty() {
                write!(f, " ({})", properties.join(", "))?;
            }
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct DeployResult {
    pub stack: String,
    pub changed: bool,
    pub outputs: BTreeMap<String, String>,
}

impl fmt::Display for DeployResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stack, changed, outputs } = self;
        write!(f, "`{stack}` is {}.", if *changed { "deployed" } else { "up to date" })?;
        let policies = [("Viewers' policy:", "ViewerPolicy"), ("Operators' policy:", "OperatorPolicy")];
        for (label, output) in policies {
            outputs.get(output).iter().try_for_each(|arn| write!(f, "\n  {label:18} {arn}"))?;
        }
        write!(f, "\nNext: `spyhop doctor --stack {stack}`, ")?;
        write!(f, "then `spyhop apply PATH --online --stack {stack}`")
    }
}

/// Validates the settings and the account, uploads the binaries and images, and creates a change set.
pub async fn create_plan(aws: &Aws, request: &DeployRequest, progress: &Progress) -> Result<Plan> {
    let name = &*request.stack;
    check_stack_name(name)?;
    let mut settings = Settings::load(request.settings.as_deref())?;
    let source = ArtifactSource::find(request.artifacts.as_deref())?;
    let (account, stack) = (account::get_account_id(aws).await?, Stack::new(aws, name));
    let quota = account::get_concurrency_quota(aws).await?;
    settings.set_default_concurrency(account::compute_default_concurrency(quota, &settings.groups)?);
    let worker_concurrency = account::sum_concurrency(&settings.groups);
    if let Some(warning) = account::check_spare_concurrency(quota, worker_concurrency) {
        progress(&format!("warning: {warning}"));
    }
    let current = stack.wait_until_ready(progress).await?;
    let warnings =
        current.as_ref().map_or(Ok(Vec::new()), |current| validate_update(name, current, &settings))?;
    let creates = current.is_none();
    let data = DataResources::new(name, &account, aws.region());
    let imports_data = creates && account::has_data(aws, &data).await?;

    let is_emulated = aws.endpoint().is_some();
    let binaries = select_binaries(&source, &settings, current.as_ref(), is_emulated)?;
    let (trigger, worker) = (&binaries[0], &binaries[3]);
    // An emulator is assumed to have no image registry, unless `SPYHOP_EMULATOR_HAS_REGISTRY` is 1.
    let has_registry = !is_emulated || std::env::var("SPYHOP_EMULATOR_HAS_REGISTRY").as_deref() == Ok("1");
    let builds_images = has_registry && settings.groups.iter().any(settings::Group::needs_stock_image);
    let engine = if builds_images { Some(ContainerEngine::find().await?) } else { None };

    let needs_repository = !is_emulated || builds_images;
    let artifact_stack = deploy_artifact_stack(aws, name, &settings, needs_repository, progress).await?;
    let bucket = artifact_stack.get_output("Bucket")?;
    let keys = artifacts::upload_binaries(aws, bucket, &binaries, progress).await?;
    let mut image = String::new();
    if let Some(engine) = &engine {
        let repository = artifact_stack.get_output("Repository")?;
        let builder = ImageBuilder { engine, aws, repository, architecture: worker.architecture, progress };
        image = builder.publish_stock_image(&worker.path, settings.file.base_image.as_deref()).await?;
        for group in &mut settings.groups {
            let Some(directory) = &group.build else { continue };
            group.image = Some(builder.publish_group_image(directory, &image).await?);
        }
    } else {
        for group in settings.groups.iter_mut().filter(|group| group.runtime == Runtime::Fargate) {
            group.image.get_or_insert_with(|| "localhost/spyhop-worker".into());
        }
    }

    let mut parameters = vec![
        ("ArtifactBucket".into(), bucket.into()),
        ("WorkerImage".into(), image),
        ("Architecture".into(), trigger.architecture.to_string()),
        ("WorkerArchitecture".into(), worker.architecture.to_string()),
    ];
    parameters.extend(FUNCTIONS.iter().map(|function| format!("{function}Key")).zip(keys));
    parameters.extend(settings.list_parameters());
    let target = DeployTarget { data: &data, adopting: imports_data, has_tls: has_tls(aws) };
    let template = inline_or_upload_template(aws, bucket, template::render(&settings, Some(target))?).await?;
    let tags = &settings.tags;
    let request = ChangeSetRequest { template, parameters, tags, creates_stack: creates, imports_data };
    let (change_set, changes) = stack.create_change_set(request).await?.unzip();
    let (region, changes) = (aws.region().into(), changes.unwrap_or_default());
    let plan = Plan { stack: name.into(), account, region, creates, changes, warnings, change_set };
    let mut removals = plan.changes.iter().filter(|change| change.action >= Action::Replace);
    let data_removal = removals.find(|change| ["Table", "Bucket"].contains(&&*change.resource));
    if let Some(Change { resource, .. }) = data_removal {
        discard_plan(aws, &plan).await?;
        bail!("this would leave the stack's {resource} behind, with its data: deploy under a new name");
    }
    Ok(plan)
}

pub async fn apply_plan(aws: &Aws, plan: &Plan, progress: &Progress) -> Result<DeployResult> {
    let stack = Stack::new(aws, &plan.stack);
    // Done before the change set executes, because CloudFormation continues even if this command is interrupted.
    if plan.changes.iter().any(|change| change.action == Action::Adopt && change.resource == "Table") {
        progress("Resetting the retained workflows, to register their schedules and event rules again");
        reset_registrations(aws, plan).await.context("reading the retained workflows")?;
    }
    let state = match &plan.change_set {
        Some(change_set) => stack.execute_change_set(change_set, progress).await?,
        None => stack.get_state().await?.context("the stack no longer exists")?,
    };
    Ok(DeployResult { stack: plan.stack.clone(), changed: !plan.is_empty(), outputs: state.outputs })
}

/// The schedules and event rules were deleted with the old stack, but each workflow's record still lists them. Clearing
/// a record's registration gives it a deadline, so the new stack's trigger registers them again.
async fn reset_registrations(aws: &Aws, plan: &Plan) -> Result<()> {
    let data = DataResources::new(&plan.stack, &plan.account, &plan.region);
    let outputs = [("Table", &*data.table), ("Bucket", &*data.bucket)];
    let settings = spyhop_aws_backend::Settings::from_outputs(&plan.stack, outputs);
    let (table, blobs) = (aws.open_table(&settings)?, S3Blobs::new(aws, &settings)?);
    let store = Store::new(table, Arc::new(blobs), Arc::new(SystemClock));
    let audit_event = AuditEvent::new("spyhop", "adopt", "the stack was deployed again");
    let workflows = store.list_workflows().await?;
    for workflow in workflows.iter().filter(|workflow| workflow.registration_status.digest.is_some()) {
        let update = store.update_workflow(&workflow.name, &audit_event, |workflow, _| {
            workflow.registration_status = Default::default();
            Ok(())
        });
        update.await?;
    }
    Ok(())
}

/// Deletes the plan's change set, and the stack if it has no resources. Uploaded artifacts stay, for the next plan.
pub async fn discard_plan(aws: &Aws, plan: &Plan) -> Result<()> {
    let stack = Stack::new(aws, &plan.stack);
    let Some(change_set) = &plan.change_set else { return Ok(()) };
    stack.delete_change_set(change_set).await?;
    match stack.get_state().await? {
        Some(state) if state.has_no_resources() => stack.delete(&state, &|_| {}).await,
        _ => Ok(()),
    }
}

/// Fails if the stack was deployed with a settings file and there is none now. Otherwise returns a warning for each
/// destructive effect.
fn validate_update(name: &str, current: &StackState, settings: &Settings) -> Result<Vec<String>> {
    let deployed = current.get_output("SpyhopVersion")?;
    if current.get_output("CustomSettings")? == "yes" && !settings.from_file {
        bail!(
            "`{name}` was deployed with a settings file, and there is no {} here: run this beside it, or pass \
             `--settings FILE` (an empty file means the defaults)",
            settings::FILE
        );
    }
    let groups = current.parse_groups()?;
    let mut warnings: Vec<String> = (groups.keys())
        .filter(|old| settings.groups.iter().all(|group| group.name != **old))
        .map(|old| format!("the worker group `{old}` is removed, and tasks that name it can no longer run"))
        .collect();
    let (old_days, days) = (current.get_output("RetentionDays")?.parse::<u32>()?, settings.retention_days);
    if days < old_days {
        let effect = "which deletes older task logs";
        warnings.push(format!("retention falls from {old_days} to {days} days, {effect}"));
    }
    let parse_version =
        |version: &str| version.split(['.', '-']).map_while(|part| part.parse().ok()).collect::<Vec<u32>>();
    if parse_version(VERSION) < parse_version(deployed) {
        let risk = "which may not read what was stored since";
        warnings.push(format!("spyhop is downgraded from {deployed} to {VERSION}, {risk}"));
    }
    Ok(warnings)
}

/// Returns a binary for each of [`FUNCTIONS`]. All but the worker prefer arm64, which costs less. Workers keep their
/// deployed architecture, since tasks may bundle native programs. Otherwise they use this machine's, which can build
/// their image without emulation.
fn select_binaries(
    source: &ArtifactSource,
    settings: &Settings,
    current: Option<&StackState>,
    is_emulated: bool,
) -> Result<Vec<Binary>> {
    use Architecture::{Arm64, X86};
    let native = source.select_architecture(&[Architecture::NATIVE, Arm64, X86]);
    let default_control = if is_emulated { native } else { source.select_architecture(&[Arm64, X86]) };
    let control = settings.file.architecture.unwrap_or(default_control);
    let deployed = current.and_then(|state| state.parameters.get("WorkerArchitecture")?.parse().ok());
    let worker = settings.file.worker_architecture.or(deployed).unwrap_or(native);
    let get_binary = |function: &&str| {
        let binary = source.get_binary(function, if *function == "Worker" { worker } else { control })?;
        if !is_emulated {
            binary.check_glibc()?;
        }
        Ok(binary)
    };
    FUNCTIONS.iter().map(get_binary).collect()
}

/// Creates or updates the stack that holds the function binaries and images.
async fn deploy_artifact_stack(
    aws: &Aws,
    name: &str,
    settings: &Settings,
    needs_repository: bool,
    progress: &Progress,
) -> Result<StackState> {
    let stack = Stack::for_artifacts(aws, name);
    let current = stack.wait_until_ready(progress).await?;
    let needs_repository =
        needs_repository || current.as_ref().is_some_and(|state| state.outputs.contains_key("Repository"));
    if current.is_none() {
        progress(&format!("Creating `{}`, to hold the builds", stack.name));
    }
    let to_yes_no = |is_set| if is_set { "yes" } else { "no" };
    let parameters =
        [("Stack", name), ("Images", to_yes_no(needs_repository)), ("RequireTls", to_yes_no(has_tls(aws)))];
    let parameters = parameters.map(|(key, value)| (key.into(), value.into())).into();
    let template = Template::Body(include_str!("../../../../infra/artifacts.yaml").into());
    let (tags, creates_stack) = (&settings.tags, current.is_none());
    let request = ChangeSetRequest { template, parameters, tags, creates_stack, imports_data: false };
    match stack.create_change_set(request).await? {
        Some((change_set, _)) => stack.execute_change_set(&change_set, &|_| {}).await,
        None => current.context("the artifact stack no longer exists"),
    }
}

async fn inline_or_upload_template(aws: &Aws, bucket: &str, template: String) -> Result<Template> {
    if template.len() <= MAX_INLINE_TEMPLATE_BYTES {
        return Ok(Template::Body(template));
    }
    let key = format!("templates/{}.yaml", Digest::of(template.as_bytes()));
    let request = aws.s3_client().put_object().bucket(bucket).key(&key).body(template.into_bytes().into());
    request.send().await.map_err(convert_sdk_error).context("uploading the template")?;
    let domain = match aws.partition() {
        "aws-cn" => "amazonaws.com.cn",
        "aws-eusc" => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    let s3 = aws.endpoint().map_or_else(|| format!("https://s3.{}.{domain}", aws.region()), Into::into);
    Ok(Template::Url(format!("{s3}/{bucket}/{key}")))
}

fn has_tls(aws: &Aws) -> bool {
    !aws.endpoint().is_some_and(|url| url.starts_with("http://"))
}
