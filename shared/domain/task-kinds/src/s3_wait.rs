//! The job that polls the `s3` parts of a `wait_for`. A workflow file cannot name this kind: the scheduler builds it
//! for each poll.

use crate::{Job, TaskKind, ValidationError};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use std::{collections::BTreeMap, time::Duration};

pub const URL_SCHEME: &str = "s3://";
/// The output that holds the matching objects' URLs, as a JSON list.
pub const MATCHES_OUTPUT: &str = "matches";
const MAX_KEY_BYTES: usize = 1024;

#[derive(Deserialize)]
pub struct Fields {
    pub condition: S3Condition,
}

/// A `wait_for` condition whose other parts have been replaced by `Constant`s of their current results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum S3Condition {
    All(Vec<Self>),
    Any(Vec<Self>),
    /// An `s3://BUCKET/KEY` URL, in which `*` is a wildcard. It holds if an object matches.
    Object(String),
    Constant(bool),
}

impl S3Condition {
    /// Evaluates it, with `exists` telling whether an object matches each URL.
    pub fn evaluate(&self, exists: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.evaluate(exists)),
            Self::Any(parts) => parts.iter().any(|part| part.evaluate(exists)),
            Self::Object(url) => exists(url),
            Self::Constant(value) => *value,
        }
    }

    pub fn list_urls(&self) -> Vec<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::list_urls).collect(),
            Self::Object(url) => vec![url],
            Self::Constant(_) => Vec::new(),
        }
    }

    pub fn to_job(&self, poll: Duration) -> Job {
        let literal = Map::from_iter([("condition".into(), json!(self))]);
        Job { kind: TaskKind::S3Wait, literal, poll: Some(poll), ..Job::default() }
    }
}

/// Builds the outputs of a `wait_for` task from the `urls` of the objects that matched.
pub fn build_outputs(urls: &[String]) -> BTreeMap<String, String> {
    [(MATCHES_OUTPUT.into(), json!(urls).to_string()), ("count".into(), urls.len().to_string())].into()
}

/// The parts of an `s3://BUCKET/KEY` URL. Neither is percent-encoded.
pub struct S3Url<'a> {
    pub bucket: &'a str,
    /// May contain the wildcards `*` and `**`.
    pub key: &'a str,
}

impl<'a> S3Url<'a> {
    /// The error's `cause` is a clause that can follow the URL.
    pub fn parse(url: &'a str) -> Result<Self, ValidationError> {
        let reject = |cause: &str, remedy: &str| Err(ValidationError::new(cause.into()).with_remedy(remedy));
        let Some(path) = url.strip_prefix(URL_SCHEME) else {
            return reject("does not start with `s3://`", "write it like `s3://BUCKET/KEY`");
        };
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        let is_valid_bucket = (3..=255).contains(&bucket.len())
            && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if !is_valid_bucket {
            let remedy = "a bucket name has at least 3 letters, digits, `.` or `-`, and no wildcard";
            return reject("has an invalid bucket name", remedy);
        }
        if key.is_empty() || key.ends_with('/') {
            let remedy =
                "end it with a key, with `/*` for the objects directly under it, or with `/**` for all";
            return reject("is a prefix, which matches no object", remedy);
        }
        if key.ends_with(['\n', '\r']) {
            return reject("ends with a line break", "write it on one line, without `|` or `>`");
        }
        if key.len() > MAX_KEY_BYTES {
            return reject(&format!("has a key of more than {MAX_KEY_BYTES} bytes"), "S3 has no longer keys");
        }
        Ok(Self { bucket, key })
    }
}
