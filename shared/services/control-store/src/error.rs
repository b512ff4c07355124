//! The error type of the store's operations.

use spyhop_state_machine::RequestError;
use spyhop_table::DecodeError;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The request is invalid, or the stored state does not allow it. The message is user-facing.
    #[error(transparent)]
    Rejected(#[from] RequestError),
    /// A stored value is corrupt, missing or in a newer format. Retrying does not help.
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
    /// Every try of a conditional write conflicted with another writer.
    #[error("every try conflicted with a concurrent write to the same item; try again")]
    Contended,
    /// A request to the table or to a port failed. Retrying may help.
    #[error(transparent)]
    Backend(#[from] anyhow::Error),
}

impl StoreError {
    /// Returns the item's revision if it is corrupt and may be overwritten. `None` for an item in a newer format.
    pub(crate) fn get_corrupt_revision(&self) -> Option<u64> {
        if let Self::Undecodable(error) = self { error.corrupt_revision } else { None }
    }
}
