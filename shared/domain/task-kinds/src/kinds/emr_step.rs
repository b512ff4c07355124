//! The `emr_step` task kind.

use crate::KindDescriptor;
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};

const DOC: &str = "A step on a running Amazon EMR cluster.";
pub(super) const DESCRIPTOR: KindDescriptor = build_aws_descriptor("emr_step", FIELDS, DOC, |job| {
    check_aws_job(job, &["/JobFlowId", "/Steps/0/Name", "/Steps/1"])
});

declare_aws_fields! {
    required {
        cluster: String = (Text, "The cluster's id, such as `j-2AXXXXXXGAPLF`.");
    }
    optional {
        args: Vec<String> = (Texts, "The command, such as `[spark-submit, s3://bucket/job.py]`, or the arguments of `jar`.");
        jar: Option<String> = (Text, "The default is `command-runner.jar`.");
        class: Option<String> = (Text, "The jar's main class.");
    }
}
