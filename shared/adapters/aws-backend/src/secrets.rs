//! Secrets in Parameter Store, which is free, or else in Secrets Manager, which can rotate them.

use crate::Settings;
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::try_join;
use serde_json::{Value, json};
use spyhop_aws_client::{Aws, Service, SignedClient, ignore_error_code};
use spyhop_ports::Secrets;
use std::collections::BTreeSet;

#[derive(Clone)]
pub struct AwsSecrets {
    client: SignedClient,
    /// `spyhop/STACK/`, as in Secrets Manager. Names in Parameter Store also have a leading `/`.
    prefix: String,
}

impl AwsSecrets {
    pub fn new(aws: &Aws, settings: &Settings) -> Self {
        Self { client: aws.signed_client(), prefix: format!("spyhop/{}/", settings.stack) }
    }

    /// Validates `scope` and `name`: a `/` in the scope would select another scope, and a `:` an old version.
    fn build_path(&self, scope: &str, name: &str) -> Result<String> {
        for part in name.split('/').chain([scope]) {
            ensure!(
                !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)),
                "`{part}` cannot be part of a secret's name: use letters, digits, `_`, `.` and `-`"
            );
        }
        Ok(format!("{}{scope}/{name}", self.prefix))
    }

    async fn list_secrets_manager(&self) -> Result<Vec<Value>> {
        let input = json!({"Filters": [{"Key": "name", "Values": [self.prefix]}], "MaxResults": 100});
        self.client.call_json_paginated(Service::SECRETS_MANAGER, "ListSecrets", input, "SecretList").await
    }
}

#[async_trait]
impl Secrets for AwsSecrets {
    async fn get(&self, scope: &str, name: &str) -> Result<Option<String>> {
        let path = self.build_path(scope, name)?;
        let input = json!({"Name": format!("/{path}"), "WithDecryption": true});
        let parameter = self.client.call_json(Service::SSM, "GetParameter", &input).await;
        let value = if let Some(reply) = ignore_error_code("ParameterNotFound", parameter)? {
            reply["Parameter"]["Value"].clone()
        } else {
            let input = json!({"SecretId": path});
            let secret = self.client.call_json(Service::SECRETS_MANAGER, "GetSecretValue", &input).await;
            let Some(reply) = ignore_error_code("ResourceNotFoundException", secret)? else {
                return Ok(None);
            };
            reply["SecretString"].clone()
        };
        Ok(Some(value.as_str().with_context(|| format!("`{path}` is not text"))?.into()))
    }

    async fn set(&self, scope: &str, name: &str, value: &str) -> Result<()> {
        let path = self.build_path(scope, name)?;
        // Validated here, because Parameter Store quotes the value in its own error messages.
        ensure!(!value.is_empty(), "a secret cannot be empty");
        ensure!(
            value.len() <= 8192 && !(value.contains("{{") && value.contains("}}")),
            "Parameter Store takes no value over 8 KiB or with `{{{{…}}}}` in it: store this one in Secrets Manager, \
             as `{path}`"
        );
        let input = json!({
            "Name": format!("/{path}"),
            "Value": value,
            "Type": "SecureString",
            "Overwrite": true,
            // The free tier, unless the value exceeds its limit of 4 KiB.
            "Tier": "Intelligent-Tiering",
        });
        self.client.call_json(Service::SSM, "PutParameter", &input).await.map(drop)
    }

    async fn delete(&self, scope: &str, name: &str) -> Result<bool> {
        let path = self.build_path(scope, name)?;
        let input = json!({"Name": format!("/{path}")});
        let reply = self.client.call_json(Service::SSM, "DeleteParameter", &input).await;
        let is_deleted = ignore_error_code("ParameterNotFound", reply)?.is_some();
        ensure!(
            self.list_secrets_manager().await?.iter().all(|secret| secret["Name"] != *path),
            "tasks can still read `{path}` from Secrets Manager, which spyhop never changes: delete it there"
        );
        Ok(is_deleted)
    }

    async fn list(&self) -> Result<Vec<(String, String)>> {
        let filter = json!({"Key": "Name", "Option": "BeginsWith", "Values": [format!("/{}", self.prefix)]});
        let input = json!({"ParameterFilters": [filter], "MaxResults": 50});
        let describe =
            self.client.call_json_paginated(Service::SSM, "DescribeParameters", input, "Parameters");
        let (parameters, secrets) = try_join!(describe, self.list_secrets_manager())?;
        let parse_name = |entry: &Value| {
            let path = entry["Name"].as_str()?.trim_start_matches('/');
            let (scope, name) = path.strip_prefix(&self.prefix)?.split_once('/')?;
            Some((scope.to_owned(), name.to_owned()))
        };
        let names: BTreeSet<_> = parameters.iter().chain(&secrets).filter_map(parse_name).collect();
        Ok(names.into_iter().collect())
    }
}
