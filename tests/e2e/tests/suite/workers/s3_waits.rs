//! `wait_for` objects in S3: on the emulator, and on a mock for the responses that the emulator never sends.

use super::{assert_failed, get_output, mock::serve, read_log};
use axum::{body::Bytes, response::IntoResponse, response::Response};
use http::{Request, StatusCode};
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_e2e::{BackgroundProcess, Emulator, Host, block_on};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

fn run_with_endpoint(host: &Host, endpoint: &str, yaml: &str) -> Value {
    host.write("flow.yaml", yaml);
    let mut command = host.build_command(&["run", "flow.yaml", "--json", "--time", "2020-01-07"]);
    command.envs([
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
    ]);
    BackgroundProcess::start(&mut command).wait_for_exit().parse_json()
}

#[track_caller]
fn parse_matches(status: &Value, task: &str) -> Vec<String> {
    let matches: Vec<String> = serde_json::from_str(get_output(status, task, "matches")).unwrap();
    assert_eq!(get_output(status, task, "count"), matches.len().to_string());
    matches
}

#[test]
fn keys_and_wildcards_match_objects() {
    let (host, emulator) = (Host::embedded(), Emulator::shared());
    let bucket = host.expand_placeholders(&format!("partner-{}-@ID@", std::process::id()));
    let s3 = emulator.aws.s3_client();
    block_on(s3.create_bucket().bucket(&bucket).send()).unwrap();
    for key in ["2020-01-07/a b+日本.csv", "2020-01-07/b.json", "2020-01-07/eu/c.csv", "empty/"] {
        block_on(s3.put_object().bucket(&bucket).key(key).body(vec![1].into()).send()).unwrap();
    }
    let yaml = r#"
tasks:
  key: {wait_for: {s3: "s3://BUCKET/{{ date }}/a b+日本.csv"}}
  shallow: {wait_for: {s3: "s3://BUCKET/{{ date }}/*.csv"}}
  deep: {wait_for: {all: [{s3: "s3://BUCKET/**/*.csv"}, {until: "06:00"}]}}
  copy: {needs: deep, for_each: tasks.deep.outputs.matches | fromjson, shell: 'echo "url=$SPYHOP_ITEM" >> "$SPYHOP_OUTPUT"'}
  deadline: {wait_for: {any: [{s3: "s3://BUCKET/absent"}, {until: "06:00"}]}}
  late: {wait_for: {any: [{s3: "s3://BUCKET/{{ date }}/*.csv"}, {until: "06:00"}]}}
  reader: {needs: deadline, env: {N: "{{ tasks.deadline.outputs.count }}"}, shell: 'echo "n=$N" >> "$SPYHOP_OUTPUT"'}
  absent: {wait_for: {any: [{s3: "s3://BUCKET/absent"}, {s3: "s3://BUCKET/empty/*"}]}, poll: 1s, timeout: 3s}
  no_bucket: {wait_for: {s3: "s3://BUCKET-absent/key"}}
  no_bucket_wildcard: {wait_for: {s3: "s3://BUCKET-absent/*"}}"#;
    let status = run_with_endpoint(&host, &emulator.endpoint, &yaml.replace("BUCKET", &bucket));
    let urls = ["a b+日本.csv", "eu/c.csv"].map(|name| format!("s3://{bucket}/2020-01-07/{name}"));
    assert_eq!(parse_matches(&status, "key"), urls[..1]);
    assert_eq!(parse_matches(&status, "shallow"), urls[..1]);
    assert_eq!(parse_matches(&status, "deep"), urls);
    // Its time has passed before its first poll, and it still lists the objects that exist.
    assert_eq!(parse_matches(&status, "late"), urls[..1]);
    assert_eq!(status["tasks"]["copy"]["outputs"]["url"], json!(urls));
    assert_eq!(get_output(&status, "reader", "n"), "0");
    assert_failed(&status, "absent", "timed out after 3s");
    for task in ["no_bucket", "no_bucket_wildcard"] {
        assert_failed(&status, task, &format!("the bucket `{bucket}-absent` does not exist"));
    }
}

fn build_listing(keys: impl IntoIterator<Item = String>, next_token: Option<&str>) -> Response {
    let contents =
        String::from_iter(keys.into_iter().map(|key| format!("<Contents><Key>{key}</Key></Contents>")));
    let token = next_token.map(|token| format!("<NextContinuationToken>{token}</NextContinuationToken>"));
    let head = format!("<EncodingType>url</EncodingType><IsTruncated>{}</IsTruncated>", token.is_some());
    format!("<ListBucketResult>{head}{}{contents}</ListBucketResult>", token.unwrap_or_default())
        .into_response()
}

