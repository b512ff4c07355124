//! Translates SWITCH and CONDITIONS tasks, which both become `switch`.

use super::javascript::translate_condition;
use crate::catalog::{Workflow, find_reachable};
use crate::source::{LenientJson, Task};
use crate::text::{format_path, join_with_and, to_operand};
use crate::{Result, scope::Scope, yaml::Map};
use serde_json::Value;

/// A translated case of a `switch`.
struct Branch {
    /// `None` for the default case.
    when: Option<String>,
    /// Task indices.
    targets: Vec<usize>,
}

pub fn translate_switch(scope: &mut Scope, task: &Task) -> Result<Map> {
    let (workflow, task_index) = (scope.workflow, scope.task_index.unwrap_or_default());
    let is_conditions = task.task_type == "CONDITIONS";
    let find_target = |code: &String| {
        workflow.find_task_index(code).ok_or_else(|| format!("it branches to the missing task `{code}`"))
    };
    let mut branches = Vec::new();
    for case in task.list_cases() {
        let when = match &case.condition {
            Some(source) => Some(translate_condition(scope, source)?),
            None if is_conditions && branches.is_empty() => Some(translate_dependence(scope, task)?),
            None => None,
        };
        branches.push(Branch { when, targets: case.targets.iter().map(find_target).collect::<Result<_>>()? });
    }
    if branches.is_empty() {
        return Err("it has no branches".into());
    }
    for &child in &workflow.children[task_index] {
        if branches.iter().any(|branch| branch.targets.contains(&child)) {
            scope.state.implied_edges.insert((task_index, child));
            add_branch_condition(scope, task, child, &branches);
        } else {
            let name = &workflow.task_names[child];
            scope.add_manual_step(format!("no branch leads to `{name}`, so this task never starts it"));
        }
    }
    let mut keys = Map::default();
    if is_conditions && !workflow.parents[task_index].is_empty() {
        keys.set("run_on", "done");
        require_executed_upstreams(scope, task_index);
    }
    let cases = branches.into_iter().map(|Branch { when, targets }| {
        let mut case = Map::default();
        case.set_unless_empty("when", when.unwrap_or_default());
        case.with("then", Vec::from_iter(targets.iter().map(|target| workflow.task_names[*target].as_str())))
    });
    Ok(keys.with("switch", Vec::from_iter(cases)))
}

fn format_state_path(workflow: &Workflow, task: usize) -> String {
    format_path(&["tasks", &workflow.task_names[task], "state"])
}

/// Translates the `dependence` of a CONDITIONS task, two levels of AND and OR over task states, to one expression.
fn translate_dependence(scope: &Scope, task: &Task) -> Result<String> {
    let translate_item = |item: &Value| {
        let code = item.get_text("depTaskCode");
        let upstream = scope.workflow.find_task_index(&code).filter(|index| scope.is_upstream(*index));
        let upstream = upstream.ok_or_else(|| format!("the tested task `{code}` is not upstream"))?;
        let state = format_state_path(scope.workflow, upstream);
        match item.get_enum("status").as_str() {
            "SUCCESS" => Ok(format!("{state} == 'succeeded'")),
            "FAILURE" => Ok(format!("{state} == 'failed'")),
            other => Err(format!("it tests for the unsupported state `{other}`")),
        }
    };
    let translate_group = |group: &Value| join_terms(group, "dependItemList", translate_item);
    join_terms(&task.params["dependence"], "dependTaskList", translate_group)
}

/// Translates each item of the list at `key` of `object`, and joins the results with the object's `relation`.
fn join_terms(object: &Value, key: &str, translate: impl Fn(&Value) -> Result<String>) -> Result<String> {
    let terms: Vec<String> = object.get_list(key).iter().map(translate).collect::<Result<_>>()?;
    Ok(match object.get_enum("relation").as_str() {
        "OR" if terms.is_empty() => "false".into(),
        "OR" => terms.join(" or "),
        _ => join_with_and(terms),
    })
}

/// Returns the enabled neighbors of `task` along `edges`. A disabled neighbor is replaced by its own neighbors.
fn list_enabled_neighbors(workflow: &Workflow, edges: &[Vec<usize>], task: usize) -> Vec<usize> {
    let is_disabled = |index: usize| workflow.source.tasks[index].is_disabled();
    find_reachable(edges, task, is_disabled).into_iter().filter(|index| !is_disabled(*index)).collect()
}

/// Adds a `when` condition that the upstream tasks actually ran. CONDITIONS requires that, but `run_on: done` does not.
fn require_executed_upstreams(scope: &mut Scope, task_index: usize) {
    let workflow = scope.workflow;
    let parents = list_enabled_neighbors(workflow, &workflow.parents, task_index);
    if parents.iter().all(|parent| workflow.parents[*parent].is_empty()) {
        return;
    }
    let states: Vec<String> = parents.iter().map(|parent| format_state_path(workflow, *parent)).collect();
    let list = format!("[{}]", states.join(", "));
    let executed_count = format!("{list} | reject('eq', 'skipped') | list | length");
    let when = match &states[..] {
        [only] => format!("{only} in ['succeeded', 'failed']"),
        _ => format!("'upstream_failed' not in {list} and {executed_count} > 0"),
    };
    scope.state.when_conditions.entry(task_index).or_default().push(when);
}

/// Adds a `when` condition to a branch `target` that has several upstream tasks. DolphinScheduler skips a branch that
/// was not chosen, even if another task leads to it. A SWITCH does not skip one that is downstream of the chosen
/// branch.
fn add_branch_condition(scope: &mut Scope, task: &Task, target: usize, branches: &[Branch]) {
    let (workflow, task_index) = (scope.workflow, scope.task_index.unwrap_or_default());
    if workflow.parents[target].len() < 2 || task.is_disabled() {
        return;
    }
    let is_downstream = |start| find_reachable(&workflow.children, start, |_| true).contains(&target);
    let reaches_target =
        |&start: &usize| start == target || task.task_type == "SWITCH" && is_downstream(start);
    let mut alternatives = vec![format!("{} != 'succeeded'", format_state_path(workflow, task_index))];
    let (mut earlier_negations, mut always_runs) = (Vec::new(), true);
    for Branch { when, targets } in branches {
        if targets.iter().any(reaches_target) {
            alternatives.push(join_with_and(earlier_negations.iter().chain(when).cloned()));
        } else {
            always_runs = false;
        }
        earlier_negations.extend(when.iter().map(|when| format!("not {}", to_operand(when))));
    }
    if !always_runs {
        scope.state.when_conditions.entry(target).or_default().push(alternatives.join(" or "));
    }
}

/// Whether only CONDITIONS tasks follow this task and handle its failure, so that it must not fail the run.
pub fn should_allow_failure(scope: &mut Scope, task_index: usize) -> bool {
    let workflow = scope.workflow;
    let children = list_enabled_neighbors(workflow, &workflow.children, task_index);
    let is_conditions = |child: &&usize| workflow.source.tasks[**child].task_type == "CONDITIONS";
    let conditions_count = children.iter().filter(is_conditions).count();
    if conditions_count == 0 || workflow.source.schedule.get_enum("failureStrategy") == "END" {
        return false;
    }
    if conditions_count < children.len() {
        scope.add_difference("its failure fails the run, because a task other than CONDITIONS follows it");
    }
    conditions_count == children.len()
}
