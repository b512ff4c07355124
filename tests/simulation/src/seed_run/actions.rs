//! The random actions of one seed: user commands, events, backfills and forged results.

use super::{EPOCH, MINUTE, SeedRun, workload::build_event_pattern};
use crate::{Execution, Fault, chaos::MAX_CLOCK_SKEW, checks::require, client::build_audit_event};
use serde_json::json;
use spyhop_primitives::{AttemptKey, RunId, Time, TriggerEvent};
use spyhop_state_machine::{
    Origin, RequestError,
    backfill::{Backfill, Options},
    command::Command,
    plan::Times,
    workflow_record::compute_pattern_id,
};
use spyhop_table::Claim;
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::{AttemptStatus, Message, Outcome};
use std::{cell::Cell, collections::BTreeSet};
use tokio::time::sleep;

impl SeedRun {
    /// Starts a run of `main` with the idempotency key `key`, and pauses, resumes or stops it at random.
    pub(super) async fn start_and_send_random_commands(&self, key: usize) {
        let (world, key) = (&self.world, key.to_string());
        self.sleep_up_to(if self.random_bool(0.7) { 3.0 } else { 40.0 }).await;
        let start = || world.start_run_with_key("main", &key, world.now());
        let id = if self.random_bool(0.2) { futures::join!(start(), start()).0 } else { start().await };
        self.started_runs.borrow_mut().insert(id.clone());
        while self.random_bool(0.4) {
            self.sleep_up_to(if self.random_bool(0.6) { 0.8 } else { 8.0 }).await;
            // A command may be rejected, since the run may have ended.
            match world.chaos.with_rng(|rng| rng.u32(..3)) {
                0 => drop(world.try_command(&id, Command::Pause).await),
                1 => {
                    let _ = world.try_command(&id, Command::Pause).await;
                    self.sleep_up_to(2.0).await;
                    let _ = world.try_command(&id, Command::Resume).await;
                }
                _ => self.stop_run(&id).await,
            }
        }
        // The stops above mostly precede the first job, so this one tests the cancellation of a job.
        if self.workload.has_deferrals && self.random_bool(0.5) && self.wait_for_job_step(&id).await {
            self.sleep_up_to(3.0).await;
            self.stop_run(&id).await;
        }
    }

    /// Waits up to 30 s for a step of a job of run `id` to start, and returns whether one did.
    async fn wait_for_job_step(&self, id: &RunId) -> bool {
        let is_job_step = |Execution { message, .. }: &Execution| {
            message.run == *id && message.job.get_wait_mode() == Some(WaitMode::Job)
        };
        for _ in 0..30 {
            if self.world.lock_state().executions.iter().any(is_job_step) {
                return true;
            }
            sleep(MINUTE / 60).await;
        }
        false
    }

    async fn stop_run(&self, id: &RunId) {
        self.stopped_runs.borrow_mut().insert(id.clone());
        let force = self.random_bool(0.2);
        self.force_stopped_runs.borrow_mut().extend(force.then(|| id.clone()));
        let stop = Command::Stop { reason: "the tester stopped it".into(), force };
        self.world.try_command(id, stop).await.expect("any run can be stopped");
    }

    pub(super) async fn start_upstream(&self) {
        if self.workload.features.upstream {
            if self.workload.has_trial_runs {
                self.start_trial_run("upstream", "first").await;
                sleep(MINUTE / 2).await;
            }
            self.sleep_up_to(8.0).await;
            self.world.start_run_with_key("upstream", "only", self.world.now()).await;
        }
    }

    pub(super) async fn list_scheduled_times(&self) -> BTreeSet<Time> {
        self.world
            .list_runs("main")
            .await
            .into_iter()
            .filter(|run| run.origin == Origin::Schedule)
            .map(|run| run.time)
            .collect()
    }

    /// Takes the schedule offline around a firing. No run may be created for a slot in the offline interval, and none
    /// at all while the workflow is offline. A slot that was already due still gets its run, which `check_final_state`
    /// verifies. If `other_actions_done` is set, it may take the whole workflow offline.
    pub(super) async fn toggle_schedule(&self, other_actions_done: &Cell<bool>) {
        if !self.workload.has_setting("schedule") || self.random_bool(0.4) {
            return;
        }
        let world = &self.world;
        sleep(MINUTE * 2).await;
        self.sleep_up_to(30.0).await;
        let is_whole_workflow = other_actions_done.get() && self.random_bool(0.5);
        let requested_at = world.now();
        if is_whole_workflow {
            world.set_workflow_online("main", false).await
        } else {
            world.set_schedule_online("main", false).await
        }
        let (before, offline_at) = (self.list_scheduled_times().await, world.now());
        self.sleep_up_to(150.0).await;
        let (after, online_at) = (self.list_scheduled_times().await, world.now());
        require!(
            world,
            after.difference(&before).all(|slot| !is_whole_workflow && *slot <= offline_at + MAX_CLOCK_SKEW),
            "runs were made while the schedule was offline: {before:?}, then {after:?}"
        );
        if is_whole_workflow {
            world.set_workflow_online("main", true).await;
        }
        world.set_schedule_online("main", true).await;
        self.offline_interval.set(Some((requested_at, world.now())));
        sleep(MINUTE).await;
        let caught_up = self
            .list_scheduled_times()
            .await
            .into_iter()
            .find(|slot| offline_at + MAX_CLOCK_SKEW < *slot && *slot + MAX_CLOCK_SKEW < online_at);
        require!(world, caught_up.is_none(), "the slot {caught_up:?} was caught up from time spent offline");
    }

