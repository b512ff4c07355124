//! Deploys, diagnoses and deletes a CloudFormation stack.

mod account;
mod artifacts;
pub mod dead_letters;
mod deploy;
mod destroy;
mod doctor;
mod image;
mod job_event_rule;
mod settings;
mod smoke;
mod stack;
mod template;

pub use artifacts::Architecture;
pub use deploy::{
    DeployRequest, DeployResult, MAX_INLINE_TEMPLATE_BYTES, Plan, apply_plan, create_plan, discard_plan,
};
pub use destroy::{DestroyResult, destroy_stack};
pub use doctor::{Check, Status, diagnose_stack};
pub use settings::FILE as SETTINGS_FILE;
pub use smoke::{check_smoke_run, check_smoke_schedule};
pub use stack::{Action, Change};

use std::path::Path;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A callback that receives one complete line of progress text per call.
pub type Progress = dyn Fn(&str) + Send + Sync;

/// An error in the user's arguments or settings, detected before anything was changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidInputError(String);

/// Renders the standalone CloudFormation template for `settings`, for teams that deploy with their own tools.
pub fn render_template(settings: Option<&Path>) -> anyhow::Result<String> {
    let mut settings = settings::Settings::load(settings)?;
    // There is no account to query, so assume the smallest quota.
    let concurrency = account::compute_default_concurrency(account::MIN_QUOTA, &settings.groups);
    settings.set_default_concurrency(concurrency.unwrap_or(2));
    if let Some(group) = settings.groups.iter().find(|group| group.build.is_some()) {
        let cause =
            format!("only `spyhop deploy` builds images: give the group `{}` an `image` instead", group.name);
        return Err(InvalidInputError(cause).into());
    }
    template::render(&settings, None)
}

fn check_stack_name(stack: &str) -> Result<(), InvalidInputError> {
    settings::StackName::try_from(stack.to_owned()).map(drop).map_err(InvalidInputError)
}
