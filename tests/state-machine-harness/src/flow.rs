//! Generates random workflows, as a model for the reference evaluator and as workflow files.

use crate::{
    deferred_flow::{DeferralKind, build_time_wait},
    reference::{self, FinalState},
};
use fastrand::Rng;
use serde_json::{Map, Value, json};

/// A generated workflow, in the form that the reference evaluator reads.
#[derive(Clone, Debug)]
pub struct Flow {
    pub nodes: Vec<Node>,
    /// The file's top-level keys other than `tasks`.
    pub settings: Map<String, Value>,
    /// The workflow's version number, from 1. Each `Work` node's script has it as the option `version`.
    pub version: u32,
}

/// One task of a `Flow`.
#[derive(Clone, Debug)]
pub struct Node {
    pub kind: NodeKind,
    /// Indices of earlier nodes, including any switch that targets this node.
    pub needs: Vec<usize>,
    pub run_on: &'static str,
    /// An earlier node. `run_on` is then `always`, and `needs` may be empty.
    pub teardown_for: Option<usize>,
    /// The value of its `when`, if it has one.
    pub when: Option<bool>,
    pub allow_failure: bool,
    pub disabled: bool,
    /// The length of its `for_each`, if it has one.
    pub copies: Option<usize>,
    /// Task keys such as `pool` and `delay`, which change when it runs but not its final state.
    pub scheduling_keys: Map<String, Value>,
    /// How the task waits without a worker. `None` leaves it as its `kind` describes.
    pub deferral: Option<DeferralKind>,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    /// A `shell` task. If it has copies, `fails` and `flaky` apply only to the second.
    Work {
        /// Every attempt fails.
        fails: bool,
        /// The first attempt fails, and the task has one retry.
        flaky: bool,
        seconds: u32,
    },
    /// It fails on its first attempt and has no `retry`, so only a parent's retry makes it succeed.
    FailsUntilResumed,
    Switch(Vec<SwitchCase>),
    /// A `workflow` task that runs the workflow `child`. `succeeds` is whether that run succeeds.
    Child {
        succeeds: bool,
    },
    /// An `approval` task. `approved` is the answer that the simulated operator gives.
    Approval {
        approved: bool,
    },
    /// A `wait_for` on the workflow `upstream`: on its task `first`, or else on its whole run.
    Wait {
        waits_for_task: bool,
    },
    /// A `wait_for` on a time.
    WaitUntil,
    /// It never ends by itself: its own timeout fails it, or else the workflow's does.
    Endless(EndlessKind),
}

#[derive(Clone, Debug)]
pub struct SwitchCase {
    /// The value of its `when`.
    pub is_true: bool,
    /// The indices of the nodes under its `then`.
    pub targets: Vec<usize>,
}

/// The kind of task that a [`NodeKind::Endless`] node is: `shell`, `approval`, `wait_for` or `workflow`.
#[derive(Clone, Copy, Debug)]
pub enum EndlessKind {
    Work,
    Approval,
    Wait,
    Child,
}

/// What a flow may use besides `Work` and `Switch` nodes.
#[derive(Clone, Copy, Default)]
pub struct Features {
    /// Whether the workflow `child` succeeds. `None` allows no `Child` node.
    pub child_succeeds: Option<bool>,
    /// Allows `Wait` nodes, which need the workflow `upstream`.
    pub upstream: bool,
    /// Allows `Approval` nodes.
    pub approvals: bool,
    /// Allows nodes to use the pool named `pool`.
    pub pool: bool,
    /// Allows nodes to have a `delay`.
    pub delays: bool,
    /// Allows `Endless` nodes, which need the workflow `sleeper`.
    pub endless: bool,
}

impl Node {
    pub(crate) fn work(seconds: u32, needs: Vec<usize>) -> Self {
        Self {
            kind: NodeKind::Work { fails: false, flaky: false, seconds },
            needs,
            run_on: "success",
            teardown_for: None,
            when: None,
            allow_failure: false,
            disabled: false,
            copies: None,
            scheduling_keys: Map::new(),
            deferral: None,
        }
    }
}

