//! The context of a translation: the current workflow and task, and the state collected across tasks.

mod bindings;
pub mod variables;

pub use bindings::Bindings;

use crate::catalog::{Catalog, Workflow, find_free_name, sanitize_ascii_name};
use crate::source::{LenientJson, Param, Task};
use crate::{report::Notes, text::format_path, yaml::Map};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use spyhop_workflow_parser::NameKind;
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use variables::{Placeholder, Producer};

/// The length to which the names of variables and secrets are truncated.
const MAX_VARIABLE_LENGTH: usize = 100;

pub struct Scope<'a> {
    pub catalog: &'a Catalog,
    pub workflow: &'a Workflow,
    /// The current task. `None` for workflow-level settings, where every task counts as upstream.
    pub task_index: Option<usize>,
    /// The transitive upstream tasks of the current task, computed on first use.
    ancestors: OnceCell<BTreeSet<usize>>,
    /// The current task's resolved placeholders, keyed by source text and `Resolution::use_defaults`.
    placeholder_cache: HashMap<(String, bool), Option<Placeholder>>,
    /// The tasks that output each parameter name, in reverse topological order.
    producers: HashMap<String, Vec<Producer>>,
    pub state: TranslationState,
}

#[derive(Default)]
pub struct TranslationState {
    pub differences: Notes,
    pub manual_steps: Notes,
    /// Parameters that are used but not defined, each with whether it is required (true) or defaults to empty text.
    pub undeclared_params: IndexMap<String, bool>,
    /// The paths to list under the workflow's `files`.
    pub files: IndexSet<String>,
    /// By task index, the conditions for its `when`, which reproduce SWITCH and CONDITIONS semantics.
    pub when_conditions: HashMap<usize, Vec<String>>,
    /// Edges from a switch to its targets, which `needs` does not repeat.
    pub implied_edges: BTreeSet<(usize, usize)>,
    /// Whether a placeholder or a DEPENDENT task depends on the logical time, so that the time zone matters.
    pub uses_time: bool,
    pub has_worker_tasks: bool,
    pub param_names: ParamNames,
}

/// Maps DolphinScheduler's parameter names to unique Spyhop names, which must be valid environment variables.
#[derive(Default)]
pub struct ParamNames(HashMap<String, String>);

impl ParamNames {
    pub fn from_workflow(workflow: &Workflow) -> Self {
        let mut names = Self::default();
        // Valid names are allocated first, so that they are never renamed.
        let is_valid = |param: &&Param| NameKind::Param.check(&param.name).is_ok();
        let (valid, invalid): (Vec<_>, Vec<_>) = workflow.source.globals.iter().partition(is_valid);
        for param in valid.into_iter().chain(invalid) {
            names.get_or_allocate(&param.name);
        }
        names
    }

    pub fn get_or_allocate(&mut self, name: &str) -> String {
        if let Some(known) = self.0.get(name) {
            return known.clone();
        }
        let is_free = |candidate: &String| !self.0.values().any(|used| used == candidate);
        let new_name = find_free_name(&to_variable_name(name), is_free);
        self.0.entry(name.into()).or_insert(new_name).clone()
    }
}

fn to_variable_name(name: &str) -> String {
    let name = sanitize_ascii_name(name, "value", MAX_VARIABLE_LENGTH).replace(['-', '.'], "_");
    if NameKind::Param.check(&name).is_ok() { name } else { format!("ds_{name}") }
}

/// Returns the output key for the parameter `name`. The script `OUTPUTS_HELPER` replaces the same characters.
pub fn to_output_key(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"_.-".contains(c), "_")
}

/// Returns the outputs of `task`, each as its key in Spyhop and its declaration.
fn list_task_outputs(catalog: &Catalog, workflow: &Workflow, task: &Task) -> Vec<(String, Param)> {
    if task.is_disabled() || matches!(task.task_type.as_str(), "SWITCH" | "CONDITIONS") {
        return Vec::new();
    }
    let mut declared: Vec<Param> = task.outputs().cloned().collect();
    if let Some(child) = catalog.find_child(workflow, task) {
        let child_outputs = catalog.workflows[child].source.globals.iter().filter(|param| param.is_output);
        let child_outputs = child_outputs.filter(|param| !task.outputs().any(|own| own.name == param.name));
        declared.extend(child_outputs.map(|param| Param { value: String::new(), ..param.clone() }));
    }
    let mut outputs: Vec<_> = declared.into_iter().map(|param| (to_output_key(&param.name), param)).collect();
    if task.task_type == "HTTP" {
        outputs.push(("body".into(), Param { name: format!("{}.response", task.name), ..Param::default() }));
    }
    outputs
}

