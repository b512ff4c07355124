//! Translates one workflow into the text of its YAML file.

mod schedule;
mod task;

use crate::catalog::{Catalog, Workflow, sanitize_ascii_name};
use crate::report::TranslationNotes;
use crate::scope::{Scope, to_output_key, variables::is_computed};
use crate::source::{LenientJson, Param, is_blank};
use crate::yaml::{Map, Node, format_comment};
use spyhop_formatting::format_count;
use std::collections::BTreeMap;

/// The value of `retry.lost`: how often a task is retried after its worker is lost. DolphinScheduler has no limit.
const LOST_RETRIES: i64 = 3;

pub struct Translation {
    pub yaml: String,
    /// Whether the workflow's `files` include `OUTPUTS_HELPER`.
    pub needs_helper: bool,
    pub notes: TranslationNotes,
}

pub fn translate_workflow(catalog: &Catalog, workflow: &Workflow) -> Translation {
    let source = &workflow.source;
    let mut scope = Scope::new(catalog, workflow);
    let mut order: Vec<usize> = (0..source.tasks.len()).collect();
    order.sort_by_key(|task_index| workflow.rank[*task_index]);
    let (mut tasks, mut kind_counts) = (Map::default(), BTreeMap::new());
    for (position, task_index) in order.into_iter().enumerate() {
        let (kind, task) = task::translate_task(&mut scope, task_index);
        *kind_counts.entry(kind).or_insert(0) += 1;
        let blank_line = (position > 0).then(String::new);
        tasks.set_with_comment(&workflow.task_names[task_index], Node::BlockMap(task), blank_line);
    }

    scope.set_current_task(None);
    let (outputs, params) = (translate_outputs(&mut scope), translate_params(&mut scope));
    let mut file = Map::from_entry("name", workflow.name.as_str());
    if workflow.name != source.name {
        scope.add_difference(format!("`{}` is now called `{}`", source.name, workflow.name));
    }
    file.set_unless_empty("description", source.settings.get_text("description"));
    file.append(schedule::translate_run_settings(&mut scope));
    file.set_unless_empty("params", params);
    report_resources_and_tenant(&mut scope);
    file.set_unless_empty("files", Vec::from_iter(scope.state.files.iter().cloned()));
    if scope.state.has_worker_tasks {
        let mut defaults = Map::from_entry("retry", Map::from_entry("lost", LOST_RETRIES));
        scope.translate_worker_group(&source.schedule, &mut defaults);
        file.set("defaults", Node::BlockMap(defaults));
    }
    file.set_unless_empty("outputs", outputs);

    file.set_with_comment("tasks", Node::BlockMap(tasks), Some(String::new()));

    let mut summary = vec![format_task_counts(kind_counts)];
    let cron = source.schedule.get_text("crontab");
    summary.extend(file.has_key("schedule").then(|| format!("schedule `{cron}`")));
    summary.extend((!source.globals.is_empty()).then(|| format_count(source.globals.len(), "parameter")));
    let (differences, manual_steps) =
        (scope.state.differences.into_vec(), scope.state.manual_steps.into_vec());
    let mut header = "Imported from DolphinScheduler.".to_owned();
    header.extend(manual_steps.iter().map(|note| format!("\nTo do: {note}")));
    Translation {
        yaml: format_comment(&header, 0) + &file.to_yaml(0),
        needs_helper: scope.state.files.contains(crate::OUTPUTS_HELPER),
        notes: TranslationNotes { translated: summary, differences, manual_steps },
    }
}

/// Formats the number of translated tasks: `3 of 4 tasks (2 shell, 1 sql)`.
fn format_task_counts(mut kind_counts: BTreeMap<&str, usize>) -> String {
    let total = format_count(kind_counts.values().sum::<usize>(), "task");
    let has_todo = kind_counts.remove("todo").is_some();
    let total = if has_todo { format!("{} of {total}", kind_counts.values().sum::<usize>()) } else { total };
    let counts: Vec<String> = kind_counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    if counts.is_empty() { total } else { format!("{total} ({})", counts.join(", ")) }
}

fn translate_params(scope: &mut Scope) -> Map {
    let mut params = Map::default();
    let globals = scope.workflow.source.globals.iter().map(|param| (&param.name, param));
    for param in indexmap::IndexMap::<_, _>::from_iter(globals).into_values() {
        let name = scope.state.param_names.get_or_allocate(&param.name);
        if name != param.name {
            scope.add_difference(format!("the parameter `{}` is now called `{name}`", param.name));
        }
        let comment =
            is_computed(param).then(|| format!("Left empty, it is worked out for each run: {}", param.value));
        params.set_with_comment(&name, if comment.is_some() { "" } else { &param.value }, comment);
    }
    for (name, is_required) in &scope.state.undeclared_params {
        let default = if *is_required { Node::Raw("null".into()) } else { "".into() };
        params.set(&scope.state.param_names.get_or_allocate(name), default);
    }
    params
}

fn translate_outputs(scope: &mut Scope) -> Map {
    let mut outputs = Map::default();
    for Param { name, .. } in scope.workflow.source.globals.iter().filter(|param| param.is_output) {
        match scope.resolve_variable(name).and_then(|value| value.unwrap_or_default().to_template()) {
            Ok(template) => outputs.set(&to_output_key(name), template),
            Err(cause) => scope.add_manual_step(format!("the output `{name}` is not imported: {cause}")),
        }
    }
    outputs
}

fn report_resources_and_tenant(scope: &mut Scope) {
    let settings = &scope.workflow.source.settings;
    if !is_blank(&settings["resourceList"]) {
        scope.add_manual_step("its `resource_list` is not imported; put those files beside this one");
    }
    let tenant = scope.workflow.source.schedule.get_text("tenantCode") + &settings.get_text("tenantCode");
    if !tenant.trim_start_matches("default").is_empty() {
        let tenant = sanitize_ascii_name(&tenant, "", usize::MAX);
        scope.add_difference(format!("tasks run as the worker's user, not as the tenant `{tenant}`"));
    }
}
