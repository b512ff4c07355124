//! The simulation's virtual clock, seeded random number generator and fault injection.

use chrono::TimeDelta;
use spyhop_ports::Clock;
use spyhop_primitives::Time;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Poll,
    time::Duration,
};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

macro_rules! faults {
    ($($name:ident = $rate:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($name),* }

        impl Fault {
            /// Every fault, with its default probability per injection point.
            pub const ALL: &[(Self, f64)] = &[$((Self::$name, $rate)),*];
        }
    };
}

faults! {
    // Faults of function invocations and their requests. `LateWrite` fails a write and applies it later; `StalledWrite`
    // delays one; `HotKey` throttles every retry of one call; `ShortPage` limits a query's page to one item.
    Crash = 0.015, SlowRequest = 0.05, Freeze = 0.01, LostReply = 0.04, LateWrite = 0.01, Throttle = 0.05,
    StalledWrite = 0.1, Partition = 0.01, HotKey = 0.015,
    TransactionConflict = 0.05, StaleRead = 0.3, ShortPage = 0.2, PartialBatch = 0.3,
    // Faults of the table's stream, of the task queue (`Message*`, `SendFailed`), of EventBridge (`Firing*`,
    // `Registration*`) and of notifications (`DeliveryFailed`).
    RecordDropped = 0.1, RecordRepeated = 0.1, RecordDelayed = 0.1, StreamOff = 1.0,
    MessageDropped = 0.05, MessageRepeated = 0.15, MessageDelayed = 0.1, SendFailed = 0.05,
    FiringDropped = 0.2, FiringRepeated = 0.3, FiringLate = 0.2, RegistrationFailed = 0.2, DeliveryFailed = 0.3,
    // `Expiry` runs `check_expiry`. `PoisonItem` stores an undecodable run, and `FatalItem` a run whose read crashes
    // the function. `ForgedResult` reports a success from another worker group. `Backlog` blocks the queue for an hour.
    // `Suspend` pauses every function, and `ClockStep` moves the wall clock.
    ClockSkew = 1.0, Expiry = 1.0, PoisonItem = 1.0, ForgedResult = 0.2, Backlog = 1.0,
    RegistrationLate = 0.2, FatalItem = 1.0, LargeRun = 1.0, HangingEndpoint = 1.0, Suspend = 1.0, ClockStep = 1.0,
    // Faults of external jobs. `JobLimit` rejects a start while another job runs. `*AfterStart` interrupts the worker
    // before it gets the job's id. `JobEventEarly` sends the event of a job's end while the job still runs.
    JobThrottle = 0.15, JobLimit = 1.0, JobReplyLost = 0.15, JobStartLate = 0.2, JobSearchLag = 0.7,
    CrashAfterStart = 0.3, FreezeAfterStart = 0.3, CancelSlow = 0.7, CancelRefused = 0.25,
    JobEventDropped = 0.2, JobEventRepeated = 0.3, JobEventLate = 0.3, JobEventEarly = 0.3,
}

/// The number of injections of each fault.
pub type FaultCounts = BTreeMap<Fault, u64>;

/// The maximum offset of a function's clock, in either direction.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(3);

/// The clock, random number generator and fault rates that all parts of one simulation share.
pub struct Chaos {
    /// The wall-clock time at `started_at`.
    epoch: Time,
    started_at: Instant,
    state: Mutex<ChaosState>,
}

struct ChaosState {
    rng: fastrand::Rng,
    /// The probability of each enabled fault, per injection point.
    rates: BTreeMap<Fault, f64>,
    fault_counts: FaultCounts,
    /// A hash of the generator's state and the elapsed time at every `with_rng` call. Equal traces mean identical
    /// simulations.
    trace: u64,
    /// The sum of all `step_clock` adjustments.
    clock_offset: TimeDelta,
    /// No function is polled before this instant.
    suspended_until: Option<Instant>,
}

/// One invocation of a function.
#[derive(Default)]
struct Invocation {
    /// Cancelled by `Fault::Crash`.
    crash_token: CancellationToken,
    /// Set by `Fault::Freeze`: the invocation is not polled before this instant, like a process under SIGSTOP.
    paused_until: Mutex<Option<Instant>>,
    /// Set by `Fault::Partition`: its requests to the table fail before this instant.
    partitioned_until: Mutex<Option<Instant>>,
}

