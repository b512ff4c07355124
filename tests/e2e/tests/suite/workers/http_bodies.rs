//! The types in an `http` task's JSON body, and the decoding of its response.

use super::{assert_failed, get_output, mock::serve, read_log, run_workflow};
use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};
use spyhop_e2e::Host;

#[test]
fn a_value_that_is_a_single_expression_keeps_its_type() {
    let host = Host::embedded();
    host.run_with_input(&["secret", "set", "token"], "tr0ub4dor-and-3").assert_exit_code(0);
    let server = serve(|request| request.into_body().into_response());
    let yaml = r#"
params: {slots: 2, full: false, conf: {mem: 1g}, digits: "007", reference: '[{"secret": "token"}]'}
tasks:
  typed:
    http:
      url: http://SERVER/
      query: {slots: "{{ params.slots }}"}
      json:
        slots: "{{ params.slots }}"
        full: "{{ params.full }}"
        conf: "{{ params.conf }}"
        text: ["{{ params.digits }}", "{{ params.slots | string }}", "n{{ params.slots }}", "{{ params.conf | tojson }}"]
  whole: {http: {url: "http://SERVER/", json: "{{ params.conf }}"}}
  computed_null: {http: {url: "http://SERVER/", json: "{{ none }}"}}
  literal_null: {http: {url: "http://SERVER/", json: null}}
  injected: {http: {url: "http://SERVER/", json: {v: "{{ params.reference | fromjson }}"}}}"#;
    let status = run_workflow(&host, &yaml.replace("SERVER", &server), &[]);
    assert_eq!(
        get_output(&status, "typed", "body").parse::<Value>().unwrap(),
        json!({"conf": {"mem": "1g"}, "full": false, "slots": 2, "text": ["007", "2", "n2", r#"{"mem":"1g"}"#]})
    );
    assert_eq!(
        ["whole", "computed_null", "literal_null"].map(|task| get_output(&status, task, "body")),
        [r#"{"mem":"1g"}"#, "null", ""]
    );
    assert_failed(&status, "injected", "only the workflow's file may contain");
}

#[test]
fn a_response_is_decoded_by_its_charset() {
    /// `状态:失败`
    const GBK: &[u8] = b"\xd7\xb4\xcc\xac:\xca\xa7\xb0\xdc";
    let charset_header = [("content-type", "text/plain; charset=GBK")];
    let server = serve(move |request| match request.uri().path() {
        "/refused" => (StatusCode::CONFLICT, charset_header, GBK).into_response(),
        "/undeclared" => GBK.into_response(),
        "/compressed" => ([("content-encoding", "gzip")], &b"\x1f\x8b\x08"[..]).into_response(),
        _ => (charset_header, GBK).into_response(),
    });
    let yaml = r#"
tasks:
  forbidden: {http: {url: "http://SERVER/", not_contains: 失败}}
  required: {http: {url: "http://SERVER/", contains: 失败, not_contains: 成功}}
  refused: {http: {url: "http://SERVER/refused"}}
  undeclared: {http: {url: "http://SERVER/undeclared", not_contains: 失败}}
  ascii: {http: {url: "http://SERVER/undeclared", not_contains: error}}
  compressed: {http: {url: "http://SERVER/compressed", not_contains: error}}"#;
    let host = Host::embedded();
    let status = run_workflow(&host, &yaml.replace("SERVER", &server), &[]);
    assert_failed(&status, "forbidden", "got a response with `失败`");
    assert_failed(&status, "refused", "got the status 409");
    assert_failed(&status, "undeclared", "must declare its charset");
    assert_failed(&status, "compressed", "in a gzip response");
    assert_eq!(["required", "ascii"].map(|task| &status["tasks"][task]["state"]), ["succeeded"; 2]);
    assert_eq!(get_output(&status, "required", "body"), "状态:失败");
    assert_eq!(status["tasks"]["ascii"]["outputs"], json!({"status": "200"}));
    assert_eq!(status["tasks"]["refused"]["outputs"], json!({"status": "409", "body": "状态:失败"}));
    assert!(read_log(&host, &status, "refused").contains("状态:失败"));
}
