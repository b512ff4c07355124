//! Tests the retries of throttled requests.

use crate::server::{MockServer, build_settings};
use serde_json::json;
use spyhop_aws_backend::WorkerSecrets;
use spyhop_aws_client::{Service, get_error_code, retry_while_throttled};
use spyhop_ports::Secrets;

#[tokio::test]
async fn a_worker_retries_while_throttled_and_then_reads_a_secret_from_its_cache() {
    let server = MockServer::start(|_, index| match index {
        ..6 => (400, json!({"__type": "ThrottlingException", "message": "Rate exceeded"})),
        _ => (200, json!({"Parameter": {"Value": "value"}})),
    })
    .await;
    let secrets = WorkerSecrets::new(&server.build_aws().await, &build_settings());
    for _ in 0..2 {
        assert_eq!(secrets.get("default", "token").await.unwrap().as_deref(), Some("value"));
    }
    assert_eq!(server.requests().len(), 7);
}

#[tokio::test]
async fn only_throttling_and_the_named_codes_are_retried() {
    let server = MockServer::start(|_, index| match index {
        0 => (409, json!({"__type": "ResourceConflictException", "message": "pending"})),
        1 => (400, json!({"__type": "InvalidParameterException", "message": "Error retrieving subnet: Rate exceeded"})),
        _ => (400, json!({"__type": "InvalidParameterException", "message": "no such subnet"})),
    })
    .await;
    let (client, input) = (server.build_aws().await.signed_client().without_retries(), json!({}));
    let result = retry_while_throttled(&["ResourceConflictException"], || {
        client.call_json(Service::ECS, "RunTask", &input)
    })
    .await;
    assert_eq!(get_error_code(&result.unwrap_err()), Some("InvalidParameterException"));
    assert_eq!(server.requests().len(), 3);
}
