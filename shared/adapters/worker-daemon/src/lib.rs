//! `spyhop worker`: a long-running worker on the user's own machine.

mod load;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::Message as SqsMessage;
use futures::{FutureExt, future::OptionFuture};
use load::LoadMeter;
use spyhop_aws_client::convert_sdk_error;
use spyhop_executors::{Executor, RuntimeKind, os};
use spyhop_ports::{Blobs, Clock, Secrets, SystemClock};
use spyhop_primitives::Timing;
use spyhop_table::Table;
use spyhop_table::fleet::{self, WorkerState, WorkerStatus};
use spyhop_worker::{ExecutionLimits, Worker, parse_message};
use std::{sync::Arc, time::Duration};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracing::{error, info, warn};

/// How long a received message is hidden. SQS then redelivers it, if its worker died or froze before deleting it.
const VISIBILITY_SECONDS: i32 = 30;
/// The minimum interval between polls that fail, and between status writes.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Options {
    pub group: String,
    pub queue_url: String,
    /// The worker's name. The default is the machine's host name and the process id.
    pub name: Option<String>,
    /// The maximum number of concurrent tasks. The default is the number of CPUs.
    pub concurrency: Option<usize>,
    /// Above this CPU utilization (0 to 1), the worker accepts no task unless it is idle.
    pub max_cpu: f32,
    /// Above this memory utilization (0 to 1), the worker accepts no task.
    pub max_memory: f32,
    /// How long running tasks may continue after SIGTERM. The default is unlimited.
    pub drain_timeout: Option<Duration>,
    pub timing: Timing,
}

impl Options {
    /// Returns `Timing::AWS` with `lease`, and at least six heartbeats per lease.
    pub fn build_timing(lease: Duration) -> Timing {
        Timing { lease, heartbeat: Timing::AWS.heartbeat.min(lease / 6), ..Timing::AWS }
    }

    fn compute_worker_state(&self, status: &WorkerStatus) -> WorkerState {
        match status.state {
            WorkerState::Draining => WorkerState::Draining,
            _ if status.running >= status.capacity => WorkerState::Busy,
            _ if status.memory > self.max_memory => WorkerState::Overloaded,
            _ if status.cpu > self.max_cpu && status.running > 0 => WorkerState::Overloaded,
            _ => WorkerState::Ready,
        }
    }
}

/// Passes the messages of the group's queue to `worker`.
struct QueueConsumer {
    worker: Worker,
    sqs: aws_sdk_sqs::Client,
    options: Options,
    limits: ExecutionLimits,
}

impl QueueConsumer {
    /// Long-polls the queue. On an error it logs, sleeps for `MIN_REQUEST_INTERVAL` and returns no messages.
    async fn receive_messages(&self, max_count: u32) -> Vec<SqsMessage> {
        let request = self.sqs.receive_message().queue_url(&self.options.queue_url).wait_time_seconds(20);
        let request = request.max_number_of_messages(max_count.min(10).cast_signed());
        match request.visibility_timeout(VISIBILITY_SECONDS).send().await.map_err(convert_sdk_error) {
            Ok(response) => return response.messages.unwrap_or_default(),
            Err(cause) => warn!("cannot read the group's queue: {cause:#}"),
        }
        sleep(MIN_REQUEST_INTERVAL).await;
        Vec::new()
    }

    /// Errors are ignored: the message is then redelivered, and its claim is rejected.
    async fn delete_message(&self, delivery: &SqsMessage) {
        let request = self.sqs.delete_message().queue_url(&self.options.queue_url);
        let _ = request.set_receipt_handle(delivery.receipt_handle.clone()).send().await;
    }

    async fn process_message(self: Arc<Self>, delivery: SqsMessage) {
        let parsed = parse_message(delivery.body().unwrap_or_default().as_bytes(), &self.options.group);
        let Ok(message) = parsed.inspect_err(|cause| error!("{cause:#}")) else { return };
        let (run, task, attempt) = (message.run.clone(), message.instance.clone(), message.attempt);
        let (claim_sender, claim_receiver) = oneshot::channel();
        let on_claim = move || _ = claim_sender.send(());
        let handling = self.worker.handle_message_with(message, self.limits.clone(), on_claim);
        // The lease guards a claimed attempt. Until the claim is decided, the message must stay available for redelivery.
        let delete_if_claimed = async {
            let is_claimed = claim_receiver.await.is_ok();
            if is_claimed {
                self.delete_message(&delivery).await;
            }
            is_claimed
        };
        match tokio::join!(handling, delete_if_claimed) {
            (Ok(()), true) => {}
            // The claim was rejected, the message is past its `claim_by`, or it is a probe of an unchanged job.
            (Ok(()), false) => self.delete_message(&delivery).await,
            (Err(cause), _) => warn!(%run, %task, attempt, "the message will be redelivered: {cause:#}"),
        }
    }
}

