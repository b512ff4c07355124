//! A minimal SigV4 client for the services that are used too little to justify the build time of their SDKs.

use crate::aws::{Aws, MAX_TRIES, resolve_partition};
use crate::error::{ServiceError, to_transport_error};
use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_sigv4::http_request::{SignableBody, SignableRequest, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::{http::HttpConnector, orchestrator::HttpRequest};
use aws_smithy_types::{body::SdkBody, byte_stream::ByteStream};
use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use serde_json::Value;
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep, timeout};

/// The delays between the tries of one request. Jitter adds up to 100% to each.
pub const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(MAX_RETRY_DELAY)
    .with_max_times(MAX_TRIES as usize - 1)
    .with_jitter();
const MAX_RETRY_DELAY: Duration = Duration::from_millis(1600);
/// How long a function URL is retried while Lambda is at its concurrency limit. A throttled request has not run.
const FUNCTION_URL_THROTTLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// The service's signing name.
    pub name: &'static str,
    /// The first part of its host name.
    pub host: &'static str,
    /// A JSON service's target prefix, or a query service's version.
    pub api: &'static str,
}

impl Service {
    pub const CLOUDWATCH: Self = Self::new("monitoring", "2010-08-01");
    pub const ECR: Self =
        Self { host: "api.ecr", ..Self::new("ecr", "AmazonEC2ContainerRegistry_V20150921") };
    pub const ECS: Self = Self::new("ecs", "AmazonEC2ContainerServiceV20141113");
    pub const EVENTS: Self = Self::new("events", "AWSEvents");
    pub const IAM: Self = Self::new("iam", "2010-05-08");
    pub const LAMBDA: Self = Self::new("lambda", "");
    pub const LOGS: Self = Self::new("logs", "Logs_20140328");
    pub const SECRETS_MANAGER: Self = Self::new("secretsmanager", "secretsmanager");
    pub const SNS: Self = Self::new("sns", "2010-03-31");
    pub const SSM: Self = Self::new("ssm", "AmazonSSM");
    pub const STS: Self = Self::new("sts", "2011-06-15");

    pub const fn new(name: &'static str, api: &'static str) -> Self {
        Self { name, host: name, api }
    }

    /// Returns the host name and the signing region. IAM has one endpoint in each partition.
    fn resolve_endpoint(self, region: &str) -> (String, &str) {
        match (self == Self::IAM, resolve_partition(region)) {
            (true, ("aws", domain)) => (format!("iam.{domain}"), "us-east-1"),
            (true, ("aws-cn", domain)) => (format!("iam.cn-north-1.{domain}"), "cn-north-1"),
            (true, ("aws-us-gov", domain)) => (format!("iam.us-gov.{domain}"), "us-gov-west-1"),
            (_, (_, domain)) => (format!("{}.{region}.{domain}", self.host), region),
        }
    }
}

#[derive(Clone)]
pub struct SignedClient {
    aws: Aws,
    region: String,
    timeout: Duration,
    /// Whether a request may be retried when it may already have taken effect.
    is_idempotent: bool,
}

impl Aws {
    pub fn signed_client(&self) -> SignedClient {
        let (aws, region) = (self.clone(), self.region().into());
        SignedClient { aws, region, timeout: Duration::from_secs(30), is_idempotent: true }
    }
}

impl SignedClient {
    /// Returns a client that retries only requests that certainly had no effect: throttled ones and connection
    /// failures. Each try opens a new connection.
    pub fn without_retries(&self) -> Self {
        Self { is_idempotent: false, ..self.clone() }
    }

