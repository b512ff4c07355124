//! The `sql` task kind.

use crate::check::{check_bind, list_bindings, list_sql_texts};
use crate::sql::{self, Dialect};
use crate::{Form, Job, KindDescriptor, ValidationError, field::declare_fields};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

const DOC: &str = "SQL for PostgreSQL or MySQL. Its outputs are the result's columns.";
pub(super) const DESCRIPTOR: KindDescriptor = KindDescriptor {
    polling: crate::Polling::Until,
    validate: validate_job,
    ..KindDescriptor::new("sql", Form::Fields(FIELDS), DOC)
};

declare_fields! {
    required {
        connection: String = (TextOrSecret, "A `postgres://` or `mysql://` URL.");
        query: Vec<String> = (Code, "SQL, or a list of it, run in order on one connection.");
    }
    optional {
        bind: BTreeMap<String, String> = (TextMap, "A value for each `:name` in the SQL.");
        identifiers: BTreeMap<String, String> =
            (TextMap, "A table or column name for each `:name` that stands for one.");
        fetch: Option<Fetch> =
            (Keyword(&["all", "first"]), "`all` makes each column a JSON list; `first` takes the first row.");
    }
}

/// Which rows of a query's result become the task's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fetch {
    All,
    First,
}

/// The connection URL may be a secret, so the dialect is unknown. SQL that is valid in either dialect passes.
fn validate_job(job: &Job) -> Result<(), ValidationError> {
    check_sql(job, Dialect::Postgres).or_else(|error| check_sql(job, Dialect::MySql).or(Err(error)))
}

pub(crate) fn check_sql(job: &Job, dialect: Dialect) -> Result<(), ValidationError> {
    check_bind(job, dialect)?;
    for (name, value) in job.settings.get("identifiers").and_then(Value::as_object).into_iter().flatten() {
        if let Some(Err(cause)) = value.as_str().map(|text| sql::quote_identifier(text, dialect)) {
            let error = ValidationError::new(format!("`{name}` in `identifiers` {cause}"));
            return Err(error.with_remedy("give a table or column name"));
        }
    }
    sql::check_value_positions(&list_sql_texts(job), dialect, &list_bindings(job))
}
