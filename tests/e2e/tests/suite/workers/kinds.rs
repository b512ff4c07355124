//! Scripts, HTTP, Lambda and secrets.

use super::{INJECTION_VALUE, assert_failed, get_output, mock::serve, read_log, run_workflow};
use axum::response::{IntoResponse, Redirect};
use http::StatusCode;
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_e2e::{BackgroundProcess, Host, on_both_hosts};
use std::sync::{Arc, Mutex};

/// Starts a server that echoes each request as JSON, except on four special paths. Returns its `host:port`.
fn start_echo_server() -> String {
    serve(|request| match request.uri().path() {
        "/missing" => (StatusCode::NOT_FOUND, "no such order").into_response(),
        "/large" => format!("{}needle", "x".repeat(3 << 20)).into_response(),
        "/moved" => Redirect::to(request.uri().query().unwrap_or("/")).into_response(),
        "/loop" => Redirect::to("/loop").into_response(),
        _ => {
            let query: Vec<(String, String)> =
                url::form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes())
                    .into_owned()
                    .collect();
            let header =
                |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
            let (method, body) = (request.method().as_str(), String::from_utf8_lossy(request.body()));
            let sent = json!({"method": method, "query": query, "value": header("x-value"), "auth": header("authorization"), "body": body});
            sent.to_string().into_response()
        }
    })
}

fn get_echoed_request(status: &Value, task: &str) -> Value {
    serde_json::from_str(get_output(status, task, "body")).unwrap()
}

fn a_parameter_arrives_as_text(host: &Host) {
    let yaml = r#"
params: {v: null}
tasks:
  shell:
    env: {W: "{{ params.v }}"}
    shell: printf 'v=%s\nw=%s\nfiles=%s\n' "$v" "$W" "$(ls)" >> "$SPYHOP_OUTPUT"
  python:
    python: |
      import os
      print("v=" + os.environ["v"], file=open(os.environ["SPYHOP_OUTPUT"], "a", encoding="utf-8"))
  http:
    http:
      url: http://SERVER/
      query: {q: "{{ params.v }}"}
      headers: {X-Value: "{{ params.v }}"}
      json: {v: "{{ params.v }}", count: 1}"#;
    let workflow = host.apply("text", &yaml.replace("SERVER", &start_echo_server()));
    let status = host.wait_for_final_state(
        &host.start_run(&workflow, &["--param", &format!("v={INJECTION_VALUE}")]),
        "succeeded",
    );
    assert_eq!(
        ["v", "w", "files"].map(|name| get_output(&status, "shell", name)),
        [INJECTION_VALUE, INJECTION_VALUE, ""]
    );
    assert_eq!(get_output(&status, "python", "v"), INJECTION_VALUE);
    let body = json!({"count": 1, "v": INJECTION_VALUE}).to_string();
    let sent = get_echoed_request(&status, "http");
    assert_eq!(
        (&sent["method"], &sent["query"], &sent["value"]),
        (&json!("POST"), &json!([["q", INJECTION_VALUE]]), &json!(INJECTION_VALUE))
    );
    assert_eq!(
        serde_json::from_str::<Value>(sent["body"].as_str().unwrap()).unwrap(),
        body.parse::<Value>().unwrap()
    );
}

fn secrets_reach_tasks_and_are_never_shown(host: &Host) {
    const VALUE: &str = "s3cr3t/value+x";
    host.run_with_input(&["secret", "set", "token-@ID@"], VALUE).assert_exit_code(0);
    let yaml = r#"
defaults:
  env: {TOKEN: {secret: token-@ID@}}
tasks:
  printed:
    shell: |
      printf 'a %s' "${TOKEN:0:5}"; sleep 0.2; printf '%s b\n' "${TOKEN:5}"
      printf %s "$TOKEN" | base64
      echo "length=${#TOKEN}" >> $SPYHOP_OUTPUT
  output: {shell: 'echo "t=$TOKEN" >> $SPYHOP_OUTPUT'}
  sent:
    http: {url: "http://SERVER/", bearer: {secret: token-@ID@}}
  absent: {shell: "true", env: {OTHER: {secret: absent-@ID@}}}"#;
    let status = host.wait_for_final_state(
        &host.start_run(&host.apply("secret", &yaml.replace("SERVER", &start_echo_server())), &[]),
        "failed",
    );
    assert_eq!(get_output(&status, "printed", "length"), VALUE.len().to_string());
    assert_eq!(read_log(host, &status, "printed"), "a *** b\n***g=\n");
    assert_failed(&status, "output", "in its output `t`");
    assert_failed(&status, "absent", "spyhop secret set");
    assert_eq!(get_echoed_request(&status, "sent")["auth"], "Bearer ***");
    assert!(!status.to_string().contains("s3cr3t"));
}