    /// Returns a client that applies `timeout` to each try.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn with_region(&self, region: &str) -> Self {
        Self { region: region.into(), ..self.clone() }
    }

    pub async fn call_json(&self, service: Service, action: &str, input: &Value) -> Result<Value> {
        let target = format!("{}.{action}", service.api);
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)];
        let reply = self.call_rest(service, Method::POST, "/", &headers, input.to_string().into()).await;
        let parse =
            |json: &[u8]| if json.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(json) };
        let output = reply.and_then(|reply| Ok(parse(reply.body())?));
        output.with_context(|| format!("{}:{action}", service.name))
    }

    /// Calls EventBridge, which reports the failure of an entry under HTTP 200.
    pub async fn call_events(&self, action: &str, input: Value) -> Result<()> {
        let reply = self.call_json(Service::EVENTS, action, &input).await?;
        if reply["FailedEntryCount"].as_u64().is_some_and(|count| count > 0) {
            let entry = &reply.get("FailedEntries").unwrap_or(&reply["Entries"])[0];
            let get_field = |name: &str| entry[name].as_str().unwrap_or_default();
            bail!("events:{action}: {} ({})", get_field("ErrorMessage"), get_field("ErrorCode"));
        }
        Ok(())
    }

    /// Returns the elements of `list_field` from every page of a JSON service's response.
    pub async fn call_json_paginated(
        &self,
        service: Service,
        action: &str,
        mut input: Value,
        list_field: &str,
    ) -> Result<Vec<Value>> {
        let mut elements = Vec::new();
        loop {
            let page = self.call_json(service, action, &input).await?;
            elements.extend(page[list_field].as_array().into_iter().flatten().cloned());
            match page["NextToken"].as_str() {
                Some(token) if !token.is_empty() => input["NextToken"] = token.into(),
                _ => return Ok(elements),
            }
        }
    }

    /// Calls a query-protocol service and returns the response's XML; see [`crate::extract_xml_text`].
    pub async fn call_query(
        &self,
        service: Service,
        action: &str,
        params: &[(&str, &str)],
    ) -> Result<String> {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", service.api)])
            .extend_pairs(params)
            .finish();
        let headers = [("content-type", "application/x-www-form-urlencoded")];
        let reply = self.call_rest(service, Method::POST, "/", &headers, form.into()).await;
        let reply = reply.with_context(|| format!("{}:{action}", service.name))?;
        Ok(String::from_utf8_lossy(reply.body()).into_owned())
    }

    /// `path` is percent-encoded and may have a query. A status other than 2xx is a [`ServiceError`].
    pub async fn call_rest(
        &self,
        service: Service,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Response<Bytes>> {
        // The region becomes part of a host name, and may come from an ARN in a workflow.
        let is_valid = self.region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        ensure!(is_valid && !self.region.is_empty(), "`{}` is not a valid region name", self.region);
        let (host, _) = service.resolve_endpoint(&self.region);
        let origin = self.aws.endpoint().map_or_else(|| format!("https://{host}"), str::to_owned);
        let request = Request::builder().method(method).uri(format!("{origin}{path}"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = self.send_with_retries(service, request.body(body)?).await?;
        if reply.status().is_success() { Ok(reply) } else { Err(ServiceError::from_response(&reply).into()) }
    }

    /// Calls a function URL, whose reply may have any status. With a custom endpoint the request
    /// goes there, under the URL's own `Host`.
    pub async fn call_function_url(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
        if let Some(endpoint) = self.aws.endpoint() {
            let url = request.uri().clone();
            let host = url.authority().context("the function URL has no host")?;
            request.headers_mut().insert(header::HOST, host.as_str().parse()?);
            let path = url.path_and_query().map_or("/", |path| path.as_str());
            *request.uri_mut() = format!("{endpoint}{path}").parse()?;
        }
        let client = Self { is_idempotent: self.is_idempotent && request.method().is_safe(), ..self.clone() };
        let deadline = Instant::now() + FUNCTION_URL_THROTTLE_TIMEOUT;
        let mut delays = RETRY_BACKOFF.with_min_delay(MAX_RETRY_DELAY).without_max_times().build();
        loop {
            let reply = client.send_with_retries(Service::LAMBDA, request.clone()).await?;
            let should_retry = reply.status() == StatusCode::TOO_MANY_REQUESTS && Instant::now() < deadline;
            let Some(delay) = delays.next().filter(|_| should_retry) else { return Ok(reply) };
            sleep(delay).await;
        }
    }

    pub(crate) async fn send_with_retries(
        &self,
        service: Service,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>> {
        let mut delays = RETRY_BACKOFF.build();
        loop {
            let signed = self.sign_request(service, request.clone()).await?;
            let timeout_error = |_| Err(anyhow!("no response within {} s", self.timeout.as_secs()));
            let result = timeout(self.timeout, self.send_request(signed)).await.unwrap_or_else(timeout_error);
            let should_retry = match &result {
                Ok(reply) if reply.status().is_success() => false,
                Ok(reply) if self.is_idempotent && reply.status().is_server_error() => true,
                Ok(reply) => ServiceError::from_response(reply).is_throttling(),
                Err(error) => {
                    self.is_idempotent || error.downcast_ref().is_some_and(reqwest::Error::is_connect)
                }
            };
            match delays.next() {
                Some(delay) if should_retry => sleep(delay).await,
                _ => return result.map_err(to_transport_error),
            }
        }
    }

    async fn sign_request(&self, service: Service, mut request: Request<Bytes>) -> Result<Request<Bytes>> {
        let identity = self.aws.get_credentials().await?.into();
        let (_, region) = service.resolve_endpoint(&self.region);
        let params = SigningParams::builder().identity(&identity).region(region).name(service.name);
        let params =
            params.time(SystemTime::now()).settings(crate::s3::build_signing_settings(service)).build()?;
        let headers = request.headers().iter();
        let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let (url, body) = (request.uri().to_string(), SignableBody::Bytes(request.body()));
        let signable = SignableRequest::new(request.method().as_str(), url, headers, body)?;
        let (instructions, _) = sign(signable, &params.into())?.into_parts();
        instructions.apply_to_request_http1x(&mut request);
        Ok(request)
    }

    async fn send_request(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        if !self.is_idempotent {
            return self.aws.transport.send_unpooled(request).await;
        }
        let request = HttpRequest::try_from(request.map(SdkBody::from))?;
        let (head, body) = self.aws.transport.call(request).await?.try_into_http1x()?.into_parts();
        Ok(Response::from_parts(head, ByteStream::new(body).collect().await?.into_bytes()))
    }
}

/// Retries `send` while it is throttled or fails with one of `retryable_codes`. There is no limit: the caller stops it
/// by dropping the future.
pub async fn retry_while_throttled<T, F: Future<Output = Result<T>>>(
    retryable_codes: &[&str],
    send: impl Fn() -> F,
) -> Result<T> {
    let is_retryable =
        |error: &ServiceError| error.is_throttling() || retryable_codes.contains(&&*error.code);
    let backoff = RETRY_BACKOFF.without_max_times();
    send.retry(backoff).when(|error| error.downcast_ref().is_some_and(is_retryable)).await
}
