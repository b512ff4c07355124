//! Extends the expiry of the items and blobs that active runs refer to.

use crate::{Result, Store, keys};
use futures::{StreamExt, TryStreamExt, stream};
use spyhop_state_machine::{Run, retention::list_references};
use spyhop_table::{ItemMetadata, Precondition};

/// The maximum number of attempts whose expiry is extended concurrently.
const UPDATE_CONCURRENCY: usize = 32;

impl Store {
    /// Extends the expiry of a run's attempts, values and ended children to at least the full retention from now.
    pub async fn extend_retention(&self, run: &Run) -> Result<()> {
        let (now, mut pending) = (self.now(), vec![run.clone()]);
        while let Some(run) = pending.pop() {
            let references = list_references(&self.get_version(&run.version).await?.workflow, &run);
            let extend = |key| async move { self.table.extend_attempt_expiry(&key, now).await };
            let updates = stream::iter(references.attempts).map(extend);
            updates.buffer_unordered(UPDATE_CONCURRENCY).try_collect::<()>().await?;
            for digest in &references.values {
                // Storing a value again renews its item and its blob.
                self.put_run_values(self.get_content(digest).await?.iter()).await?;
            }
            // An active child run extends its own references.
            let children = self.get_runs(&references.children).await?.into_values().flatten();
            for child in children.filter(|child| child.state().is_terminal()) {
                for key in [keys::build_run_key(child.id()), keys::build_summary_key(&child.summary)] {
                    self.table.extend_expiry(&key, self.compute_expiry(now)).await?;
                }
                // This renews its blob, if it has one.
                self.encode_run(&child, &ItemMetadata::default(), Precondition::None).await?;
                pending.push(child);
            }
        }
        Ok(())
    }

    /// Calls `extend_retention` for each active run older than a third of the retention. A host may have been down when
    /// those runs' deadlines for the extension passed.
    pub async fn extend_retention_of_active_runs(&self) -> Result<()> {
        for run in self.load_active_runs().await? {
            if run.summary.created_at + self.table.retention() / 3 <= self.now() {
                self.extend_retention(&run).await?;
            }
        }
        Ok(())
    }
}
