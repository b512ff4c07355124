//! `step_functions`: an execution of a Standard state machine. Its name serves as the idempotency token.

use super::api::{CANCEL_REASON, CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, StartApi, StatusApi};
use super::client::JobClient;
use crate::task::Task;
use async_trait::async_trait;
use serde_json::{Value, json};
use spyhop_aws_client::{Service, encode_path_segment};
use spyhop_task_kinds::{ValidationError, kinds::step_functions::Fields};

pub static API: JobApi = JobApi {
    service: Service::STEP_FUNCTIONS,
    routes: &[],
    label: "Step Functions execution",
    event_type: "Step Functions Execution Status Change",
    start: StartApi {
        limit_errors: &["ExecutionLimitExceeded"],
        duplicate_errors: &["ExecutionAlreadyExists"],
        ..StartApi::new("StartExecution", Some("/executionArn"))
    },
    search: None,
    status: StatusApi {
        action: "DescribeExecution",
        state_path: "/status",
        success_state: "SUCCEEDED",
        failure_states: &["FAILED", "TIMED_OUT", "ABORTED"],
        reason_paths: &["/error", "/cause"],
    },
    cancel: CancelApi::new("StopExecution", &[]),
};

#[async_trait]
impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        &API
    }

    fn get_resource(&self) -> Option<&str> {
        Some(&self.state_machine)
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let input = self.input.as_ref().map_or_else(|| "{}".into(), Value::to_string);
        Ok(json!({"stateMachineArn": self.state_machine, "name": identity.name, "input": input}))
    }

    /// An execution's ARN omits the state machine's version or alias.
    fn derive_id(&self, identity: &JobIdentity) -> String {
        let unqualified_arn = Vec::from_iter(self.state_machine.split(':').take(7)).join(":");
        format!("{}:{}", unqualified_arn.replacen(":stateMachine:", ":execution:", 1), identity.name)
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"executionArn": id})
    }

    fn build_cancel_input(&self, id: &str) -> Value {
        json!({"executionArn": id, "cause": CANCEL_REASON})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        ConsolePage::new(
            "states",
            format!("/v2/executions/details/{}", encode_path_segment(id).replace("%3A", ":")),
        )
    }

    async fn store_outputs(
        &self,
        task: &Task<'_>,
        _client: &JobClient,
        description: &Value,
    ) -> anyhow::Result<()> {
        task.set_response_output("output", Some(description["output"].as_str().unwrap_or("null")));
        Ok(())
    }
}
