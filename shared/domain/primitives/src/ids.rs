//! The identifiers of runs, backfills, content, attempts and task instances.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::fmt;

/// Declares a newtype of `String` that is serialized and displayed as that string.
macro_rules! string_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

string_id! {
    /// Identifies a run. It is derived from what caused the run, so a repeated cause gives the same id.
    RunId
}
string_id! {
    BackfillId
}
string_id! {
    /// The SHA-256 of immutable content, in hexadecimal.
    Digest
}
string_id! {
    /// An attempt's partition key: `attempt#GROUP#HASH`. The hash is keyed with a secret of the run.
    AttemptKey
}

/// Hashes `parts` to 16 characters (80 bits) of Crockford's base 32, which has no letter that looks like a digit.
fn derive_id(parts: &[&str]) -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize()[..16].iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
}

impl RunId {
    pub fn derive(parts: &[&str]) -> Self {
        Self(derive_id(parts))
    }
}

impl BackfillId {
    pub fn derive(parts: &[&str]) -> Self {
        Self(format!("bf-{}", &derive_id(parts)[..10]))
    }
}

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(content)))
    }
}

impl AttemptKey {
    pub const PREFIX: &str = "attempt#";

    pub fn new(group: &str, hash: &str) -> Self {
        Self(format!("{}{group}#{hash}", Self::PREFIX))
    }

    /// Returns the worker group and the hash. Both are empty if the key is malformed.
    pub fn to_parts(&self) -> (&str, &str) {
        self.0.strip_prefix(Self::PREFIX).and_then(|rest| rest.split_once('#')).unwrap_or_default()
    }

    /// The key of the blob that holds chunk `index` (from 0) of this attempt's log.
    pub fn build_log_chunk_key(&self, index: u32) -> String {
        let (group, hash) = self.to_parts();
        format!("logs/{group}/{hash}/{index:06}")
    }
}

/// A task, or one copy of a `for_each` task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskInstance {
    pub task: String,
    /// The index of the copy, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<u32>,
}

impl TaskInstance {
    /// Parses `load` or `load[3]`.
    pub fn parse(text: &str) -> Self {
        let copy = text.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        match copy.and_then(|(task, item)| Some((task, item.parse().ok()?))) {
            Some((task, item)) => Self { task: task.into(), item: Some(item) },
            None => Self { task: text.into(), item: None },
        }
    }
}

impl fmt::Display for TaskInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item {
            Some(item) => write!(f, "{}[{item}]", self.task),
            None => f.write_str(&self.task),
        }
    }
}
