//! `batch`: an AWS Batch job. `SubmitJob` has no idempotency token, so the job's name identifies it.

use super::api::{
    CANCEL_REASON, CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, SearchApi, StartApi, StatusApi,
};
use super::request::build_environment;
use reqwest::Method;
use serde_json::{Value, json};
use spyhop_aws_client::Service;
use spyhop_task_kinds::{ValidationError, kinds::batch::Fields};

pub static API: JobApi = JobApi {
    service: Service::BATCH,
    routes: &[
        ("SubmitJob", Method::POST, "/v1/submitjob"),
        ("ListJobs", Method::POST, "/v1/listjobs"),
        ("DescribeJobs", Method::POST, "/v1/describejobs"),
        ("TerminateJob", Method::POST, "/v1/terminatejob"),
    ],
    label: "Batch job",
    event_type: "Batch Job State Change",
    start: StartApi::new("SubmitJob", Some("/jobId")),
    search: Some(SearchApi {
        action: "ListJobs",
        page_token: "nextToken",
        list_path: "/jobSummaryList",
        id_path: "/jobId",
        marker_path: "/jobName",
        time_path: None,
    }),
    status: StatusApi {
        action: "DescribeJobs",
        state_path: "/jobs/0/status",
        success_state: "SUCCEEDED",
        failure_states: &["FAILED"],
        reason_paths: &["/jobs/0/statusReason", "/jobs/0/container/reason", "/jobs/0/container/exitCode"],
    },
    cancel: CancelApi::new("TerminateJob", &[]),
};

impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        &API
    }

    fn get_resource(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        Ok(json!({
            "jobName": identity.name,
            "jobQueue": self.queue,
            "jobDefinition": self.definition,
            "parameters": self.parameters,
            "containerOverrides": {"command": self.command, "environment": build_environment(&self.environment)},
        }))
    }

    /// With a filter, `ListJobs` returns jobs in every state.
    fn build_search_input(&self, identity: &JobIdentity) -> Value {
        json!({"jobQueue": self.queue, "filters": [{"name": "JOB_NAME", "values": [identity.name]}]})
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"jobs": [id]})
    }

    fn build_cancel_input(&self, id: &str) -> Value {
        json!({"jobId": id, "reason": CANCEL_REASON})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        ConsolePage::new("batch", format!("jobs/detail/{id}"))
    }
}
