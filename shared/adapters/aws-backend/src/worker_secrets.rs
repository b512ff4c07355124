//! The secret store of workers, with caching and retries. By default Parameter Store allows an account 40 reads a
//! second.

use crate::{AwsSecrets, Settings};
use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use spyhop_aws_client::{Aws, retry_while_throttled};
use spyhop_ports::Secrets;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

const CACHE_TTL: Duration = Duration::from_secs(10);

struct CachedSecret {
    value: String,
    /// On the wall clock, because the monotonic clock may stop while Lambda is frozen.
    read_at: SystemTime,
}

/// Caches each value for [`CACHE_TTL`], and retries throttled reads until the attempt is cancelled.
pub struct WorkerSecrets {
    store: AwsSecrets,
    /// Keyed by scope and name.
    cache: Mutex<BTreeMap<(String, String), CachedSecret>>,
}

impl WorkerSecrets {
    pub fn new(aws: &Aws, settings: &Settings) -> Self {
        Self { store: AwsSecrets::new(aws, settings), cache: Mutex::default() }
    }
}

#[async_trait]
impl Secrets for WorkerSecrets {
    async fn get(&self, scope: &str, name: &str) -> Result<Option<String>> {
        let key = (scope.to_owned(), name.to_owned());
        self.cache.lock().retain(|_, cached| cached.read_at.elapsed().is_ok_and(|age| age < CACHE_TTL));
        if let Some(cached) = self.cache.lock().get(&key) {
            return Ok(Some(cached.value.clone()));
        }
        let value = retry_while_throttled(&[], || self.store.get(scope, name)).await?;
        let cached = value.clone().map(|value| (key, CachedSecret { value, read_at: SystemTime::now() }));
        self.cache.lock().extend(cached);
        Ok(value)
    }

    async fn set(&self, scope: &str, name: &str, value: &str) -> Result<()> {
        self.store.set(scope, name, value).await
    }

    async fn delete(&self, scope: &str, name: &str) -> Result<bool> {
        self.store.delete(scope, name).await
    }

    async fn list(&self) -> Result<Vec<(String, String)>> {
        self.store.list().await
    }
}
