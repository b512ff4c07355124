//! Polled scripts and requests, and `wait_for` a time.

use super::{assert_failed, get_output, mock::serve, read_log, run_workflow};
use axum::response::IntoResponse;
use http::StatusCode;
use spyhop_e2e::Host;
use std::sync::atomic::{AtomicU32, Ordering};

#[test]
fn a_script_is_polled_in_one_attempt_with_one_log() {
    let yaml = r#"
tasks:
  ready:
    poll: 1s
    shell: |
      echo poll | tee -a @DIR@/polls
      [ "$(wc -l < @DIR@/polls)" -ge 3 ] || exit 75
      echo n=3 >> "$SPYHOP_OUTPUT"
  broken: {python: raise SystemExit(3), poll: 1s}
  never: {shell: exit 75, poll: 1s, timeout: 2s}
  unpolled: {shell: exit 75}"#;
    let host = Host::embedded();
    let status = run_workflow(&host, yaml, &[]);
    assert_eq!(get_output(&status, "ready", "n"), "3");
    assert_eq!(status["tasks"]["ready"]["attempts"], 1);
    let not_ready = "poll\n[spyhop] Not ready (exit status 75).\n";
    assert_eq!(read_log(&host, &status, "ready"), format!("{not_ready}{not_ready}poll\n"));
    assert_failed(&status, "broken", "exited with status 3");
    assert_failed(&status, "never", "timed out after 2s");
    assert_failed(&status, "unpolled", "exited with status 75");
}

#[test]
fn a_polled_request_accepts_404_by_default() {
    let request_count = AtomicU32::new(0);
    let server = serve(move |request| match request.uri().path() {
        "/report" if request_count.fetch_add(1, Ordering::Relaxed) >= 2 => "done".into_response(),
        "/denied" => StatusCode::FORBIDDEN.into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let yaml = r#"
tasks:
  report: {http: {url: "http://SERVER/report", contains: done}, until: status == 200, poll: 1s}
  denied: {http: {url: "http://SERVER/denied"}, until: status == 200}
  strict: {http: {url: "http://SERVER/absent", status: 200}, until: status == 200}
  unpolled: {http: {url: "http://SERVER/absent"}}"#;
    let host = Host::embedded();
    let status = run_workflow(&host, &yaml.replace("SERVER", &server), &[]);
    assert_eq!(["status", "body"].map(|name| get_output(&status, "report", name)), ["200", "done"]);
    assert_eq!(read_log(&host, &status, "report").matches("404 Not Found").count(), 2);
    assert_failed(&status, "denied", "got the status 403");
    assert_failed(&status, "strict", "got the status 404");
    assert_failed(&status, "unpolled", "got the status 404");
}

#[test]
fn a_time_of_day_is_on_the_logical_date_in_the_workflow_zone() {
    let yaml = r#"
timezone: Asia/Tokyo
params: {deadline: soon}
tasks:
  morning: {wait_for: {until: "06:00"}, timeout: 1s}
  invalid: {wait_for: {until: "{{ params.deadline }}"}}"#;
    let host = Host::embedded();
    let past = run_workflow(&host, yaml, &["--time", "2020-01-07 01:00"]);
    assert_eq!(past["tasks"]["morning"]["state"], "succeeded", "{past:#}");
    assert_failed(&past, "invalid", "`soon` is not a date or a time");
    // In UTC, this logical time is on the 6th.
    let future = run_workflow(&host, yaml, &["--time", "2099-01-07 01:00"]);
    assert_failed(&future, "morning", "waiting for the time 2099-01-07 06:00");
}

#[test]
fn a_callback_token_is_masked_in_the_log() {
    let yaml = r#"
tasks:
  signed:
    callback: true
    shell: |
      echo "token $SPYHOP_CALLBACK"
      echo "token=$SPYHOP_CALLBACK" | tee @DIR@/token >> "$SPYHOP_OUTPUT"
      exit 1"#;
    let host = Host::embedded();
    let status = run_workflow(&host, yaml, &[]);
    assert_eq!(read_log(&host, &status, "signed"), "token ***\n");
    assert_eq!(host.read_lines("token"), [format!("token={}", get_output(&status, "signed", "token"))]);
}
