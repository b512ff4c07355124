//! Starts trials, and checks that a file, dry or partial run has no effect on any other run.

use super::SeedRun;
use crate::{
    chaos::MAX_CLOCK_SKEW,
    checks::require,
    client::build_audit_event,
    flow::{NodeKind, format_node_name, parse_node_index},
};
use spyhop_primitives::RunId;
use spyhop_state_machine::{
    Origin, Selection, SelectionMode, Start, Summary, TaskState, report::DetailLevel,
};
use spyhop_state_machine_harness::compile_version;

/// Identifies trial runs by their user name, `author`, because the state machine's `Summary::is_trial` is under test.
pub(super) fn is_trial_run(run: &Summary) -> bool {
    run.origin == Origin::Manual { by: "author".into() }
}

impl SeedRun {
    pub(super) async fn start_main_trial_run(&self) {
        if self.workload.has_trial_runs {
            self.sleep_up_to(4.0).await;
            let index = self.world.chaos.with_rng(|rng| rng.usize(..self.workload.main.nodes.len()));
            self.start_trial_run("main", &format_node_name(index)).await;
        }
    }

    /// Starts a run of the workflow's file, a dry run, or a partial run of `task`.
    pub(super) async fn start_trial_run(&self, workflow: &str, task: &str) {
        let (world, origin) = (&self.world, Origin::Manual { by: "author".into() });
        let record = world
            .store
            .get_workflow(workflow)
            .await
            .expect("the store is fault-free")
            .expect("the workflow exists");
        let resolved_version =
            world.store.get_current_version(&record).await.expect("the store is fault-free");
        let start = Start::new(RunId::derive(&[workflow, "trial"]), origin, world.now());
        let partial = Start {
            selection: Some(Selection { tasks: vec![task.into()], mode: SelectionMode::Only }),
            ..start.clone()
        };
        // A selection that grows to the whole workflow makes a run that is not a trial.
        let is_partial = partial
            .clone()
            .create(&resolved_version, String::new(), world.now())
            .is_ok_and(|created| created.run.summary.is_partial);
        let (start, is_file) = match world.chaos.with_rng(|rng| rng.u32(..4)) {
            0 => (Start { is_dry: true, ..start }, false),
            1 | 2 if is_partial => (partial, false),
            _ => (start, true),
        };
        // Uses the first version's source, because the reference evaluator assumes that version for a file run.
        let (_, source) =
            self.workload.files.iter().find(|(name, _)| *name == workflow).expect("the workflow has a file");
        let file = world
            .store
            .put_version(compile_version(workflow, source), Default::default())
            .await
            .expect("the store is fault-free");
        let started = world.retry_request(async |store| match is_file {
            true => store.start_file_run(&file, start.clone(), &build_audit_event()).await,
            false => store.start_run(workflow, start.clone(), &build_audit_event()).await,
        });
        started.await.expect("the workflow is online");
    }

    /// Checks that no run was skipped or replaced for a trial, and that no wait passed before the real upstream run
    /// existed.
    pub(super) async fn check_trial_runs_had_no_effect(&self, runs: &[Summary]) {
        let world = &self.world;
        for trial_run in runs.iter().filter(|run| is_trial_run(run)) {
            let affected = runs.iter().find(|run| {
                run.reason.as_ref().is_some_and(|reason| {
                    reason.contains("`overlap") && reason.contains(trial_run.id.as_str())
                })
            });
            require!(world, affected.is_none(), "trial run {} ended {affected:?}", trial_run.id);
        }
        let Some(upstream) = runs.iter().find(|run| run.workflow == "upstream" && !is_trial_run(run)) else {
            return;
        };
        for run in runs.iter().filter(|run| run.workflow == "main" && self.workload.has_trial_runs) {
            let nodes = &self.workload.find_flow(run).expect("main has a flow").nodes;
            for task in world.list_tasks(&world.get_run(&run.id).await, DetailLevel::Full).await {
                let is_wait =
                    matches!(nodes[parse_node_index(&task.instance.task)].kind, NodeKind::Wait { .. });
                let is_early =
                    task.ended_at.is_some_and(|ended_at| ended_at + MAX_CLOCK_SKEW < upstream.created_at);
                require!(
                    world,
                    !(is_wait && is_early && task.state == TaskState::Succeeded),
                    "task {} of run {} passed before the real upstream run started",
                    task.instance,
                    run.id
                );
            }
        }
    }
}
