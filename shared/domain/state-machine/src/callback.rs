//! Callback tokens. A token names its run, and proves with an HMAC that it was issued for one dispatch of that run.

use crate::{
    RequestError, Result,
    records::{Run, TaskIndex},
    truncate_chars,
};
use spyhop_formatting::quote_input;
use spyhop_primitives::{AttemptKey, Digest, RunId, TaskInstance, Time};
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::{
    AttemptStatus, OUTPUT_NAME_RULE, Outcome, OutputSize, Outputs, is_valid_output_name,
};
use spyhop_workflow_model::Workflow;

/// The length to which a callback's failure text is truncated.
const MAX_REASON_CHARS: usize = 1_000;
const MAX_TOKEN_BYTES: usize = 100;

/// Returns the token of the current dispatch of the task at `index`.
pub(crate) fn build_token(workflow: &Workflow, run: &Run, index: TaskIndex) -> String {
    build_dispatch_token(run, &index.to_instance(workflow), run.get_record(index).dispatch_count)
}

fn build_dispatch_token(run: &Run, instance: &TaskInstance, dispatch_number: u32) -> String {
    format!("{}.{}", run.id(), run.compute_hmac(&format!("callback/{dispatch_number}/{instance}")))
}

/// Returns the run id in `token`, without verifying the HMAC. `None` if `token` is malformed.
pub fn parse_run_id(token: &str) -> Option<RunId> {
    let (id, _) = token.split_once('.').filter(|_| token.len() <= MAX_TOKEN_BYTES)?;
    let is_valid = (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_valid.then(|| RunId(id.into()))
}

fn find_task_by_token(workflow: &Workflow, run: &Run, token: &str) -> Option<TaskIndex> {
    // Digests are compared, so that the time taken reveals nothing about a valid token.
    let digest = Digest::of(token.as_bytes());
    let mut dispatched =
        run.active_tasks.iter().filter(|(_, active)| active.is_dispatched()).map(|(index, _)| *index);
    dispatched.find(|index| {
        workflow.tasks[index.task].get_wait_mode() == Some(WaitMode::Callback)
            && Digest::of(build_token(workflow, run, *index).as_bytes()) == digest
    })
}

/// Returns the task and the attempt that `token` was issued for. `None` if it is invalid, or that attempt is over.
pub fn find_attempt(workflow: &Workflow, run: &Run, token: &str) -> Option<(TaskInstance, AttemptKey)> {
    let index = find_task_by_token(workflow, run, token)?;
    let (instance, group) = (index.to_instance(workflow), workflow.tasks[index.task].worker_group()?);
    let key = run.build_attempt_key(group, &instance, run.get_record(index).dispatch_count);
    Some((instance, key))
}

/// Makes the run's next decision read the attempt that `token` was issued for.
pub fn request_check(workflow: &Workflow, run: &mut Run, token: &str, now: Time) {
    let Some(index) = find_task_by_token(workflow, run, token) else { return };
    match run.get_active_mut(index).get_poll_mut() {
        Some(poll) => poll.check_at = now,
        None => run.check_at = Some(now),
    }
}

/// Builds the error for a `token` that cannot end an attempt of `run`. It names the task only if `token` was issued.
pub fn build_rejection(workflow: &Workflow, run: &Run, token: &str) -> RequestError {
    let digest = Digest::of(token.as_bytes());
    let tasks =
        (0..run.tasks.len()).filter(|&task| workflow.tasks[task].get_wait_mode() == Some(WaitMode::Callback));
    let mut indices = tasks.flat_map(|task| run.iter_copies(task).chain([TaskIndex::new(task)]));
    let issued_for = indices.find_map(|index| {
        let instance = index.to_instance(workflow);
        let is_match = |number| Digest::of(build_dispatch_token(run, &instance, number).as_bytes()) == digest;
        (1..=run.get_record(index).dispatch_count).any(is_match).then_some(instance)
    });
    let Some(instance) = issued_for else { return build_invalid_token_error() };
    let id = run.id();
    let cause =
        format!("the callback token of task `{instance}` has already been used, or its attempt has ended");
    RequestError::conflict(cause).remedy(format!("`spyhop status {id}` shows the task's state"))
}

/// The same error serves a malformed token, an unknown run and a wrong HMAC.
pub fn build_invalid_token_error() -> RequestError {
    RequestError::not_found("the callback token is not valid")
        .remedy("pass the whole value of $SPYHOP_CALLBACK, to the stack or home that runs its task")
}

/// Builds the outcome that a callback reports: a failure if `failure` is set, and otherwise a success.
pub fn build_outcome(token: &str, outputs: Outputs, failure: Option<&str>, now: Time) -> Result<Outcome> {
    let mask_token = |text: &str| text.replace(token, "***");
    if let Some(name) = outputs.keys().find(|name| !is_valid_output_name(name)) {
        let cause = format!("the output name {} is not valid", quote_input(&mask_token(name)));
        return Err(RequestError::invalid(cause).remedy(OUTPUT_NAME_RULE));
    }
    let mut size = OutputSize::default();
    if !outputs.iter().all(|(name, value)| size.add(name, value)) {
        let cause = format!("the callback has more than {} KiB of outputs", Outcome::MAX_OUTPUT_BYTES >> 10);
        return Err(
            RequestError::invalid(cause).remedy("store large data elsewhere, and output its location")
        );
    }
    let reason = failure.map(|failure| match mask_token(failure).trim() {
        "" => "was failed by its callback".into(),
        text => format!("was failed by its callback: {}", truncate_chars(text, MAX_REASON_CHARS)),
    });
    let status = if reason.is_some() { AttemptStatus::Failed } else { AttemptStatus::Succeeded };
    Ok(Outcome { outputs, ..Outcome::new(status, now, reason) })
}
