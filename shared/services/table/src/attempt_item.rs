//! The attributes of an attempt's item, and their decoding.

use crate::{Attributes, Item, attr, item::inflate};
use spyhop_primitives::{AttemptKey, RunId, WORKER_ITEM_FORMAT};
use spyhop_worker_protocol::{Attempt, AttemptStatus, Deferral, Log, Outcome};

pub(crate) const RUN_ID: &str = "run_id";
/// The attempt's number among those of its task, from 1.
pub(crate) const NUMBER: &str = "attempt_no";
pub(crate) const WORKER: &str = "worker";
/// The nonce of the latest claim, on which that worker's writes are conditional.
pub(crate) const NONCE: &str = "nonce";
pub(crate) const STARTED_AT: &str = "started";
pub(crate) const LEASE_UNTIL: &str = "lease_until";
pub(crate) const STOP_REQUESTED: &str = "stop_asked";
pub(crate) const OUTCOME: &str = "outcome";
pub(crate) const LOG_CHUNK_COUNT: &str = "log_chunks";
pub(crate) const LOG_TAIL: &str = "log_tail";
pub(crate) const STEP: &str = "step_no";
pub(crate) const DEFERRAL: &str = "deferral";
/// The outcome that a callback reported, as JSON.
pub(crate) const CALLBACK: &str = "callback";

/// The prefix of every Lambda worker's name.
pub const LAMBDA_WORKER_PREFIX: &str = "lambda:";
pub(crate) const LOST_WORKER_REASON: &str = "lost its worker, whose heartbeats stopped";

/// User code can write anything to an attempt's item, so decoding never returns an error: an invalid item decodes as a
/// failed attempt.
pub(crate) fn decode_attempt(item: &Item) -> Attempt {
    let get_u32 = |name| item.get_integer(name).and_then(|value| u32::try_from(value).ok()).unwrap_or(0);
    let tail = item.get_bytes(LOG_TAIL).and_then(|tail| inflate(tail).ok()).unwrap_or_default();
    let mut attempt = Attempt {
        key: AttemptKey(item.get_string(attr::PK).unwrap_or_default().into()),
        run: RunId(item.get_string(RUN_ID).unwrap_or_default().into()),
        number: get_u32(NUMBER),
        worker: item.get_string(WORKER).unwrap_or_default().into(),
        started_at: item.get_time(STARTED_AT),
        lease_until: item.get_time(LEASE_UNTIL),
        stop_requested: item.contains_key(STOP_REQUESTED),
        outcome: parse_outcome(item, OUTCOME).filter(|_| get_u32(attr::FORMAT) <= WORKER_ITEM_FORMAT),
        log: Log { chunk_count: get_u32(LOG_CHUNK_COUNT), tail },
        step: get_u32(STEP),
        deferral: item
            .get_bytes(DEFERRAL)
            .and_then(|bytes| serde_json::from_slice(&inflate(bytes).ok()?).ok()),
    };
    let is_validly_deferred =
        attempt.step > 0 && attempt.deferral.is_some() && !item.contains_key(LEASE_UNTIL);
    let is_active = !item.contains_key(OUTCOME) && (attempt.lease_until.is_some() || is_validly_deferred);
    if attempt.outcome.is_none() && !is_active {
        let reason = Some("left a result that cannot be read".into());
        attempt.outcome =
            Some(Outcome::new(AttemptStatus::Failed, attempt.started_at.unwrap_or_default(), reason));
    }
    // A callback can arrive while the script runs. Its outcome applies once the attempt is deferred or lost.
    let is_lost = attempt.outcome.as_ref().is_some_and(|outcome| outcome.status == AttemptStatus::Lost);
    if let Some(mut callback) = parse_outcome(item, CALLBACK).filter(|_| is_lost || attempt.is_deferred()) {
        let script_outputs = attempt.deferral.iter().flat_map(|deferral| deferral.outputs.clone());
        callback.outputs = script_outputs.chain(callback.outputs).collect();
        attempt.outcome = Some(callback);
    }
    // Details of the worker and the job are added here, because the scheduler writes a reason without reading them.
    if let Some(Outcome { reason: Some(reason), .. }) = &mut attempt.outcome {
        if reason == LOST_WORKER_REASON && attempt.worker.starts_with(LAMBDA_WORKER_PREFIX) {
            reason.push_str("; on Lambda the task may have run out of memory, so check the group's `memory`");
        }
        if let Some(job) = attempt.deferral.as_ref().and_then(Deferral::describe_unfinished_job) {
            reason.push_str(&format!("; {job} may still be running"));
        }
    }
    attempt
}

fn parse_outcome(item: &Item, name: &str) -> Option<Outcome> {
    serde_json::from_str(item.get_string(name)?).ok()
}
