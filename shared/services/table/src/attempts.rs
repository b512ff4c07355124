//! The attempt protocol. The attempt's item alone decides its outcome:
//!
//! | Item | Request | Then |
//! |---|---|---|
//! | absent | claim | claimed, under the claimer's nonce |
//! | absent | cancel | ended as `cancelled`; no claim can follow |
//! | claimed | claim or renew, same nonce | claimed, with a longer lease |
//! | claimed | stop | claimed; the next renewal returns `Renewal::Stop` |
//! | claimed | finish, same nonce | ended |
//! | claimed | expire lease, if it is the lease that was read | ended as `lost` |
//! | claimed | defer, same nonce | deferred at the next step, with no lease |
//! | claimed | release, if it is the lease that was read | deferred at the next step |
//! | deferred | claim, for that step | claimed, under the claimer's nonce |
//! | deferred | complete, for that step | ended |
//! | not ended | the first callback | ended, once it is deferred or lost |
//! | anything else | | unchanged, and the request is rejected |
//!
//! Workers use only `UpdateItem`, on the attributes in [`Table::WORKER_ATTRIBUTES`]. Every request is idempotent, so it
//! can be retried after a lost response.

use crate::{
    Change,
    Condition::{self, And, Equal, Exists, NotExists, Or},
    Handler, Key, ReturnValues, Table, Update, Value,
    attempt_item::{
        CALLBACK, DEFERRAL, LEASE_UNTIL, LOG_CHUNK_COUNT, LOG_TAIL, LOST_WORKER_REASON, NONCE, NUMBER,
        OUTCOME, RUN_ID, STARTED_AT, STEP, STOP_REQUESTED, WORKER, decode_attempt,
    },
    attr,
    item::deflate,
};
use anyhow::{Context, Result};
use spyhop_primitives::{AttemptKey, RunId, Time, WORKER_ITEM_FORMAT};
pub use spyhop_worker_protocol::AttemptTransition;
use spyhop_worker_protocol::{Attempt, AttemptStatus, Deferral, Log, Message, Outcome};

/// A worker's exclusive claim on an attempt.
#[derive(Clone, Debug)]
pub struct Claim {
    pub key: AttemptKey,
    nonce: String,
    attempt: Attempt,
}

impl Claim {
    /// Creates the claim of `worker` on the attempt in `message`. `nonce` is unique to each delivery of the message,
    /// and the same for each retry of the claim.
    pub fn new(message: &Message, worker: &str, nonce: String, now: Time) -> Self {
        let attempt = Attempt {
            key: message.key.clone(),
            run: message.run.clone(),
            number: message.attempt,
            worker: worker.into(),
            started_at: Some(now),
            lease_until: None,
            stop_requested: false,
            outcome: None,
            log: Log::default(),
            step: message.step,
            deferral: None,
        };
        Self { key: message.key.clone(), nonce, attempt }
    }

    /// Holds while the attempt is claimed under this nonce and has no outcome.
    fn build_condition(&self) -> Condition {
        And(vec![Equal(NONCE, self.nonce.as_str().into()), Exists(LEASE_UNTIL), NotExists(OUTCOME)])
    }
}

/// What the worker must do after a request to renew its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    Continue,
    /// Terminate the command, then finish the attempt as stopped.
    Stop,
    /// The attempt's outcome was recorded without this worker: kill the command.
    Rejected,
}

fn build_attempt_key(key: &AttemptKey) -> Key {
    Key::new(key.as_str(), "-")
}

impl Table {
    /// The attributes of an attempt's item that a worker's requests may name.
    pub const WORKER_ATTRIBUTES: &[&str] = &[
        attr::PK,
        attr::SK,
        attr::FORMAT,
        attr::EXPIRES,
        attr::STREAM_TARGET,
        RUN_ID,
        NUMBER,
        WORKER,
        NONCE,
        STARTED_AT,
        LEASE_UNTIL,
        STOP_REQUESTED,
        OUTCOME,
        LOG_CHUNK_COUNT,
        LOG_TAIL,
        STEP,
        DEFERRAL,
    ];

    /// Returns the claimed attempt. `None` if another delivery has claimed that step, or the attempt has ended.
    pub async fn claim_attempt(&self, claim: &Claim, lease_until: Time) -> Result<Option<Attempt>> {
        let Attempt { run, number, worker, started_at, step, .. } = &claim.attempt;
        let is_claimable = if *step == 0 { NotExists(attr::PK) } else { build_deferred_condition(*step) };
        let condition = Or(vec![is_claimable, claim.build_condition()]);
        let update = self
            .initialize_attempt(Update::new(&build_attempt_key(&claim.key), condition), run, lease_until)
            .set(WORKER, worker.as_str())
            .set(NONCE, claim.nonce.as_str())
            .set(LEASE_UNTIL, lease_until);
        let update = match step {
            0 => update.set(NUMBER, i64::from(*number)).set(STARTED_AT, started_at.unwrap_or(lease_until)),
            _ => update.remove(attr::STREAM_TARGET),
        };
        let item = self.update(update.returning(ReturnValues::AllNew), "claiming").await?;
        Ok(item.as_ref().map(decode_attempt))
    }

