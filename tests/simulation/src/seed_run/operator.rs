//! A simulated operator, who unblocks runs and the backfill once a minute until all have ended.

use super::{FAULT_MINUTES, MINUTE, POISON_RUN_ID, SeedRun, TIMEOUT_MINUTES};
use crate::{checks::require, client::build_audit_event, dynamo::CRASH_ON_READ_RUN_ID};
use spyhop_primitives::RunId;
use spyhop_state_machine::{
    Origin, RunState, Summary,
    backfill::BackfillState,
    command::{Command, VersionChange},
    report::DetailLevel,
};
use spyhop_table::Handler;

/// The limit on `mark-success` commands in one seed, without which it may never end. Marking a failed teardown unblocks
/// its downstream tasks. If one of them reruns the setup task, the teardown runs and fails again.
const MAX_MARK_COUNT: u32 = 30;

impl SeedRun {
    /// Answers approvals, resumes paused runs and retries stopped ones. Returns all runs once no work remains.
    pub(super) async fn run_operator_round(&self, elapsed_minutes: u32) -> Option<Vec<Summary>> {
        let (world, runs) = (&self.world, self.list_all_runs().await);
        let mut is_finished = !self.workload.has_setting("schedule") || elapsed_minutes > FAULT_MINUTES;
        for run in &runs {
            is_finished &= self.unblock_run(run).await;
        }
        is_finished &= self.unblock_backfill().await;
        if elapsed_minutes > FAULT_MINUTES + TIMEOUT_MINUTES {
            for run in runs.iter().filter(|run| !run.state.is_terminal()) {
                let explanation = world.explain_run(&run.id).await;
                require!(world, false, "run {} of {} is stuck: {explanation}", run.id, run.workflow);
            }
            require!(world, false, "work remained after `TIMEOUT_MINUTES`");
            return Some(Vec::new());
        }
        // `runs` may be stale by now, so a second listing must match it.
        (is_finished && self.has_no_deadline().await && self.list_all_runs().await == runs).then_some(runs)
    }

    async fn list_all_runs(&self) -> Vec<Summary> {
        let mut runs = Vec::new();
        for name in self.workload.list_workflow_names() {
            runs.extend(self.world.list_runs(name).await);
        }
        runs
    }

    /// Sends the command that `run` needs, if any. Returns true if it has ended and needs none.
    async fn unblock_run(&self, run: &Summary) -> bool {
        let (world, id) = (&self.world, &run.id);
        let is_manual = self.started_runs.borrow().contains(id);
        match run.state {
            RunState::Paused if is_manual => drop(world.try_command(id, Command::Resume).await),
            RunState::Stopped if self.stopped_runs.borrow_mut().remove(id) => {
                self.check_teardown(run).await;
                self.retry_run(id).await;
            }
            RunState::Failed
                if (is_manual || matches!(run.origin, Origin::Backfill(_)))
                    && self.workload.marks_success
                    && self.is_mark_accepted_by_run.borrow().get(id) != Some(&false) =>
            {
                // The command is rejected if a failed task is a `switch` task.
                self.mark_count.update(|count| count + 1);
                let is_accepted = self.mark_count.get() <= MAX_MARK_COUNT
                    && world.try_command(id, Command::MarkSuccess { tasks: Vec::new() }).await.is_ok();
                self.is_mark_accepted_by_run.borrow_mut().insert(id.clone(), is_accepted);
            }
            RunState::Running | RunState::Stopping if self.workload.features.approvals => {
                self.answer_approvals(id).await
            }
            state => return state.is_terminal(),
        }
        false
    }

    async fn retry_run(&self, id: &RunId) {
        let latest = self.latest_version.get().filter(|_| self.random_bool(0.7));
        let move_to = latest.map(|(resolved_version, _)| VersionChange {
            resolved_version: resolved_version.clone(),
            parameter_overrides: Default::default(),
        });
        self.runs_on_latest_version.borrow_mut().extend(latest.map(|_| id.clone()));
        let retried = self
            .world
            .try_command(
                id,
                Command::Retry { tasks: Vec::new(), downstream: false, move_to, moves_children: true },
            )
            .await;
        require!(self.world, retried.is_ok(), "a stopped run could not be retried: {retried:?}");
    }

    async fn answer_approvals(&self, id: &RunId) {
        let world = &self.world;
        for task in world.list_tasks(&world.get_run(id).await, DetailLevel::States).await {
            if let Some(expected_answer @ ("yes" | "no")) = task.approval_message.as_deref() {
                let (tasks, approved) = (vec![task.instance.to_string()], expected_answer == "yes");
                let _ = world
                    .try_command(
                        id,
                        Command::DecideApproval {
                            tasks,
                            approved,
                            by: "tester".into(),
                            comment: String::new(),
                        },
                    )
                    .await;
            }
        }
    }

    /// Retries the backfill if it was stopped. Returns true if there is none, or it has succeeded or failed.
    async fn unblock_backfill(&self) -> bool {
        let (store, Some(id)) = (&self.world.store, self.backfill_id.borrow().clone()) else { return true };
        let state = store
            .get_backfill(&id)
            .await
            .expect("the store is fault-free")
            .expect("the backfill exists")
            .value
            .state;
        let active = self
            .list_all_runs()
            .await
            .into_iter()
            .filter(|run| !self.is_mark_accepted_by_run.borrow().contains_key(&run.id))
            .find(|run| matches!(run.origin, Origin::Backfill(_)) && !run.state.is_terminal());
        require!(self.world, !state.is_terminal() || active.is_none(), "a {state:?} backfill has {active:?}");
        if state == BackfillState::Stopped {
            self.is_backfill_retried.set(true);
            let retried =
                store.update_backfill(&id, &build_audit_event(), |backfill, now| backfill.retry(now)).await;
            retried.expect("a stopped backfill can be retried");
        }
        matches!(state, BackfillState::Succeeded | BackfillState::Failed)
    }

    /// Whether no item, except the undecodable runs, has a deadline in the next two hours.
    async fn has_no_deadline(&self) -> bool {
        // A successful registration is rechecked only after hours, so its deadline is beyond `until`.
        let (table, until) = (&self.world.store.table, self.world.now() + MINUTE * 120);
        let (runs, others) = futures::join!(
            table.list_deadlines(Handler::Scheduler, until, 10),
            table.list_deadlines(Handler::Trigger, until, 10)
        );
        [runs, others]
            .into_iter()
            .flat_map(|deadlines| deadlines.expect("the store is fault-free"))
            .all(|(key, _)| [POISON_RUN_ID, CRASH_ON_READ_RUN_ID].contains(&key.sk.as_str()))
    }
}