on_both_hosts!(a_parameter_arrives_as_text, secrets_reach_tasks_and_are_never_shown);

#[test]
fn scripts_fail_with_their_cause() {
    let host = Host::embedded();
    host.write("helper.py", "ANSWER = 42\n");
    let yaml = r#"
files: [helper.py]
tasks:
  status: {shell: exit 3}
  pipe: {shell: "false | cat\necho reached"}
  signal: {shell: kill -SEGV $$}
  missing: {shell: no-such-program}
  malformed: {shell: 'echo rows 42 >> $SPYHOP_OUTPUT'}
  large: {shell: 'echo "x=$(head -c 65536 /dev/zero | tr "\0" x)" >> $SPYHOP_OUTPUT'}
  fits: {shell: 'echo "x=$(head -c 65535 /dev/zero | tr "\0" x)" >> $SPYHOP_OUTPUT'}
  raises: {python: "import helper\nraise ValueError(helper.ANSWER)"}
  long: {shell: ": PADDING; echo ran=yes >> $SPYHOP_OUTPUT"}"#;
    let status = run_workflow(&host, &yaml.replace("PADDING", &"x".repeat(200_000)), &[]);
    for (task, reason) in [
        ("status", "exited with status 3"),
        ("pipe", "exited with status 1"),
        ("signal", "was killed by SIGSEGV"),
        ("missing", "command not found"),
        ("malformed", "line 1 of $SPYHOP_OUTPUT"),
        ("large", "more than 64 KiB"),
        ("raises", "exited with status 1"),
    ] {
        assert_failed(&status, task, reason);
    }
    assert_eq!((get_output(&status, "fits", "x").len(), get_output(&status, "long", "ran")), (65535, "yes"));
    assert!(read_log(&host, &status, "raises").contains("ValueError: 42"));
}

#[test]
fn http_checks_its_response() {
    let host = Host::embedded();
    let yaml = r#"
tasks:
  status: {http: {url: "http://SERVER/missing"}}
  accepted: {http: {url: "http://SERVER/missing", status: [200, 404], contains: order}}
  without: {http: {url: "http://SERVER/", contains: needle}}
  with: {http: {url: "http://SERVER/large", not_contains: needle}}
  large: {http: {url: "http://SERVER/large", contains: xneedle}}
  form: {http: {url: "http://SERVER/", method: put, form: {a: "b&c"}}}
  moved: {http: {url: "http://SERVER/moved", headers: {x-value: kept}}}
  elsewhere: {http: {url: "http://SERVER/moved?http://OTHER/", headers: {x-value: private}}}
  write: {http: {url: "http://SERVER/moved", body: data}}
  loop: {http: {url: "http://SERVER/loop"}}
  header: {http: {url: "http://SERVER/", headers: {x-value: "{{ 'a\\r\\nb: c' }}"}}}
  scheme: {http: {url: "{{ 'file:///' }}flow.yaml"}}"#;
    let status = run_workflow(
        &host,
        &yaml.replace("SERVER", &start_echo_server()).replace("OTHER", &start_echo_server()),
        &[],
    );
    for (task, reason) in [
        ("status", "got the status 404"),
        ("without", "without `needle`"),
        ("with", "with `needle`"),
        ("write", "got the status 303"),
        ("loop", "redirected more than 10 times"),
        ("header", "line break"),
        ("scheme", "does not start with `http://`"),
    ] {
        assert_failed(&status, task, reason);
    }
    assert!(read_log(&host, &status, "status").contains("no such order"));
    assert_eq!(
        ["status", "body"].map(|name| get_output(&status, "accepted", name)),
        ["404", "no such order"]
    );
    assert_eq!(status["tasks"]["large"]["outputs"], json!({"status": "200"}));
    assert_eq!(
        (&get_echoed_request(&status, "form")["method"], &get_echoed_request(&status, "form")["body"]),
        (&json!("PUT"), &json!("a=b%26c"))
    );
    assert_eq!(
        (&get_echoed_request(&status, "moved")["value"], &get_echoed_request(&status, "elsewhere")["value"]),
        (&json!("kept"), &Value::Null)
    );
}

