//! The `redshift` task kind.

use super::sql::{Fetch, check_sql};
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};
use crate::{Job, KindDescriptor, ValidationError};
use crate::{aws_sql::count_statements, check::list_sql_texts, sql::Dialect};
use std::collections::BTreeMap;

const DOC: &str = "SQL for Amazon Redshift, through its Data API. Its outputs are the result's columns.";
pub(super) const DESCRIPTOR: KindDescriptor = KindDescriptor {
    one_of: &["workgroup", "cluster"],
    exclusive: &["db_user", "secret_arn"],
    ..build_aws_descriptor("redshift", FIELDS, DOC, validate_job)
};

declare_aws_fields! {
    required {
        query: Vec<String> = (Code, "SQL, or a list of it, run in order as one transaction.");
        database: String = (Text, "The database's name.");
    }
    optional {
        workgroup: Option<String> = (Text, "The Redshift Serverless workgroup.");
        cluster: Option<String> = (Text, "The provisioned cluster's identifier.");
        db_user: Option<String> = (Text, "The cluster's database user. The default is derived from the IAM identity.");
        secret_arn: Option<String> = (Text, "The Secrets Manager secret that holds the database credentials.");
        bind: BTreeMap<String, String> = (TextMap, "A value for each `:name` in the SQL.");
        identifiers: BTreeMap<String, String> =
            (TextMap, "A table or column name for each `:name` that stands for one.");
        fetch: Option<Fetch> =
            (Keyword(&["all", "first"]), "`all` makes each column a JSON list; `first` takes the first row.");
    }
}

/// The maximum number of statements in `query`, which is the limit of `BatchExecuteStatement`.
const MAX_STATEMENTS: usize = 40;

fn validate_job(job: &Job) -> Result<(), ValidationError> {
    check_aws_job(job, &["/ClientToken", "/Sql", "/Sqls", "/WithEvent", "/ResultFormat"])?;
    match count_statements(&list_sql_texts(job), Dialect::Redshift) {
        1..=MAX_STATEMENTS => check_sql(job, Dialect::Redshift),
        count => Err(ValidationError::new(format!("`query` has {count} statements"))
            .with_remedy(format!("give 1 to {MAX_STATEMENTS} statements"))),
    }
}
