//! The `emr_serverless` task kind.

use crate::KindDescriptor;
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};

const DOC: &str = "A job run in an Amazon EMR Serverless application.";
pub(super) const DESCRIPTOR: KindDescriptor = build_aws_descriptor("emr_serverless", FIELDS, DOC, |job| {
    check_aws_job(job, &["/applicationId", "/clientToken"])
});

declare_aws_fields! {
    required {
        application: String = (Text, "The application's id.");
        role: String = (Text, "The ARN of the job's execution role.");
    }
    optional {
        entry_point: Option<String> = (Text, "The Spark script or jar, such as `s3://bucket/job.py`.");
        args: Vec<String> = (Texts, "The arguments of `entry_point`.");
        spark_parameters: Option<String> = (Text, "Options for `spark-submit`, such as `--conf spark.executor.cores=4`.");
    }
}