    /// Extends the lease to `lease_until`. `log` is the log so far, if it has grown since the last renewal.
    pub async fn renew_lease(&self, claim: &Claim, lease_until: Time, log: Option<&Log>) -> Result<Renewal> {
        let update = set_log(Update::new(&build_attempt_key(&claim.key), claim.build_condition()), log);
        let update = update.set(LEASE_UNTIL, lease_until).returning(ReturnValues::AllNew);
        Ok(match self.update(update, "renewing the lease of").await? {
            None => Renewal::Rejected,
            Some(item) if item.contains_key(STOP_REQUESTED) => Renewal::Stop,
            Some(_) => Renewal::Continue,
        })
    }

    /// Records `outcome`, or defers the attempt to its next step if there is none. Returns false, and changes nothing,
    /// if the attempt already has a different outcome or is not claimed by `claim`.
    pub async fn end_step(
        &self,
        claim: &Claim,
        outcome: Option<&Outcome>,
        deferral: Option<&Deferral>,
        log: &Log,
    ) -> Result<bool> {
        let has_no_other_outcome = match outcome {
            Some(outcome) => Or(vec![NotExists(OUTCOME), Equal(OUTCOME, encode_outcome(outcome))]),
            None => NotExists(OUTCOME),
        };
        let condition = And(vec![Equal(NONCE, claim.nonce.as_str().into()), has_no_other_outcome]);
        let update = Update::new(&build_attempt_key(&claim.key), condition);
        let mut update = set_log(update, (*log != Log::default()).then_some(log));
        if let Some(deferral) = deferral {
            update = update.set(DEFERRAL, encode_deferral(deferral)).returning(ReturnValues::AllNew);
        }
        let update = match outcome {
            Some(outcome) => set_outcome(update, outcome),
            None => set_deferred(update, claim.attempt.step.saturating_add(1)),
        };
        let Some(item) = self.update(update, "recording the result of").await? else { return Ok(false) };
        // With a `deferral`, the observer gets the stored item, which may hold a callback that the worker has not seen.
        self.notify_observer(|| match deferral {
            Some(_) => Change::from_image(&item).ok().flatten(),
            None => Some(Change::Attempt(Box::new(Attempt {
                outcome: outcome.cloned(),
                ..claim.attempt.clone()
            }))),
        });
        Ok(true)
    }

    /// Records the `outcome` that a callback reports. Returns false if the attempt does not exist, has ended, or has had
    /// another callback.
    pub async fn record_callback(&self, key: &AttemptKey, outcome: &Outcome) -> Result<bool> {
        let is_first = And(vec![Exists(attr::PK), NotExists(OUTCOME), NotExists(CALLBACK)]);
        let update = Update::new(
            &build_attempt_key(key),
            Or(vec![is_first, Equal(CALLBACK, encode_outcome(outcome))]),
        );
        let update = update
            .set(CALLBACK, encode_outcome(outcome))
            .set(attr::STREAM_TARGET, Handler::Scheduler.as_str());
        let item = self.update(update.returning(ReturnValues::AllNew), "recording the callback of").await?;
        self.notify_observer(|| Change::from_image(item.as_ref()?).ok().flatten());
        Ok(item.is_some())
    }

    /// Returns the compressed size of `tail` in the attempt's item, where each kilobyte costs a write unit.
    pub fn compute_stored_tail_bytes(tail: &[u8]) -> usize {
        deflate(tail).len()
    }