impl Flow {
    pub fn random(rng: &mut Rng, max_nodes: usize, features: Features) -> Self {
        let node_count = rng.usize(1..=max_nodes);
        let mut nodes: Vec<Node> = Vec::new();
        for index in 0..node_count {
            let targets_this_node = |node: &Node| match &node.kind {
                NodeKind::Switch(cases) => cases.iter().any(|case| case.targets.contains(&index)),
                _ => false,
            };
            let needs: Vec<usize> =
                (0..index).filter(|&earlier| targets_this_node(&nodes[earlier]) || rng.f64() < 0.4).collect();
            let kind = match (rng.u32(..20), features.child_succeeds) {
                (0..=2, _) if index + 1 < node_count => NodeKind::Switch(
                    (0..rng.usize(1..=2))
                        .map(|_| SwitchCase {
                            is_true: rng.f64() < 0.7,
                            targets: vec![rng.usize(index + 1..node_count)],
                        })
                        .collect(),
                ),
                (3..=7, Some(succeeds)) => NodeKind::Child { succeeds },
                (8..=10, _) if features.approvals => NodeKind::Approval { approved: rng.f64() < 0.8 },
                (6..=15, _) if features.upstream => NodeKind::Wait { waits_for_task: rng.f64() < 0.4 },
                (16.., _) if features.endless => NodeKind::Endless(
                    [EndlessKind::Work, EndlessKind::Approval, EndlessKind::Wait, EndlessKind::Child]
                        [rng.usize(..4)],
                ),
                _ => NodeKind::Work {
                    fails: rng.f64() < 0.15,
                    flaky: rng.f64() < 0.2,
                    // A few run longer than a lease plus the time to declare it expired.
                    seconds: if rng.f64() < 0.03 {
                        200
                    } else {
                        [12, 7, 3, 2, 1, 1, 0][rng.usize(..12).min(6)]
                    },
                },
            };
            let (is_work, is_switch) = (
                matches!(kind, NodeKind::Work { .. } | NodeKind::Endless(EndlessKind::Work)),
                matches!(kind, NodeKind::Switch(_)),
            );
            let mut scheduling_keys = Map::new();
            scheduling_keys.extend(
                (is_work && features.pool && rng.f64() < 0.8).then(|| ("pool".into(), json!("pool"))),
            );
            scheduling_keys.extend((is_work && rng.f64() < 0.2).then(|| ("worker".into(), json!("other"))));
            scheduling_keys
                .extend((is_work && rng.f64() < 0.2).then(|| ("priority".into(), json!(rng.i32(-1..=1)))));
            scheduling_keys.extend(
                (features.delays && !is_switch && rng.f64() < 0.15).then(|| ("delay".into(), json!("20s"))),
            );
            let copies = (!is_switch && rng.f64() < 0.15).then(|| rng.usize(0..=3));
            scheduling_keys.extend(
                (copies.is_some() && rng.bool()).then(|| ("max_parallel".into(), json!(rng.u32(1..=2)))),
            );
            let teardown_for = (index > 0 && rng.f64() < 0.2).then(|| rng.usize(..index));
            let infers_needs = teardown_for.is_some() && !nodes.iter().any(targets_this_node) && rng.bool();
            let needs = if infers_needs { Vec::new() } else { needs };
            nodes.push(Node {
                run_on: match rng.usize(..10) {
                    _ if teardown_for.is_some() => "always",
                    0 => "always",
                    1 if !needs.is_empty() => "failure",
                    2 if !needs.is_empty() => "done",
                    _ => "success",
                },
                teardown_for,
                when: (rng.f64() < 0.15).then(|| rng.bool()),
                allow_failure: rng.f64() < 0.2,
                disabled: rng.f64() < 0.08 && teardown_for.is_none(),
                kind,
                needs,
                copies,
                scheduling_keys,
                deferral: None,
            });
        }
        let mut settings = Map::new();
        settings.extend((rng.f64() < 0.2).then(|| ("max_parallel".into(), json!(rng.u32(1..=2)))));
        Self { nodes, settings, version: 1 }
    }

