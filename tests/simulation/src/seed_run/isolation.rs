//! Seeds in which small workflows run beside large runs, a hanging endpoint or a fatal item (one that crashes the
//! function that reads it), or on a host that is suspended or whose clock jumps. No request fails in these, so the
//! small workflows must end on time.

use super::{EPOCH, MINUTE, SimulationReport};
use crate::{Fault, World, checks::require, dynamo::CRASH_ON_READ_RUN_ID, services::HANGING_URL, simulate};
use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::{Value, json};
use spyhop_control_store::keys;
use spyhop_primitives::{RunId, Time};
use spyhop_state_machine::RunState;
use spyhop_state_machine_harness::generate_text;
use spyhop_table::{Handler, ItemMetadata, Precondition, Write};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The id of a run whose item cannot be decoded.
pub const POISON_RUN_ID: &str = "poison";
/// The maximum delay from a deadline to its decision. Sweeps are a minute apart, and each starts up to 20 s late.
const SWEEP_DELAY: Duration = Duration::from_secs(85);
/// The maximum delay from a slot to the creation of its run. A firing arrives up to 30 s late.
const FIRING_DELAY: Duration = Duration::from_secs(35);
/// The time that a run's notification has to arrive, once the run is known to have succeeded.
const NOTIFICATION_DELAY: Duration = Duration::from_secs(5);
/// The maximum delay that an item adds by terminating its function: in one stream batch, and in each sweep until it is
/// skipped.
const FATAL_ITEM_DELAY: Duration = Duration::from_secs(4 * 60);

pub fn run_isolation_seed(seed: u64, rng: &mut Rng) -> SimulationReport {
    let is_single_process = rng.bool();
    let probabilities: &[(Fault, f64)] = match is_single_process {
        true => &[(Fault::Suspend, 0.6), (Fault::ClockStep, 0.6), (Fault::HangingEndpoint, 0.2)],
        false => &[(Fault::FatalItem, 0.4), (Fault::LargeRun, 0.4), (Fault::HangingEndpoint, 0.5)],
    };
    let chosen = probabilities.iter().filter(|(_, probability)| rng.f64() < *probability);
    let faults: Vec<(Fault, f64)> = chosen.map(|(fault, _)| (*fault, 1.0)).collect();
    simulate(seed, EPOCH, &faults, async |world| {
        world.lock_state().is_single_process = is_single_process;
        let run_count = run_scenario(&world, rng).await;
        SimulationReport::from_world(&world, run_count)
    })
}

/// Returns the number of runs.
async fn run_scenario(world: &World, rng: &mut Rng) -> usize {
    let (started_at, task_seconds) = (world.now(), rng.u64(30..100));
    let small_workflow = json!({
        "notify": [{"events": ["succeeded"], "webhook": "https://example.com/hook"}],
        "tasks": {
            "work": {"shell": format!("seconds={task_seconds}")},
            "timer": {"approval": "never", "timeout": "30s", "allow_failure": true},
            "last": {"shell": "seconds=1", "needs": ["work", "timer"]},
        },
    });
    world.apply("neighbour", &small_workflow.to_string()).await;
    let schedule = json!({"cron": "* * * * *", "end": "2027-01-04T00:02:30Z", "missed": "skip"});
    world.apply("tick", &json!({"schedule": schedule, "tasks": {"only": {"shell": "ok"}}}).to_string()).await;

    world.apply("large-child", "params: {text: ''}\ntasks: {ask: {approval: never}}").await;
    let mut large_runs = Vec::new();
    let workloads = [
        (Fault::HangingEndpoint, "noisy", build_hanging_webhook_workflow as fn(&mut Rng) -> Value),
        (Fault::LargeRun, "large", build_large_workflow),
    ];
    for (_, name, build) in workloads.into_iter().filter(|(fault, ..)| world.chaos.should_inject(*fault)) {
        world.apply(name, &build(rng).to_string()).await;
        large_runs.push(world.start_run_with_key(name, "only", world.now()).await);
    }
    let has_fatal_item = world.chaos.should_inject(Fault::FatalItem);
    if has_fatal_item {
        world.put_undecodable_run(CRASH_ON_READ_RUN_ID).await;
    }

    sleep(world.chaos.random_duration(60.0)).await;
    let (id, start) = (world.start_run_with_key("neighbour", "only", world.now()).await, Instant::now());
    sleep(world.chaos.random_duration(30.0)).await;
    let host_delay = inject_host_faults(world, rng).await;
    let fault_delay = host_delay.unwrap_or_default() + FATAL_ITEM_DELAY * u32::from(has_fatal_item);
    tokio::time::sleep_until(start + MINUTE / 2 + SWEEP_DELAY + fault_delay).await;
    let state = world.get_run(&id).await.state();
    require!(
        world,
        state == RunState::Succeeded,
        "the run of `neighbour` is {state}: {}",
        world.explain_run(&id).await
    );
    sleep(NOTIFICATION_DELAY).await;
    let is_notified =
        world.lock_state().notifications.iter().any(|notification| notification["run"] == id.as_str());
    require!(world, is_notified, "the notification of `neighbour` has not arrived");

    world.sleep_until(started_at + MINUTE * 3).await;
    let ticks = world.list_runs("tick").await;
    if host_delay.is_none() {
        let on_time = ticks.iter().filter(|run| run.created_at <= run.time + FIRING_DELAY);
        let on_time_count = on_time.filter(|run| run.state != RunState::Skipped).count();
        require!(world, on_time_count == 2, "of two slots, {on_time_count} fired on time: {ticks:?}");
    }
    for id in &large_runs {
        world.stop_run(id).await;
    }
    if has_fatal_item {
        world.check_undecodable_run(CRASH_ON_READ_RUN_ID, started_at).await;
    }
    sleep(MINUTE / 2).await;
    for id in &large_runs {
        require!(
            world,
            world.get_run(id).await.state().is_terminal(),
            "run {id} has not ended after `stop`: {}",
            world.explain_run(id).await
        );
    }
    1 + ticks.len() + large_runs.len()
}

