//! Replaces a job's `{secret: NAME}` with values, and builds the [`Redactor`] that removes them from logs and outputs.

mod classify;
mod credentials;
mod redactor;

pub use redactor::Redactor;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use serde_json::Value;
use spyhop_ports::Secrets;
use spyhop_task_kinds::{Job, get_secret_name, list_secret_names};
use spyhop_worker_protocol::Message;
use std::collections::{BTreeMap, BTreeSet};

/// Substitutes the secrets of the worker group `group` into `job`. Returns the redactor for them and for the job's
/// callback token, or `None` if there is nothing to mask.
pub async fn resolve_secrets(job: &mut Job, secrets: &dyn Secrets, group: &str) -> Result<Option<Redactor>> {
    let callback_token = job.env.get(Message::CALLBACK_VARIABLE).and_then(Value::as_str).map(str::to_owned);
    let fields: Vec<&mut Value> = job.settings.values_mut().chain(job.env.values_mut()).collect();
    let names = fields.iter().flat_map(|value| list_secret_names(value));
    let names: BTreeSet<String> = names.map(Into::into).collect();
    if names.is_empty() && callback_token.is_none() {
        return Ok(None);
    }
    let fetch = |name: String| async move {
        let value =
            secrets.get(group, &name).await.with_context(|| format!("could not read the secret `{name}`"))?;
        anyhow::Ok((name.clone(), value.ok_or_else(|| create_missing_secret_error(group, &name))?))
    };
    let values: BTreeMap<_, _> = try_join_all(names.into_iter().map(fetch)).await?.into_iter().collect();
    for field in fields {
        substitute_secrets(field, &values);
    }
    Redactor::new(&values, callback_token.as_deref()).map(Some)
}

/// The message is phrased to follow the task's name.
pub fn create_missing_secret_error(group: &str, name: &str) -> anyhow::Error {
    let remedy = "add it with `spyhop secret set`";
    anyhow!("needs the secret `{name}`, which the group `{group}` does not have; {remedy}")
}

fn substitute_secrets(value: &mut Value, values: &BTreeMap<String, String>) {
    if let Some(name) = get_secret_name(value) {
        *value = values[name].clone().into();
    }
    match value {
        Value::Object(map) => map.values_mut().for_each(|value| substitute_secrets(value, values)),
        Value::Array(items) => items.iter_mut().for_each(|value| substitute_secrets(value, values)),
        _ => {}
    }
}
