//! What a function does before its first poll of the Lambda Runtime API.

use spyhop_e2e::{BackgroundProcess, get_artifact_directory};
use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    thread,
    time::Duration,
};

/// Starts `function`, and returns the first line of its first request.
/// One listener is both the Runtime API and the AWS endpoint, so any earlier AWS request would be returned instead.
fn capture_first_request(function: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut command = Command::new(get_artifact_directory().join(format!("spyhop-{function}")));
    command.env_clear().env("AWS_LAMBDA_RUNTIME_API", address.to_string());
    command.env("AWS_ENDPOINT_URL", format!("https://{address}")).env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_REGION", "us-east-1").env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512");
    let aws_variables =
        ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "LAMBDA_FUNCTION_NAME", "LAMBDA_FUNCTION_VERSION"];
    let spyhop_variables =
        ["STACK", "TABLE", "BUCKET", "QUEUE_PREFIX", "SCHEDULE_GROUP", "SCHEDULE_ROLE", "TRIGGER_ARN"];
    command
        .envs(aws_variables.map(|name| (format!("AWS_{name}"), "test")))
        .envs(spyhop_variables.map(|name| (format!("SPYHOP_{name}"), "test")));

    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut line = Vec::new();
        BufReader::new(listener.accept().unwrap().0).read_until(b'\n', &mut line).unwrap();
        sender.send(String::from_utf8_lossy(&line).into_owned())
    });
    let mut process = BackgroundProcess::start(&mut command);
    receiver.recv_timeout(Duration::from_secs(30)).unwrap_or_else(|_| panic!("{}", process.read_output()))
}

#[test]
fn a_function_makes_no_aws_request_before_its_first_event() {
    for function in ["trigger", "scheduler"] {
        assert_eq!(capture_first_request(function), "GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\n");
    }
}
