//! `emr_serverless` and `emr_step`. `AddJobFlowSteps` has no idempotency token, so an EMR step's name identifies it.

use super::api::{CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, SearchApi, StartApi, StatusApi};
use reqwest::Method;
use serde_json::{Value, json};
use spyhop_aws_client::{Service, encode_path_segment};
use spyhop_task_kinds::ValidationError;
use spyhop_task_kinds::kinds::{emr_serverless, emr_step};

pub static SERVERLESS_API: JobApi = JobApi {
    service: Service::EMR_SERVERLESS,
    routes: &[
        ("StartJobRun", Method::POST, "/applications/{applicationId}/jobruns"),
        ("GetJobRun", Method::GET, "/applications/{applicationId}/jobruns/{jobRunId}"),
        ("CancelJobRun", Method::DELETE, "/applications/{applicationId}/jobruns/{jobRunId}"),
    ],
    label: "EMR Serverless job run",
    event_type: "EMR Serverless Job Run State Change",
    start: StartApi::new("StartJobRun", Some("/jobRunId")),
    search: None,
    status: StatusApi {
        action: "GetJobRun",
        state_path: "/jobRun/state",
        success_state: "SUCCESS",
        failure_states: &["FAILED", "CANCELLED"],
        reason_paths: &["/jobRun/stateDetails"],
    },
    cancel: CancelApi::new("CancelJobRun", &["CANCELLING"]),
};

impl JobKind for emr_serverless::Fields {
    fn get_api(&self) -> &'static JobApi {
        &SERVERLESS_API
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        Ok(json!({
            "applicationId": self.application,
            "clientToken": identity.token,
            "name": identity.name,
            "executionRoleArn": self.role,
            "jobDriver": {"sparkSubmit": {
                "entryPoint": self.entry_point,
                "entryPointArguments": self.args,
                "sparkSubmitParameters": self.spark_parameters,
            }},
        }))
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"applicationId": self.application, "jobRunId": id})
    }

    /// A job run's own page is in EMR Studio, whose address differs for each account.
    fn build_console_page(&self, _id: &str) -> ConsolePage {
        ConsolePage::new("emr", "/serverless".into())
    }
}

pub static STEP_API: JobApi = JobApi {
    service: Service::EMR,
    routes: &[],
    label: "EMR step",
    event_type: "EMR Step Status Change",
    start: StartApi {
        limit_errors: &["number of active steps"],
        ..StartApi::new("AddJobFlowSteps", Some("/StepIds/0"))
    },
    search: Some(SearchApi {
        action: "ListSteps",
        page_token: "Marker",
        list_path: "/Steps",
        id_path: "/Id",
        marker_path: "/Name",
        time_path: Some("/Status/Timeline/CreationDateTime"),
    }),
    status: StatusApi {
        action: "DescribeStep",
        state_path: "/Step/Status/State",
        success_state: "COMPLETED",
        failure_states: &["FAILED", "CANCELLED", "INTERRUPTED"],
        reason_paths: &[
            "/Step/Status/StateChangeReason/Message",
            "/Step/Status/FailureDetails/Reason",
            "/Step/Status/FailureDetails/Message",
            "/Step/Status/FailureDetails/LogFile",
        ],
    },
    cancel: CancelApi {
        failure_paths: &["/CancelStepsInfoList/0/Reason"],
        ..CancelApi::new("CancelSteps", &["CANCEL_PENDING"])
    },
};

impl JobKind for emr_step::Fields {
    fn get_api(&self) -> &'static JobApi {
        &STEP_API
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let jar = self.jar.as_deref().unwrap_or("command-runner.jar");
        Ok(json!({
            "JobFlowId": self.cluster,
            "Steps": [{
                "Name": identity.name,
                // A failure must not terminate the cluster, or cancel the steps of other tasks.
                "ActionOnFailure": "CONTINUE",
                "HadoopJarStep": {"Jar": jar, "MainClass": self.class, "Args": self.args},
            }],
        }))
    }

    fn build_search_input(&self, _identity: &JobIdentity) -> Value {
        json!({"ClusterId": self.cluster})
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"ClusterId": self.cluster, "StepId": id})
    }

    fn build_cancel_input(&self, id: &str) -> Value {
        json!({"ClusterId": self.cluster, "StepIds": [id], "StepCancellationOption": "SEND_INTERRUPT"})
    }

    fn build_console_page(&self, _id: &str) -> ConsolePage {
        ConsolePage::new("emr", format!("/clusterDetails/{}", encode_path_segment(&self.cluster)))
    }
}
