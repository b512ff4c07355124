//! `teardown_for`, and the dependencies that it implies.

use super::{Reader, fields::Fields, graph::Edge};
use crate::yaml::{Entry, Node};
use crate::{keys, sink::Span};
use spyhop_workflow_model::{RunOn, limits};
use std::collections::BTreeSet;

impl Reader<'_> {
    /// Returns the index of the setup task, which the task at `index` then needs.
    pub fn read_setup_task(&mut self, index: usize, node: &Node) -> Option<usize> {
        let setup = self.read_task_index(node)?;
        if setup == index {
            let help = "name the task that creates what this one removes";
            return self.reject(node.span, "`teardown_for` names this task itself", help);
        }
        self.edges.push(Edge { parent: setup, child: index, span: node.span });
        Some(setup)
    }

    pub fn read_run_on(&mut self, task: &Fields) -> RunOn {
        let run_on = self.read_enum(task.get("run_on"), keys::RUN_ON);
        if task.get("teardown_for").is_none() {
            return run_on.unwrap_or_default();
        }
        let is_conflicting = run_on.is_some_and(|run_on| run_on != RunOn::Always);
        if is_conflicting && let Some(node) = task.get("run_on") {
            self.add_error(node.span, "`run_on` must be `always` with `teardown_for`")
                .help("remove `run_on`: a teardown runs however the run ends");
        }
        RunOn::Always
    }

    /// Makes each teardown without `needs` wait for the tasks downstream of its setup, except the setup's teardowns and
    /// the tasks downstream of those. So the teardown of a later setup comes first.
    pub fn add_teardown_edges(&mut self, entries: &[Entry], span: Span) -> Option<()> {
        let find_setup = |entry: &Entry| self.tasks.get_index_of(entry.value.get("teardown_for")?.as_text()?);
        let setups: Vec<Option<usize>> = entries.iter().map(find_setup).collect();
        let teardown_count = setups.iter().flatten().count();
        self.check_limit(span, teardown_count, limits::TEARDOWNS, "tasks with `teardown_for`")?;
        let mut explicit_children = vec![Vec::new(); entries.len()];
        self.edges.iter().for_each(|edge| explicit_children[edge.parent].push(edge.child));
        let mut all_children = explicit_children.clone();
        for (teardown, entry) in entries.iter().enumerate() {
            let has_needs = entry.value.get("needs").is_some_and(|needs| !needs.as_items().is_empty());
            let infers_edges = !has_needs && self.edges.len() <= limits::EDGES;
            let Some(setup) = setups[teardown].filter(|_| infers_edges) else { continue };
            let siblings =
                explicit_children[setup].iter().copied().filter(|&task| setups[task] == Some(setup));
            let mut excluded = find_reachable(&explicit_children, siblings.collect());
            excluded.extend(find_reachable(&all_children, vec![teardown]));
            let inner_tasks = &find_reachable(&explicit_children, vec![setup]) - &excluded;
            for &parent in &inner_tasks {
                if !explicit_children[parent].iter().any(|child| inner_tasks.contains(child)) {
                    all_children[parent].push(teardown);
                    self.edges.push(Edge { parent, child: teardown, span: entry.span });
                }
            }
        }
        Some(())
    }
}

/// The tasks in `pending` and their descendants.
fn find_reachable(children: &[Vec<usize>], mut pending: Vec<usize>) -> BTreeSet<usize> {
    let mut reachable = BTreeSet::new();
    while let Some(task) = pending.pop() {
        if reachable.insert(task) {
            pending.extend(&children[task]);
        }
    }
    reachable
}
