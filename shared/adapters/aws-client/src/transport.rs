//! HTTP connections, on one TLS stack: rustls with ring.

use anyhow::Result;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Connector, proxy::ProxyConfig};
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
    orchestrator::HttpRequest,
    runtime_components::RuntimeComponents,
};
use bytes::Bytes;
use http::{Request, Response};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::{OnceCell, Semaphore};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);
/// Idle time before a TCP keep-alive probe. A NAT gateway drops a flow that is idle for 350 s.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// The limit on concurrent DynamoDB requests. Each takes a socket, Lambda allows 1,024 descriptors, and a decision can
/// issue thousands. Other services have no limit, because a long poll or an invocation would hold its permit.
const MAX_TABLE_REQUESTS: usize = 64;

/// The connection pools for AWS. The SDK's default client loads the system's certificates on creation, which dominates
/// a function's cold start. This one loads them at the first `https` request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Transport {
    http: Arc<Clients>,
    https: Arc<Clients>,
    table_permits: Arc<OnceLock<Semaphore>>,
}

/// The lazily created clients of one URL scheme.
#[derive(Debug, Default)]
struct Clients {
    pooled: OnceLock<Connector>,
    unpooled: OnceCell<reqwest::Client>,
}

fn build_connector(is_secure: bool) -> Connector {
    let trust = TrustStore::empty().with_native_roots(is_secure);
    Connector::builder()
        .connector_settings(HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT).build())
        .pool_max_idle_per_host(MAX_TABLE_REQUESTS)
        .proxy_config(ProxyConfig::from_env())
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .tls_context(TlsContext::builder().with_trust_store(trust).build().expect("no certificate is added"))
        .build()
}

impl Transport {
    /// Sends a request that must not be repeated, on a new connection with TCP keep-alive. A pooled connection may
    /// have died while Lambda was frozen, and its error would not say whether the request took effect.
    pub(crate) async fn send_unpooled(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let is_secure = request.uri().scheme_str() != Some("http");
        let build_client = || async {
            let builder = unpooled_client_builder();
            if is_secure { builder } else { builder.tls_certs_only([]) }.build()
        };
        let client = if is_secure { &self.https.unpooled } else { &self.http.unpooled };
        let response = client.get_or_try_init(build_client).await?.execute(request.try_into()?).await?;
        let mut response_builder = Response::builder().status(response.status());
        response_builder.headers_mut().expect("the status is valid").clone_from(response.headers());
        Ok(response_builder.body(response.bytes().await?)?)
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { http, https, table_permits } = self.clone();
        HttpConnectorFuture::new(async move {
            let target = request.headers().get("x-amz-target");
            let is_table_request = target.is_some_and(|target| target.starts_with("DynamoDB_"));
            let permits = table_permits.get_or_init(|| Semaphore::new(MAX_TABLE_REQUESTS));
            let _permit = if is_table_request { permits.acquire().await.ok() } else { None };
            let is_secure = !request.uri().starts_with("http://");
            let pool = if is_secure { &https.pooled } else { &http.pooled };
            pool.get_or_init(|| build_connector(is_secure)).call(request).await
        })
    }
}

impl HttpClient for Transport {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

/// Returns the builder for every client outside the shared pools. Its `build` loads the system's certificates, so defer
/// that call until the first request.
pub fn http_client_builder() -> reqwest::ClientBuilder {
    // An error only means that a provider is already installed.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds in seconds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .user_agent(concat!("spyhop/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .tcp_keepalive(TCP_KEEPALIVE)
}

/// Returns the builder of a client that opens a connection for each request and follows no redirect.
pub fn unpooled_client_builder() -> reqwest::ClientBuilder {
    http_client_builder().pool_max_idle_per_host(0).redirect(reqwest::redirect::Policy::none())
}
