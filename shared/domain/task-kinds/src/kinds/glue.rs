//! The `glue` task kind.

use crate::KindDescriptor;
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};
use std::collections::BTreeMap;

const DOC: &str = "A run of an AWS Glue job.";
pub(super) const DESCRIPTOR: KindDescriptor = build_aws_descriptor("glue", FIELDS, DOC, |job| {
    check_aws_job(job, &["/JobName", "/Arguments/--spyhop-token"])
});

declare_aws_fields! {
    required {
        job: String = (Text, "The job's name.");
    }
    optional {
        arguments: BTreeMap<String, String> = (TextMap, "The run's arguments, such as `--day`.");
    }
}
