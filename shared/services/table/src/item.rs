//! The attributes of table items, and their encoding.

use crate::{Attributes, Item, Value};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spyhop_primitives::{AttemptKey, ITEM_FORMAT, Time};
use spyhop_worker_protocol::Attempt;
use std::{
    cell::RefCell,
    fmt,
    io::{Read, Write},
};

/// Attribute names.
pub mod attr {
    pub const PK: &str = "pk";
    pub const SK: &str = "sk";
    /// The version of the format in which the item was written.
    pub const FORMAT: &str = "fmt";
    /// Incremented by every write to a document.
    pub const REVISION: &str = "rev";
    /// A prefix of the last writer's nonce, by which a writer whose response was lost recognizes its own write.
    pub const WRITER: &str = "writer";
    /// Deflated JSON.
    pub const BODY: &str = "body";
    /// Names the function that the stream should wake.
    pub const STREAM_TARGET: &str = "hint";
    /// The handler that reconciles the item at its deadline, `WAKE_AT`.
    pub const WAKE_FOR: &str = "wake_for";
    pub const WAKE_AT: &str = "wake_at";
    /// With `LIST_SK`, the item's key in the `list` index.
    pub const LIST_PK: &str = "list_pk";
    pub const LIST_SK: &str = "list_sk";
    /// When the table may delete the item, in seconds since the Unix epoch.
    pub const EXPIRES: &str = "expires";
    /// Set without decoding the body, and removed by the document's next put. It marks a run whose permits were
    /// revoked, or content that the embedded host's garbage collection found unused.
    pub const FLAGGED: &str = "flagged";
    /// Marks a document whose handler failed. Updates keep it, and the document's next put removes it.
    pub const FAILING: &str = "failing";
    /// A counter's value.
    pub const COUNT: &str = "tally";
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub pk: String,
    pub sk: String,
}

impl Key {
    pub fn new(pk: impl Into<String>, sk: impl Into<String>) -> Self {
        Self { pk: pk.into(), sk: sk.into() }
    }

    pub fn from_item(item: &Item) -> Option<Self> {
        Some(Self::new(item.get_string(attr::PK)?, item.get_string(attr::SK)?))
    }

    pub fn to_item(&self) -> Item {
        Item::from([(attr::PK.into(), self.pk.as_str().into()), (attr::SK.into(), self.sk.as_str().into())])
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.pk, self.sk)
    }
}

/// The function that processes an item's deadlines and wake-ups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handler {
    Scheduler,
    Trigger,
}

impl Handler {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Scheduler => "scheduler",
            Self::Trigger => "trigger",
        }
    }

    fn from_attribute(item: &Item, name: &str) -> Option<Self> {
        [Self::Scheduler, Self::Trigger]
            .into_iter()
            .find(|handler| Some(handler.as_str()) == item.get_string(name))
    }
}

/// A wake-up. Delivery is best-effort: deadlines guarantee progress if it is lost.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The handler should reconcile the document at this key.
    Document(Handler, Key),
    /// An attempt has ended or been deferred. Including the attempt saves a read.
    Attempt(Box<Attempt>),
}

impl Change {
    /// Decodes a stream record's new image. Returns `None` for an image that should wake no handler.
    pub fn from_image(image: &Item) -> Result<Option<Self>, DecodeError> {
        let Some(handler) = Handler::from_attribute(image, attr::STREAM_TARGET) else { return Ok(None) };
        let key = Key::from_item(image).ok_or_else(|| DecodeError::from_item(image, "it has no key"))?;
        if !key.pk.starts_with(AttemptKey::PREFIX) {
            return Ok(Some(Self::Document(handler, key)));
        }
        let attempt = crate::attempt_item::decode_attempt(image);
        Ok((attempt.outcome.is_some() || attempt.is_deferred()).then(|| Self::Attempt(Box::new(attempt))))
    }

    pub fn get_handler(&self) -> Handler {
        match self {
            Self::Document(handler, _) => *handler,
            Self::Attempt(_) => Handler::Scheduler,
        }
    }
}

/// An item cannot be decoded. Retrying does not help.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the stored item `{key}` cannot be read: {cause}")]
pub struct DecodeError {
    pub key: Key,
    pub cause: String,
    /// The item's revision, if it is corrupt and may be overwritten. `None` for an item in a newer format, which must
    /// be kept.
    pub corrupt_revision: Option<u64>,
}

impl DecodeError {
    pub fn new(key: Key, cause: impl fmt::Display) -> Self {
        Self { key, cause: cause.to_string(), corrupt_revision: None }
    }

