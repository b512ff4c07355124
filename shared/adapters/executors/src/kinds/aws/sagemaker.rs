//! `sagemaker`: a training, processing or transform job. Its name is both its idempotency token and its id.

use super::api::{CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, StartApi, StatusApi};
use serde_json::{Value, json};
use spyhop_aws_client::Service;
use spyhop_task_kinds::ValidationError;
use spyhop_task_kinds::kinds::sagemaker::{Fields, JobType};

/// The default size of each instance's storage volume, as in SageMaker's Python SDK. The API requires one.
const VOLUME_GIGABYTES: u32 = 30;
/// The default time limit of a training job, as in SageMaker's Python SDK.
const MAX_TRAINING_SECONDS: u32 = 86_400;

macro_rules! build_api {
    ($type:literal, $label:literal, $failure_states:expr) => {
        JobApi {
            service: Service::SAGEMAKER,
            routes: &[],
            label: $label,
            event_type: concat!("SageMaker ", $type, " Job State Change"),
            start: StartApi {
                limit_errors: &["ResourceLimitExceeded"],
                duplicate_errors: &["ResourceInUse", "already exists"],
                ..StartApi::new(concat!("Create", $type, "Job"), None)
            },
            search: None,
            status: StatusApi {
                action: concat!("Describe", $type, "Job"),
                state_path: concat!("/", $type, "JobStatus"),
                success_state: "Completed",
                failure_states: $failure_states,
                reason_paths: &["/FailureReason"],
            },
            cancel: CancelApi::new(concat!("Stop", $type, "Job"), &["Stopping"]),
        }
    };
}

pub static TRAINING_API: JobApi =
    build_api!("Training", "SageMaker training job", &["Failed", "Stopped", "Deleting"]);
pub static PROCESSING_API: JobApi =
    build_api!("Processing", "SageMaker processing job", &["Failed", "Stopped"]);
pub static TRANSFORM_API: JobApi = build_api!("Transform", "SageMaker transform job", &["Failed", "Stopped"]);

/// Returns the type's API, the request field that holds a job's name, and the console's route.
fn get_type_details(job_type: JobType) -> (&'static JobApi, &'static str, &'static str) {
    match job_type {
        JobType::Training => (&TRAINING_API, "TrainingJobName", "jobs"),
        JobType::Processing => (&PROCESSING_API, "ProcessingJobName", "processing-jobs"),
        JobType::Transform => (&TRANSFORM_API, "TransformJobName", "transform-jobs"),
    }
}

impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        get_type_details(self.job_type).0
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let mut input = match self.job_type {
            JobType::Training => build_training_input(self),
            JobType::Processing => build_processing_input(self),
            JobType::Transform => build_transform_input(self),
        };
        input[get_type_details(self.job_type).1] = json!(identity.name);
        input["Environment"] = json!(self.environment);
        Ok(input)
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({get_type_details(self.job_type).1: id})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        ConsolePage::new("sagemaker", format!("/{}/{id}", get_type_details(self.job_type).2))
    }
}

/// Without `instance_type` there is no default count, which would conflict with `InstanceGroups` in `request`.
fn build_resources(fields: &Fields) -> Value {
    json!({
        "InstanceType": fields.instance_type,
        "InstanceCount": fields.instance_count.or(fields.instance_type.as_ref().map(|_| 1)),
        "VolumeSizeInGB": (fields.job_type != JobType::Transform).then_some(VOLUME_GIGABYTES),
    })
}

fn build_data_source(uri: &str) -> Value {
    json!({"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}})
}

fn build_training_input(fields: &Fields) -> Value {
    let channels = fields
        .input
        .as_deref()
        .map(|uri| json!([{"ChannelName": "train", "DataSource": build_data_source(uri)}]));
    json!({
        "RoleArn": fields.role,
        "AlgorithmSpecification": {
            "TrainingImage": fields.image,
            "TrainingInputMode": "File",
            "ContainerEntrypoint": fields.command,
        },
        "HyperParameters": fields.hyperparameters,
        "InputDataConfig": channels,
        "OutputDataConfig": {"S3OutputPath": fields.output},
        "ResourceConfig": build_resources(fields),
        "StoppingCondition": {"MaxRuntimeInSeconds": MAX_TRAINING_SECONDS},
    })
}

fn build_processing_input(fields: &Fields) -> Value {
    let inputs = fields.input.as_ref().map(|uri| {
        json!([{"InputName": "input", "S3Input": {
            "S3Uri": uri, "LocalPath": "/opt/ml/processing/input", "S3DataType": "S3Prefix", "S3InputMode": "File",
        }}])
    });
    let outputs = fields.output.as_ref().map(|uri| {
        json!([{"OutputName": "output", "S3Output": {
            "S3Uri": uri, "LocalPath": "/opt/ml/processing/output", "S3UploadMode": "EndOfJob",
        }}])
    });
    json!({
        "RoleArn": fields.role,
        "AppSpecification": {"ImageUri": fields.image, "ContainerEntrypoint": fields.command},
        "ProcessingInputs": inputs,
        "ProcessingOutputConfig": {"Outputs": outputs},
        "ProcessingResources": {"ClusterConfig": build_resources(fields)},
    })
}

fn build_transform_input(fields: &Fields) -> Value {
    json!({
        "ModelName": fields.model,
        "TransformInput": {"DataSource": fields.input.as_deref().map(build_data_source)},
        "TransformOutput": {"S3OutputPath": fields.output},
        "TransformResources": build_resources(fields),
    })
}
