//! Loads and unpacks the bundle of a version's `files`. Bundles are cached in memory, where no task can modify them.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use spyhop_ports::Blobs;
use spyhop_primitives::Digest;
use spyhop_worker_protocol::Message;
use std::{path::Path, sync::Arc};

/// The capacity of the bundle cache.
const MAX_CACHE_BYTES: u64 = 32 << 20;
/// The number of bundles that the cache is sized for. It is low enough that the cache has one shard, so that one bundle
/// can use the whole capacity.
const ESTIMATED_BUNDLE_COUNT: usize = 16;

#[derive(Clone)]
struct BundleWeighter;

impl Weighter<Digest, Bytes> for BundleWeighter {
    /// Capped below the weight that the cache rejects, so that the newest bundle is kept whatever its size.
    fn weight(&self, _digest: &Digest, bundle: &Bytes) -> u64 {
        (bundle.len() as u64).min(MAX_CACHE_BYTES * 95 / 100)
    }
}

pub struct BundleCache {
    blobs: Arc<dyn Blobs>,
    cache: Cache<Digest, Bytes, BundleWeighter>,
}

impl BundleCache {
    pub fn new(blobs: Arc<dyn Blobs>) -> Self {
        Self { blobs, cache: Cache::with_weighter(ESTIMATED_BUNDLE_COUNT, MAX_CACHE_BYTES, BundleWeighter) }
    }

    pub async fn get(&self, group: &str, digest: &Digest) -> Result<Bytes> {
        if let Some(bundle) = self.cache.get(digest) {
            return Ok(bundle);
        }
        let key = Message::build_files_key(group, digest);
        let bundle = self.blobs.get(&key).await?;
        let bundle = bundle.with_context(|| format!("`{key}` is missing; apply the workflow again"))?;
        ensure!(Digest::of(&bundle) == *digest, "`{key}` is corrupt; apply the workflow again");
        self.cache.insert(digest.clone(), bundle.clone());
        Ok(bundle)
    }
}

pub fn unpack_bundle(bundle: &[u8], destination: &Path) -> std::io::Result<()> {
    let mut archive = tar::Archive::new(flate2::bufread::GzDecoder::new(bundle));
    // Bundles store no real modification times, and `zip` rejects files dated before 1980.
    archive.set_preserve_mtime(false);
    archive.unpack(destination)
}
