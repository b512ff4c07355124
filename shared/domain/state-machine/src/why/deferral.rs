//! Describes what a deferred attempt waits for, and the external job of an attempt that has ended.

use super::Explainer;
use crate::{
    context::{Lookup, RequireLoaded},
    records::TaskIndex,
    report::{self, JobReport, WaitReport},
    until::bind_outputs,
};
use spyhop_formatting::format_count;
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::{Attempt, Deferral, Outputs};
use spyhop_workflow_model::Action;

impl Explainer<'_> {
    /// Returns a clause that can follow the task's name, then sentences on its polls and timeout. The last has no period.
    pub(super) fn describe_wait(&self, index: TaskIndex, wait: &WaitReport) -> Lookup<String> {
        let Self { cx, run } = *self;
        let is_stopping = run.active_tasks[&index].stopping_since.is_some();
        let read_attempt = || Ok(cx.get_attempt(&cx.get_attempt_key(run, index))?.map(|attempt| &**attempt));
        let mut text = match (wait.mode, &cx.get_task(index).action, &wait.until) {
            (WaitMode::Job, ..) => describe_job_wait(read_attempt()?, is_stopping),
            _ if is_stopping => "has been asked to stop".into(),
            (WaitMode::Callback, ..) => "waits for its callback: `spyhop callback TOKEN`".into(),
            (WaitMode::Sensor, Action::WaitFor(condition), _) => {
                self.describe_condition(index, condition, "")?
            }
            (WaitMode::Sensor, _, Some(until)) => self.describe_until(index, until, read_attempt()?)?,
            (WaitMode::Sensor, ..) => "waits for a poll to succeed".into(),
        };
        if is_stopping {
            return Ok(text);
        }
        if wait.mode != WaitMode::Callback {
            text += &format!(". It has made {}", format_count(wait.poll_count, "poll"));
            text += &match (wait.next_poll_at, &wait.pool) {
                (Some(time), _) if time > cx.now => format!(", and the next is at {}", cx.format_time(time)),
                (Some(_), Some(pool)) => format!(", and the next {}", self.describe_pool_wait(pool)?),
                (Some(_), None) => ", and the next is due".into(),
                (None, _) if !run.is_executing() => {
                    format!(", and makes none while the run is {}", run.state())
                }
                (None, _) => String::new(),
            };
        }
        Ok(text + &self.describe_timeout(wait.timeout_at))
    }

    fn describe_until(&self, index: TaskIndex, until: &str, attempt: Option<&Attempt>) -> Lookup<String> {
        let outputs = attempt.and_then(|attempt| attempt.deferral.as_ref()).map(|deferral| &deferral.outputs);
        let Some(outputs) = outputs.filter(|outputs| !outputs.is_empty()) else {
            return Ok(format!("waits until `{until}`; its last poll had no outputs"));
        };
        let scope = self.cx.build_expression_scope(self.run, index, until).require_loaded()?;
        let mut values =
            scope.map(|scope| bind_outputs(&scope, outputs).describe_variables(until)).unwrap_or_default();
        replace_error_body(&mut values, outputs);
        let separator = if values.is_empty() { "" } else { "; its last poll had " };
        Ok(format!("waits until `{until}`{separator}{}", values.join(", ")))
    }

    /// Extends the `clause` of a failed or stopped task with its job's link, and a warning if the job may be running.
    pub(super) fn append_job_details(&self, index: TaskIndex, mut clause: String) -> Lookup<String> {
        let Self { cx, run } = *self;
        // An annotation means that the scheduler ended the task, so any attempt is from before a retry.
        if cx.get_task(index).get_wait_mode() != Some(WaitMode::Job) || run.annotations.contains_key(&index) {
            return Ok(clause);
        }
        let Some(attempt) = report::find_latest_attempt(cx, run, index, None)? else { return Ok(clause) };
        let job = JobReport::from_attempt(attempt);
        let unfinished_job = match &job {
            Some(job) => (!job.has_ended).then(|| job.to_string()),
            None => attempt.deferral.as_ref().and_then(Deferral::describe_unfinished_job),
        };
        let warning = unfinished_job.map(|job| format!("; {job} may still be running"));
        clause.extend(warning.filter(|warning| !clause.contains(warning)));
        Ok(clause + &job.as_ref().map(format_link).unwrap_or_default())
    }
}

/// If `outputs` are those of a non-2xx HTTP response, replaces the `body` entry of `values` with the `status`.
fn replace_error_body(values: &mut Vec<String>, outputs: &Outputs) {
    let status = outputs.get("status").and_then(|status| status.parse::<u16>().ok());
    if let Some(status @ 300..) = status
        && values.iter().any(|value| value.starts_with("body = "))
    {
        values.retain(|value| !value.starts_with("body = ") && !value.starts_with("status = "));
        values.push(format!("status = {status}"));
    }
}

fn describe_job_wait(attempt: Option<&Attempt>, is_stopping: bool) -> String {
    let prefix = if is_stopping { "has been asked to stop, and " } else { "" };
    let deferral = attempt.and_then(|attempt| attempt.deferral.as_ref());
    match attempt.and_then(JobReport::from_attempt) {
        Some(job) => {
            let separator = if job.state.is_empty() { "" } else { ", which is " };
            format!("{prefix}waits for the end of {job}{separator}{}{}", job.state, format_link(&job))
        }
        None if deferral.is_some_and(|deferral| deferral.start_uncertain_at.is_some()) => {
            format!("{prefix}checks whether its start request, which had no response, created a job")
        }
        None => format!("{prefix}has not started its job: its log has the cause"),
    }
}

fn format_link(job: &JobReport) -> String {
    job.url.as_ref().map(|url| format!(". The job's page is {url}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_of_a_non_2xx_response_is_replaced_with_its_status() {
        for (status, expected) in [("404", "status = 404"), ("200", "body = 1")] {
            let mut values = vec!["body = 1".to_owned()];
            replace_error_body(&mut values, &[("status".into(), status.into())].into());
            assert_eq!(values, [expected]);
        }
    }
}