/// Runs tasks until SIGTERM or SIGINT, then drains. A second signal terminates running tasks, which are reported as
/// lost.
pub async fn serve(
    options: Options,
    table: Table,
    sqs: aws_sdk_sqs::Client,
    blobs: Arc<dyn Blobs>,
    secrets: Arc<dyn Secrets>,
) -> Result<()> {
    let cpu_count = std::thread::available_parallelism().map_or(1, Into::into);
    let capacity = options.concurrency.unwrap_or(cpu_count);
    ensure!(capacity > 0, "the concurrency must be at least 1");
    ensure!(options.timing.lease >= Duration::from_secs(2), "the lease must be at least 2s");
    let mut wait_for_stop_signal = os::listen_for_stop_signals()?;
    let default_name = || format!("{}:{}", os::get_hostname(), std::process::id());
    let (name, group) = (options.name.clone().unwrap_or_else(default_name), &options.group);
    let mut meter = LoadMeter::new();
    let mut status = WorkerStatus {
        name: name.clone(),
        group: group.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        started_at: SystemClock.now(),
        seen_at: SystemClock.now(),
        running: 0,
        capacity: u32::try_from(capacity).unwrap_or(u32::MAX),
        cpu: 0.0,
        memory: load::measure_memory(),
        state: WorkerState::Ready,
    };
    // Fails at startup if the credentials lack the group's policy.
    table.put_worker_status(&status).await.with_context(|| format!("cannot join the group `{group}`"))?;
    info!("{name} is taking tasks of the group `{group}`, {capacity} at a time");
    let status_sender = watch::Sender::new(status.clone());
    let heartbeats = tokio::spawn(send_status_heartbeats(table.clone(), status_sender.subscribe()));
    let executor = Arc::new(Executor::new(blobs.clone(), secrets, RuntimeKind::Shared));
    let worker =
        Worker { table, blobs, clock: Arc::new(SystemClock), timing: options.timing, name, executor };
    let consumer = Arc::new(QueueConsumer { worker, sqs, options, limits: ExecutionLimits::default() });
    let QueueConsumer { options, limits, .. } = &*consumer;

    let (mut tasks, mut poll, mut drain_deadline) = (JoinSet::new(), None, None::<Instant>);
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    while status.state != WorkerState::Draining || !tasks.is_empty() {
        status.running = tasks.len() as u32;
        status.state = options.compute_worker_state(&status);
        status_sender.send_replace(status.clone());
        if status.state == WorkerState::Ready && poll.is_none() {
            poll = Some(consumer.receive_messages(status.capacity - status.running).boxed());
        }
        tokio::select! {
            () = wait_for_stop_signal() => if status.state == WorkerState::Draining {
                limits.shutdown.cancel();
            } else {
                info!("draining; running tasks: {}. A second signal terminates them", tasks.len());
                (status.state, poll) = (WorkerState::Draining, None);
                drain_deadline = options.drain_timeout.and_then(|delay| Instant::now().checked_add(delay));
            },
            _ = ticks.tick() => {
                (status.cpu, status.memory) = (meter.measure_cpu(), load::measure_memory());
                if drain_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    limits.shutdown.cancel();
                }
            }
            Some(_) = tasks.join_next() => {}
            Some(deliveries) = OptionFuture::from(poll.as_mut()) => {
                poll = None;
                for delivery in deliveries {
                    tasks.spawn(consumer.clone().process_message(delivery));
                }
            }
        }
    }
    status_sender.send_replace(WorkerStatus { running: 0, ..status });
    drop(status_sender);
    let _ = timeout(MIN_REQUEST_INTERVAL, heartbeats).await;
    info!("{} has drained", consumer.worker.name);
    Ok(())
}

/// Writes the worker's status every `fleet::HEARTBEAT_INTERVAL`, or sooner when its state or task count changes. Once
/// the sender of `status` is dropped, it writes a final `Terminated` status.
async fn send_status_heartbeats(table: Table, mut status: watch::Receiver<WorkerStatus>) {
    let mut last_sent = status.borrow().clone();
    while last_sent.state != WorkerState::Terminated {
        let is_terminated = status.changed().await.is_err();
        let mut current = WorkerStatus { seen_at: SystemClock.now(), ..status.borrow().clone() };
        if is_terminated {
            current.state = WorkerState::Terminated;
        }
        let is_new_state = current.state != last_sent.state;
        let min_interval = match current.state {
            WorkerState::Draining | WorkerState::Terminated if is_new_state => Duration::ZERO,
            _ if is_new_state || current.running != last_sent.running => MIN_REQUEST_INTERVAL,
            _ => fleet::HEARTBEAT_INTERVAL,
        };
        if (current.seen_at - last_sent.seen_at).to_std().is_ok_and(|elapsed| elapsed < min_interval) {
            continue;
        }
        if let Err(cause) = table.put_worker_status(&current).await {
            warn!("{cause:#}");
        }
        last_sent = current;
    }
}
