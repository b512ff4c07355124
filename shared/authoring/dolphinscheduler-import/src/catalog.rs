//! The index of all workflows in one import: their sanitized names, task graphs and references to each other.

use crate::source::{LenientJson, Param, SourceWorkflow, Task};
use regex::regex;
use std::collections::{BTreeSet, HashMap, HashSet};

/// The length to which `sanitize_name` truncates a name. At 4 bytes per character, it still fits the 255-byte limit on
/// file names.
const MAX_NAME_CHARS: usize = 60;

/// A set of task indices.
pub type TaskSet = BTreeSet<usize>;

pub struct Catalog {
    pub workflows: Vec<Workflow>,
    /// Indices into `workflows`, by `SourceWorkflow::code`.
    by_code: HashMap<String, Vec<usize>>,
    /// The time zone of the exported schedules, if they all have the same one. It is probably the server's zone too.
    pub common_zone: Option<String>,
}

pub struct Workflow {
    pub name: String,
    pub project: String,
    pub source: SourceWorkflow,
    /// Sanitized task names. This and the next three fields are indexed like `source.tasks`.
    pub task_names: Vec<String>,
    /// Each task's direct upstream tasks. `children` has its direct downstream tasks.
    pub parents: Vec<Vec<usize>>,
    pub children: Vec<Vec<usize>>,
    /// Each task's index in a topological order.
    pub rank: Vec<usize>,
    /// Task indices, by `Task::code`.
    by_code: HashMap<String, usize>,
    /// The names used in its `${…}` and `!{…}` placeholders.
    placeholder_names: HashSet<String>,
}

impl Catalog {
    pub fn new(sources: Vec<SourceWorkflow>) -> Self {
        let mut names = NameAllocator(HashSet::from(["spyhop".into()]));
        let mut by_code: HashMap<String, Vec<usize>> = HashMap::new();
        let (mut workflows, mut zones) = (Vec::new(), BTreeSet::new());
        for source in keep_latest_versions(sources) {
            by_code.entry(source.code.clone()).or_default().push(workflows.len());
            if source.settings["defaultZone"].is_null() {
                zones.insert(source.schedule.get_text("timezoneId"));
            }
            workflows.push(Workflow::new(names.allocate(&sanitize_name(&source.name, "workflow")), source));
        }
        zones.remove("");
        let common_zone = zones.pop_first().filter(|_| zones.is_empty());
        let mut catalog = Self { workflows, by_code, common_zone };
        while catalog.declare_child_params() {}
        catalog
    }

    /// Returns the index of the workflow with `code`, preferring one in `project`. In YAML the code is a name, which is
    /// unique only within a project.
    pub fn find_workflow(&self, code: &str, project: &str) -> Option<usize> {
        let candidates = self.by_code.get(code).filter(|_| !code.is_empty())?;
        let in_project = candidates.iter().find(|index| self.workflows[**index].project == project);
        in_project.or(candidates.first()).copied()
    }

    /// Returns the index of the workflow that `task` of `parent` starts, if that workflow is in the import.
    pub fn find_child(&self, parent: &Workflow, task: &Task) -> Option<usize> {
        let child = self.find_workflow(&task.params.get_text("workflowDefinitionCode"), &parent.project);
        child.filter(|_| task.task_type == "SUB_WORKFLOW")
    }

    /// Adds to each child workflow the parameters that it inherits and the outputs that its parent reads.
    /// DolphinScheduler needs no declaration for either, but Spyhop does. Returns whether anything changed.
    fn declare_child_params(&mut self) -> bool {
        let mut additions = Vec::new();
        for parent in &self.workflows {
            let SourceWorkflow { tasks, globals, .. } = &parent.source;
            for (index, task) in tasks.iter().enumerate() {
                let Some(child) = self.find_child(parent, task) else { continue };
                let inputs = globals.iter().chain(&task.locals).filter(|param| !param.is_output);
                let ancestors = parent.find_ancestors(index);
                let available = inputs.chain(ancestors.iter().flat_map(|other| tasks[*other].outputs()));
                let used = available.filter(|param| self.uses_param(child, &param.name, &mut HashSet::new()));
                let declare = |name, is_output| (child, Param { name, is_output, ..Param::default() });
                additions.extend(used.map(|param| declare(param.name.clone(), false)));
                additions.extend(task.outputs().map(|param| declare(param.name.clone(), true)));
            }
        }
        let mut changed = false;
        for (child, addition) in additions {
            let globals = &mut self.workflows[child].source.globals;
            match globals.iter_mut().find(|param| param.name == addition.name) {
                Some(param) if param.is_output || !addition.is_output => continue,
                Some(param) => param.is_output = true,
                None => globals.push(addition),
            }
            changed = true;
        }
        changed
    }

