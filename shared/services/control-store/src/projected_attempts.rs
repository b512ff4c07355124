//! Reads many attempts, and keeps only part of their outputs.

use crate::{Result, Store};
use spyhop_primitives::AttemptKey;
use spyhop_state_machine::Projection;
use spyhop_worker_protocol::{Attempt, Log};
use std::{collections::BTreeMap, sync::Arc};

/// The total size of projected attempts at which one `load_projected_attempts` call stops reading. The state machine
/// then requests the remaining attempts if it still needs them.
const MAX_ROUND_BYTES: usize = 8 << 20;
/// The target size of a batch before projection, estimated from the largest attempt so far.
const BATCH_BYTES: usize = 2 << 20;
/// With `MAX_BATCH_SIZE`, the bounds on the number of attempts in one `get_attempts` call.
const MIN_BATCH_SIZE: usize = 25;
const MAX_BATCH_SIZE: usize = 800;

type ProjectedKey = (Arc<Projection>, AttemptKey);

/// Returns the approximate memory use of `attempt` in bytes, counting 400 for all but its log and outputs.
pub(crate) fn estimate_size(attempt: &Attempt) -> usize {
    let outputs = attempt.outcome.iter().flat_map(|outcome| &outcome.outputs);
    400 + attempt.log.tail.len() + outputs.map(|(name, value)| name.len() + value.len()).sum::<usize>()
}

impl Store {
    /// Loads `requests` in order, up to `MAX_ROUND_BYTES` but at least one.
    pub(crate) async fn load_projected_attempts(
        &self,
        requests: Vec<ProjectedKey>,
    ) -> Result<BTreeMap<ProjectedKey, Option<Arc<Attempt>>>> {
        let (mut loaded, mut kept_bytes) = (BTreeMap::new(), 0);
        for group in requests.chunk_by(|(left, _), (right, _)| left == right) {
            let (projection, _) = &group[0];
            let build_cache_key = |key: &AttemptKey| format!("{key} {projection:?}");
            let mut uncached_keys = Vec::new();
            for (_, key) in group {
                match self.cache.get::<Attempt>(&build_cache_key(key)) {
                    Some(attempt) => drop(loaded.insert((projection.clone(), key.clone()), Some(attempt))),
                    None => uncached_keys.push(key.clone()),
                }
            }
            let (mut batch_size, mut max_attempt_bytes) = (MIN_BATCH_SIZE, 1);
            while !uncached_keys.is_empty() && kept_bytes < MAX_ROUND_BYTES {
                let batch = Vec::from_iter(uncached_keys.drain(..batch_size.min(uncached_keys.len())));
                loaded.extend(batch.iter().map(|key| ((projection.clone(), key.clone()), None)));
                let mut attempts = self.table.get_attempts(&batch).await?;
                // The table's order is unspecified, and the cache's evictions depend on the order of insertion.
                attempts.sort_by(|left, right| left.key.cmp(&right.key));
                for mut attempt in attempts {
                    max_attempt_bytes = max_attempt_bytes.max(estimate_size(&attempt));
                    attempt.log = Log::default();
                    if let Some(outcome) = &mut attempt.outcome {
                        outcome.outputs = projection.apply(&outcome.outputs);
                    }
                    let (size_bytes, attempt) = (estimate_size(&attempt), Arc::new(attempt));
                    kept_bytes += size_bytes;
                    if attempt.outcome.is_some() {
                        self.cache.insert(&build_cache_key(&attempt.key), attempt.clone(), size_bytes);
                    }
                    loaded.insert((projection.clone(), attempt.key.clone()), Some(attempt));
                }
                batch_size = (BATCH_BYTES / max_attempt_bytes).clamp(MIN_BATCH_SIZE, MAX_BATCH_SIZE);
            }
        }
        Ok(loaded)
    }
}
