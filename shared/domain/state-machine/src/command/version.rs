//! Moves an ended run to another version of its workflow.

use super::VersionChange;
use crate::{
    RequestError, ResolvedVersion, Result, Run, RunState, ValueRef,
    records::{PendingContent, TaskIndex, TaskPhase},
};
use serde_json::Value;
use spyhop_workflow_model::{Action, Workflow, params};
use std::collections::BTreeMap;

/// Migrates each task's record to the version in `change`, matching tasks by name. Returns the values to store.
pub(super) fn move_run(run: &mut Run, old: &Workflow, change: &VersionChange) -> Result<PendingContent> {
    if !run.state().is_terminal() {
        let cause =
            format!("run {} is {}, and only an ended run can move to another version", run.id(), run.state());
        return Err(RequestError::conflict(cause).remedy("stop it first, or retry with `--same-version`"));
    }
    let ResolvedVersion { id, version_number, version } = &change.resolved_version;
    let new = &version.workflow;
    let mut overrides = change.parameter_overrides.clone();
    overrides.retain(|name, _| new.params.contains_key(name));
    params::resolve(&new.params, &overrides).map_err(|cause| {
        RequestError::conflict(format!("the run's parameters are invalid for the latest version: {cause}"))
    })?;
    let mut pending_content = PendingContent::new();
    run.parameter_overrides = ValueRef::from_map(overrides, &mut pending_content);

    let (old_indices, new_indices) = (index_by_name(old), index_by_name(new));
    // A renamed or added teardown inherits `teardown_succeeded_after` from its setup's previous teardowns.
    let mut succeeded_after_by_setup: BTreeMap<&str, u32> = BTreeMap::new();
    for (task, record) in old.tasks.iter().zip(&run.tasks) {
        if let Some(setup) = task.teardown_for {
            let count = succeeded_after_by_setup.entry(&old.tasks[setup].name).or_default();
            *count = record.history.teardown_succeeded_after.max(*count);
        }
    }
    for (index, task) in old.tasks.iter().enumerate() {
        let successor = new_indices.get(task.name.as_str()).map(|&index| &new.tasks[index]);
        let previous_state = run.previous_version_states.entry(task.name.clone()).or_default();
        previous_state.removed = Some((run.tasks[index], run.expansions.remove(&index)));
        if successor.is_some_and(|successor| successor.worker_group() != task.worker_group()) {
            previous_state.groups.extend(task.worker_group().map(str::to_owned));
        }
    }
    run.tasks.clear();
    for (index, task) in new.tasks.iter().enumerate() {
        let removed = run.previous_version_states.get_mut(&task.name).and_then(|state| state.removed.take());
        let (mut record, mut expansion) = removed.unwrap_or_default();
        let old_task = old_indices.get(task.name.as_str()).map(|&index| &old.tasks[index]);
        // A record is valid only for the same kind of task. A switch is evaluated again, since its case indices may
        // have changed.
        let is_compatible = old_task.is_some_and(|old_task| {
            std::mem::discriminant(&old_task.action) == std::mem::discriminant(&task.action)
                && old_task.for_each.is_some() == task.for_each.is_some()
                && !matches!(task.action, Action::Switch(_))
        });
        let needs_evaluation = matches!(record.phase, TaskPhase::Skipped | TaskPhase::Disabled)
            && run.summary.state != RunState::Succeeded;
        if old_task.is_none() && run.summary.is_partial {
            record.reset(TaskPhase::Excluded);
        } else if (!is_compatible || needs_evaluation) && record.phase != TaskPhase::Excluded {
            record.reset(TaskPhase::Pending);
            if let Some(expansion) = expansion.as_mut().filter(|_| !is_compatible) {
                (expansion.length, expansion.items) = (0, ValueRef::new(Value::Null, &mut pending_content));
            }
        }
        if let (Some(setup), None) = (task.teardown_for, old_task.and_then(|task| task.teardown_for)) {
            let succeeded_after = succeeded_after_by_setup.get(new.tasks[setup].name.as_str());
            record.history.teardown_succeeded_after = succeeded_after.copied().unwrap_or(0);
        }
        run.tasks.push(record);
        run.expansions.extend(expansion.map(|expansion| (index, expansion)));
    }
    run.previous_version_states.retain(|_, previous_state| *previous_state != Default::default());
    let map_index = |TaskIndex { task, item }| {
        let task = *new_indices.get(old.tasks[task].name.as_str())?;
        (run.tasks[task].phase != TaskPhase::Pending).then_some(TaskIndex { task, item })
    };
    map_keys(&mut run.annotations, map_index);
    map_keys(&mut run.approval_decisions, map_index);
    (run.version, run.summary.version_number) = (id.clone(), *version_number);
    Ok(pending_content)
}

fn index_by_name(workflow: &Workflow) -> BTreeMap<&str, usize> {
    workflow.tasks.iter().map(|task| task.name.as_str()).zip(0..).collect()
}

/// Removes the entries for which `map_key` returns `None`.
fn map_keys<K: Ord, V>(map: &mut BTreeMap<K, V>, map_key: impl Fn(K) -> Option<K>) {
    *map = std::mem::take(map).into_iter().filter_map(|(key, value)| Some((map_key(key)?, value))).collect();
}
