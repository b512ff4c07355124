//! The EventBridge events that report the end of an AWS job.

use serde_json::Value;

/// One service's event. The stack's rule passes it only for `terminal_states`.
pub struct JobEvent {
    pub source: &'static str,
    pub detail_type: &'static str,
    /// The field of `detail` that identifies the job.
    pub id_field: &'static str,
    /// The field of `detail` that holds the job's state.
    pub state_field: &'static str,
    pub terminal_states: &'static [&'static str],
}

pub const JOB_EVENTS: &[JobEvent] = &[
    JobEvent {
        source: "aws.glue",
        detail_type: "Glue Job State Change",
        id_field: "jobRunId",
        state_field: "state",
        terminal_states: &["SUCCEEDED", "FAILED", "TIMEOUT", "STOPPED"],
    },
    JobEvent {
        source: "aws.glue",
        detail_type: "Glue Crawler State Change",
        id_field: "crawlerName",
        state_field: "state",
        terminal_states: &["Succeeded", "Failed"],
    },
    JobEvent {
        source: "aws.athena",
        detail_type: "Athena Query State Change",
        id_field: "queryExecutionId",
        state_field: "currentState",
        terminal_states: &["SUCCEEDED", "FAILED", "CANCELLED", "CANCELED"],
    },
    JobEvent {
        source: "aws.redshift-data",
        detail_type: "Redshift Data Statement Status Change",
        id_field: "statementId",
        state_field: "state",
        terminal_states: &["FINISHED", "FAILED", "ABORTED"],
    },
    JobEvent {
        source: "aws.emr-serverless",
        detail_type: "EMR Serverless Job Run State Change",
        id_field: "jobRunId",
        state_field: "state",
        terminal_states: &["SUCCESS", "FAILED", "CANCELLED"],
    },
    JobEvent {
        source: "aws.emr",
        detail_type: "EMR Step Status Change",
        id_field: "stepId",
        state_field: "state",
        terminal_states: &["COMPLETED", "FAILED", "CANCELLED", "INTERRUPTED"],
    },
    JobEvent {
        source: "aws.batch",
        detail_type: "Batch Job State Change",
        id_field: "jobId",
        state_field: "status",
        terminal_states: &["SUCCEEDED", "FAILED"],
    },
    JobEvent {
        source: "aws.ecs",
        detail_type: "ECS Task State Change",
        id_field: "taskArn",
        state_field: "lastStatus",
        terminal_states: &["STOPPED"],
    },
    JobEvent {
        source: "aws.states",
        detail_type: "Step Functions Execution Status Change",
        id_field: "executionArn",
        state_field: "status",
        terminal_states: &["SUCCEEDED", "FAILED", "TIMED_OUT", "ABORTED"],
    },
    JobEvent {
        source: "aws.sagemaker",
        detail_type: "SageMaker Training Job State Change",
        id_field: "TrainingJobName",
        state_field: "TrainingJobStatus",
        terminal_states: &["Completed", "Failed", "Stopped"],
    },
    JobEvent {
        source: "aws.sagemaker",
        detail_type: "SageMaker Processing Job State Change",
        id_field: "ProcessingJobName",
        state_field: "ProcessingJobStatus",
        terminal_states: &["Completed", "Failed", "Stopped"],
    },
    JobEvent {
        source: "aws.sagemaker",
        detail_type: "SageMaker Transform Job State Change",
        id_field: "TransformJobName",
        state_field: "TransformJobStatus",
        terminal_states: &["Completed", "Failed", "Stopped"],
    },
];

impl JobEvent {
    /// Returns the [`crate::ExternalJob::event_id`] of the job that has `id` in events of `detail_type`.
    pub fn build_event_id(detail_type: &str, id: &str) -> String {
        format!("{detail_type}/{id}")
    }

    /// Returns the [`crate::ExternalJob::event_id`] of the job that `event` reports. `None` for any other event.
    pub fn parse_event_id(event: &Value) -> Option<String> {
        let is_match =
            |kind: &&Self| event["source"] == kind.source && event["detail-type"] == kind.detail_type;
        let kind = JOB_EVENTS.iter().find(is_match)?;
        Some(Self::build_event_id(kind.detail_type, event["detail"][kind.id_field].as_str()?))
    }
}
