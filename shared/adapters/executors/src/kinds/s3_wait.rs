//! One poll of the `s3` conditions of a `wait_for` task.

use crate::task::{NotReady, Task};
use anyhow::{Context, Error, Result, anyhow, bail};
use regex::Regex;
use spyhop_aws_client::Aws;
use spyhop_aws_client::s3::{Bucket, S3Error};
use spyhop_task_kinds::s3_wait::{Fields, MATCHES_OUTPUT, S3Url, URL_SCHEME, build_outputs};
use std::collections::{BTreeMap, BTreeSet};

/// The maximum number of pages that one poll lists for one URL. A page has up to 1,000 keys.
const MAX_PAGES: usize = 100;

pub async fn run(task: &Task<'_>) -> Result<()> {
    let Fields { condition } = task.parse_fields()?;
    let aws = task.resources.aws.get_or_try_init(Aws::load).await.context("could not poll S3")?;
    // Every URL is polled, so that `matches` is complete and a denial is reported even if another part of an `any`
    // holds.
    let mut matches_by_url = BTreeMap::new();
    for url in BTreeSet::from_iter(condition.list_urls()) {
        let location = S3Url::parse(url).map_err(|error| anyhow!("waits for `{url}`, which {error}"))?;
        let keys = match find_keys(aws, &location).await {
            Ok(keys) => keys,
            Err(S3Error::Transient(cause)) => {
                task.log.write_note(format!("Could not check `{url}`, and will poll again: {cause:#}"));
                bail!(NotReady);
            }
            Err(S3Error::AccessDenied) => return Err(build_denial_error(url, &location, aws.partition())),
            Err(S3Error::NoSuchBucket) => {
                bail!("waits for `{url}`, but the bucket `{}` does not exist", location.bucket)
            }
            Err(S3Error::Other(cause)) => return Err(cause.context(format!("could not check `{url}`"))),
        };
        let to_url = |key| format!("{URL_SCHEME}{}/{key}", location.bucket);
        matches_by_url.insert(url, Vec::from_iter(keys.into_iter().map(to_url)));
    }
    let counts = matches_by_url.iter().map(|(url, matches)| format!("{} at `{url}`", matches.len()));
    task.log.write_note(format!("Objects: {}", Vec::from_iter(counts).join(", ")));
    if !condition.evaluate(&|url| !matches_by_url[url].is_empty()) {
        bail!(NotReady);
    }
    let matches: BTreeSet<String> = matches_by_url.into_values().flatten().collect();
    set_outputs(task, &Vec::from_iter(matches));
    Ok(())
}

/// If `urls` exceed the limit on outputs, `matches` stays undefined, so that only a task that reads it fails.
fn set_outputs(task: &Task<'_>, urls: &[String]) {
    let mut outputs = task.outputs.lock();
    outputs.values = build_outputs(urls);
    let matches = outputs.values.remove(MATCHES_OUTPUT).expect("`build_outputs` sets it");
    if outputs.has_capacity(MATCHES_OUTPUT, &matches) {
        outputs.values.insert(MATCHES_OUTPUT.into(), matches);
    } else {
        let url_count = urls.len();
        task.log.write_note(format!(
            "There is no output `{MATCHES_OUTPUT}`: its {url_count} URLs are over 64 KiB."
        ));
    }
}

async fn find_keys(aws: &Aws, location: &S3Url<'_>) -> Result<Vec<String>, S3Error> {
    let (mut bucket, key) = (Bucket::new(aws, location.bucket), location.key);
    let Some(wildcard_offset) = key.find('*') else {
        return Ok(Vec::from_iter(bucket.has_object(key).await?.then(|| key.to_owned())));
    };
    let (prefix, suffix) = key.split_at(wildcard_offset);
    let is_recursive = suffix.contains('/') || suffix.contains("**");
    let pattern = compile_pattern(key).map_err(|error| S3Error::Other(error.into()))?;
    let (mut keys, mut continuation_token) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let page = bucket.list_keys(prefix, is_recursive, continuation_token.as_deref()).await?;
        // A key that ends in `/` is a directory marker, which consoles and Hadoop create before any data.
        keys.extend(page.keys.into_iter().filter(|key| !key.ends_with('/') && pattern.is_match(key)));
        continuation_token = page.continuation_token;
        if continuation_token.is_none() {
            return Ok(keys);
        }
    }
    Err(S3Error::Other(anyhow!(
        "the listing of the prefix `{prefix}` exceeds the limit of {MAX_PAGES} pages of 1,000 keys; put more of the \
         key before the first `*`"
    )))
}

/// In `key_pattern`, `*` matches any text without `/`, and `**` any text. `/**/` also matches a single `/`.
fn compile_pattern(key_pattern: &str) -> Result<Regex, regex::Error> {
    let (mut source, mut rest) = (String::from("(?s)^"), key_pattern);
    while let Some((literal, after)) = rest.split_once('*') {
        let is_segment_start = literal.ends_with('/') || (literal.is_empty() && rest == key_pattern);
        let (wildcard, remainder) = match (after.strip_prefix("*/"), after.strip_prefix('*')) {
            (Some(remainder), _) if is_segment_start => ("(?:.*/)?", remainder),
            (_, Some(remainder)) => (".*", remainder),
            _ => ("[^/]*", after),
        };
        source.extend([&regex::escape(literal), wildcard]);
        rest = remainder;
    }
    Regex::new(&format!("{source}{}$", regex::escape(rest)))
}

fn build_denial_error(url: &str, S3Url { bucket, key }: &S3Url, partition: &str) -> Error {
    let bucket_arn = format!("arn:{partition}:s3:::{bucket}");
    let get_object =
        if key.contains('*') { String::new() } else { format!("s3:GetObject on {bucket_arn}/{key} and ") };
    anyhow!("was denied access to `{url}`; it needs {get_object}s3:ListBucket on {bucket_arn}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_double_wildcard_matches_a_slash() {
        for (pattern, key, expected) in [
            ("in/*.csv", "in/a.csv", true),
            ("in/*.csv", "in/eu/a.csv", false),
            ("in/*.csv", "in/a.csv.tmp", false),
            ("in/*.csv", "in/a_csv", false),
            ("in/*/_SUCCESS", "in/eu/_SUCCESS", true),
            ("in/**.csv", "in/eu/1/a.csv", true),
            ("in/**/a.csv", "in/a.csv", true),
            ("in/**/a.csv", "in/eu/1/a.csv", true),
            ("in/**/a.csv", "in/data.csv", false),
            ("**/a.csv", "a.csv", true),
            ("in**/a.csv", "ina.csv", false),
            ("[a]?(b)+/*", "[a]?(b)+/日\n本", true),
        ] {
            assert_eq!(compile_pattern(pattern).unwrap().is_match(key), expected, "{pattern} {key}");
        }
    }
}