    /// Adds a last node that only a resumed run passes.
    pub fn require_resume(&mut self) {
        self.nodes.push(Node {
            kind: NodeKind::FailsUntilResumed,
            ..Node::work(0, Vec::from_iter(0..self.nodes.len()))
        });
    }

    /// Puts a setup before the flow's first node, and a teardown for it at the end.
    pub fn wrap_in_teardown(&mut self) {
        for node in &mut self.nodes {
            let targets = match &mut node.kind {
                NodeKind::Switch(cases) => cases.iter_mut().flat_map(|case| &mut case.targets).collect(),
                _ => Vec::new(),
            };
            node.needs.iter_mut().chain(&mut node.teardown_for).chain(targets).for_each(|index| *index += 1);
        }
        self.nodes[0].needs.push(0);
        self.nodes.insert(0, Node::work(2, Vec::new()));
        self.nodes.push(Node { run_on: "always", teardown_for: Some(0), ..Node::work(2, Vec::new()) });
    }

    /// One task with 80 copies, which exceeds a run's default parallelism limit.
    pub fn wide() -> Self {
        Self {
            nodes: vec![Node { copies: Some(80), ..Node::work(4, Vec::new()) }],
            settings: Map::new(),
            version: 1,
        }
    }

    /// One `wait_for` on a whole run, with no other task that could wake the waiting run.
    pub fn single_wait() -> Self {
        let wait = Node { kind: NodeKind::Wait { waits_for_task: false }, ..Node::work(0, Vec::new()) };
        Self { nodes: vec![wait], settings: Map::new(), version: 1 }
    }

    /// Returns a version with one more task. If the first task is `Work` it moves to the worker group `other`, and
    /// `overlap: parallel` may become an exclusive policy.
    pub fn generate_next_version(&self, rng: &mut Rng) -> Self {
        let mut next = Self { version: self.version + 1, ..self.clone() };
        next.nodes.push(Node::work(1, (0..self.nodes.len()).filter(|_| rng.bool()).collect()));
        if matches!(next.nodes[0].kind, NodeKind::Work { .. }) {
            next.nodes[0].scheduling_keys.insert("worker".into(), json!("other"));
        }
        if next.settings.get("overlap") == Some(&json!("parallel")) && rng.bool() {
            next.settings.insert("overlap".into(), json!(["queue", "skip", "replace"][rng.usize(..3)]));
        }
        next
    }

    pub fn stops_on_failure(&self) -> bool {
        self.settings.contains_key("on_failure")
    }

