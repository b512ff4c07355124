//! Parameter overrides: the values of `apply --params`, which are stored in each `WorkflowRecord`.

use crate::ApiService;
use anyhow::Result;
use serde_json::Value;
use spyhop_control_store::StoreError;
use spyhop_state_machine::workflow_record::WorkflowRecord;
use spyhop_workflow_model::Version;
use spyhop_workflow_parser::Overrides;
use std::sync::Arc;

impl ApiService {
    /// Returns `record.overrides`. If that is `None`, infers them from where the current version differs from its
    /// file's defaults.
    pub(crate) async fn get_stored_overrides(&self, record: &WorkflowRecord) -> Result<Overrides> {
        if let Some(overrides) = &record.overrides {
            return Ok(overrides.clone());
        }
        // Versions are numbered from 1, so this record has none yet.
        if record.version_number == 0 {
            return Ok(Overrides::new());
        }
        Ok(self.get_decodable_version(record).await?.as_deref().map(infer_overrides).unwrap_or_default())
    }

    /// Returns the current version of `record`, or `None` if it is corrupt: `apply` must be able to replace it.
    pub(crate) async fn get_decodable_version(
        &self,
        record: &WorkflowRecord,
    ) -> Result<Option<Arc<Version>>> {
        match self.store.get_version(&record.current_version).await {
            Err(StoreError::Undecodable(_)) => Ok(None),
            result => Ok(Some(result?)),
        }
    }
}

/// Returns the parameters whose value in `version` is not the default in its source.
pub fn infer_overrides(version: &Version) -> Overrides {
    let defaults = spyhop_workflow_parser::read_defaults(&version.source);
    select_params(version, |name, value| defaults.get(name).is_some_and(|default| default != value))
}

pub fn select_params(version: &Version, predicate: impl Fn(&str, &Value) -> bool) -> Overrides {
    let selected = version.workflow.params.iter().filter(|(name, value)| predicate(name, value));
    selected.map(|(name, value)| (name.clone(), value.clone())).collect()
}
