//! Converts the outputs of `start` to the job's record, and to the variables of `check` and `cancel`.

use crate::{environment::Environment, outputs::OutputCollector};
use anyhow::{Error, anyhow};
use spyhop_worker_protocol::{ExternalJob, Outputs};
use std::collections::BTreeSet;
use url::Url;

/// The maximum total size of the names and values in a job's handle, which holds the outputs of `start`. Every poll
/// rewrites the handle, and it shares the attempt's item with the task's outputs.
const MAX_HANDLE_BYTES: usize = 8 * 1024;
/// The length to which `ExternalJob::id` is truncated. The handle keeps the whole output `id`.
const MAX_ID_CHARS: usize = 200;

/// Returns the job whose handle has the valid `outputs`, and the error of the first invalid one. `default_id` is used
/// if there is no output `id`.
pub fn build_job(outputs: OutputCollector, default_id: &str) -> (ExternalJob, Option<Error>) {
    let OutputCollector { values, mut errors } = outputs;
    // Smallest first, so that `cancel` still gets an id if another output is too large.
    let mut entries = Vec::from_iter(values);
    entries.sort_by_key(|(name, value)| name.len() + value.len());
    let (mut handle, mut variables, mut byte_count) = (Outputs::new(), BTreeSet::new(), 0);
    for (name, value) in entries {
        let variable = to_variable_name(&name);
        byte_count += name.len() + value.len();
        if byte_count > MAX_HANDLE_BYTES {
            let limit = MAX_HANDLE_BYTES / 1024;
            errors.push(anyhow!("has more than {limit} KiB of outputs; write large outputs in `check`"));
            break;
        } else if value.contains('\0') {
            errors.push(anyhow!("has a NUL character in its output `{name}`, which no variable can hold"));
        } else if !variables.insert(variable.clone()) {
            errors.push(anyhow!("has several outputs that become `{variable}`; rename `{name}`"));
        } else {
            handle.insert(name, value);
        }
    }
    let id = handle.get("id").map(|id| id.trim()).filter(|id| !id.is_empty()).unwrap_or(default_id);
    let id = id.chars().filter(|character| !character.is_control()).take(MAX_ID_CHARS).collect();
    let url = handle.get("url").and_then(|url| Url::parse(url).ok()).filter(|url| url.scheme() == "https");
    let job =
        ExternalJob { label: "job".into(), id, url: url.map(Into::into), handle, ..ExternalJob::default() };
    (job, errors.into_iter().next())
}

pub fn to_environment(handle: &Outputs) -> Environment {
    handle.iter().map(|(name, value)| (to_variable_name(name), value.clone())).collect()
}

fn to_variable_name(output_name: &str) -> String {
    format!("SPYHOP_JOB_{}", output_name.to_ascii_uppercase().replace(['-', '.'], "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_from_pairs(pairs: &[(&str, &str)]) -> (ExternalJob, Option<String>) {
        let values = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let (job, error) = build_job(OutputCollector { values, errors: Vec::new() }, "token");
        (job, error.map(|error| error.to_string()))
    }

    #[test]
    fn only_an_https_url_becomes_the_link() {
        let (job, error) = build_from_pairs(&[("id", "j-1"), ("url", "https://example.com/j-1")]);
        assert_eq!((&*job.id, job.url.as_deref(), error), ("j-1", Some("https://example.com/j-1"), None));
        for url in ["http://example.com/", "javascript:alert(1)", "j-1"] {
            let (job, error) = build_from_pairs(&[("url", url)]);
            assert_eq!((&*job.id, job.url, &*job.handle["url"], error), ("token", None, url, None));
        }
    }

    #[test]
    fn an_invalid_output_is_reported_and_the_id_is_kept() {
        let large_value = "x".repeat(MAX_HANDLE_BYTES);
        for (output, expected) in [
            (("data", &*large_value), "has more than 8 KiB of outputs; write large outputs in `check`"),
            (("data", "a\0"), "has a NUL character in its output `data`, which no variable can hold"),
            (("ID", "other"), "has several outputs that become `SPYHOP_JOB_ID`; rename `ID`"),
        ] {
            let (job, error) = build_from_pairs(&[("id", "j-1"), output]);
            assert_eq!(error.as_deref(), Some(expected));
            assert_eq!(to_environment(&job.handle), [("SPYHOP_JOB_ID".into(), "j-1".into())].into());
        }
    }
}
