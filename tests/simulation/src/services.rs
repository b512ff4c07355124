//! Fakes of the DynamoDB stream, SQS, S3, EventBridge and webhooks, with the faults that AWS documents for them.

use crate::{
    World,
    chaos::{Fault, lock},
    checks::require,
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use serde_json::Value;
use spyhop_ports::{Blobs, NotificationSender, Queue, TriggerRegistry};
use spyhop_primitives::{NotificationTarget, Registration, TriggerEvent};
use spyhop_table::{Change, Handler};
use spyhop_worker::ExecutionLimits;
use spyhop_worker_protocol::Message;
use std::{
    collections::BTreeMap,
    sync::{Mutex, Weak},
    time::Duration,
};
use tokio::time::sleep;

/// A webhook that accepts a connection and never answers.
pub const HANGING_URL: &str = "https://hanging.example.com/";
/// The maximum size of an SQS message.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);
/// How long SQS waits before it redelivers a message whose worker failed.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct MemoryBlobStore(Mutex<BTreeMap<String, Bytes>>);

#[async_trait]
impl Blobs for MemoryBlobStore {
    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        lock(&self.0).insert(key.into(), content);
        Ok(())
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(lock(&self.0).get(key).cloned())
    }
}

/// Implements the functions' ports on a weak reference to the `World`.
#[derive(Clone)]
pub struct Ports(pub Weak<crate::world::WorldInner>);

impl Ports {
    pub fn world(&self) -> World {
        World(self.0.upgrade().expect("functions run only while their world lasts"))
    }
}

#[async_trait]
impl Queue for Ports {
    async fn send(&self, messages: Vec<Message>) -> Result<()> {
        let (world, mut has_failed) = (self.world(), false);
        world.chaos.simulate_network().await;
        for message in messages {
            let size = serde_json::to_vec(&message)?.len();
            require!(world, size <= MAX_MESSAGE_BYTES, "a message for {} has {size} bytes", message.instance);
            if world.chaos.should_inject(Fault::SendFailed) {
                has_failed = true;
                continue;
            }
            lock(&world.state).messages.push(message.clone());
            let queue_delay =
                message.not_before.and_then(|time| (time - world.now()).to_std().ok()).unwrap_or_default();
            for delay in world.generate_delivery_delays(
                Fault::MessageDropped,
                Fault::MessageRepeated,
                Fault::MessageDelayed,
            ) {
                tokio::spawn(world.clone().deliver_message(message.clone(), queue_delay + delay));
            }
        }
        world.chaos.simulate_network().await;
        if has_failed { bail!("some of a batch was not sent") } else { Ok(()) }
    }
}

#[async_trait]
impl TriggerRegistry for Ports {
    async fn sync(&self, workflow: &str, desired: &Registration) -> Result<()> {
        let world = self.world();
        world.chaos.simulate_network().await;
        if world.chaos.should_inject(Fault::RegistrationFailed) {
            bail!("EventBridge refused");
        }
        let (target_world, workflow, desired) = (world.clone(), workflow.to_owned(), desired.clone());
        let register = move || drop(lock(&target_world.state).registrations.insert(workflow, desired));
        if world.chaos.should_inject(Fault::RegistrationLate) {
            let delay = world.chaos.random_duration(120.0);
            tokio::spawn(async move {
                sleep(delay).await;
                register()
            });
            bail!("EventBridge did not answer");
        }
        register();
        world.chaos.simulate_network().await;
        Ok(())
    }
}

#[async_trait]
impl NotificationSender for Ports {
    async fn deliver(&self, target: &NotificationTarget, body: &Value) -> Result<()> {
        let world = self.world();
        world.chaos.simulate_network().await;
        if *target == NotificationTarget::Webhook(HANGING_URL.into())
            || world.chaos.should_inject(Fault::DeliveryFailed)
        {
            sleep(Duration::from_secs(10)).await;
            bail!("the endpoint did not answer");
        }
        lock(&world.state).notifications.push(body.clone());
        world.chaos.simulate_network().await;
        Ok(())
    }
}

impl World {
    /// Returns one delay for each delivery of an event: none if it is dropped, two if repeated. Unequal delays reorder
    /// events.
    pub(crate) fn generate_delivery_delays(
        &self,
        dropped: Fault,
        repeated: Fault,
        delayed: Fault,
    ) -> Vec<Duration> {
        let delivery_count = if self.chaos.should_inject(dropped) {
            0
        } else {
            1 + u32::from(self.chaos.should_inject(repeated))
        };
        (0..delivery_count)
            .map(|_| self.chaos.random_duration(if self.chaos.should_inject(delayed) { 200.0 } else { 0.25 }))
            .collect()
    }

