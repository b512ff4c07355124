//! Validation that the kinds with SQL fields share.

use crate::sql::{self, Bindings, Dialect};
use crate::{Job, ValidationError};
use serde_json::Value;

/// Validates a Spark or Flink job.
pub fn check_engine_job(job: &Job, dialect: Dialect) -> Result<(), ValidationError> {
    let is_sql = job.literal.contains_key("sql");
    let (main_field, incompatible_fields) =
        if is_sql { ("sql", ["args", "class"]) } else { ("app", ["bind", "init"]) };
    let is_set = |name: &&str| job.settings.contains_key(*name) || job.literal.contains_key(*name);
    match incompatible_fields.into_iter().find(is_set) {
        Some(name) => Err(ValidationError::new(format!("`{name}` does not go with `{main_field}`"))),
        None => check_bind(job, dialect),
    }
}

/// Checks that the SQL's placeholders and the entries of `bind` and `identifiers` correspond.
pub fn check_bind(job: &Job, dialect: Dialect) -> Result<(), ValidationError> {
    sql::check_bindings(&list_sql_texts(job), dialect, &list_bindings(job))
}

pub fn list_sql_texts(job: &Job) -> Vec<&str> {
    job.literal.values().filter_map(Value::as_array).flatten().filter_map(Value::as_str).collect()
}

pub fn list_bindings(job: &Job) -> Bindings<'_> {
    let [values, identifiers] = ["bind", "identifiers"].map(|field| {
        let entries = job.settings.get(field).and_then(Value::as_object).into_iter().flatten();
        entries.map(|(name, _)| name.as_str()).collect()
    });
    Bindings { values, identifiers }
}
