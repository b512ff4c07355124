//! Which parts of a secret are masked, and which matches fail a task. The executor's unit tests cover each syntax.

use super::{assert_failed, get_output, mock::serve, read_log, run_workflow};
use axum::response::IntoResponse;
use spyhop_e2e::Host;

fn create_host(secrets: &[(&str, &str)]) -> Host {
    let host = Host::embedded();
    for (name, value) in secrets {
        host.run_with_input(&["secret", "set", name], value).assert_exit_code(0);
    }
    host
}

#[test]
fn the_credentials_in_a_structured_secret_are_masked_and_rejected_in_outputs() {
    let host = create_host(&[
        ("creds", r#"{"user": "app", "password": "tr0ub4dor-and-3"}"#),
        ("a", "cloud://app:Zx8-Qm4-kTr9w?tenant=t1"),
        ("b", "postgres://db.invalid/x?user=app&password=Zq8-Qm4-kTr0v"),
        ("c", "host=db.invalid user=app password=Zq8-Qm4-kTr0w"),
        ("dotenv", "REGION=eu-west-1\nPASSWORD=swordfish"),
    ]);
    let yaml = r#"
tasks:
  json:
    env: {CREDS: {secret: creds}}
    python: |
      import json, os
      password = json.loads(os.environ["CREDS"])["password"]
      print("connecting with", password)
      print("pw=" + password, file=open(os.environ["SPYHOP_OUTPUT"], "a"))
  uri:
    env: {A: {secret: a}, B: {secret: b}, C: {secret: c}}
    shell: echo "${A%%\?*}"; echo "${B##*&}"; echo "${C##* }"
  dotenv:
    env: {DOTENV: {secret: dotenv}}
    shell: echo "$DOTENV" >> "$SPYHOP_OUTPUT""#;
    let status = run_workflow(&host, yaml, &[]);
    assert_failed(&status, "json", "put the secret `creds` in its output `pw`");
    assert!(read_log(&host, &status, "json").starts_with("connecting with ***\n"));
    assert_eq!(read_log(&host, &status, "uri"), "cloud://app:***\npassword=***\npassword=***\n");
    assert_failed(&status, "dotenv", "in its output `PASSWORD`");
    assert!(!status.to_string().contains("tr0ub4dor") && !status.to_string().contains("swordfish"));
}

#[test]
fn a_coincidental_match_neither_fails_a_task_nor_changes_an_output() {
    let host = create_host(&[
        ("db", "postgres://postgres:postgres@db.invalid/shop"),
        ("schema", "analytics"),
        ("lines", "eu-west-1\ntr0ub4dor-and-3"),
    ]);
    let server = serve(|_| "postgres-eu analytics eu-west-1 tr0ub4dor-and-3".into_response());
    let yaml = r#"
defaults:
  env: {DB: {secret: db}, SCHEMA: {secret: schema}, LINES: {secret: lines}}
tasks:
  script: {shell: 'printf "source=postgres-eu\npath=s3://lake/analytics/2027\nregion=eu-west-1\n" >> "$SPYHOP_OUTPUT"'}
  request: {http: {url: "http://SERVER/"}}"#;
    let status = run_workflow(&host, &yaml.replace("SERVER", &server), &[]);
    assert_eq!(status["state"], "succeeded", "{status:#}");
    assert_eq!(
        ["source", "path", "region"].map(|name| get_output(&status, "script", name)),
        ["postgres-eu", "s3://lake/analytics/2027", "eu-west-1"]
    );
    assert_eq!(get_output(&status, "request", "body"), "postgres-eu analytics eu-west-1 ***");
}
