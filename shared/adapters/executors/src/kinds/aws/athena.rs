//! `athena`: one query.

use super::api::{CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, StartApi, StatusApi};
use super::{client::JobClient, result_set::ResultApi};
use crate::task::Task;
use async_trait::async_trait;
use serde_json::{Value, json};
use spyhop_aws_client::Service;
use spyhop_task_kinds::aws_sql::{detect_athena_dialect, render_statements};
use spyhop_task_kinds::{ValidationError, kinds::athena::Fields};

pub static API: JobApi = JobApi {
    service: Service::ATHENA,
    routes: &[],
    label: "Athena query",
    event_type: "Athena Query State Change",
    start: StartApi::new("StartQueryExecution", Some("/QueryExecutionId")),
    search: None,
    status: StatusApi {
        action: "GetQueryExecution",
        state_path: "/QueryExecution/Status/State",
        success_state: "SUCCEEDED",
        failure_states: &["FAILED", "CANCELLED"],
        reason_paths: &["/QueryExecution/Status/StateChangeReason"],
    },
    cancel: CancelApi::new("StopQueryExecution", &[]),
};

const RESULT_API: ResultApi = ResultApi {
    action: "GetQueryResults",
    columns_path: "/ResultSet/ResultSetMetadata/ColumnInfo",
    name_path: "/Name",
    type_path: "/Type",
    rows_path: "/ResultSet/Rows",
    cells_path: "/Data",
    has_header_row: true,
};

#[async_trait]
impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        &API
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let dialect = detect_athena_dialect(&self.query);
        let statements = render_statements(&self.query, dialect, &self.bind, &self.identifiers)?;
        Ok(json!({
            "ClientRequestToken": identity.token,
            "QueryString": statements.first(),
            "QueryExecutionContext": {"Database": self.database, "Catalog": self.catalog},
            "WorkGroup": self.workgroup,
            "ResultConfiguration": {"OutputLocation": self.output_location},
        }))
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"QueryExecutionId": id})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        ConsolePage::new("athena", format!("/query-editor/history/{id}"))
    }

    async fn store_outputs(
        &self,
        task: &Task<'_>,
        client: &JobClient,
        description: &Value,
    ) -> anyhow::Result<()> {
        let input = json!({"QueryExecutionId": description["QueryExecution"]["QueryExecutionId"]});
        RESULT_API.store_rows(task, client, input, self.fetch).await
    }
}
