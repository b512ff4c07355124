//! The `sagemaker` task kind.

use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields, get_constant};
use crate::{Job, KindDescriptor, ValidationError};
use std::collections::BTreeMap;

const DOC: &str = "An Amazon SageMaker training, processing or transform job.";
pub(super) const DESCRIPTOR: KindDescriptor = build_aws_descriptor("sagemaker", FIELDS, DOC, validate_job);

declare_aws_fields! {
    required {
        job_type: JobType = (Keyword(&["training", "processing", "transform"]), "The type of job to create.");
    }
    optional {
        role: Option<String> = (Text, "The ARN of a training or processing job's execution role.");
        image: Option<String> = (Text, "The image of a training or processing job.");
        command: Vec<String> = (Texts, "Replaces the entry point of `image`, one argument a list item.");
        model: Option<String> = (Text, "The name of a transform job's model.");
        instance_type: Option<String> = (Text, "Such as `ml.m5.xlarge`.");
        instance_count: Option<u64> = (Integer, "The default is 1.");
        input: Option<String> = (Text, "The `s3://` prefix of the input.");
        output: Option<String> = (Text, "The `s3://` prefix for the output.");
        hyperparameters: BTreeMap<String, String> = (TextMap, "A training job's hyperparameters.");
        environment: BTreeMap<String, String> = (TextMap, "The container's environment variables.");
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobType {
    Training,
    Processing,
    Transform,
}

fn validate_job(job: &Job) -> Result<(), ValidationError> {
    let job_type = get_constant(job, "job_type").unwrap_or_default();
    let inapplicable_fields: &[&str] = match job_type {
        "training" => &["model"],
        "processing" => &["model", "hyperparameters"],
        _ => &["role", "image", "command", "hyperparameters"],
    };
    if let Some(field) = inapplicable_fields.iter().find(|field| job.settings.contains_key(**field)) {
        let error = ValidationError::new(format!("`{field}` does not apply to a {job_type} job"));
        return Err(error.with_remedy("remove it"));
    }
    check_aws_job(job, &["/TrainingJobName", "/ProcessingJobName", "/TransformJobName"])
}
