//! Tests for and lists the objects of an S3 bucket in any region, without the S3 SDK.

use crate::aws::resolve_partition;
use crate::{Aws, Service, ServiceError, encode_path_segment, extract_xml_text};
use anyhow::{Error, anyhow};
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SigningSettings, UriPathNormalizationMode,
};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use std::time::Duration;

const S3: Service = Service::new("s3", "");
/// The timeout of each try of a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum S3Error {
    AccessDenied,
    NoSuchBucket,
    /// Throttling, a 5xx status or a network error, on every try.
    Transient(Error),
    Other(Error),
}

pub struct KeyPage {
    pub keys: Vec<String>,
    /// `None` on the last page.
    pub continuation_token: Option<String>,
}

pub struct Bucket<'a> {
    aws: &'a Aws,
    name: &'a str,
    /// The configured region, until a response names the bucket's own.
    region: String,
}

impl<'a> Bucket<'a> {
    pub fn new(aws: &'a Aws, name: &'a str) -> Self {
        Self { aws, name, region: aws.region().into() }
    }

    /// Needs `s3:GetObject`. Without `s3:ListBucket`, S3 also denies the request for a key that does not exist.
    pub async fn has_object(&mut self, key: &str) -> Result<bool, S3Error> {
        let path = Vec::from_iter(key.split('/').map(encode_path_segment)).join("/");
        let response = self.send_request(Method::HEAD, &path).await?;
        if response.status() != StatusCode::NOT_FOUND {
            return check_status(&response).map(|()| true);
        }
        // A response to HEAD has no body, so only a second request tells a missing key from a missing bucket.
        match self.send_request(Method::HEAD, "").await?.status() {
            StatusCode::NOT_FOUND => Err(S3Error::NoSuchBucket),
            _ => Ok(false),
        }
    }

    /// Lists up to 1,000 keys that start with `prefix`. Unless `is_recursive`, it omits those with a `/` after
    /// `prefix`. Needs `s3:ListBucket`.
    pub async fn list_keys(
        &mut self,
        prefix: &str,
        is_recursive: bool,
        continuation_token: Option<&str>,
    ) -> Result<KeyPage, S3Error> {
        // XML cannot represent every character of a key, so the keys are requested URL-encoded.
        let mut query = format!("?list-type=2&encoding-type=url&prefix={}", encode_path_segment(prefix));
        if !is_recursive {
            query += "&delimiter=%2F";
        }
        if let Some(token) = continuation_token {
            query += &format!("&continuation-token={}", encode_path_segment(token));
        }
        let response = self.send_request(Method::GET, &query).await?;
        check_status(&response)?;
        let page = parse_key_page(&String::from_utf8_lossy(response.body()));
        page.ok_or_else(|| S3Error::Other(anyhow!("the response to ListObjectsV2 is malformed")))
    }

    /// `target` is a percent-encoded key or a query. The request is repeated if the bucket is in another region.
    async fn send_request(&mut self, method: Method, target: &str) -> Result<Response<Bytes>, S3Error> {
        // Loaded first, so that missing credentials are not reported as a network error.
        self.aws.get_credentials().await.map_err(S3Error::Other)?;
        let response = self.send_to_region(method.clone(), target).await?;
        let region = response.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
        match region.filter(|region| *region != self.region && is_host_label(region)) {
            Some(region) if !response.status().is_success() => {
                self.region = region.into();
                self.send_to_region(method, target).await
            }
            _ => Ok(response),
        }
    }

    async fn send_to_region(&self, method: Method, target: &str) -> Result<Response<Bytes>, S3Error> {
        let url = build_url(self.aws.find_service_endpoint(S3).as_deref(), &self.region, self.name, target);
        let request = Request::builder().method(method).uri(url).body(Bytes::new());
        let request = request.map_err(|error| S3Error::Other(error.into()))?;
        let client = self.aws.signed_client().with_region(&self.region).with_timeout(REQUEST_TIMEOUT);
        client.send_with_retries(S3, request).await.map_err(S3Error::Transient)
    }
}

/// Unlike other services, S3 requires `x-amz-content-sha256`, and signs the path exactly as it is sent.
pub(crate) fn build_signing_settings(service: Service) -> SigningSettings {
    let mut settings = SigningSettings::default();
    if service == S3 {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    settings
}

fn is_host_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Uses path style with a custom `endpoint`, and for a `bucket` that S3's wildcard certificate does not cover.
fn build_url(endpoint: Option<&str>, region: &str, bucket: &str, target: &str) -> String {
    let (_, domain) = resolve_partition(region);
    let separator = if target.is_empty() || target.starts_with('?') { "" } else { "/" };
    match endpoint {
        Some(endpoint) => format!("{endpoint}/{bucket}{separator}{target}"),
        None if is_host_label(bucket) => format!("https://{bucket}.s3.{region}.{domain}/{target}"),
        None => format!("https://s3.{region}.{domain}/{bucket}{separator}{target}"),
    }
}

fn check_status(response: &Response<Bytes>) -> Result<(), S3Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let (mut error, has_body) = (ServiceError::from_response(response), !response.body().is_empty());
    if !has_body {
        error.message = status.canonical_reason().unwrap_or_default().into();
    }
    Err(match &*error.code {
        "NoSuchBucket" => S3Error::NoSuchBucket,
        "AccessDenied" => S3Error::AccessDenied,
        _ if status == StatusCode::FORBIDDEN && !has_body => S3Error::AccessDenied,
        "RequestTimeout" => S3Error::Transient(error.into()),
        _ if status.is_server_error() || error.is_throttling() => S3Error::Transient(error.into()),
        _ => S3Error::Other(error.into()),
    })
}

/// Returns `None` if `xml` is not a valid response to ListObjectsV2.
fn parse_key_page(xml: &str) -> Option<KeyPage> {
    let is_encoded = extract_xml_text(xml, "EncodingType").as_deref() == Some("url");
    let parse_key = |contents: &str| {
        let key = extract_xml_text(contents, "Key")?;
        // S3 encodes a key as a form value, in which `+` is a space.
        let decode =
            || Some(url::form_urlencoded::parse(format!("key={key}").as_bytes()).next()?.1.into_owned());
        if is_encoded { decode() } else { Some(key) }
    };
    let keys = xml.split("<Contents>").skip(1).map(parse_key).collect::<Option<_>>()?;
    let continuation_token = match &*extract_xml_text(xml, "IsTruncated")? {
        "true" => Some(extract_xml_text(xml, "NextContinuationToken")?),
        _ => None,
    };
    Some(KeyPage { keys, continuation_token })
}
