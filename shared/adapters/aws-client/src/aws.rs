//! AWS configuration: region, endpoint, credentials and retries.

use crate::{NotSent, Service, error::to_transport_error, transport::Transport};
use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, ConfigLoader, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::{Credentials, provider::ProvideCredentials, provider::SharedCredentialsProvider};
use std::{sync::Arc, time::Duration, time::SystemTime};
use tokio::sync::Mutex;

/// The maximum tries of one request, including the first.
pub(crate) const MAX_TRIES: u32 = 5;

/// The configuration for one account and region. All clients built from it share its connection pools.
#[derive(Clone)]
pub struct Aws {
    config: Arc<SdkConfig>,
    region: Arc<str>,
    /// Whether `AWS_ENDPOINT_URL_<SERVICE>` overrides the endpoint in `config`.
    reads_service_endpoints: bool,
    pub(crate) transport: Transport,
    credential_cache: Arc<Mutex<Option<Credentials>>>,
}

impl Aws {
    /// Reads the standard AWS configuration: environment, profile and `AWS_ENDPOINT_URL`.
    pub async fn load() -> Result<Self> {
        let aws = Self::from_loader(aws_config::defaults(BehaviorVersion::latest())).await?;
        let is_ignored = std::env::var("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
            .is_ok_and(|value| value.eq_ignore_ascii_case("true"));
        Ok(Self { reads_service_endpoints: !is_ignored, ..aws })
    }

    /// Configures an emulator at `endpoint`, overriding the environment and the profile.
    pub async fn from_endpoint(endpoint: &str, region: &str, key_id: &str, secret: &str) -> Result<Self> {
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .endpoint_url(endpoint)
            .region(aws_config::Region::new(region.to_owned()))
            .credentials_provider(Credentials::new(key_id, secret, None, None, "given"));
        Self::from_loader(loader).await
    }

    async fn from_loader(loader: ConfigLoader) -> Result<Self> {
        let transport = Transport::default();
        let retry_config = RetryConfig::standard()
            .with_max_attempts(MAX_TRIES)
            .with_initial_backoff(Duration::from_millis(100))
            .with_max_backoff(Duration::from_secs(5));
        let loader = loader.http_client(transport.clone()).retry_config(retry_config);
        // The timeout exceeds the 20 seconds of an SQS long poll.
        let config = Arc::new(loader.timeout_config(build_timeout_config(30)).load().await);
        let message = "no AWS region is set: set AWS_REGION, or `region` in your AWS profile";
        let region = config.region().context(message)?.as_ref().into();
        Ok(Self {
            config,
            region,
            reads_service_endpoints: false,
            transport,
            credential_cache: Arc::default(),
        })
    }

    /// Returns the same region and endpoint with other credentials, such as an assumed role's.
    pub fn with_session(&self, key_id: &str, secret: &str, token: &str) -> Self {
        let credentials = Credentials::new(key_id, secret, Some(token.into()), None, "given");
        let provider = SharedCredentialsProvider::new(credentials);
        let config = Arc::new(self.config.to_builder().credentials_provider(provider).build());
        Self { config, credential_cache: Arc::default(), ..self.clone() }
    }

    pub fn config(&self) -> &SdkConfig {
        &self.config
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    /// The AWS partition of the region, such as `aws` or `aws-cn`.
    pub fn partition(&self) -> &'static str {
        resolve_partition(&self.region).0
    }

    /// The custom endpoint, if there is one.
    pub fn endpoint(&self) -> Option<&str> {
        self.config.endpoint_url().map(|url| url.trim_end_matches('/'))
    }

    /// Returns the custom endpoint of `service`: its `AWS_ENDPOINT_URL_<SERVICE>`, or else [`Self::endpoint`].
    pub(crate) fn find_service_endpoint(&self, service: Service) -> Option<String> {
        let variable = std::env::var(service.build_endpoint_variable()).ok();
        let url = variable.as_deref().filter(|url| self.reads_service_endpoints && !url.is_empty());
        Some(url.or(self.endpoint())?.trim_end_matches('/').into())
    }

    /// Caches the credentials until 60 s before they expire.
    pub(crate) async fn get_credentials(&self) -> Result<Credentials> {
        let mut cached = self.credential_cache.lock().await;
        let min_expiry = SystemTime::now() + Duration::from_secs(60);
        if let Some(fresh) = cached.as_ref().filter(|entry| entry.expiry().is_none_or(|at| at > min_expiry)) {
            return Ok(fresh.clone());
        }
        let provider = self
            .config
            .credentials_provider()
            .ok_or_else(|| NotSent::Credentials("no AWS credentials are configured".into()))?;
        let credentials = provider.provide_credentials().await;
        Ok(cached.insert(credentials.map_err(|error| to_transport_error(error.into()))?).clone())
    }
}

pub fn build_timeout_config(seconds: u64) -> TimeoutConfig {
    TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(seconds)).build()
}

/// Returns the partition of `region` and the domain of its endpoints.
pub(crate) fn resolve_partition(region: &str) -> (&'static str, &'static str) {
    match region.split_once('-') {
        Some(("cn", _)) => ("aws-cn", "amazonaws.com.cn"),
        Some(("us", rest)) if rest.starts_with("gov-") => ("aws-us-gov", "amazonaws.com"),
        Some(("eusc", _)) => ("aws-eusc", "amazonaws.eu"),
        _ => ("aws", "amazonaws.com"),
    }
}

/// Returns the domain of the AWS console in the partition of `region`.
pub fn get_console_domain(region: &str) -> &'static str {
    match resolve_partition(region).0 {
        "aws-cn" => "console.amazonaws.cn",
        "aws-us-gov" => "console.amazonaws-us-gov.com",
        "aws-eusc" => "console.amazonaws-eusc.eu",
        _ => "console.aws.amazon.com",
    }
}
