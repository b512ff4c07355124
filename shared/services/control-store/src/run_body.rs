//! Encodes and decodes runs. A run that is too large for its item is stored in a blob, so that no decision or command
//! fails on the item size limit.

use crate::{Result, Store, StoredRun, content::build_inline_write, keys};
use serde::{Deserialize, Serialize};
use spyhop_primitives::Digest;
use spyhop_state_machine::Run;
use spyhop_table::{DecodeError, Document, Item, ItemMetadata, Precondition, Write, attr};

/// The body of a run that is stored in a blob.
#[derive(Serialize, Deserialize)]
struct BlobReference {
    blob: Digest,
    /// The versions that the run uses, so that the embedded host's garbage collection keeps them.
    versions: Vec<Digest>,
}

impl Store {
    /// Returns the write of the run's item. If the run needs a blob, stores that first.
    pub(crate) async fn encode_run(
        &self,
        run: &Run,
        metadata: &ItemMetadata,
        precondition: Precondition,
    ) -> Result<Write> {
        let key = keys::build_run_key(run.id());
        let json = serde_json::value::to_raw_value(run).map_err(anyhow::Error::from)?;
        if let Some(write) = build_inline_write(&json, || Write::put(&key, &json, metadata, precondition)) {
            return Ok(write);
        }
        let blob = Digest::of(json.get().as_bytes());
        let body = String::from(Box::<str>::from(json));
        self.blobs.put(&keys::build_expiring_blob_key(&blob), body.into()).await?;
        let versions = run.lineage.pinned_versions.values().chain([&run.version]).cloned().collect();
        Ok(Write::put(&key, &BlobReference { blob, versions }, metadata, precondition))
    }

    /// Returns `None` for an ended run whose blob has expired before its item.
    pub(crate) async fn decode_run(&self, item: &Item) -> Result<Option<StoredRun>> {
        let error = match StoredRun::decode(item) {
            Ok(stored) => return Ok(Some(stored)),
            Err(error) => error,
        };
        let Document { key, revision, wake_at, revoked, value: BlobReference { blob, .. } } =
            Document::decode(item).map_err(|_| error)?;
        let value = match self.blobs.get(&keys::build_expiring_blob_key(&blob)).await? {
            Some(json) => serde_json::from_slice(&json).map_err(|error| error.to_string()),
            None if item.contains_key(attr::EXPIRES) => return Ok(None),
            None => Err(format!("its blob {blob} is missing")),
        };
        let value = value.map_err(|cause| DecodeError::new(key.clone(), cause))?;
        Ok(Some(Document { key, revision, wake_at, revoked, value }))
    }
}
