//! The SDK clients, built from an [`Aws`].

use crate::Settings;
use anyhow::Result;
use aws_config::retry::RetryConfig;
use spyhop_aws_client::{Aws, build_timeout_config};
use spyhop_dynamodb_backend::DynamoDbBackend;
use spyhop_table::Table;
use std::time::Duration;

pub trait SdkClients {
    /// Returns a client with a 900 s timeout per try, for large uploads. A stalled transfer still fails quickly.
    fn s3_client(&self) -> aws_sdk_s3::Client {
        self.s3_client_with_timeout(900)
    }
    fn s3_client_with_timeout(&self, seconds: u64) -> aws_sdk_s3::Client;
    fn sqs_client(&self) -> aws_sdk_sqs::Client;
    fn cloudformation_client(&self) -> aws_sdk_cloudformation::Client;
    fn open_table(&self, settings: &Settings) -> Result<Table>;
}

impl SdkClients for Aws {
    fn s3_client_with_timeout(&self, seconds: u64) -> aws_sdk_s3::Client {
        let config = aws_sdk_s3::config::Builder::from(self.config())
            .force_path_style(self.endpoint().is_some())
            .timeout_config(build_timeout_config(seconds));
        aws_sdk_s3::Client::from_conf(config.build())
    }

    fn sqs_client(&self) -> aws_sdk_sqs::Client {
        aws_sdk_sqs::Client::new(self.config())
    }

    fn cloudformation_client(&self) -> aws_sdk_cloudformation::Client {
        // More retries than the default: a stack update takes minutes of polling, and throttling is per account.
        let retries = RetryConfig::standard().with_max_attempts(8).with_max_backoff(Duration::from_secs(5));
        let config = aws_sdk_cloudformation::config::Builder::from(self.config()).retry_config(retries);
        aws_sdk_cloudformation::Client::from_conf(config.build())
    }

    fn open_table(&self, settings: &Settings) -> Result<Table> {
        let config =
            aws_sdk_dynamodb::config::Builder::from(self.config()).timeout_config(build_timeout_config(10));
        let client = aws_sdk_dynamodb::Client::from_conf(config.build());
        let backend = DynamoDbBackend { client, table_name: settings.table()?.into() };
        Ok(Table::new(backend, settings.retention()?))
    }
}