    /// Returns the workflow file as JSON, which is valid YAML. Tasks are named `t0`, `t1` and so on.
    pub fn to_yaml(&self) -> String {
        let final_states = reference::evaluate(self);
        let tasks = self
            .nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (format_node_name(index), self.build_task(node, &final_states)));
        let mut file = self.settings.clone();
        file.insert("tasks".into(), Value::Object(tasks.collect()));
        Value::Object(file).to_string()
    }

    fn build_task(&self, node: &Node, final_states: &[FinalState]) -> Value {
        let format_names =
            |nodes: &[usize]| nodes.iter().map(|&node| format_node_name(node)).collect::<Vec<_>>();
        let mut task = match &node.kind {
            NodeKind::Work { fails, flaky, seconds } => {
                let failure_count = if *fails { 1_000_000 } else { u32::from(*flaky) };
                let mut script = format!(
                    "version={} seconds={seconds} fails={failure_count}{}",
                    self.version,
                    if node.copies.is_some() { " item=1" } else { "" }
                );
                let mut task = json!({"retry": {"times": u32::from(*flaky), "lost": 1000}});
                let is_until_sensor =
                    |node: &Node| matches!(node.deferral, Some(DeferralKind::UntilSensor { .. }));
                let is_unmapped_work = |need: &&usize| {
                    matches!(self.nodes[**need], Node { kind: NodeKind::Work { .. }, copies: None, .. })
                        && ![node, &self.nodes[**need]].into_iter().any(is_until_sensor)
                };
                if let Some(&source) = node
                    .needs
                    .iter()
                    .filter(is_unmapped_work)
                    .find(|&&need| final_states[need] == FinalState::Succeeded)
                    .filter(|_| !self.stops_on_failure() && node.run_on != "always")
                {
                    task["env"] =
                        json!({"FROM": format!("{{{{ tasks.{}.outputs.x }}}}", format_node_name(source))});
                    script += &format!(" expects={}", format_node_name(source));
                }
                if *flaky && *seconds == 0 {
                    task["retry"]["delay"] = json!("10s");
                }
                task["shell"] = json!(script);
                task
            }
            NodeKind::Switch(cases) => {
                let build_case = |case: &SwitchCase| json!({"when": format_condition(case.is_true), "then": format_names(&case.targets)});
                json!({"switch": Vec::from_iter(cases.iter().map(build_case))})
            }
            NodeKind::FailsUntilResumed => json!({"shell": "fails=1", "retry": {"lost": 1000}}),
            NodeKind::Child { .. } => json!({"workflow": {"name": "child"}, "retry": 1}),
            NodeKind::Approval { approved } => {
                json!({"approval": {"message": if *approved { "yes" } else { "no" }}})
            }
            NodeKind::Wait { waits_for_task: false } => {
                json!({"wait_for": {"workflow": "upstream", "window": "today"}})
            }
            NodeKind::Wait { waits_for_task: true } => {
                json!({"wait_for": {"workflow": "upstream", "window": "today", "task": "first"}})
            }
            NodeKind::WaitUntil => build_time_wait(),
            NodeKind::Endless(kind) => {
                let mut task = match kind {
                    EndlessKind::Work => json!({"shell": "seconds=1000000", "retry": {"lost": 1000}}),
                    EndlessKind::Approval => json!({"approval": {"message": "never"}}),
                    EndlessKind::Wait => json!({"wait_for": {"workflow": "nobody", "window": "today"}}),
                    EndlessKind::Child => json!({"workflow": {"name": "sleeper"}}),
                };
                // The workflow's timeout does not end a `run_on: always` task, so it gets its own. Approvals and child
                // workflows keep their default.
                let is_idle = matches!(kind, EndlessKind::Approval | EndlessKind::Child);
                if !self.settings.contains_key("timeout") || (node.run_on == "always" && !is_idle) {
                    task["timeout"] = json!("12s");
                }
                task
            }
        };
        node.deferral.inspect(|deferral| deferral.apply(&mut task));
        let keys = task.as_object_mut().expect("a task is a mapping");
        keys.extend(node.scheduling_keys.clone());
        keys.extend([
            ("needs".into(), json!(format_names(&node.needs))),
            ("run_on".into(), json!(node.run_on)),
        ]);
        keys.extend([
            ("allow_failure".into(), json!(node.allow_failure)),
            ("disabled".into(), json!(node.disabled)),
        ]);
        keys.extend(node.teardown_for.map(|setup| ("teardown_for".into(), json!(format_node_name(setup)))));
        keys.extend(node.when.map(|is_true| ("when".into(), json!(format_condition(is_true)))));
        keys.extend(node.copies.map(|copies| ("for_each".into(), json!(format!("range({copies})")))));
        task
    }
}

pub fn format_node_name(node: usize) -> String {
    format!("t{node}")
}

pub fn parse_node_index(task: &str) -> usize {
    task[1..].parse().expect("a step's name is `t` and its index")
}

fn format_condition(is_true: bool) -> &'static str {
    if is_true { "2 > 1" } else { "1 > 2" }
}
