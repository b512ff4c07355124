//! The transport to a deployed stack's API.

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request, Response};
use spyhop_api_http::Transport;
use spyhop_aws_backend::Settings;
use spyhop_aws_client::{Aws, SignedClient};
use std::time::Duration;

/// Sends `GET` requests to `read_url`, which viewers may also call, and all others to `write_url`.
pub struct FunctionUrls {
    client: SignedClient,
    read_url: String,
    write_url: String,
}

impl FunctionUrls {
    pub fn new(aws: &Aws, settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self {
            client: aws.signed_client().with_timeout(Duration::from_secs(130)),
            read_url: settings.require("ReadUrl")?.into(),
            write_url: settings.api_url()?.into(),
        })
    }
}

#[async_trait]
impl Transport for FunctionUrls {
    async fn send(&self, mut request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let base = if request.method() == Method::GET { &self.read_url } else { &self.write_url };
        *request.uri_mut() = format!("{}{}", base.trim_end_matches('/'), request.uri()).parse()?;
        self.client.call_function_url(request).await
    }
}
