//! Builds the inputs of a test: versions, times, commands, selections and random text.

use spyhop_primitives::{Digest, Time};
use spyhop_state_machine::{
    ResolvedVersion, Selection, SelectionMode,
    command::{Command, VersionChange},
};
use spyhop_workflow_model::Version;
use std::sync::Arc;

pub const SINGLE_TASK_WORKFLOW: &str = "tasks: {a: {shell: ok}}";

/// Parses a UTC time such as `2027-01-06 12:00`.
pub fn parse_time(text: &str) -> Time {
    format!("{}:00Z", text.replace(' ', "T")).parse().unwrap()
}

pub fn compile_version(name: &str, yaml: &str) -> Version {
    let workflow = spyhop_workflow_parser::compile_source(yaml, &format!("{name}.yaml"), &Default::default());
    Version {
        workflow: workflow.unwrap_or_else(|errors| panic!("{errors}\n{yaml}")),
        source: yaml.into(),
        files: None,
    }
}

fn to_strings(tasks: &[&str]) -> Vec<String> {
    tasks.iter().map(|task| task.to_string()).collect()
}

pub fn stop_command() -> Command {
    Command::Stop { reason: "the tester stopped it".into(), force: false }
}

pub fn force_stop_command() -> Command {
    Command::Stop { reason: "the tester stopped it".into(), force: true }
}

pub fn retry_command(tasks: &[&str]) -> Command {
    Command::Retry { tasks: to_strings(tasks), downstream: false, move_to: None, moves_children: true }
}

pub fn retry_downstream_command(task: &str) -> Command {
    Command::Retry { tasks: to_strings(&[task]), downstream: true, move_to: None, moves_children: true }
}

/// Builds `retry --latest` for a `StateMachineHarness`, with `yaml` as version 2.
pub fn retry_latest_command(yaml: &str) -> Command {
    let version = Arc::new(compile_version("bench", yaml));
    let resolved_version =
        ResolvedVersion { id: Digest::of(yaml.as_bytes()), version_number: Some(2), version };
    let move_to = Some(VersionChange { resolved_version, parameter_overrides: Default::default() });
    Command::Retry { tasks: Vec::new(), downstream: false, move_to, moves_children: true }
}

pub fn mark_success_command(tasks: &[&str]) -> Command {
    Command::MarkSuccess { tasks: to_strings(tasks) }
}

pub fn approval_command(tasks: &[&str], approved: bool) -> Command {
    Command::DecideApproval {
        tasks: to_strings(tasks),
        approved,
        by: "tester".into(),
        comment: "seen".into(),
    }
}

pub fn select_tasks(tasks: &[&str], mode: SelectionMode) -> Option<Selection> {
    Some(Selection { tasks: to_strings(tasks), mode })
}

/// Returns `length` random alphanumeric characters, which compress poorly.
pub fn generate_text(rng: &mut fastrand::Rng, length: usize) -> String {
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}
