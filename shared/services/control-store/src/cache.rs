//! An in-process cache of immutable data, bounded by size.

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::{any::Any, sync::Arc};

const CAPACITY_BYTES: u64 = 16 << 20;

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    size_bytes: usize,
}

struct SizeWeighter;

impl Weighter<String, Entry> for SizeWeighter {
    /// Capped, because the cache rejects an entry near its capacity, and such a value is the slowest to load.
    fn weight(&self, _: &String, entry: &Entry) -> u64 {
        (entry.size_bytes as u64).clamp(1, CAPACITY_BYTES / 2)
    }
}

/// It has one shard and an unseeded hasher, so that evictions are deterministic in the simulation.
pub(crate) struct Cache(Mutex<unsync::Cache<String, Entry, SizeWeighter, BuildHasherDefault<DefaultHasher>>>);

impl Cache {
    pub fn new() -> Self {
        let hasher = BuildHasherDefault::new();
        Self(Mutex::new(unsync::Cache::with(CAPACITY_BYTES, SizeWeighter, hasher, Default::default())))
    }

    pub fn get<T: Any + Send + Sync>(&self, key: &str) -> Option<Arc<T>> {
        self.0.lock().get(key)?.value.clone().downcast().ok()
    }

    pub fn insert(&self, key: &str, value: Arc<dyn Any + Send + Sync>, size_bytes: usize) {
        self.0.lock().insert(key.into(), Entry { value, size_bytes });
    }
}