    /// Whether the workflow at `index`, or one that it starts transitively, uses or declares the parameter `name`.
    fn uses_param(&self, index: usize, name: &str, seen: &mut HashSet<usize>) -> bool {
        let workflow = &self.workflows[index];
        let mut children = workflow.source.tasks.iter().filter_map(|task| self.find_child(workflow, task));
        seen.insert(index)
            && (workflow.placeholder_names.contains(name)
                || workflow.source.globals.iter().any(|param| param.name == name)
                || children.any(|child| self.uses_param(child, name, seen)))
    }
}

/// Keeps only the highest `version` of a workflow that was exported more than once.
fn keep_latest_versions(sources: Vec<SourceWorkflow>) -> Vec<SourceWorkflow> {
    let get_version = |source: &SourceWorkflow| source.settings.get_integer("version").unwrap_or(0);
    let mut latest_by_key = indexmap::IndexMap::new();
    for (index, mut source) in sources.into_iter().enumerate() {
        // A YAML file has no version, so its index makes its key unique.
        let key = (source.code.clone(), source.name.clone(), (!source.is_export()).then_some(index));
        if let Some(mut duplicate) = latest_by_key.shift_remove(&key) {
            if get_version(&duplicate) >= get_version(&source) {
                std::mem::swap(&mut duplicate, &mut source);
            }
            let file = duplicate.file.display();
            source.differences.add(None, format!("its duplicate in {file} is not newer, and is ignored"));
        }
        latest_by_key.insert(key, source);
    }
    latest_by_key.into_values().collect()
}

impl Workflow {
    fn new(name: String, mut source: SourceWorkflow) -> Self {
        let mut allocator = NameAllocator::default();
        let task_names: Vec<String> =
            source.tasks.iter().map(|task| allocator.allocate(&sanitize_name(&task.name, "task"))).collect();
        let mut by_code = HashMap::new();
        for (index, task) in source.tasks.iter_mut().enumerate() {
            if by_code.insert(task.code.clone(), index).is_some() {
                task.error =
                    Some(format!("the code `{}` is not unique, so its edges are unknown", task.code));
            }
        }
        let mut edges = BTreeSet::new();
        for (from, to) in [source.edges.clone(), list_implied_edges(&source)].concat() {
            match (by_code.get(&from), by_code.get(&to)) {
                (Some(&from), Some(&to)) => edges.extend([(from, to)]),
                (None, Some(&to)) => {
                    source.tasks[to].error = Some(format!("its upstream `{from}` is missing"))
                }
                _ => source.manual_steps.add(None, format!("an edge leads to the missing task `{to}`")),
            }
        }
        let mut parents = vec![Vec::new(); task_names.len()];
        let mut children = parents.clone();
        for (from, to) in edges {
            parents[to].push(from);
            children[from].push(to);
        }
        let rank = compute_ranks(&parents, &children);
        let texts = source.tasks.iter().map(|task| task.params.to_string());
        let texts: String = texts.chain(source.globals.iter().map(|param| param.value.clone())).collect();
        let placeholders = regex!(r"[$!]\{([^{}]*)\}").captures_iter(&texts);
        let placeholder_names = placeholders.map(|found| found[1].to_owned()).collect();
        let project = source.settings.get_text("projectName");
        Self { name, project, source, task_names, parents, children, rank, by_code, placeholder_names }
    }

    pub fn find_task_index(&self, code: &str) -> Option<usize> {
        self.by_code.get(code).copied()
    }