impl<'a> Scope<'a> {
    pub fn new(catalog: &'a Catalog, workflow: &'a Workflow) -> Self {
        let mut producers: HashMap<String, Vec<Producer>> = HashMap::new();
        let mut tasks: Vec<_> = workflow.source.tasks.iter().enumerate().collect();
        tasks.sort_by_key(|(task_index, _)| std::cmp::Reverse(workflow.rank[*task_index]));
        for (task_index, task) in tasks {
            for (key, param) in list_task_outputs(catalog, workflow, task) {
                producers.entry(param.name.clone()).or_default().push(Producer { task_index, key, param });
            }
        }
        let state = TranslationState {
            differences: workflow.source.differences.clone(),
            manual_steps: workflow.source.manual_steps.clone(),
            param_names: ParamNames::from_workflow(workflow),
            ..TranslationState::default()
        };
        let (ancestors, placeholder_cache) = Default::default();
        Self { catalog, workflow, task_index: None, ancestors, placeholder_cache, producers, state }
    }

    pub fn set_current_task(&mut self, task_index: Option<usize>) {
        (self.task_index, self.ancestors) = (task_index, OnceCell::new());
        self.placeholder_cache.clear();
    }

    /// Whether the task at `other_index` is a transitive upstream of the current task.
    pub fn is_upstream(&self, other_index: usize) -> bool {
        let Some(index) = self.task_index else { return true };
        self.ancestors.get_or_init(|| self.workflow.find_ancestors(index)).contains(&other_index)
    }

    fn get_task(&self) -> Option<&'a Task> {
        self.task_index.map(|task_index| &self.workflow.source.tasks[task_index])
    }

    fn get_task_name(&self) -> Option<&'a str> {
        self.task_index.map(|task_index| self.workflow.task_names[task_index].as_str())
    }

    /// Reports a way in which the imported workflow behaves differently from DolphinScheduler's.
    pub fn add_difference(&mut self, note: impl Into<String>) {
        self.state.differences.add(self.get_task_name(), note);
    }

    pub fn add_manual_step(&mut self, note: impl Into<String>) {
        self.state.manual_steps.add(self.get_task_name(), note);
    }

    /// Adds the manual step of setting the secret `name` to what `description` says. Returns the sanitized name.
    pub fn require_secret(&mut self, name: &str, description: &str) -> String {
        let name = sanitize_ascii_name(name, "secret", MAX_VARIABLE_LENGTH);
        self.add_manual_step(format!("run `spyhop secret set {name}` with {description}"));
        name
    }

    /// Declares the parameter `name`, which the workflow uses but does not define, and returns its expression.
    pub fn declare_param(&mut self, name: &str) -> String {
        self.state.undeclared_params.entry(name.into()).or_default();
        let param = self.state.param_names.get_or_allocate(name);
        self.add_manual_step(format!("`{name}` is a project or startup parameter; give `{param}` a default"));
        format_path(&["params", &param])
    }

    /// Adds a file from DolphinScheduler's resource center to `files`, and returns its relative path. Returns `None` if
    /// the export does not name the file.
    pub fn add_resource(&mut self, resource: &Value) -> Option<String> {
        let [id, name, alias] = ["id", "resourceName", "res"].map(|key| resource.get_text(key));
        let names = [resource.as_str().unwrap_or_default(), &name, &alias];
        let Some(full_path) = names.into_iter().find(|name| !name.trim().is_empty()) else {
            let remedy = "copy it beside this file, and list it in `files`";
            self.add_manual_step(format!("resource {id} has no name in the export; {remedy}"));
            return None;
        };
        let relative = full_path.split_once("/resources/").map_or(full_path, |(_, relative)| relative);
        let is_file_name = |segment: &&str| !matches!(*segment, "" | "." | "..") && !segment.ends_with(':');
        let file = relative.split('/').filter(is_file_name).collect::<Vec<_>>().join("/");
        self.add_manual_step(format!("copy the resource `{full_path}` to `{file}`, beside this file"));
        self.state.files.insert(file.clone());
        Some(file)
    }

    /// Sets `worker` in `keys` to the `workerGroup` of `settings` as a valid group name, unless it is the default group.
    pub fn translate_worker_group(&mut self, settings: &Value, keys: &mut Map) {
        let source_name = settings.get_text("workerGroup");
        if matches!(source_name.trim(), "" | "default") {
            return;
        }
        let name = sanitize_ascii_name(&source_name, "group", 24).to_lowercase().replace(['_', '.'], "-");
        let name = if NameKind::Group.check(&name).is_ok() { name } else { format!("ds-{name}") };
        self.add_manual_step(format!("on AWS, deploy a worker group `{name}` to replace `{source_name}`"));
        keys.set("worker", name);
    }

    /// Returns the integer at `key` of `settings`. For any other value, adds a manual step and returns 0.
    pub fn read_integer(&mut self, settings: &Value, key: &str) -> i64 {
        settings.get_integer(key).unwrap_or_else(|cause| {
            self.add_manual_step(format!("{cause}, and is not imported"));
            0
        })
    }
}
