//! Synchronizes EventBridge schedules and rules with each workflow's desired `Registration`.

mod rules;
mod schedules;

pub use rules::{build_rule_prefix, remove_rules};

use self::{rules::Rules, schedules::Schedules};
use crate::Settings;
use anyhow::{Context, Result};
use async_trait::async_trait;
use spyhop_aws_client::Aws;
use spyhop_ports::TriggerRegistry;
use spyhop_primitives::{Digest, Registration};

const NOT_FOUND: &str = "ResourceNotFoundException";

#[derive(Clone)]
pub struct AwsTriggerRegistry {
    schedules: Schedules,
    rules: Rules,
}

impl AwsTriggerRegistry {
    pub fn new(aws: &Aws, settings: &Settings) -> Result<Self> {
        Ok(Self { schedules: Schedules::new(aws, settings)?, rules: Rules::new(aws, settings)? })
    }
}

#[async_trait]
impl TriggerRegistry for AwsTriggerRegistry {
    async fn sync(&self, workflow: &str, desired: &Registration) -> Result<()> {
        let (schedule, rules) = futures::join!(
            self.schedules.sync(workflow, desired.wakeup.as_deref()),
            self.rules.sync(workflow, &desired.patterns)
        );
        schedule.context("cannot register the schedule")?;
        rules.context("cannot register the event triggers")
    }
}

/// Returns the first `length` hex digits of the digest of `text`. EventBridge names are limited to 64 ASCII characters,
/// and workflow names are not.
fn compute_short_hash(text: &str, length: usize) -> String {
    Digest::of(text.as_bytes()).as_str()[..length].into()
}
