//! Tests the retries and pagination of signed AWS requests.

use crate::server::MockServer;
use serde_json::json;
use spyhop_aws_client::{Service, encode_path_segment, extract_xml_text, get_error_code};

#[tokio::test]
async fn a_request_is_retried_only_if_that_is_safe() {
    // The first response, and the expected request counts of a default client and of a `without_retries` client.
    // Both retry a throttled request, which the service has not executed.
    for (status, code, default_count, no_retry_count) in [
        (400, "ThrottlingException", 2, 2),
        (429, "TooManyRequestsException", 2, 2),
        (500, "InternalFailure", 2, 1),
        (400, "ParameterNotFound", 1, 1),
    ] {
        for (is_without_retries, expected_count) in [(false, default_count), (true, no_retry_count)] {
            let error_body = json!({"__type": format!("com.amazonaws.ssm#{code}"), "message": "no"});
            let server = MockServer::start(move |_, request_index| {
                if request_index == 0 { (status, error_body.clone()) } else { (200, json!({})) }
            })
            .await;
            let client = server.build_aws().await.signed_client();
            let client = if is_without_retries { client.without_retries() } else { client };
            let result = client.call_json(Service::SSM, "GetParameter", &json!({})).await;
            assert_eq!(server.requests().len(), expected_count, "{code}, once: {is_without_retries}");
            assert_eq!(result.as_ref().err().and_then(get_error_code), (expected_count == 1).then_some(code));
        }
    }
}

#[tokio::test]
async fn a_persistent_server_error_is_returned_after_five_tries() {
    let server =
        MockServer::start(|_, _| (503, json!({"code": "Unavailable", "Message": "try later"}))).await;
    let error = server
        .build_aws()
        .await
        .signed_client()
        .call_json(Service::ECS, "RunTask", &json!({}))
        .await
        .unwrap_err();
    assert_eq!(format!("{error:#}"), "ecs:RunTask: try later (Unavailable, HTTP 503)");
    assert_eq!(server.requests().len(), 5);
}

#[tokio::test]
async fn every_page_is_read() {
    let server = MockServer::start(|request, _| match request.json()["NextToken"].as_str() {
        None => (200, json!({"Rules": [1], "NextToken": "a"})),
        Some("a") => (200, json!({"Rules": [], "NextToken": "b"})),
        Some(_) => (200, json!({"Rules": [2]})),
    })
    .await;
    let rules = server
        .build_aws()
        .await
        .signed_client()
        .call_json_paginated(Service::EVENTS, "ListRules", json!({}), "Rules")
        .await;
    assert_eq!(rules.unwrap(), [1, 2]);
}

#[tokio::test]
async fn a_function_url_keeps_its_host_and_a_post_is_not_retried() {
    let server = MockServer::start(|_, _| (502, json!(null))).await;
    let url =
        format!("https://abc.lambda-url.eu-west-1.on.aws/v1/runs?name={}", encode_path_segment("a b/日"));
    let request = axum::http::Request::post(url).body("{}".into()).unwrap();
    assert_eq!(
        server.build_aws().await.signed_client().call_function_url(request).await.unwrap().status(),
        502
    );
    let [recorded] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(recorded.header("host"), "abc.lambda-url.eu-west-1.on.aws");
    assert_eq!(recorded.uri, "/v1/runs?name=a%20b%2F%E6%97%A5");
    assert!(recorded.header("authorization").contains("/eu-west-1/lambda/aws4_request, SignedHeaders=host;"));
}

#[test]
fn xml_text_is_unescaped_once_unless_an_entity_is_invalid() {
    for (text, expected) in [
        ("&lt;a&gt; &quot;b&quot; &apos;c&apos;", "<a> \"b\" 'c'"),
        ("&#39;&#x65E5;&#39;", "'日'"),
        ("&amp;lt;", "&lt;"),
        ("a & b &unknown;", "a & b &unknown;"),
    ] {
        let xml = format!("<Error><Message>{text}</Message></Error>");
        assert_eq!(extract_xml_text(&xml, "Message").as_deref(), Some(expected));
        assert_eq!(extract_xml_text(&xml, "Code"), None);
    }
}