    /// Takes an event-triggered workflow offline for up to 5 s. Its EventBridge rule must be restored afterwards.
    pub(super) async fn toggle_workflow(&self) {
        if self.workload.has_setting("triggers")
            && !self.workload.has_setting("schedule")
            && self.random_bool(0.5)
        {
            self.world.set_workflow_online("main", false).await;
            self.sleep_up_to(5.0).await;
            self.world.set_workflow_online("main", true).await;
        }
    }

    /// Delivers one event twice at once, and checks that it creates one run.
    pub(super) async fn send_event(&self) {
        if self.workload.has_setting("triggers") {
            let build_event = || TriggerEvent::Event {
                workflow: "main".into(),
                pattern: compute_pattern_id(&build_event_pattern()),
                event: json!({"id": "one", "time": EPOCH}),
            };
            let (is_first_handled, is_second_handled) = futures::join!(
                self.world.invoke_trigger(build_event()),
                self.world.invoke_trigger(build_event())
            );
            if is_first_handled || is_second_handled {
                let run_count = self
                    .world
                    .list_runs("main")
                    .await
                    .into_iter()
                    .filter(|run| matches!(run.origin, Origin::Event { .. }))
                    .count();
                require!(self.world, run_count == 1, "one event made {run_count} runs");
            }
        }
    }

    pub(super) async fn run_backfill(&self) {
        if !self.random_bool(0.08) {
            return;
        }
        let world = &self.world;
        let options = Options {
            parallel: self.random_bool(0.5).then_some(2),
            reverse: self.random_bool(0.3),
            ..Options::default()
        };
        let dates = ["2027-01-04 10:00", "2027-01-04 11:00", "2027-01-04 12:00"].map(String::from);
        let id = world.create_backfill("main", &Times::Dates(&dates), options, true).await;
        self.backfill_id.replace(Some(id.clone()));
        while self.random_bool(0.55) {
            self.sleep_up_to(8.0).await;
            let update_backfill = async |change: fn(&mut Backfill, Time) -> Result<(), RequestError>| {
                world
                    .retry_request(async |store| {
                        store.update_backfill(&id, &build_audit_event(), change).await
                    })
                    .await
            };
            let stopped = update_backfill(|backfill, _| {
                backfill.stop();
                Ok(())
            });
            stopped.await.expect("a backfill can be stopped");
            if self.random_bool(0.7) {
                self.sleep_up_to(8.0).await;
                self.is_backfill_retried.set(true);
                // It is rejected while the backfill is still stopping.
                let _ = update_backfill(Backfill::retry).await;
            }
        }
    }

    /// Simulates user code in another worker group that knows an attempt key's hash, and reports success under its own
    /// prefix.
    pub(super) async fn forge_results(&self) {
        let world = &self.world;
        for _ in 0..3 {
            self.sleep_up_to(2.0).await;
            let Some(original) = world
                .lock_state()
                .messages
                .last()
                .cloned()
                .filter(|_| world.chaos.should_inject(Fault::ForgedResult))
            else {
                continue;
            };
            let forged = Message { key: AttemptKey::new("intruder", original.key.to_parts().1), ..original };
            let (claim, table) =
                (Claim::new(&forged, "intruder", "nonce".into(), world.now()), &world.store.table);
            if table.claim_attempt(&claim, world.now()).await.expect("the store is fault-free").is_some() {
                let success = Outcome::new(AttemptStatus::Succeeded, world.now(), None);
                table
                    .end_step(&claim, Some(&success), None, &Default::default())
                    .await
                    .expect("the store is fault-free");
            }
        }
    }

    pub(super) async fn apply_next_version(&self) {
        if let Some(next) = &self.workload.next_version {
            self.sleep_up_to(10.0).await;
            let resolved_version = self.world.apply("main", &next.to_yaml()).await;
            self.latest_version.get_or_init(|| (resolved_version, self.world.now()));
        }
    }

    pub(super) async fn grow_pool(&self) {
        let final_size = self.workload.final_pool_size;
        if self.workload.features.pool && self.workload.initial_pool_size != final_size {
            self.sleep_up_to(10.0).await;
            self.world.set_pool("pool", final_size).await;
        }
    }
}