/// Suspends the host and moves its clock, if those faults are enabled. Returns the delay that this may add to a run, or
/// `None` if neither fault was injected.
async fn inject_host_faults(world: &World, rng: &mut Rng) -> Option<Duration> {
    let mut delays = Vec::new();
    if world.chaos.should_inject(Fault::ClockStep) {
        let seconds = rng.i64(-300..900);
        world.chaos.step_clock(TimeDelta::seconds(seconds));
        delays.push(Duration::from_secs(seconds.min(0).unsigned_abs()));
    }
    if world.chaos.should_inject(Fault::Suspend) {
        let duration = world.chaos.random_duration(600.0);
        world.chaos.suspend_host(duration);
        sleep(duration).await;
        // A sweep that was suspended has passed its time limit, and leaves its items to the next.
        delays.push(duration + SWEEP_DELAY);
    }
    delays.into_iter().reduce(|sum, delay| sum + delay)
}

fn build_hanging_webhook_workflow(rng: &mut Rng) -> Value {
    json!({
        "notify": [{"events": ["approval"], "webhook": HANGING_URL}],
        "tasks": {"ask": {"for_each": format!("range({})", rng.u32(30..80)), "approval": "go?"}},
    })
}

/// A workflow that is valid, and near or past the size of an item, a message or a transaction.
fn build_large_workflow(rng: &mut Rng) -> Value {
    let text = generate_text(rng, 60_000);
    let messages = Vec::from_iter((0..1100).map(|_| generate_text(rng, 500)));
    let tasks = match rng.u32(..4) {
        0 => json!({"ask": {"approval": "{{ item }}", "for_each": messages}}),
        1 => {
            // Six such variables are just under the limit of a message, and seven are past it.
            let env = Value::from_iter(
                (0..rng.u32(5..=7)).map(|index| (format!("V{index}"), "{{ params.text[:55000] * 3 }}")),
            );
            json!({"each": {"shell": "ok", "for_each": "range(3)", "env": env}})
        }
        2 => {
            let child = json!({"name": "large-child", "params": {"text": "{{ params.text[item:] }}"}});
            json!({"each": {"workflow": child, "for_each": "range(20)"}})
        }
        _ => json!({"each": {"shell": "ok", "for_each": vec!["{{ params.text * 17 }}"; 40]}}),
    };
    json!({"params": {"text": text}, "tasks": tasks})
}

impl World {
    /// Stores an item that is due now under a run's key, but cannot be decoded as a run.
    pub(super) async fn put_undecodable_run(&self, id: &str) {
        let metadata = ItemMetadata {
            wake: Some((Handler::Scheduler, self.now())),
            stream_target: Some(Handler::Scheduler),
            ..ItemMetadata::default()
        };
        let write = Write::put(
            &keys::build_run_key(&RunId(id.into())),
            &"not a run",
            &metadata,
            Precondition::NotExists,
        );
        self.store.commit_for_test(vec![write]).await.expect("the store is fault-free");
    }

    /// Checks that the item has a failure record, which `doctor` lists, and that its retries back off.
    pub(super) async fn check_undecodable_run(&self, id: &str, stored_at: Time) {
        self.sleep_until(stored_at + MINUTE * 20).await;
        let (name, records) =
            (keys::build_run_key(&RunId(id.into())).to_string(), self.store.list_current_failures().await);
        let records = records.expect("the store is fault-free");
        let failure_count =
            records.iter().find(|record| record.name == name).map(|record| record.failure_count);
        let max_count = 10 + (self.now() - stored_at).num_minutes() as u32 / 10;
        require!(
            self,
            failure_count.is_some_and(|count| count <= max_count),
            "the undecodable run `{id}` has the failure count {failure_count:?}"
        );
    }
}
