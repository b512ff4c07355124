//! The short forms of `allow` for Athena, Redshift and S3.

use super::arn::{Arn, ResourceType, S3Location, parse_s3_locations};
use super::{Names, Policy};
use crate::settings::{SettingsResult, reject_value};
use serde::Deserialize;
use serde_json::json;
use serde_saphyr::Spanned;

const ATHENA_WORKGROUP: ResourceType =
    ResourceType::new("athena", "workgroup/", "an Athena workgroup's name");
const GLUE_DATABASE: ResourceType = ResourceType::new("glue", "database/", "a Glue database's name");
const REDSHIFT_WORKGROUP: ResourceType = ResourceType {
    name_pattern: r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\*",
    ..ResourceType::new("redshift-serverless", "workgroup/", "a Redshift Serverless workgroup's id (a UUID)")
};
const REDSHIFT_CLUSTER: ResourceType = ResourceType::new("redshift", "cluster:", "a Redshift cluster's name");
const REDSHIFT_DATABASE: ResourceType = ResourceType::new("redshift", "dbname:", "a database's name");
const REDSHIFT_USER: ResourceType = ResourceType::new("redshift", "dbuser:", "a database user's name");
const SECRET: ResourceType = ResourceType::new("secretsmanager", "secret:", "a secret's name");

