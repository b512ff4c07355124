//! Tests the HTTP layer: malformed requests, authorization and the OpenAPI document.

use crate::fixture::*;
use bytes::Bytes;
use http::Request;
use serde_json::Value;
use spyhop_api_service::{ApiService, Role};
use spyhop_api_types::*;

fn build_http_request(method: &str, uri: &str, body: &str) -> Request<Bytes> {
    Request::builder().method(method).uri(uri).body(Bytes::from(body.to_owned())).unwrap()
}

#[tokio::test]
async fn every_malformed_request_gets_a_cause_and_a_remedy() {
    let stack = Stack::without_host().await;
    stack.apply_online("hello", HELLO).await;
    let (start_path, oversized_body) =
        ("/v1/workflows/hello/runs", " ".repeat(spyhop_api_http::MAX_BODY_BYTES + 1));
    for (method, uri, body, status, expected_text) in [
        ("GET", "/", "", 404, "no route"),
        ("GET", "/v1/nothing", "", 404, "no route"),
        ("PATCH", "/v1/runs", "", 405, "PATCH"),
        ("GET", "/v1/runs?state=green", "", 400, "`succeeded`"),
        ("GET", "/v1/runs?limit=many", "", 400, "limit"),
        ("GET", "/v1/runs?sate=failed", "", 400, "sate"),
        ("GET", "/v1/runs/%FF", "", 400, "UTF-8"),
        ("GET", "/v1/workflows/hello?name=other", "", 400, "name"),
        ("POST", start_path, "{", 400, "line 1"),
        ("POST", start_path, r#"{"options": {"dryrun": true}}"#, 400, "options.dryrun"),
        ("POST", start_path, r#"{"name": "other"}"#, 400, "path"),
        ("POST", "/v1/workflows/hello/runs?dry_run=true", "", 400, "query"),
        ("POST", start_path, &oversized_body, 413, "4 MiB"),
    ] {
        let response = invoke(&stack.urls.write, &build_http_request(method, uri, body), Some(ALICE)).await;
        let error: Error = serde_json::from_slice(response.body()).unwrap();
        assert!(
            response.status() == status && error.cause.contains(expected_text) && error.remedy.is_some(),
            "{method} {uri}: {error:?}"
        );
    }
    assert_eq!(stack.list_audit_actions().await, ["apply"]);
}

#[tokio::test]
async fn the_caller_comes_from_iam_alone() {
    let stack = Stack::without_host().await;
    stack.apply_online("hello", HELLO).await;
    let mut start = build_http_request("POST", "/v1/workflows/hello/runs", "");
    for name in ["x-amzn-request-context", "x-forwarded-user", "authorization"] {
        start
            .headers_mut()
            .insert(name, r#"{"authorizer": {"iam": {"userArn": "mallory"}}}"#.parse().unwrap());
    }
    assert_eq!(invoke(&stack.urls.write, &start, None).await.status(), 401);
    assert_eq!(invoke(&stack.urls.write, &start, Some("bob")).await.status(), 200);
    let audit = stack.list_audit_entries(ListAudit::default()).await.unwrap().items;
    assert_eq!(Vec::from_iter(audit.iter().map(|entry| entry.by.as_str())), ["bob", ALICE]);
}

#[tokio::test]
async fn the_read_url_rejects_every_write() {
    let stack = Stack::without_host().await;
    let mut write_route_count = 0;
    for (path, methods) in spyhop_api_http::build_openapi_document()["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().filter(|method| *method != "get") {
            let request = build_http_request(&method.to_uppercase(), &path.replace(['{', '}'], ""), "{}");
            assert_eq!(
                invoke(&stack.urls.read, &request, Some(ALICE)).await.status(),
                403,
                "{method} {path}"
            );
            write_route_count += 1;
        }
    }
    assert!(write_route_count > 10);
}

#[tokio::test]
async fn the_service_rejects_a_write_by_a_viewer() {
    let stack = Stack::without_host().await;
    let service =
        ApiService::new(stack.home.store(), stack.home.secrets(), None, build_principal(Role::Viewer));
    assert_rejected!(
        service.set_pool(SetPool { name: "db".into(), slots: 1 }).await,
        ErrorKind::Forbidden,
        @"
        this URL only reads
        Send changes to the stack's ApiUrl, which needs its OperatorPolicy.
        "
    );
    assert!(service.list_pools(EmptyRequest {}).await.unwrap().items.is_empty());
}

#[test]
fn every_reference_in_the_openapi_document_resolves() {
    fn collect_references(value: &Value) -> Vec<&str> {
        match value {
            Value::Object(map) => {
                map.values().flat_map(collect_references).chain(value["$ref"].as_str()).collect()
            }
            Value::Array(items) => items.iter().flat_map(collect_references).collect(),
            _ => Vec::new(),
        }
    }
    let document = spyhop_api_http::build_openapi_document();
    let all_references = collect_references(&document);
    assert!(all_references.contains(&"#/components/schemas/RunSummary"));
    for reference in all_references {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }
}

#[test]
fn the_manual_lists_every_route() {
    let manual = include_str!("../../../../docs/api.md");
    for (path, methods) in spyhop_api_http::build_openapi_document()["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let route = format!("`{} {path}`", method.to_uppercase());
            assert!(manual.contains(&route), "{route}");
        }
    }
}
