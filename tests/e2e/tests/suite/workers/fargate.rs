//! The worker binary as Lambda and ECS start it. No Fargate task runs here: the emulator takes the
//! requests, and the tests start the entry point with the environment that those ask for.

use super::{
    HOSTILE, assert_failed,
    fleet::STACK,
    get_output,
    mock::{RuntimeApi, build_ecs_env, serve, take_message, wait_for_ecs_task},
    read_log,
};
use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_e2e::{BackgroundProcess, Host, block_on, expect_str, get_artifact_directory, wait_until};
use spyhop_primitives::MESSAGE_FORMAT;
use spyhop_worker_protocol::{AttemptTransition, Message};
use std::{
    collections::{BTreeSet, VecDeque},
    fs,
    io::Write,
    os::unix::net::UnixStream,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

const MINUTE: Duration = Duration::from_secs(60);

fn build_worker_command(host: &Host, env: Vec<(String, String)>) -> Command {
    let mut command = Command::new(get_artifact_directory().join("spyhop-worker"));
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("TMPDIR", host.dir())
        .envs(STACK.emulator.env_vars())
        .envs(env);
    command
}

#[test]
fn lambdas_limit_is_reported_with_advice() {
    let (host, api) = (Host::with_stack(STACK.clone()), RuntimeApi::start());
    let _function =
        BackgroundProcess::start(&mut build_worker_command(&host, api.build_env(&STACK, "limit")));
    assert!(!api.deliver("not a message", MINUTE));
    let run = host
        .start_run(&host.apply("limit", "tasks: {a: {worker: limit, shell: echo begun; sleep 600}}"), &[]);
    let message = take_message(&STACK, "limit");
    let [current, newer] = [MESSAGE_FORMAT, MESSAGE_FORMAT + 1].map(|format| format!("\"format\":{format}"));
    assert!(!api.deliver(&message.replacen(&current, &newer, 1), MINUTE));
    assert!(api.deliver(&message, Duration::from_secs(15)));
    let status = host.wait_for_final_state(&run, "failed");
    assert_failed(&status, "a", "Lambda's limit of 15s; split it, or set `worker` to a Fargate group");
    assert_eq!(read_log(&host, &status, "a"), "begun\n");
}

#[test]
fn a_lost_lambda_worker_is_reported_with_memory_as_a_cause() {
    let (host, api) = (Host::with_stack(STACK.clone()), RuntimeApi::start());
    let function =
        BackgroundProcess::start(&mut build_worker_command(&host, api.build_env(&STACK, "memory")));
    let yaml = "tasks: {a: {worker: memory, retry: {lost: 0}, shell: touch @DIR@/started; sleep 600}}";
    let run = host.start_run(&host.apply("memory", yaml), &[]);
    let body = take_message(&STACK, "memory");
    api.send_message(&body, MINUTE);
    wait_until("the task to start", || host.path("started").exists());
    drop(function);

    // The scheduler would write this transition a minute later, when the lease expires.
    let message: Message = serde_json::from_str(&body).unwrap();
    let table = STACK.emulator.aws.open_table(&STACK.settings).unwrap();
    let attempts = block_on(table.get_attempts(std::slice::from_ref(&message.key))).unwrap();
    let transition = AttemptTransition::ExpireLease { lease_until: attempts[0].lease_until.unwrap() };
    block_on(table.apply_attempt_transition(&message.key, &message.run, &transition, chrono::Utc::now()))
        .unwrap();
    let expected_reason = "whose heartbeats stopped; on Lambda the task may have run out of memory";
    assert_failed(&host.wait_for_final_state(&run, "failed"), "a", expected_reason);
}

#[test]
fn the_launchers_task_runs_the_attempt_once() {
    let host = Host::with_stack(STACK.clone());
    let yaml = "params: {v: null}\ntasks: {a: {worker: big, shell: 'echo ran >> @DIR@/marks; echo \"v=$v\" >> $SPYHOP_OUTPUT'}}";
    let run = host.start_run(&host.apply("fargate", yaml), &["--param", &format!("v={HOSTILE}")]);
    let task = wait_for_ecs_task(&STACK, "big", &run);
    assert_eq!(task.0["launchType"], "FARGATE");
    for _ in 0..2 {
        BackgroundProcess::start(&mut build_worker_command(&host, build_ecs_env(&task, "worker")))
            .wait_for_exit()
            .assert_exit_code(0);
    }
    assert_eq!(get_output(&host.wait_for_final_state(&run, "succeeded"), "a", "v"), HOSTILE);
    assert_eq!(host.read_lines("marks"), ["ran"]);
}

/// The test simulates the user's container, the ECS agent that reports on it, and ECS's log driver.
#[test]
fn a_container_runs_beside_its_worker() {
    let host = Host::with_stack(STACK.clone());
    host.run_with_input(&["secret", "set", "token-@ID@", "--scope", "big"], "very-private")
        .assert_exit_code(0);
    host.write("given.txt", "given");
    let yaml = r#"
params: {v: null}
files: [given.txt]
tasks:
  a:
    worker: big
    env: {TOKEN: {secret: token-@ID@}}
    container: {image: example/job:7, command: [job, "{{ params.v }}"], cpu: 1.5, memory: 5GB}"#;
    let run = host.start_run(&host.apply("sidecar", yaml), &["--param", &format!("v={HOSTILE}")]);
    let task = wait_for_ecs_task(&STACK, "big", &run);
    let (overrides, container) = (&task.0["overrides"], &task.1["containerDefinitions"][1]);
    assert_eq!((&overrides["cpu"], &overrides["memory"]), (&json!("2048"), &json!("5120")));
    assert_eq!(overrides["containerOverrides"][1]["command"], json!(["job", HOSTILE]));
    assert!(build_ecs_env(&task, "task").contains(&("v".into(), HOSTILE.into())));
    assert_eq!(
        (&container["image"], &container["secrets"][0]["name"]),
        (&json!("example/job:7"), &json!("TOKEN"))
    );
    assert!(!format!("{task:?}").contains("very-private"));

    assert_eq!(container["logConfiguration"], json!({"logDriver": "awsfirelens"}));
    assert_eq!(task.1["containerDefinitions"][0]["firelensConfiguration"]["type"], "fluentbit");
    assert!(
        build_ecs_env(&task, "worker").contains(&("SPYHOP_LOG_SOCKET".into(), "/var/run/fluent.sock".into()))
    );
    assert!(build_ecs_env(&task, "task").contains(&("SPYHOP_OUTPUT_DIR".into(), "/spyhop/outputs".into())));

    let state = Arc::new(Mutex::new(json!({"Name": "task", "KnownStatus": "PENDING"})));
    let shared_state = state.clone();
    let agent =
        serve(move |_| json!({"Containers": [*shared_state.lock().unwrap()]}).to_string().into_response());
    let mut command = build_worker_command(&host, build_ecs_env(&task, "worker"));
    command
        .env("SPYHOP_VOLUME", host.path("volume"))
        .env("SPYHOP_LOG_SOCKET", host.path("fluent.sock"))
        .env("ECS_CONTAINER_METADATA_URI_V4", format!("http://{agent}"));
    let sidecar = BackgroundProcess::start(&mut command);
    wait_until("the worker to release the container", || host.path("volume/ready").exists());
    assert_eq!(host.read_lines("volume/work/given.txt"), ["given"]);
    fs::write(host.path("volume/output"), "rows=3\n").unwrap();
    fs::write(host.path("volume/outputs/report"), "a\nb").unwrap();
    // The secret spans two parts of a long line, and the messages arrive a byte at a time.
    let mut socket = UnixStream::connect(host.path("fluent.sock")).unwrap();
    for record in [
        &[("log", "token very-"), ("partial_last", "false")][..],
        &[("log", "private"), ("partial_last", "true")],
        &[("source", "stderr"), ("log", "done")],
    ] {
        encode_forward_message(record).iter().for_each(|byte| socket.write_all(&[*byte]).unwrap());
    }
    *state.lock().unwrap() = json!({"Name": "task", "KnownStatus": "STOPPED", "ExitCode": 0});
    sidecar.wait_for_exit().assert_exit_code(0);
    let status = host.wait_for_final_state(&run, "succeeded");
    assert_eq!(status["tasks"]["a"]["outputs"], json!({"rows": "3", "report": "a\nb"}));
    assert_eq!(read_log(&host, &status, "a"), "token ***\ndone\n");
}

/// `[tag, EventTime, record, {}]` in MessagePack, for strings of up to 31 bytes.
fn encode_forward_message(record: &[(&str, &str)]) -> Vec<u8> {
    let mut message = b"\x94\xa4task\xd7\x00\x6b\x00\x00\x00\x00\x00\x00\x01".to_vec();
    message.push(0x80 + record.len() as u8);
    for text in record.iter().flat_map(|(name, value)| [name, value]) {
        message.push(0xa0 + text.len() as u8);
        message.extend(text.bytes());
    }
    message.push(0x80);
    message
}

#[test]
fn ecs_failures_are_redelivered_or_fail_the_task() {
    let (host, api) = (Host::with_stack(STACK.clone()), RuntimeApi::start());
    let script = Arc::new(Mutex::new((VecDeque::<(u16, Value)>::new(), Vec::<Value>::new())));
    let shared_script = script.clone();
    let ecs = serve(move |request| {
        let (replies, requests) = &mut *shared_script.lock().unwrap();
        requests.push(serde_json::from_slice(request.body()).unwrap());
        let (status, body) =
            if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0].clone() };
        (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
    });
    let mut command = build_worker_command(&host, api.build_env(&STACK, "ecs"));
    command
        .envs(["DYNAMODB", "S3"].map(|name| (format!("AWS_ENDPOINT_URL_{name}"), &STACK.emulator.endpoint)));
    command.env("AWS_ENDPOINT_URL", format!("http://{ecs}"));
    command.envs(
        [("CLUSTER", "c"), ("TASK", "t:1"), ("SUBNETS", "s1,s2")]
            .map(|(name, value)| (format!("SPYHOP_FARGATE_{name}"), value)),
    );
    let _launcher = BackgroundProcess::start(&mut command);

    let error_reply =
        |status, code: &str, message: &str| (status, json!({"__type": code, "message": message}));
    let failure = |reason: &str| (200, json!({"tasks": [], "failures": [{"reason": reason}]}));
    let workflow = host.apply("ecs", "tasks: {a: {worker: ecs, shell: 'true'}}");
    let deliver = |message: &str, replies: Vec<(u16, Value)>| {
        script.lock().unwrap().0 = replies.into();
        api.deliver(message, MINUTE)
    };

    let run = host.start_run(&workflow, &[]);
    let message = take_message(&STACK, "ecs");
    let mut used_tokens = BTreeSet::new();
    for reply in [
        failure(
            "Capacity is unavailable at this time. Please try again later or in a different availability zone",
        ),
        failure("You've reached the limit on the number of vCPUs you can run concurrently"),
        error_reply(400, "ThrottlingException", "Rate exceeded"),
        error_reply(
            400,
            "InvalidParameterException",
            "Error retrieving subnet information: Rate exceeded (ErrorCode: Throttling)",
        ),
        failure("Rate exceeded"),
        error_reply(500, "ServerException", "Service Unavailable"),
    ] {
        assert!(!deliver(&message, vec![reply.clone()]), "{reply:?}");
        // The tries of one delivery share a token, which no earlier delivery has used.
        let requests = std::mem::take(&mut script.lock().unwrap().1);
        let token = expect_str(&requests[0]["clientToken"]);
        assert!(requests.iter().all(|request| *request == requests[0]), "{requests:?}");
        assert!(token.len() <= 64 && used_tokens.insert(token.to_owned()), "{token}");
    }
    let throttled = json!({"lastStatus": "STOPPED", "stoppedReason": "ResourceInitializationError: unable to pull secrets: ThrottlingException: Rate exceeded"});
    assert!(deliver(
        &message,
        vec![(200, json!({"tasks": [{"taskArn": "arn"}]})), (200, json!({"tasks": [throttled]}))]
    ));
    assert!(deliver(
        &message,
        vec![error_reply(400, "ConflictException", "The RunTask request could not be processed")]
    ));
    assert_eq!(host.get_status(&run)["tasks"]["a"]["state"], "queued");
    let requests = script.lock().unwrap().1.clone();
    assert_eq!(requests[0]["networkConfiguration"]["awsvpcConfiguration"]["subnets"], json!(["s1", "s2"]));
    host.run_json(&["stop", &run]);

    let stopped = json!({"lastStatus": "STOPPED", "stopCode": "TaskFailedToStart", "stoppedReason": "CannotPullContainerError: not found"});
    let started = (200, json!({"tasks": [{"taskArn": "arn"}]}));
    let denial = "User: launcher is not authorized to perform: iam:PassRole on resource: role/concurrent";
    for (replies, reason) in [
        (vec![error_reply(400, "ClusterNotFoundException", "Cluster not found.")], "Cluster not found"),
        (vec![error_reply(400, "AccessDeniedException", denial)], "iam:PassRole"),
        (vec![failure("MISSING")], "MISSING"),
        (vec![started, failure("MISSING"), (200, json!({"tasks": [stopped]}))], "CannotPullContainerError"),
    ] {
        let run = host.start_run(&workflow, &[]);
        assert!(deliver(&take_message(&STACK, "ecs"), replies));
        assert_failed(&host.wait_for_final_state(&run, "failed"), "a", reason);
    }
}
