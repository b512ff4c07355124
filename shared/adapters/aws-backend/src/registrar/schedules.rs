//! A workflow's one schedule in EventBridge Scheduler.

use super::{NOT_FOUND, compute_short_hash};
use crate::Settings;
use anyhow::{Error, Result};
use aws_sdk_scheduler::types::{
    ActionAfterCompletion, DeadLetterConfig, FlexibleTimeWindow, FlexibleTimeWindowMode, ScheduleState,
    Target,
};
use aws_sdk_scheduler::{Client, operation::get_schedule::GetScheduleOutput};
use backon::Retryable;
use spyhop_aws_client::{Aws, RETRY_BACKOFF, ServiceError, convert_sdk_error, ignore_error_code};
use spyhop_primitives::TriggerEvent;

const TIME_ZONE: &str = "UTC";
/// The maximum retries of a `sync` after a transient error. Their delays total about 10 s, which is how long a new IAM
/// role takes to propagate.
const MAX_RETRIES: usize = 7;

#[derive(Clone)]
pub(super) struct Schedules {
    client: Client,
    /// The name of the stack's schedule group in EventBridge Scheduler.
    group: String,
    /// The fields that the targets of all schedules share.
    base_target: Target,
}

impl Schedules {
    pub fn new(aws: &Aws, settings: &Settings) -> Result<Self> {
        let group = settings.schedule_group()?.into();
        let target = Target::builder().role_arn(settings.require("ScheduleRole")?);
        let dead_letters = settings.dead_letter_arn().map(|arn| DeadLetterConfig::builder().arn(arn).build());
        let base_target = target.arn(settings.trigger_arn()?).set_dead_letter_config(dead_letters).build()?;
        Ok(Self { client: Client::new(aws.config()), group, base_target })
    }

    /// Sets the workflow's schedule to `expression`, or deletes it if that is `None`.
    pub async fn sync(&self, workflow: &str, expression: Option<&str>) -> Result<()> {
        let try_sync = || self.try_sync(workflow, expression);
        try_sync.retry(RETRY_BACKOFF.with_max_times(MAX_RETRIES)).when(is_transient).await
    }

    async fn try_sync(&self, workflow: &str, expression: Option<&str>) -> Result<()> {
        let name = build_schedule_name(workflow);
        let actual = self.client.get_schedule().group_name(&self.group).name(&name).send().await;
        let actual = ignore_error_code(NOT_FOUND, actual.map_err(convert_sdk_error))?;
        let Some(expression) = expression else {
            if actual.is_some() {
                let deleted = self.client.delete_schedule().group_name(&self.group).name(&name).send().await;
                ignore_error_code(NOT_FOUND, deleted.map_err(convert_sdk_error))?;
            }
            return Ok(());
        };
        let mut target = self.base_target.clone();
        target.input = Some(serde_json::to_string(&TriggerEvent::Schedule { workflow: workflow.into() })?);
        let window = FlexibleTimeWindow::builder().mode(FlexibleTimeWindowMode::Off).build()?;
        // An update resets every omitted field, so both requests set all fields. Neither sets a start or end date: the
        // trigger enforces a schedule's bounds. A one-time schedule must not delete itself, because its own firing
        // rewrites it for the next slot.
        macro_rules! send_schedule {
            ($request:expr) => {
                $request
                    .group_name(&self.group)
                    .name(name)
                    .description(format!("Wakes spyhop for the workflow {workflow}. Edits are undone."))
                    .schedule_expression(expression)
                    .schedule_expression_timezone(TIME_ZONE)
                    .state(ScheduleState::Enabled)
                    .flexible_time_window(window)
                    .action_after_completion(ActionAfterCompletion::None)
                    .target(target)
                    .send()
                    .await
                    .map(drop)
                    .map_err(convert_sdk_error)
            };
        }
        match actual {
            None => send_schedule!(self.client.create_schedule()),
            Some(actual) if is_up_to_date(&actual, expression, &target) => Ok(()),
            Some(_) => send_schedule!(self.client.update_schedule()),
        }
    }
}

/// Returns up to 47 allowed characters of `workflow`, for readability in the AWS console, followed by a hash.
fn build_schedule_name(workflow: &str) -> String {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "_-".contains(*c);
    let readable: String = workflow.chars().filter(allowed).take(47).collect();
    format!("{readable}.{}", compute_short_hash(workflow, 16))
}

fn is_up_to_date(actual: &GetScheduleOutput, expression: &str, desired: &Target) -> bool {
    let matches_desired_target = |target: &Target| {
        (target.arn(), target.role_arn(), target.input())
            == (desired.arn(), desired.role_arn(), desired.input())
            && target.dead_letter_config() == desired.dead_letter_config()
    };
    actual.schedule_expression() == Some(expression)
        && actual.schedule_expression_timezone().is_none_or(|zone| zone == TIME_ZONE)
        && actual.state() == Some(&ScheduleState::Enabled)
        && actual.flexible_time_window().is_none_or(|window| *window.mode() == FlexibleTimeWindowMode::Off)
        && actual.action_after_completion() != Some(&ActionAfterCompletion::Delete)
        && actual.start_date().is_none()
        && actual.end_date().is_none()
        && actual.target().is_some_and(matches_desired_target)
}

/// True if a concurrent write occurred between the read and the write, or the role is too new to be assumed.
fn is_transient(error: &Error) -> bool {
    error.downcast_ref::<ServiceError>().is_some_and(|service_error| match &*service_error.code {
        "ConflictException" | NOT_FOUND => true,
        "ValidationException" => service_error.message.contains("assume the role"),
        _ => false,
    })
}