tokio::task_local! {
    static CURRENT_INVOCATION: Arc<Invocation>;
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Chaos {
    pub fn new(seed: u64, epoch: Time) -> Self {
        // The production code's jitter comes from this thread's generator.
        fastrand::seed(seed);
        let state = ChaosState {
            rng: fastrand::Rng::with_seed(!seed),
            rates: BTreeMap::new(),
            fault_counts: FaultCounts::new(),
            trace: 0,
            clock_offset: TimeDelta::zero(),
            suspended_until: None,
        };
        Self { epoch, started_at: Instant::now(), state: Mutex::new(state) }
    }

    pub fn now(&self) -> Time {
        self.epoch
            + Duration::from_millis(self.started_at.elapsed().as_millis() as u64)
            + lock(&self.state).clock_offset
    }

    /// Moves the wall clock. Timers are monotonic, and do not move.
    pub fn step_clock(&self, step: TimeDelta) {
        lock(&self.state).clock_offset += step;
    }

    /// Pauses every function for `duration`, as SIGSTOP does to an embedded host.
    pub fn suspend_host(&self, duration: Duration) {
        lock(&self.state).suspended_until = Some(Instant::now() + duration);
    }

    pub fn with_rng<T>(&self, generate: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        let mut state = lock(&self.state);
        state.trace =
            state.trace.rotate_left(7) ^ state.rng.get_seed() ^ self.started_at.elapsed().as_millis() as u64;
        generate(&mut state.rng)
    }

    /// Returns a duration from 0 to `max_seconds`, in whole milliseconds.
    pub fn random_duration(&self, max_seconds: f64) -> Duration {
        Duration::from_millis(self.with_rng(|rng| rng.u64(0..=(max_seconds * 1000.0) as u64)))
    }

    pub fn set_fault_rate(&self, fault: Fault, rate: f64) {
        lock(&self.state).rates.insert(fault, rate);
    }

    /// Disables every fault except `StreamOff`, because runs must finish without the stream too.
    pub fn clear_faults(&self) {
        lock(&self.state).rates.retain(|fault, _| *fault == Fault::StreamOff);
    }

    /// Draws whether to inject `fault` at this injection point, and counts the injection if so.
    pub fn should_inject(&self, fault: Fault) -> bool {
        let rate = lock(&self.state).rates.get(&fault).copied();
        let is_injected = rate.is_some_and(|rate| self.with_rng(|rng| rng.f64() < rate));
        if is_injected {
            *lock(&self.state).fault_counts.entry(fault).or_default() += 1;
        }
        is_injected
    }

    pub fn fault_counts(&self) -> FaultCounts {
        lock(&self.state).fault_counts.clone()
    }

    pub fn trace(&self) -> u64 {
        lock(&self.state).trace
    }

    /// Whether the calling invocation cannot reach the table. May inject `Fault::Partition`.
    pub fn is_partitioned(&self) -> bool {
        let Ok(invocation) = CURRENT_INVOCATION.try_with(Arc::clone) else { return false };
        let mut until = lock(&invocation.partitioned_until);
        if until.is_none() && self.should_inject(Fault::Partition) {
            *until = Some(Instant::now() + self.random_duration(240.0));
        }
        until.is_some_and(|until| until > Instant::now())
    }

    /// Simulates the latency of a request or a response. May inject `Crash` or `Freeze` into the calling function.
    pub async fn simulate_network(&self) {
        self.interrupt_function(Fault::Crash, Fault::Freeze).await;
        let max_seconds = if self.should_inject(Fault::SlowRequest) { 4.0 } else { 0.02 };
        sleep(Duration::from_millis(1) + self.random_duration(max_seconds)).await;
    }

    /// Terminates the calling function at the rate of `crash`, and freezes it at the rate of `freeze`.
    pub async fn interrupt_function(&self, crash: Fault, freeze: Fault) {
        let Ok(invocation) = CURRENT_INVOCATION.try_with(Arc::clone) else { return };
        if self.should_inject(crash) {
            crash_function().await;
        }
        if self.should_inject(freeze) {
            *lock(&invocation.paused_until) = Some(Instant::now() + self.random_duration(150.0));
        }
    }
}

/// Returns the end of the calling invocation's latest `Fault::Freeze`, or `None` if it has had none.
pub fn get_resume_time() -> Option<Instant> {
    CURRENT_INVOCATION.try_with(|invocation| *lock(&invocation.paused_until)).ok()?
}

/// Terminates the calling function's invocation. Outside one, it does nothing.
pub async fn crash_function() {
    if CURRENT_INVOCATION.try_with(|invocation| invocation.crash_token.cancel()).is_ok() {
        std::future::pending().await
    }
}

impl Chaos {
    /// Runs `work` as one function invocation, which is not polled during a `Fault::Freeze` or while the host is
    /// suspended. Returns `None` if it crashed.
    pub async fn invoke<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let invocation = Arc::new(Invocation::default());
        let (mut work, mut resume_timer) = (
            Box::pin(CURRENT_INVOCATION.scope(invocation.clone(), work)),
            Box::pin(sleep_until(Instant::now())),
        );
        let pausable_work = std::future::poll_fn(|cx| {
            let resume_at = lock(&self.state).suspended_until.max(*lock(&invocation.paused_until));
            if let Some(until) = resume_at.filter(|until| *until > Instant::now()) {
                resume_timer.as_mut().reset(until);
                if resume_timer.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
            }
            work.as_mut().poll(cx)
        });
        invocation.crash_token.run_until_cancelled(pausable_work).await
    }
}

/// One machine's clock: the simulated time plus a fixed offset.
pub struct SkewedClock {
    chaos: Arc<Chaos>,
    offset: TimeDelta,
}

impl SkewedClock {
    pub fn without_skew(chaos: &Arc<Chaos>) -> Self {
        Self { chaos: chaos.clone(), offset: TimeDelta::zero() }
    }

    /// Returns a clock with a random offset if `Fault::ClockSkew` is injected, and otherwise with none.
    pub fn new(chaos: &Arc<Chaos>) -> Self {
        let max_skew_ms = MAX_CLOCK_SKEW.as_millis() as i64;
        let skew_ms = if chaos.should_inject(Fault::ClockSkew) {
            chaos.with_rng(|rng| rng.i64(-max_skew_ms..=max_skew_ms))
        } else {
            0
        };
        Self { chaos: chaos.clone(), offset: TimeDelta::milliseconds(skew_ms) }
    }
}

impl Clock for SkewedClock {
    fn now(&self) -> Time {
        self.chaos.now() + self.offset
    }

    fn generate_nonce(&self) -> String {
        format!("{:022x}", self.chaos.with_rng(|rng| rng.u128(..) >> 40))
    }
}

impl dynoxide::storage_backend::Clock for Chaos {
    fn now_unix_secs(&self) -> u64 {
        self.now().timestamp().unsigned_abs()
    }

    fn now_unix_secs_f64(&self) -> f64 {
        self.now_unix_secs() as f64
    }
}
