//! A mock HTTP server on the loopback interface, which returns scripted responses and records each request.

use axum::{Router, body::Bytes, http::HeaderMap, http::Method, http::StatusCode, http::Uri};
use serde_json::Value;
use spyhop_aws_backend::Settings;
use spyhop_aws_client::Aws;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

impl RecordedRequest {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl MockServer {
    /// `respond` receives each request and its zero-based index, and returns the status and the body.
    pub async fn start(
        respond: impl Fn(&RecordedRequest, usize) -> (u16, Value) + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        let handler = move |method, uri, headers, body: Bytes| async move {
            let request =
                RecordedRequest { method, uri, headers, body: String::from_utf8(body.into()).unwrap() };
            let mut requests = requests.lock().unwrap();
            let (status, reply) = respond(&request, requests.len());
            requests.push(request);
            // `location` makes a 3xx status a redirect that a client could follow.
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], reply.to_string())
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        server
    }

    /// Returns AWS clients whose endpoint is this server.
    pub async fn build_aws(&self) -> Aws {
        Aws::from_endpoint(&self.url, "eu-west-1", "test", "test").await.unwrap()
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn build_settings() -> Settings {
    let outputs = [
        ("QueuePrefix", "http://127.0.0.1/1/prod_work_"),
        ("ScheduleGroup", "prod"),
        ("ScheduleRole", "arn:aws:iam::1:role/schedules"),
        ("TriggerArn", "arn:aws:lambda:eu-west-1:1:function:prod_trigger"),
        ("EventBus", "default"),
    ];
    Settings::from_outputs("prod", outputs)
}
