//! The `glue_crawler` task kind.

use crate::KindDescriptor;
use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields};

const DOC: &str = "A crawl by an AWS Glue crawler.";
pub(super) const DESCRIPTOR: KindDescriptor =
    build_aws_descriptor("glue_crawler", FIELDS, DOC, |job| check_aws_job(job, &["/Name"]));

declare_aws_fields! {
    required {
        crawler: String = (Text, "The crawler's name.");
    }
}