const CATALOG_READ_ACTIONS: &[&str] = &[
    "GetDatabase",
    "GetDatabases",
    "GetTable",
    "GetTables",
    "GetPartition",
    "GetPartitions",
    "BatchGetPartition",
];
const CATALOG_WRITE_ACTIONS: &[&str] = &[
    "CreateTable",
    "UpdateTable",
    "DeleteTable",
    "CreatePartition",
    "BatchCreatePartition",
    "UpdatePartition",
    "DeletePartition",
    "BatchDeletePartition",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AthenaGrant {
    workgroups: Names,
    databases: Names,
    /// Databases whose tables and partitions a query may also create, modify and drop.
    write_databases: Names,
    /// S3 locations that a query may read.
    read: Names,
    /// S3 locations that a query may also write, such as that of its results.
    write: Names,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RedshiftGrant {
    workgroups: Names,
    clusters: Names,
    /// The databases of `clusters` for which the role may get temporary credentials.
    databases: Names,
    /// The database users of those credentials. Without any, the user is derived from the role.
    users: Names,
    secrets: Names,
}

fn list_catalog_arns(databases: &Names) -> SettingsResult<Vec<String>> {
    let list_arns = |database: &Arn| {
        [
            format!("{}:catalog", database.scope),
            database.format_arn(),
            database.format_related_arn("table/", "/*"),
        ]
    };
    Ok(GLUE_DATABASE.parse_names(databases)?.iter().flat_map(list_arns).collect())
}

/// Returns the ARN of each of `names` in each of `clusters`. An entry that is an ARN already names its cluster.
fn list_cluster_arns(
    clusters: &[Arn],
    resource_type: &ResourceType,
    names: &Names,
) -> SettingsResult<Vec<String>> {
    let mut arns = Vec::new();
    for (entry, Arn { name, .. }) in names.iter().zip(resource_type.parse_names(names)?) {
        let format_arn = |cluster: &Arn| match entry.value.starts_with("arn:") {
            true => entry.value.clone(),
            false => cluster.format_related_arn(resource_type.prefix, &format!("/{name}")),
        };
        arns.extend(clusters.iter().map(format_arn));
    }
    Ok(arns)
}

impl Policy {
    pub(super) fn allow_s3_reads(&mut self, locations: &[S3Location]) {
        self.allow_actions("s3", &["GetObject"], locations.iter().map(S3Location::format_object_arn));
        for S3Location { bucket_arn, key_pattern } in locations {
            let condition = (key_pattern != "*").then(|| json!({"StringLike": {"s3:prefix": key_pattern}}));
            self.allow_actions_if("s3", &["ListBucket"], [bucket_arn.clone()], condition);
        }
    }

    /// A query runs as its caller, who therefore needs the catalog and the objects too.
    pub(super) fn allow_athena(&mut self, entry: &Spanned<AthenaGrant>) -> SettingsResult<()> {
        let grant = &entry.value;
        let workgroups = ATHENA_WORKGROUP.parse_names(&grant.workgroups)?;
        if workgroups.is_empty() {
            return reject_value(entry, "`athena` needs `workgroups`, such as [primary]");
        }
        let actions = ["StartQueryExecution", "GetQueryExecution", "GetQueryResults", "StopQueryExecution"];
        self.allow_actions("athena", &actions, workgroups.iter().map(Arn::format_arn));
        let catalogs =
            workgroups.iter().map(|workgroup| format!("{}:datacatalog/AwsDataCatalog", workgroup.scope));
        self.allow_actions("athena", &["GetDataCatalog"], catalogs);

        let writable_arns = list_catalog_arns(&grant.write_databases)?;
        let readable_arns = [list_catalog_arns(&grant.databases)?, writable_arns.clone()].concat();
        // `GetDataAccess` accepts only the resource `*`, and gives access only to what Lake Formation itself has
        // granted the role.
        self.allow_actions(
            "lakeformation",
            &["GetDataAccess"],
            readable_arns.first().map(|_| "*".to_owned()),
        );
        self.allow_actions("glue", CATALOG_READ_ACTIONS, readable_arns);
        self.allow_actions("glue", CATALOG_WRITE_ACTIONS, writable_arns);

        let (mut locations, writable_locations) =
            (parse_s3_locations(&grant.read)?, parse_s3_locations(&grant.write)?);
        let actions = ["PutObject", "AbortMultipartUpload", "ListMultipartUploadParts"];
        self.allow_actions("s3", &actions, writable_locations.iter().map(S3Location::format_object_arn));
        locations.extend(writable_locations);
        self.allow_actions(
            "s3",
            &["GetBucketLocation"],
            locations.iter().map(|location| location.bucket_arn.clone()),
        );
        self.allow_s3_reads(&locations);
        Ok(())
    }

    pub(super) fn allow_redshift(&mut self, entry: &Spanned<RedshiftGrant>) -> SettingsResult<()> {
        let grant = &entry.value;
        let workgroups = REDSHIFT_WORKGROUP.list_arns(&grant.workgroups)?;
        let clusters = REDSHIFT_CLUSTER.parse_names(&grant.clusters)?;
        if workgroups.is_empty() && clusters.is_empty() {
            return reject_value(entry, "`redshift` needs `workgroups` or `clusters`");
        }
        if clusters.is_empty() && !(grant.databases.is_empty() && grant.users.is_empty()) {
            return reject_value(entry, "`databases` and `users` apply only to `clusters`: remove them");
        }
        let uses_only_secrets = !grant.secrets.is_empty() && grant.users.is_empty();
        if !clusters.is_empty() && grant.databases.is_empty() && !uses_only_secrets {
            return reject_value(entry, "`clusters` needs `databases`, or `secrets` without `users`");
        }
        let targets = clusters.iter().map(Arn::format_arn).chain(workgroups.clone());
        self.allow_actions("redshift-data", &["ExecuteStatement", "BatchExecuteStatement"], targets);
        // These actions accept only the resource `*`. The Data API restricts a statement to the role that ran it.
        let actions = ["DescribeStatement", "GetStatementResult", "CancelStatement"];
        self.allow_actions("redshift-data", &actions, ["*".to_owned()]);

        if grant.secrets.is_empty() {
            self.allow_actions("redshift-serverless", &["GetCredentials"], workgroups);
        }
        let databases = list_cluster_arns(&clusters, &REDSHIFT_DATABASE, &grant.databases)?;
        let users = list_cluster_arns(&clusters, &REDSHIFT_USER, &grant.users)?;
        let action = if users.is_empty() { "GetClusterCredentialsWithIAM" } else { "GetClusterCredentials" };
        self.allow_actions("redshift", &[action], [databases, users].concat());
        // Secrets Manager appends six random characters to the name in a secret's ARN.
        let secrets =
            SECRET.list_arns(&grant.secrets)?.into_iter().flat_map(|arn| [format!("{arn}-??????"), arn]);
        self.allow_actions("secretsmanager", &["GetSecretValue"], secrets);
        Ok(())
    }
}
