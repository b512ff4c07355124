//! A loopback fake of the AWS job services: routing, injected faults and the record of requests.

use super::super::mock::serve;
use super::fake_services::{Jobs, build_error};
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use spyhop_e2e::Host;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone)]
pub enum Fault {
    /// The request takes effect, and the connection breaks before the response is complete.
    LoseReply,
    /// The request has no effect, and gets this status and body.
    Respond(u16, Value),
}

impl Fault {
    pub fn from_error_code(code: &str) -> Self {
        Self::Respond(400, build_error(code))
    }
}

#[derive(Default)]
pub struct State {
    pub jobs: Jobs,
    /// Each request and its response, as a check for `tests/aws-models/run`.
    pub exchanges: Vec<Value>,
    /// An action, its fault, and the number of requests that still get it.
    faults: Vec<(String, Fault, usize)>,
}

pub struct FakeAws {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl FakeAws {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared_state = state.clone();
        let address = serve(move |request| shared_state.lock().unwrap().handle_request(&request));
        Self { url: format!("http://{address}"), state }
    }

    /// Returns an embedded host whose AWS requests go to this fake.
    pub fn create_host(&self) -> Host {
        self.create_host_without_credentials()
            .with_env_vars(&[("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")])
    }

    pub fn create_host_without_credentials(&self) -> Host {
        Host::embedded().with_env_vars(&[("AWS_ENDPOINT_URL", &self.url), ("AWS_REGION", "us-east-1")])
    }

    pub fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Applies `fault` to the next `request_count` requests for `action`, such as `glue:StartJobRun`.
    pub fn inject_fault(&self, action: &str, fault: Fault, request_count: usize) {
        self.lock_state().faults.push((action.into(), fault, request_count));
    }

    pub fn list_inputs(&self, action: &str) -> Vec<Value> {
        let (service, action) = action.split_once(':').unwrap();
        let state = self.lock_state();
        let exchanges = state
            .exchanges
            .iter()
            .filter(|exchange| exchange["service"] == service && exchange["action"] == action);
        exchanges.map(|exchange| exchange["input"].clone()).collect()
    }
}

impl State {
    fn handle_request(&mut self, request: &http::Request<Bytes>) -> Response {
        let get_header = |name: &str| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
        // The credential scope is KEY/DATE/REGION/SERVICE/aws4_request.
        let scope = Vec::from_iter(get_header("authorization").split('/'));
        let (region, service, target) = (scope[2], scope[3], get_header("x-amz-target"));
        let (method, path) = (request.method().as_str(), request.uri().path());
        let action = match (method, path) {
            (_, "/") => target.split_once('.').unwrap().1,
            (_, "/v1/submitjob") => "SubmitJob",
            (_, "/v1/listjobs") => "ListJobs",
            (_, "/v1/describejobs") => "DescribeJobs",
            (_, "/v1/terminatejob") => "TerminateJob",
            ("POST", _) => "StartJobRun",
            ("GET", _) => "GetJobRun",
            _ => "CancelJobRun",
        };
        let input = serde_json::from_slice(request.body()).unwrap_or_else(|_| json!({}));
        let fault = self.take_fault(&format!("{service}:{action}"));
        let (status, output) = match &fault {
            Some(Fault::Respond(status, body)) => (*status, body.clone()),
            _ => match self.jobs.handle_action(service, action, path, &input) {
                Ok(output) => (200, output),
                Err(code) => (400, build_error(code)),
            },
        };
        self.exchanges.push(json!({
            "check": "exchange", "service": service, "region": region, "action": action, "method": method, "path": path,
            "content_type": get_header("content-type"), "target": target,
            "input": input, "output": (status == 200).then_some(&output),
        }));
        if matches!(fault, Some(Fault::LoseReply)) {
            let chunks = [Err::<Bytes, _>(std::io::Error::other("the reply is lost"))];
            return Body::from_stream(futures::stream::iter(chunks)).into_response();
        }
        (http::StatusCode::from_u16(status).unwrap(), output.to_string()).into_response()
    }

    fn take_fault(&mut self, action: &str) -> Option<Fault> {
        let (_, fault, count) =
            self.faults.iter_mut().find(|(name, _, count)| name == action && *count > 0)?;
        *count -= 1;
        Some(fault.clone())
    }
}