#[test]
fn lambda_calls_a_function() {
    // Without Docker, LocalStack runs no Python function, so this is always MiniStack.
    let emulator = spyhop_e2e::Emulator::start_ministack(true);
    let host = Host::embedded();
    let source = "def handler(event, context):\n    return {'got': event['v']}\n";
    let template = json!({"Resources": {"Echo": {"Type": "AWS::Lambda::Function", "Properties": {
        "FunctionName": format!("echo-{}", std::process::id()), "Runtime": "python3.12", "Handler": "index.handler",
        "Role": {"Fn::GetAtt": ["Role", "Arn"]}, "Code": {"ZipFile": source}}},
        "Role": {"Type": "AWS::IAM::Role", "Properties": {"AssumeRolePolicyDocument": {"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}, "Action": "sts:AssumeRole"}]}}}}});
    let name = format!("echo-{}", std::process::id());
    let stacks = emulator.aws.cloudformation_client();
    let create = stacks
        .create_stack()
        .stack_name(&name)
        .template_body(template.to_string())
        .capabilities("CAPABILITY_IAM".into());
    spyhop_e2e::block_on(create.send()).unwrap();
    spyhop_e2e::wait_until("the function", || {
        let found = spyhop_e2e::block_on(stacks.describe_stacks().stack_name(&name).send()).unwrap();
        found.stacks()[0].stack_status().is_some_and(|status| status.as_str() == "CREATE_COMPLETE")
    });
    let yaml = r#"
params: {v: null, count: 2}
tasks:
  call: {lambda: {function: NAME, payload: {v: ["{{ params.v }}", "{{ params.count }}"]}}}
  raises: {lambda: {function: NAME}}
  absent: {lambda: {function: NAME-absent}}"#;
    host.write("flow.yaml", &yaml.replace("NAME", &name));
    let mut command =
        host.build_command(&["run", "flow.yaml", "--json", "--param", &format!("v={INJECTION_VALUE}")]);
    let status = BackgroundProcess::start(command.envs(emulator.env_vars())).wait_for_exit().parse_json();
    assert_eq!(
        get_output(&status, "call", "response").parse::<Value>().unwrap(),
        json!({"got": [INJECTION_VALUE, 2]})
    );
    assert_failed(&status, "raises", "got an error from the function");
    assert!(get_output(&status, "raises", "response").contains("errorMessage"));
    assert_failed(&status, "absent", "ResourceNotFoundException");
}

#[test]
fn a_lambda_task_retries_while_its_function_is_throttled_or_not_ready() {
    // Six throttling errors exceed the client's own five tries. The server returns `errors` from last to first.
    let mut errors = vec![(429, "TooManyRequestsException"); 6];
    errors.splice(..0, [(502, "ResourceNotReadyException"), (409, "ResourceConflictException")]);
    let remaining_errors = Arc::new(Mutex::new(errors));
    let errors = remaining_errors.clone();
    let server = serve(move |_| match errors.lock().unwrap().pop() {
        Some((status, code)) => {
            (StatusCode::from_u16(status).unwrap(), [("x-amzn-errortype", code)]).into_response()
        }
        None => "42".into_response(),
    });
    let host = Host::embedded();
    host.write("flow.yaml", "tasks: {a: {lambda: {function: f}}}");
    let mut command = host.build_command(&["run", "flow.yaml", "--json"]);
    command.env("AWS_ENDPOINT_URL", format!("http://{server}")).env("AWS_REGION", "us-east-1");
    command.envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    assert_eq!(
        get_output(&BackgroundProcess::start(&mut command).wait_for_exit().parse_json(), "a", "response"),
        "42"
    );
    assert_eq!(*remaining_errors.lock().unwrap(), []);
}

#[test]
fn an_oversized_variable_is_reported_with_its_exact_limit() {
    let yaml = r#"
tasks:
  fits: {env: {A: "{{ 'x' * 131069 }}"}, shell: 'echo "length=${#A}" >> $SPYHOP_OUTPUT'}
  oversized: {env: {A: "{{ 'x' * 131070 }}"}, shell: "true"}"#;
    let status = run_workflow(&Host::embedded(), yaml, &[]);
    assert_eq!(get_output(&status, "fits", "length"), "131069");
    assert_failed(
        &status,
        "oversized",
        "has 131070 bytes in `A`, and a variable with that name holds at most 131069",
    );
}