    /// Returns the indices of the transitive upstream tasks of `task`.
    pub fn find_ancestors(&self, task: usize) -> TaskSet {
        find_reachable(&self.parents, task, |_| true)
    }
}

/// Returns the tasks that one or more `edges` lead to from `start`, only via tasks for which `can_pass` holds.
pub fn find_reachable(edges: &[Vec<usize>], start: usize, can_pass: impl Fn(usize) -> bool) -> TaskSet {
    let (mut reachable, mut pending) = (TaskSet::new(), vec![start]);
    while let Some(task) = pending.pop() {
        pending.extend(edges[task].iter().filter(|&&next| reachable.insert(next) && can_pass(next)));
    }
    reachable
}

/// Returns the edges that task settings imply: from a SWITCH or CONDITIONS task to its targets, and to a CONDITIONS
/// task from the tasks that it tests, unless an export already gives it incoming edges.
fn list_implied_edges(source: &SourceWorkflow) -> Vec<(String, String)> {
    let mut edges = Vec::new();
    for task in &source.tasks {
        let targets = task.list_cases().into_iter().flat_map(|case| case.targets);
        edges.extend(targets.map(|target| (task.code.clone(), target)));
        let has_explicit_edges = || source.is_export() && source.edges.iter().any(|(_, to)| *to == task.code);
        if task.task_type == "CONDITIONS" && !has_explicit_edges() {
            let groups = task.params["dependence"].get_list("dependTaskList").iter();
            let items = groups.flat_map(|group| group.get_list("dependItemList"));
            edges.extend(items.map(|item| (item.get_text("depTaskCode"), task.code.clone())));
        }
    }
    edges
}

/// Returns each task's index in a topological order. Tasks on or after a cycle get `usize::MAX`; `validate` reports the
/// cycle.
fn compute_ranks(parents: &[Vec<usize>], children: &[Vec<usize>]) -> Vec<usize> {
    let mut in_degrees: Vec<usize> = parents.iter().map(Vec::len).collect();
    let mut ready: BTreeSet<usize> = (0..parents.len()).filter(|task| in_degrees[*task] == 0).collect();
    let mut rank = vec![usize::MAX; parents.len()];
    for next_rank in 0.. {
        let Some(task) = ready.pop_first() else { break };
        rank[task] = next_rank;
        for child in &children[task] {
            in_degrees[*child] -= 1;
            ready.extend((in_degrees[*child] == 0).then_some(child));
        }
    }
    rank
}

/// Allocates names that are unique when compared case-insensitively.
#[derive(Default)]
pub struct NameAllocator(HashSet<String>);

impl NameAllocator {
    pub fn allocate(&mut self, preferred: &str) -> String {
        find_free_name(preferred, |name| self.0.insert(name.to_lowercase()))
    }
}

/// Returns the first of `name`, `name_2`, `name_3` and so on for which `is_free` holds.
pub fn find_free_name(name: &str, is_free: impl FnMut(&String) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(is_free).unwrap_or_default()
}

/// Keeps the letters, digits, `_`, `-` and non-leading dots of `name`, up to `MAX_NAME_CHARS`, and joins the parts with
/// `_`. Returns `fallback` if nothing remains.
pub fn sanitize_name(name: &str, fallback: &str) -> String {
    let words = regex!(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_.\-&&[^\p{Variation_Selector}]]*").find_iter(name);
    let words: Vec<&str> = words.map(|word| word.as_str()).collect();
    let name: String = words.join("_").chars().take(MAX_NAME_CHARS).collect();
    if name.is_empty() { fallback.into() } else { name }
}

/// Like [`sanitize_name`], but encodes each non-ASCII character as `u<hex code point>`, so that names stay distinct.
/// The result is truncated to `max_length`.
pub fn sanitize_ascii_name(name: &str, fallback: &str, max_length: usize) -> String {
    let encode = |c: char| if c.is_ascii() { c.to_string() } else { format!("u{:x}", u32::from(c)) };
    sanitize_name(name, fallback).chars().map(encode).collect::<String>().chars().take(max_length).collect()
}
