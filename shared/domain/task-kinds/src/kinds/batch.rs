//! The `batch` task kind.

use crate::KindDescriptor;
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};
use std::collections::BTreeMap;

const DOC: &str = "An AWS Batch job.";
pub(super) const DESCRIPTOR: KindDescriptor =
    build_aws_descriptor("batch", FIELDS, DOC, |job| check_aws_job(job, &["/jobName", "/jobQueue"]));

declare_aws_fields! {
    required {
        queue: String = (Text, "The job queue's name or ARN.");
        definition: String = (Text, "The job definition's name, `name:revision` or ARN.");
    }
    optional {
        command: Vec<String> = (Texts, "Replaces the container's command, one argument a list item.");
        environment: BTreeMap<String, String> = (TextMap, "The container's environment variables.");
        parameters: BTreeMap<String, String> = (TextMap, "A value for each `Ref::name` in the job definition.");
    }
}