    /// Applies the scheduler's `transition`, unless a worker's earlier write fails its condition. Returns the attempt
    /// as it is stored afterwards.
    pub async fn apply_attempt_transition(
        &self,
        key: &AttemptKey,
        run: &RunId,
        transition: &AttemptTransition,
        now: Time,
    ) -> Result<Option<Attempt>> {
        let item_key = build_attempt_key(key);
        let is_running = And(vec![Exists(attr::PK), NotExists(OUTCOME)]);
        let set_lost = |condition, reason: &str| {
            let outcome = Outcome::new(AttemptStatus::Lost, now, Some(reason.into()));
            set_outcome(Update::new(&item_key, condition), &outcome)
        };
        let update = match transition {
            AttemptTransition::Cancel => {
                let update = self.initialize_attempt(Update::new(&item_key, NotExists(attr::PK)), run, now);
                set_outcome(update, &Outcome::new(AttemptStatus::Cancelled, now, None))
            }
            AttemptTransition::Stop => {
                Update::new(&item_key, is_running).set(STOP_REQUESTED, Value::Bool(true))
            }
            AttemptTransition::ExpireLease { lease_until } => {
                set_lost(And(vec![is_running, Equal(LEASE_UNTIL, (*lease_until).into())]), LOST_WORKER_REASON)
            }
            AttemptTransition::ForceLost => set_lost(is_running, "did not answer the request to stop"),
            AttemptTransition::Release { lease_until, step, deferral } => {
                let condition = And(vec![Equal(LEASE_UNTIL, (*lease_until).into()), is_running]);
                set_deferred(Update::new(&item_key, condition), *step)
                    .set(DEFERRAL, encode_deferral(deferral))
                    .remove(NONCE)
            }
            AttemptTransition::Complete { step, outcome } => {
                let condition = And(vec![build_deferred_condition(*step), NotExists(CALLBACK)]);
                set_outcome(Update::new(&item_key, condition), outcome)
            }
        };
        let written = self.update(update.returning(ReturnValues::AllNew), "updating").await?;
        let Some(written) = written else {
            return Ok(self.get(&item_key).await?.as_ref().map(decode_attempt));
        };
        self.notify_observer(|| Change::from_image(&written).ok().flatten());
        Ok(Some(decode_attempt(&written)))
    }

    /// Returns the attempts that exist, in unspecified order. `keys` must be distinct.
    pub async fn get_attempts(&self, keys: &[AttemptKey]) -> Result<Vec<Attempt>> {
        let keys: Vec<Key> = keys.iter().map(build_attempt_key).collect();
        Ok(self.get_many(&keys).await?.iter().map(decode_attempt).collect())
    }

    /// Returns a run's attempts that have no outcome. It scans the whole table, so use it only for a run whose item
    /// cannot be decoded to get their keys.
    pub async fn scan_running_attempts(&self, run: &RunId) -> Result<Vec<Attempt>> {
        let filter = And(vec![Equal(RUN_ID, run.as_str().into()), NotExists(OUTCOME)]);
        let items = self.backend.scan(&filter).await.context("scanning for running attempts")?;
        Ok(items.iter().map(decode_attempt).filter(|attempt| attempt.outcome.is_none()).collect())
    }

    /// Extends an attempt's expiry to that of one created at `now`.
    #[expect(clippy::disallowed_methods, reason = "an attempt is no document")]
    pub async fn extend_attempt_expiry(&self, key: &AttemptKey, now: Time) -> Result<()> {
        self.extend_expiry(&build_attempt_key(key), self.compute_attempt_expiry(now)).await
    }

    /// An attempt outlives every message that could claim it again.
    fn compute_attempt_expiry(&self, now: Time) -> Time {
        now + self.retention + Message::LIFETIME
    }

    /// Adds the attributes that every attempt's item has.
    fn initialize_attempt(&self, update: Update, run: &RunId, now: Time) -> Update {
        let update = update.set(attr::FORMAT, i64::from(WORKER_ITEM_FORMAT)).set(RUN_ID, run.as_str());
        update.set(attr::EXPIRES, self.compute_attempt_expiry(now).timestamp())
    }
}

fn encode_outcome(outcome: &Outcome) -> Value {
    Value::String(serde_json::to_string(outcome).expect("an outcome has only string map keys"))
}

/// Compressed, because it repeats the job's id and each KiB of the item costs a write unit.
fn encode_deferral(deferral: &Deferral) -> Value {
    Value::Bytes(deflate(&serde_json::to_vec(deferral).expect("a deferral has only string map keys")))
}

fn build_deferred_condition(step: u32) -> Condition {
    And(vec![Equal(STEP, i64::from(step).into()), NotExists(LEASE_UNTIL), NotExists(OUTCOME)])
}

fn set_deferred(update: Update, step: u32) -> Update {
    update
        .set(STEP, i64::from(step))
        .set(attr::STREAM_TARGET, Handler::Scheduler.as_str())
        .remove(LEASE_UNTIL)
}

fn set_outcome(update: Update, outcome: &Outcome) -> Update {
    update.set(OUTCOME, encode_outcome(outcome)).set(attr::STREAM_TARGET, Handler::Scheduler.as_str())
}

fn set_log(update: Update, log: Option<&Log>) -> Update {
    let Some(log) = log else { return update };
    update.set(LOG_CHUNK_COUNT, i64::from(log.chunk_count)).set(LOG_TAIL, Value::Bytes(deflate(&log.tail)))
}
