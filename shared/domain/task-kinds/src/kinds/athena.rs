//! The `athena` task kind.

use super::sql::{Fetch, check_sql};
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};
use crate::aws_sql::{count_statements, detect_athena_dialect};
use crate::check::list_sql_texts;
use crate::{Job, KindDescriptor, ValidationError};
use std::collections::BTreeMap;

const DOC: &str = "An Amazon Athena query. Its outputs are the result's columns.";
pub(super) const DESCRIPTOR: KindDescriptor = build_aws_descriptor("athena", FIELDS, DOC, validate_job);

declare_aws_fields! {
    required {
        query: Vec<String> = (Code, "One SQL statement.");
    }
    optional {
        bind: BTreeMap<String, String> = (TextMap, "A value for each `:name` in the SQL.");
        identifiers: BTreeMap<String, String> =
            (TextMap, "A table or column name for each `:name` that stands for one.");
        fetch: Option<Fetch> =
            (Keyword(&["all", "first"]), "`all` makes each column a JSON list; `first` takes the first row.");
        database: Option<String> = (Text, "The database of unqualified table names.");
        catalog: Option<String> = (Text, "The data catalog. The default is `AwsDataCatalog`.");
        workgroup: Option<String> = (Text, "The default is `primary`.");
        output_location: Option<String> = (Text, "The `s3://` prefix for results, unless the workgroup has one.");
    }
}

fn validate_job(job: &Job) -> Result<(), ValidationError> {
    check_aws_job(job, &["/ClientRequestToken", "/QueryString"])?;
    let query = list_sql_texts(job);
    let dialect = detect_athena_dialect(&query);
    match count_statements(&query, dialect) {
        1 => check_sql(job, dialect),
        count => Err(ValidationError::new(format!("`query` has {count} statements, and Athena runs one"))
            .with_remedy("put each statement in a task of its own")),
    }
}