    /// Delivers `message` to a worker after `delay`, and again after each `VISIBILITY_TIMEOUT` until a worker succeeds.
    pub async fn deliver_message(self, message: Message, delay: Duration) {
        sleep(delay).await;
        let blocked_until = lock(&self.state).queue_blocked_until;
        self.sleep_until(blocked_until).await;
        while !matches!(
            self.chaos
                .invoke(self.build_worker().handle_message(message.clone(), ExecutionLimits::default()))
                .await,
            Some(Ok(()))
        ) {
            sleep(VISIBILITY_TIMEOUT).await;
        }
    }

    /// Delivers `change` to its stream handler. Records that arrive within 30 ms of the first form one batch.
    pub(crate) fn publish_change(&self, change: Change) {
        self.record_change(&change);
        if self.chaos.should_inject(Fault::StreamOff) {
            return;
        }
        for delay in
            self.generate_delivery_delays(Fault::RecordDropped, Fault::RecordRepeated, Fault::RecordDelayed)
        {
            let (world, change) = (self.clone(), change.clone());
            tokio::spawn(async move {
                sleep(delay).await;
                lock(&world.state).stream_batch.push(change);
                sleep(Duration::from_millis(30)).await;
                let batch = std::mem::take(&mut lock(&world.state).stream_batch);
                if !batch.is_empty() && world.is_control_plane_up() {
                    let (scheduler_changes, trigger_changes) =
                        batch.into_iter().partition(|change| change.get_handler() == Handler::Scheduler);
                    let (scheduler, trigger) = (world.build_scheduler(), world.build_trigger());
                    futures::join!(
                        world.chaos.invoke(scheduler.handle_changes(scheduler_changes)),
                        world.chaos.invoke(trigger.handle_changes(trigger_changes))
                    );
                }
            });
        }
    }

    /// Returns whether the trigger handled `event`.
    pub async fn invoke_trigger(&self, event: TriggerEvent) -> bool {
        self.invoke_with_retries(|| async { self.build_trigger().handle_event(event.clone()).await }).await
    }

    /// Invokes a function as Lambda does asynchronously, with up to three attempts. Returns whether one succeeded.
    pub(crate) async fn invoke_with_retries<E, F: Future<Output = Result<(), E>>>(
        &self,
        function: impl Fn() -> F,
    ) -> bool {
        for _ in 0..3 {
            if self.is_control_plane_up() && matches!(self.chaos.invoke(function()).await, Some(Ok(()))) {
                return true;
            }
            sleep(MINUTE).await;
        }
        false
    }

    /// Every minute, starts both sweeps and fires each registered schedule that had a slot in that minute.
    pub(crate) async fn run_timers(self) {
        loop {
            let previous_tick = self.now();
            sleep(MINUTE).await;
            if !self.is_control_plane_up() {
                continue;
            }
            let (world, sweep_deadline) = (self.clone(), self.now() + MINUTE);
            tokio::spawn(async move {
                sleep(world.chaos.random_duration(20.0)).await;
                let (scheduler, trigger) = (world.build_scheduler(), world.build_trigger());
                futures::join!(
                    world.chaos.invoke(scheduler.sweep(sweep_deadline)),
                    world.chaos.invoke(trigger.sweep(sweep_deadline))
                )
            });
            let due_workflows: Vec<String> = {
                let state = lock(&self.state);
                let registered =
                    state.registrations.iter().filter(|(_, registration)| registration.wakeup.is_some());
                let find_next_slot = |name: &String| {
                    state.workflows.get(name)?.build_calendar()?.find_next_slot(previous_tick)
                };
                registered
                    .map(|(name, _)| name)
                    .filter(|name| find_next_slot(name).is_some_and(|slot| slot <= self.now()))
                    .cloned()
                    .collect()
            };
            for workflow in due_workflows {
                for delay in self.generate_delivery_delays(
                    Fault::FiringDropped,
                    Fault::FiringRepeated,
                    Fault::FiringLate,
                ) {
                    let (world, event) =
                        (self.clone(), TriggerEvent::Schedule { workflow: workflow.clone() });
                    tokio::spawn(async move {
                        sleep(delay + world.chaos.random_duration(30.0)).await;
                        world.invoke_trigger(event).await
                    });
                }
            }
        }
    }
}
