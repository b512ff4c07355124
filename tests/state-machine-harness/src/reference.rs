//! The reference evaluator: computes a flow's final states from the documented rules. It shares no code with the state
//! machine.

use crate::flow::{Flow, Node, NodeKind, SwitchCase};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FinalState {
    Succeeded,
    Failed,
    UpstreamFailed,
    Skipped,
}

impl FinalState {
    pub fn as_str(self) -> &'static str {
        ["succeeded", "failed", "upstream_failed", "skipped"][self as usize]
    }
}

/// Returns the edges into node `to`, as `(from, to)`. A disabled upstream node is replaced by its own incoming edges.
fn list_incoming_edges(flow: &Flow, to: usize) -> Vec<(usize, usize)> {
    let resolve_edges = |&from: &usize| {
        if flow.nodes[from].disabled { list_incoming_edges(flow, from) } else { vec![(from, to)] }
    };
    flow.nodes[to].needs.iter().flat_map(resolve_edges).collect()
}

/// Returns the targets of the first true case, or `None` if no case is true.
fn find_selected_targets(cases: &[SwitchCase]) -> Option<&Vec<usize>> {
    cases.iter().find(|case| case.is_true).map(|case| &case.targets)
}

fn node_succeeds(node: &Node) -> bool {
    node.copies == Some(0)
        || match &node.kind {
            NodeKind::Work { fails, .. } => !fails || node.copies == Some(1),
            NodeKind::Switch(cases) => find_selected_targets(cases).is_some(),
            NodeKind::Child { succeeds } => *succeeds,
            NodeKind::Approval { approved } => *approved,
            // A parent's `retry` resumes its child, whose second attempt then passes `FailsUntilResumed`.
            NodeKind::Wait { .. } | NodeKind::WaitUntil | NodeKind::FailsUntilResumed => true,
            NodeKind::Endless(_) => false,
        }
}

fn had_attempt(node: &Node, state: FinalState) -> bool {
    matches!(state, FinalState::Succeeded | FinalState::Failed) && node.copies != Some(0)
}

/// Whether node `later` depends on node `earlier`, directly or transitively, through `needs` or `teardown_for`.
fn depends_on(flow: &Flow, later: usize, earlier: usize) -> bool {
    let node = &flow.nodes[later];
    node.needs
        .iter()
        .chain(&node.teardown_for)
        .any(|&need| need == earlier || depends_on(flow, need, earlier))
}

/// Whether the documentation guarantees that `teardown` waits for node `other`. Other teardowns that it may also wait
/// for are left out.
pub fn must_wait_for(flow: &Flow, teardown: usize, other: usize) -> bool {
    let node = &flow.nodes[teardown];
    let is_or_follows_teardown = (0..flow.nodes.len()).any(|index| {
        flow.nodes[index].teardown_for.is_some() && (index == other || depends_on(flow, other, index))
    });
    depends_on(flow, teardown, other)
        || node.teardown_for.is_some_and(|setup| {
            node.needs.is_empty() && depends_on(flow, other, setup) && !is_or_follows_teardown
        })
}

/// Whether node `other` runs after the setup of `teardown`, and before `teardown`.
pub fn is_between_setup_and_teardown(flow: &Flow, teardown: usize, other: usize) -> bool {
    flow.nodes[teardown].teardown_for.is_some_and(|setup| depends_on(flow, other, setup))
        && must_wait_for(flow, teardown, other)
}

/// Whether a retry of other nodes runs this one again, although it succeeded.
pub fn is_repeated_by_retry(flow: &Flow, index: usize) -> bool {
    flow.nodes[index].run_on != "success" || flow.nodes.iter().any(|node| node.teardown_for == Some(index))
}

/// Returns the final state of each node, by index.
pub fn evaluate(flow: &Flow) -> Vec<FinalState> {
    let mut final_states: Vec<FinalState> = Vec::new();
    for (index, node) in flow.nodes.iter().enumerate() {
        let edges = list_incoming_edges(flow, index);
        let has_failed_source = |&(from, _): &(usize, usize)| {
            matches!(final_states[from], FinalState::Failed | FinalState::UpstreamFailed)
        };
        let is_blocking = |edge @ &(from, _): &(usize, usize)| {
            let is_allowed_failure =
                final_states[from] == FinalState::Failed && flow.nodes[from].allow_failure;
            has_failed_source(edge) && !is_allowed_failure
        };
        let is_inactive = |&(from, to): &(usize, usize)| match &flow.nodes[from].kind {
            _ if final_states[from] == FinalState::Skipped => true,
            NodeKind::Switch(cases) => {
                find_selected_targets(cases).is_none_or(|targets| !targets.contains(&to))
            }
            _ => false,
        };
        final_states.push(match node.run_on {
            _ if node.disabled => FinalState::Skipped,
            "success" if edges.iter().any(is_blocking) => FinalState::UpstreamFailed,
            "success" if !edges.is_empty() && edges.iter().all(is_inactive) => FinalState::Skipped,
            "failure" if !edges.iter().any(has_failed_source) => FinalState::Skipped,
            _ if node
                .teardown_for
                .is_some_and(|setup| !had_attempt(&flow.nodes[setup], final_states[setup])) =>
            {
                FinalState::Skipped
            }
            _ if node.when == Some(false) => FinalState::Skipped,
            _ if node_succeeds(node) => FinalState::Succeeded,
            _ => FinalState::Failed,
        });
    }
    final_states
}

pub fn run_succeeds(flow: &Flow) -> bool {
    flow.nodes
        .iter()
        .zip(evaluate(flow))
        .all(|(node, state)| state != FinalState::Failed || node.allow_failure)
}
