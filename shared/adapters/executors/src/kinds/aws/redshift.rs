//! `redshift`: one statement, or a batch in one transaction, through the Data API.

use super::api::{CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, StartApi, StatusApi, get_items};
use super::{client::JobClient, result_set::ResultApi};
use crate::task::Task;
use async_trait::async_trait;
use serde_json::{Value, json};
use spyhop_aws_client::{Service, encode_path_segment};
use spyhop_task_kinds::aws_sql::{count_statements, render_statements};
use spyhop_task_kinds::{ValidationError, kinds::redshift::Fields, sql::Dialect};

pub static STATEMENT_API: JobApi = build_api("ExecuteStatement");
pub static BATCH_API: JobApi = build_api("BatchExecuteStatement");

const fn build_api(start_action: &'static str) -> JobApi {
    JobApi {
        service: Service::REDSHIFT_DATA,
        routes: &[],
        label: "Redshift statement",
        event_type: "Redshift Data Statement Status Change",
        start: StartApi {
            limit_errors: &["ActiveStatementsExceeded", "ActiveSessionsExceeded"],
            ..StartApi::new(start_action, Some("/Id"))
        },
        search: None,
        status: StatusApi {
            action: "DescribeStatement",
            state_path: "/Status",
            success_state: "FINISHED",
            failure_states: &["FAILED", "ABORTED"],
            reason_paths: &["/Error"],
        },
        cancel: CancelApi::new("CancelStatement", &[]),
    }
}

const RESULT_API: ResultApi = ResultApi {
    action: "GetStatementResult",
    columns_path: "/ColumnMetadata",
    name_path: "/name",
    type_path: "/typeName",
    rows_path: "/Records",
    cells_path: "",
    has_header_row: false,
};

#[async_trait]
impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        if count_statements(&self.query, Dialect::Redshift) > 1 { &BATCH_API } else { &STATEMENT_API }
    }

    fn get_resource(&self) -> Option<&str> {
        self.workgroup.as_deref()
    }

    fn build_start_input(&self, identity: &JobIdentity) -> Result<Value, ValidationError> {
        let mut input = json!({
            "ClientToken": identity.token,
            "StatementName": identity.name,
            "WithEvent": true,
            "Database": self.database,
            "WorkgroupName": self.workgroup,
            "ClusterIdentifier": self.cluster,
            "DbUser": self.db_user,
            "SecretArn": self.secret_arn,
        });
        match &render_statements(&self.query, Dialect::Redshift, &self.bind, &self.identifiers)?[..] {
            [statement] => input["Sql"] = json!(statement),
            statements => input["Sqls"] = json!(statements),
        }
        Ok(input)
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"Id": id})
    }

    /// The console has no page for a Data API statement.
    fn build_console_page(&self, _id: &str) -> ConsolePage {
        let fragment = match &self.cluster {
            Some(cluster) => format!("cluster-details?cluster={}", encode_path_segment(cluster)),
            None => "serverless-query-and-database-monitoring".into(),
        };
        ConsolePage::new("redshiftv2", fragment)
    }

    async fn store_outputs(
        &self,
        task: &Task<'_>,
        client: &JobClient,
        description: &Value,
    ) -> anyhow::Result<()> {
        let statements = match get_items(description, "/SubStatements") {
            [] => std::slice::from_ref(description),
            statements => statements,
        };
        match statements.iter().rfind(|statement| statement["HasResultSet"] == true) {
            Some(statement) => {
                RESULT_API.store_rows(task, client, json!({"Id": statement["Id"]}), self.fetch).await
            }
            None => Ok(()),
        }
    }
}