fn build_error(status: StatusCode, code: &str) -> Response {
    (status, format!("<Error><Code>{code}</Code><Message>{code}</Message></Error>")).into_response()
}

/// Serves the buckets whose behavior does not depend on earlier requests.
fn handle_s3_request(request: &Request<Bytes>) -> Response {
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let query: BTreeMap<_, _> = query.collect();
    let is_signed_for_ireland =
        request.headers()["authorization"].to_str().unwrap().contains("/eu-west-1/s3/");
    match (request.uri().path(), query.get("continuation-token").map(|token| &**token)) {
        _ if !request.headers().contains_key("x-amz-content-sha256") => {
            build_error(StatusCode::BAD_REQUEST, "InvalidRequest")
        }
        ("/ireland/a//../b%20%25", _) if is_signed_for_ireland => StatusCode::OK.into_response(),
        ("/ireland/a//../b%20%25", _) => {
            (StatusCode::MOVED_PERMANENTLY, [("x-amz-bucket-region", "eu-west-1")]).into_response()
        }
        ("/paged", None) => build_listing(["a+b%2B.csv".into()], Some("1+/=")),
        ("/paged", Some("1+/=")) => build_listing(["c.csv".into(), "d.json".into()], None),
        ("/large", _) => build_listing((0..1000).map(|index| format!("{index:080}")), None),
        ("/endless", _) => build_listing([], Some("next")),
        _ => build_error(StatusCode::FORBIDDEN, "AccessDenied"),
    }
}

#[test]
fn regions_pages_limits_and_denials_are_handled() {
    let server = serve(|request| handle_s3_request(&request));
    let yaml = r#"
params: {url: lake/key}
tasks:
  ireland: {wait_for: {s3: "s3://ireland/a//../b %"}}
  paged: {wait_for: {s3: "s3://paged/*.csv"}}
  large: {wait_for: {s3: "s3://large/*"}}
  reader: {needs: large, for_each: tasks.large.outputs.matches | fromjson, shell: "true"}
  endless: {wait_for: {s3: "s3://endless/*"}}
  denied_key: {wait_for: {s3: "s3://private/key"}}
  denied_listing: {wait_for: {any: [{s3: "s3://paged/*"}, {s3: "s3://private/*"}]}}
  invalid: {wait_for: {s3: "{{ params.url }}"}}"#;
    let host = Host::embedded();
    let status = run_with_endpoint(&host, &format!("http://{server}"), yaml);
    assert_eq!(parse_matches(&status, "ireland"), ["s3://ireland/a//../b %"]);
    assert_eq!(parse_matches(&status, "paged"), ["s3://paged/a b+.csv", "s3://paged/c.csv"]);
    assert_eq!(status["tasks"]["large"]["outputs"], json!({"count": "1000"}));
    assert!(read_log(&host, &status, "large").contains("no output `matches`: its 1000 URLs are over 64 KiB"));
    assert_failed(&status, "reader", "`tasks.large.outputs.matches` is undefined");
    assert_failed(&status, "endless", "exceeds the limit of 100 pages");
    assert_failed(
        &status,
        "denied_key",
        "needs s3:GetObject on arn:aws:s3:::private/key and s3:ListBucket on arn:aws:s3:::private",
    );
    assert_failed(&status, "denied_listing", "it needs s3:ListBucket on arn:aws:s3:::private");
    assert_failed(&status, "invalid", "waits for `lake/key`, which does not start with `s3://`");
}

#[test]
fn throttling_is_not_a_failure_and_each_poll_logs_one_line() {
    let request_count = AtomicU32::new(0);
    // One poll tries a request five times.
    let server = serve(move |_| match request_count.fetch_add(1, Ordering::Relaxed) {
        0..5 => build_error(StatusCode::SERVICE_UNAVAILABLE, "SlowDown"),
        5 => build_listing([], None),
        _ => build_listing(["a".into()], None),
    });
    let (host, yaml) = (Host::embedded(), r#"tasks: {landed: {wait_for: {s3: "s3://lake/*"}, poll: 1s}}"#);
    let status = run_with_endpoint(&host, &format!("http://{server}"), yaml);
    assert_eq!(parse_matches(&status, "landed"), ["s3://lake/a"]);
    let expected = [
        "[spyhop] Could not check `s3://lake/*`, and will poll again: SlowDown (SlowDown, HTTP 503)",
        "[spyhop] Objects: 0 at `s3://lake/*`",
        "[spyhop] Objects: 1 at `s3://lake/*`",
    ];
    assert_eq!(Vec::from_iter(read_log(&host, &status, "landed").lines()), expected);
}
