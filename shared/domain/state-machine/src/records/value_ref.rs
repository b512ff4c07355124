//! References to immutable JSON values. A value over `MAX_INLINE_BYTES` is stored separately under its digest, so that
//! the run's item stays small.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use spyhop_primitives::Digest;
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueRef {
    Inline(Arc<Value>),
    Stored(Digest),
}

/// Values, by digest, that must be stored before the write that refers to them.
pub(crate) type PendingContent = BTreeMap<Digest, Arc<Value>>;

impl ValueRef {
    const MAX_INLINE_BYTES: usize = 300;

    pub(crate) fn new(value: Value, pending_content: &mut PendingContent) -> Self {
        let json = value.to_string();
        if json.len() <= Self::MAX_INLINE_BYTES {
            return Self::Inline(Arc::new(value));
        }
        let digest = Digest::of(json.as_bytes());
        pending_content.insert(digest.clone(), Arc::new(value));
        Self::Stored(digest)
    }

    /// `None` for an empty `map`.
    pub(crate) fn from_map(map: Map<String, Value>, pending_content: &mut PendingContent) -> Option<Self> {
        (!map.is_empty()).then(|| Self::new(map.into(), pending_content))
    }
}