    fn from_item(item: &Item, cause: impl fmt::Display) -> Self {
        let is_newer_format = item.get_integer(attr::FORMAT) > Some(ITEM_FORMAT.into());
        let corrupt_revision =
            item.get_integer(attr::REVISION).filter(|_| !is_newer_format).map(i64::unsigned_abs);
        Self {
            corrupt_revision,
            ..Self::new(Key::from_item(item).unwrap_or_else(|| Key::new("?", "?")), cause)
        }
    }
}

/// The attributes of a document's item other than its key and body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ItemMetadata {
    /// The item's handler and deadline, in the sparse index that the sweep reads.
    pub wake: Option<(Handler, Time)>,
    /// If set, the stream wakes this handler immediately.
    pub stream_target: Option<Handler>,
    /// Its partition key and sort key in the `list` index.
    pub list_key: Option<(String, String)>,
    pub expires: Option<Time>,
}

/// A decoded item, with the revision on which a write can be made conditional.
#[derive(Clone, Debug, PartialEq)]
pub struct Document<T> {
    pub key: Key,
    pub revision: u64,
    pub wake_at: Option<Time>,
    /// Whether the item has the attribute [`attr::FLAGGED`].
    pub revoked: bool,
    pub value: T,
}

impl<T: DeserializeOwned> Document<T> {
    pub fn decode(item: &Item) -> Result<Self, DecodeError> {
        let decode_error = |cause: &dyn fmt::Display| DecodeError::from_item(item, cause);
        let format =
            item.get_integer(attr::FORMAT).ok_or_else(|| decode_error(&"it has no format version"))?;
        if format > i64::from(ITEM_FORMAT) {
            return Err(decode_error(&format!(
                "it has format {format} and this spyhop knows {ITEM_FORMAT}; upgrade spyhop"
            )));
        }
        let body = item.get_bytes(attr::BODY).ok_or_else(|| decode_error(&"it has no body"))?;
        Ok(Self {
            key: Key::from_item(item).ok_or_else(|| decode_error(&"it has no key"))?,
            revision: item.get_integer(attr::REVISION).unwrap_or(0).unsigned_abs(),
            wake_at: get_wake_time(item),
            revoked: item.contains_key(attr::FLAGGED),
            value: serde_json::from_slice(&inflate(body).map_err(|e| decode_error(&e))?)
                .map_err(|e| decode_error(&e))?,
        })
    }
}

pub fn get_wake_time(item: &Item) -> Option<Time> {
    item.get_time(attr::WAKE_AT)
}

pub(crate) fn encode(key: &Key, revision: u64, value: &impl Serialize, metadata: &ItemMetadata) -> Item {
    let json = serde_json::to_vec(value).expect("stored types have only string map keys");
    let mut item = key.to_item();
    let mut set = |name: &str, value: Value| item.insert(name.into(), value);
    set(attr::FORMAT, Value::Integer(ITEM_FORMAT.into()));
    set(attr::REVISION, revision.cast_signed().into());
    set(attr::BODY, Value::Bytes(deflate(&json)));
    if let Some((handler, at)) = metadata.wake {
        set(attr::WAKE_FOR, handler.as_str().into());
        set(attr::WAKE_AT, at.into());
    }
    if let Some(handler) = metadata.stream_target {
        set(attr::STREAM_TARGET, handler.as_str().into());
    }
    if let Some((partition, sort_key)) = &metadata.list_key {
        set(attr::LIST_PK, partition.as_str().into());
        set(attr::LIST_SK, sort_key.as_str().into());
    }
    if let Some(at) = metadata.expires {
        set(attr::EXPIRES, at.timestamp().into());
    }
    item
}

pub(crate) fn deflate(content: &[u8]) -> Vec<u8> {
    // The encoder is reused, because initializing one costs more than compressing a run.
    thread_local! {
        static ENCODER: RefCell<DeflateEncoder<Vec<u8>>> =
            RefCell::new(DeflateEncoder::new(Vec::new(), Compression::new(4)));
    }
    ENCODER
        .with_borrow_mut(|encoder| encoder.write_all(content).and_then(|()| encoder.reset(Vec::new())))
        .expect("writing to memory succeeds")
}

pub fn inflate(content: &[u8]) -> std::io::Result<Vec<u8>> {
    const MAX_INFLATED_BYTES: u64 = 32 << 20;
    let mut inflated = Vec::new();
    DeflateDecoder::new(content).take(MAX_INFLATED_BYTES).read_to_end(&mut inflated)?;
    Ok(inflated)
}
