//! `glue`: a run of a Glue job. `StartJobRun` has no idempotency token, so an argument identifies the job run.

use super::api::{CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, SearchApi, StartApi, StatusApi};
use serde_json::{Value, json};
use spyhop_aws_client::{Service, encode_path_segment};
use spyhop_task_kinds::{ValidationError, kinds::glue::Fields};

pub static API: JobApi = JobApi {
    service: Service::GLUE,
    routes: &[],
    label: "Glue job run",
    event_type: "Glue Job State Change",
    start: StartApi {
        limit_errors: &["ConcurrentRunsExceeded", "ResourceNumberLimitExceeded"],
        ..StartApi::new("StartJobRun", Some("/JobRunId"))
    },
    search: Some(SearchApi {
        action: "GetJobRuns",
        page_token: "NextToken",
        list_path: "/JobRuns",
        id_path: "/Id",
        marker_path: "/Arguments/--spyhop-token",
        time_path: Some("/StartedOn"),
    }),
    status: StatusApi {
        action: "GetJobRun",
        state_path: "/JobRun/JobRunState",
        success_state: "SUCCEEDED",
        failure_states: &["FAILED", "TIMEOUT", "STOPPED", "ERROR", "EXPIRED"],
        reason_paths: &["/JobRun/ErrorMessage", "/JobRun/StateDetail"],
    },
    cancel: CancelApi {
        failure_paths: &["/Errors/0/ErrorDetail/ErrorCode", "/Errors/0/ErrorDetail/ErrorMessage"],
        ..CancelApi::new("BatchStopJobRun", &["STOPPING"])
    },
};

impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        &API
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let mut arguments = self.arguments.clone();
        arguments.insert("--spyhop-token".into(), identity.name.clone());
        Ok(json!({"JobName": self.job, "Arguments": arguments}))
    }

    fn build_search_input(&self, _identity: &JobIdentity) -> Value {
        json!({"JobName": self.job, "MaxResults": 200})
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"JobName": self.job, "RunId": id})
    }

    fn build_cancel_input(&self, id: &str) -> Value {
        json!({"JobName": self.job, "JobRunIds": [id]})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        ConsolePage::new("gluestudio", format!("/job/{}/run/{id}", encode_path_segment(&self.job)))
    }
}
