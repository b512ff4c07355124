//! `spyhop deploy`, upgrades, `spyhop doctor` and `spyhop destroy` on a stack.

use serde_json::{Value, json};
use spyhop_aws_backend::{SdkClients, Settings};
use spyhop_aws_client::Service;
use spyhop_deploy::{DeployRequest, apply_plan, create_plan};
use spyhop_e2e::{
    BackgroundProcess, Emulator, Host, Output, Stack, WAIT_TIMEOUT, block_on, expect_str,
    get_artifact_directory, wait_until,
};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

const FUNCTIONS: [&str; 4] = ["spyhop-api", "spyhop-scheduler", "spyhop-trigger", "spyhop-worker"];

fn run_deploy(host: &Host, artifacts: &Path, flags: &[&str]) -> Output {
    let mut command = host.build_command(&[&["deploy"], flags].concat());
    BackgroundProcess::start(command.arg("--artifacts").arg(artifacts)).wait_for_exit_within(WAIT_TIMEOUT * 3)
}

/// Copies `/bin/true` as each function's binary, for a stack that runs nothing. Returns the directory.
fn create_stub_artifacts(host: &Host) -> PathBuf {
    fs::create_dir(host.path("stand-ins")).unwrap();
    for name in FUNCTIONS {
        fs::copy("/bin/true", host.path("stand-ins").join(name)).unwrap();
    }
    host.path("stand-ins")
}

/// How many schedules and event rules the stack's workflows have registered.
fn count_registrations(stack: &Stack) -> (usize, usize) {
    let rules = stack.emulator.call_json(
        Service::EVENTS,
        "ListRules",
        json!({"NamePrefix": format!("{}.", stack.name)}),
    );
    let response = stack.emulator.call_rest(Service::new("scheduler", ""), "GET", "/schedules", None);
    let group = stack.settings.schedule_group().unwrap();
    let schedules =
        response["Schedules"].as_array().unwrap().iter().filter(|schedule| schedule["GroupName"] == group);
    (schedules.count(), rules["Rules"].as_array().unwrap().len())
}

fn find_check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let checks = report["checks"].as_array().unwrap();
    checks.iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("no `{name}` in {report:#}"))
}

#[test]
fn bad_settings_and_names_are_rejected_before_any_request() {
    let host = Host::embedded();
    host.write("spyhop.yaml", "groups:\n  big:\n    memmory: 2048\n");
    host.run(&["deploy", "--print-template"])
        .assert_exit_code(2)
        .assert_stderr_contains("spyhop.yaml:3")
        .assert_stderr_contains("did you mean `memory`");
    let run = |args: &[&str]| {
        // Nothing listens on this port.
        let unreachable_env = [("AWS_ENDPOINT_URL", "http://127.0.0.1:1"), ("AWS_REGION", "us-east-1")];
        BackgroundProcess::start(host.build_command(args).envs(unreachable_env)).wait_for_exit()
    };
    run(&["deploy", "--stack", "prod"]).assert_exit_code(2).assert_stderr_contains("spyhop.yaml:3");
    run(&["deploy", "--stack", "Prod_1"]).assert_exit_code(2).assert_stderr_contains("is not a stack's name");
    run(&["destroy", "--stack", "prod", "--delete-data", "test", "--yes"])
        .assert_exit_code(2)
        .assert_stderr_contains("repeat the stack's name");
}

#[test]
fn an_aws_login_profile_gets_a_hint_to_export_credentials() {
    let host = Host::embedded();
    let config = host
        .write("config", "[default]\nregion = us-east-1\nlogin_session = arn:aws:iam::000000000000:user/a\n");
    let mut command = host.build_command(&["runs", "--stack", "prod"]);
    command
        .env_remove("AWS_ACCESS_KEY_ID")
        .env_remove("AWS_SECRET_ACCESS_KEY")
        .env("AWS_CONFIG_FILE", config);
    // Nothing listens on this port.
    command.env("AWS_ENDPOINT_URL", "http://127.0.0.1:1").env("AWS_EC2_METADATA_DISABLED", "true");
    BackgroundProcess::start(&mut command)
        .wait_for_exit()
        .assert_exit_code(1)
        .assert_stderr_contains("aws configure export-credentials");
}

#[test]
fn active_runs_finish_on_a_changed_build() {
    let stack = Stack::deploy(Emulator::shared(), "");
    let host = Host::with_stack(stack.clone());
    // AWS lets an invocation finish on the old code. An emulator may kill it, so `held` retries lost attempts.
    let workflow = host.apply(
        "long",
        r#"
tasks:
  first: {shell: 'echo "$SPYHOP_RUN first" >> @DIR@/ran; echo word=kept >> "$SPYHOP_OUTPUT"'}
  gate: {needs: [first], approval: {message: "Go on?"}}
  held: {needs: [gate], retry: {lost: 2}, shell: "until [ -e @DIR@/go ]; do sleep 0.2; done"}
  last:
    needs: [held]
    env: {WORD: "{{ tasks.first.outputs.word }}"}
    shell: echo "$SPYHOP_RUN last $WORD" >> @DIR@/ran
"#,
    );
    let runs = [(); 3].map(|()| host.start_run(&workflow, &[]));
    for run in &runs {
        host.wait_for_task(run, "gate", "waiting");
    }
    // One run's task is running, another's is running or queued, and the third run waits.
    let approve = |run: &str| host.run(&["approve", run, "gate"]).assert_exit_code(0);
    approve(&runs[0]);
    host.wait_for_task(&runs[0], "held", "running");
    approve(&runs[1]);

    let changed_artifacts = host.path("changed");
    fs::create_dir(&changed_artifacts).unwrap();
    for name in FUNCTIONS {
        fs::copy(get_artifact_directory().join(name), changed_artifacts.join(name)).unwrap();
        fs::File::options()
            .append(true)
            .open(changed_artifacts.join(name))
            .unwrap()
            .write_all(b"changed")
            .unwrap();
    }
    let get_code_hash = |function: &str| {
        let path = format!("/2015-03-31/functions/{}_{function}/configuration", stack.name);
        expect_str(&stack.emulator.call_rest(Service::LAMBDA, "GET", &path, None)["CodeSha256"]).to_owned()
    };
    let functions = ["trigger", "scheduler", "api", "worker_default"];
    let before = functions.map(get_code_hash);
    host.write("spyhop.yaml", "");
    run_deploy(&host, &changed_artifacts, &[]).assert_exit_code(0).assert_contains("WorkerDefaultFunction");
    assert!(functions.map(get_code_hash).iter().zip(&before).all(|(after, before)| after != before));

    host.write("go", "");
    approve(&runs[2]);
    for run in &runs {
        host.wait_for_final_state(run, "succeeded");
        let lines: Vec<String> =
            host.read_lines("ran").into_iter().filter(|line| line.starts_with(run)).collect();
        assert_eq!(lines, [format!("{run} first"), format!("{run} last kept")]);
    }
    host.run(&["destroy", "--delete-data", &stack.name, "--yes"]).assert_exit_code(0);
}

#[test]
fn data_outlives_a_stack_unless_it_is_deleted_by_name() {
    // LocalStack neither retains a deleted stack's resources nor imports them, so this is always MiniStack.
    let stack = Stack::deploy(Emulator::start_ministack(true), "groups: {extra: {runtime: machines}}");
    let (host, name) = (Host::with_stack(stack.clone()), &*stack.name);
    let workflow = host.apply(
        "kept",
        "schedule: '0 0 1 1 *'\ntriggers: [{event: {source: [shop]}}]\ntasks: {a: {shell: 'true'}}",
    );
    let run = host.start_run(&workflow, &[]);
    host.wait_for_final_state(&run, "succeeded");
    host.run_with_input(&["secret", "set", "token"], "hush").assert_exit_code(0);
    wait_until("the registrations", || count_registrations(&stack) == (1, 1));

    run_deploy(&host, get_artifact_directory(), &[])
        .assert_exit_code(1)
        .assert_stderr_contains("was deployed with a settings file");
    host.write("spyhop.yaml", "");
    run_deploy(&host, get_artifact_directory(), &[])
        .assert_exit_code(1)
        .assert_stderr_contains("the worker group `extra` is removed")
        .assert_stderr_contains("--yes");
    let groups = block_on(Settings::load_from_stack(&stack.emulator.aws, name)).unwrap().groups().unwrap();
    assert!(groups.contains_key("extra"));

    host.run(&["destroy", "--yes"]).assert_exit_code(0).assert_contains(&format!("table {name}_state"));
    assert_eq!(count_registrations(&stack), (0, 0));
    host.run(&["runs"]).assert_exit_code(1).assert_stderr_contains("there is no stack");

    run_deploy(&host, get_artifact_directory(), &[]).assert_exit_code(0).assert_contains("adopt");
    assert_eq!(host.get_status(&run)["state"], "succeeded");
    host.run(&["secret", "list"]).assert_exit_code(0).assert_contains("token");
    wait_until("the registrations to return", || count_registrations(&stack) == (1, 1));
    host.wait_for_final_state(&host.start_run(&workflow, &[]), "succeeded");

    host.run(&["destroy", "--delete-data", name, "--yes"])
        .assert_exit_code(0)
        .assert_contains("secret default/token");
    host.run(&["destroy", "--yes"]).assert_exit_code(1).assert_stderr_contains("there is no stack");
}

#[test]
fn a_standalone_binary_deploys_a_stack_and_runs_doctor() {
    let (emulator, standalone) = (Emulator::shared(), Host::embedded());
    let name = format!("lone-{:08x}", fastrand::u32(..));
    fs::create_dir(standalone.path("bin")).unwrap();
    fs::copy(get_artifact_directory().join("spyhop"), standalone.path("bin/spyhop")).unwrap();
    let deploy = || {
        let mut command = std::process::Command::new(standalone.path("bin/spyhop"));
        command
            .args(["deploy", "--stack", &name])
            .current_dir(standalone.dir())
            .env_clear()
            .envs(emulator.env_vars());
        BackgroundProcess::start(command.stdin(std::process::Stdio::null()))
            .wait_for_exit_within(WAIT_TIMEOUT * 3)
    };
    deploy().assert_exit_code(0);
    deploy().assert_exit_code(0).assert_contains("is up to date");

    let settings = block_on(Settings::load_from_stack(&emulator.aws, &name)).unwrap();
    let host = Host::with_stack(Arc::new(Stack { name: name.clone(), emulator: emulator.clone(), settings }));
    let report = host.run_json(&["doctor"]);
    for name in
        ["stack", "stream", "sweeps", "job events", "workers", "dead letters", "smoke run", "smoke schedule"]
    {
        // A busy machine may make the smoke run slow, which is only a warning.
        let (check_status, may_be_slow) = (&find_check(&report, name)["status"], name == "smoke run");
        assert!(check_status == "ok" || (may_be_slow && check_status == "warning"), "{name}: {report:#}");
    }

    let mappings = format!("/2015-03-31/event-source-mappings?FunctionName={name}_worker_default");
    let mappings = emulator.call_rest(Service::LAMBDA, "GET", &mappings, None);
    let id = expect_str(&mappings["EventSourceMappings"][0]["UUID"]);
    let mapping = format!("/2015-03-31/event-source-mappings/{id}");
    emulator.call_rest(Service::LAMBDA, "PUT", &mapping, Some(json!({"Enabled": false})));
    host.run(&["doctor", "--read-only"])
        .assert_exit_code(1)
        .assert_stdout_contains("the queue of `default` is disabled")
        .assert_stdout_contains(id);
    host.run(&["destroy", "--delete-data", &name, "--yes"]).assert_exit_code(0);
}

#[test]
fn a_failed_deployment_names_its_first_cause_and_can_be_repeated() {
    let (emulator, host) = (Emulator::start_ministack(true), Host::embedded());
    let request = DeployRequest {
        stack: "blocked".into(),
        settings: None,
        artifacts: Some(create_stub_artifacts(&host)),
    };
    let (aws, bucket) = (&emulator.aws, "spyhop-blocked-000000000000-us-east-1");
    block_on(async {
        let first = create_plan(aws, &request, &|_| {}).await.unwrap();
        aws.s3_client().create_bucket().bucket(bucket).send().await.unwrap();
        let message = apply_plan(aws, &first, &|_| {}).await.unwrap_err().to_string();
        assert!(message.starts_with("cannot deploy `blocked`: Bucket: "), "{message}");
        assert!(
            message.contains("already exists") && message.contains("choose another stack name"),
            "{message}"
        );

        aws.s3_client().delete_bucket().bucket(bucket).send().await.unwrap();
        let second = create_plan(aws, &request, &|_| {}).await.unwrap();
        assert_eq!(apply_plan(aws, &second, &|_| {}).await.unwrap().outputs["Bucket"], bucket);
    });
}

#[test]
fn a_foreign_stack_is_not_modified_even_if_it_failed() {
    let (emulator, host) = (Emulator::start_ministack(false), Host::embedded());
    let request = DeployRequest {
        stack: "theirs".into(),
        settings: None,
        artifacts: Some(create_stub_artifacts(&host)),
    };
    let (aws, client) = (&emulator.aws, emulator.aws.cloudformation_client());
    let get_status = || {
        block_on(client.describe_stacks().stack_name("theirs").send()).unwrap().stacks()[0]
            .stack_status()
            .unwrap()
            .to_string()
    };
    block_on(aws.s3_client().create_bucket().bucket("taken").send()).unwrap();
    let template =
        json!({"Resources": {"B": {"Type": "AWS::S3::Bucket", "Properties": {"BucketName": "taken"}}}});
    block_on(client.create_stack().stack_name("theirs").template_body(template.to_string()).send()).unwrap();
    wait_until("the rollback", || get_status() == "ROLLBACK_COMPLETE");
    let message = block_on(create_plan(aws, &request, &|_| {})).unwrap_err().to_string();
    assert!(message.contains("is not spyhop's"), "{message}");
    assert_eq!(get_status(), "ROLLBACK_COMPLETE");
}

#[test]
fn destroying_stops_fargate_tasks_first() {
    // LocalStack's open release has no ECS, so this is always MiniStack.
    let (emulator, host) = (Emulator::start_ministack(false), Host::embedded());
    let vpc = "vpc: {subnets: [subnet-0a1b2c3d], security_groups: [sg-0a1b2c3d]}";
    host.write(
        "spyhop.yaml",
        &format!("groups: {{big: {{runtime: fargate, image: example/worker, {vpc}}}}}"),
    );
    let run = |args: &[&str]| {
        BackgroundProcess::start(host.build_command(args).args(["--stack", "busy"]).envs(emulator.env_vars()))
            .wait_for_exit_within(WAIT_TIMEOUT * 3)
    };
    run(&["deploy", "--artifacts", create_stub_artifacts(&host).to_str().unwrap()]).assert_exit_code(0);
    let started = emulator.call_json(
        Service::ECS,
        "RunTask",
        json!({"cluster": "busy_big", "taskDefinition": "busy_big_task"}),
    );
    run(&["destroy", "--yes"])
        .assert_exit_code(0)
        .assert_contains(&format!("stopped   {}", expect_str(&started["tasks"][0]["taskArn"])));
}

/// A fake Docker: it logs its arguments, and derives an image id from the build context's checksum.
const FAKE_DOCKER_SCRIPT: &str = r#"#!/bin/bash
echo "$*" >> @DIR@/engine.log
case $1 in
  build) echo "sha256:$(cat "${@: -1}"/* | cksum | tr -dc 0-9)" > "$5"; (cd "${@: -1}" && stat -c "%a %n" -- *) >> @DIR@/engine.log ;;
  login) cat > @DIR@/password ;;
esac
"#;

#[test]
fn worker_images_are_built_pushed_and_deployed() {
    // LocalStack's open release has no ECR, so this is always MiniStack.
    let (emulator, host) = (Emulator::start_ministack(true), Host::embedded());
    let name = format!("image-{:08x}", fastrand::u32(..));
    host.write("spyhop.yaml", "groups: {tools: {build: tools}, small: {image: zip}}");
    host.write("tools/Containerfile", "ARG SPYHOP_IMAGE\nFROM $SPYHOP_IMAGE\n");
    let engine = host.write("engine", FAKE_DOCKER_SCRIPT);
    fs::set_permissions(&engine, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = host.build_command(&["deploy", "--stack", &name]);
    command.arg("--artifacts").arg(create_stub_artifacts(&host)).envs(emulator.env_vars());
    command.env("SPYHOP_CONTAINER_ENGINE", engine).env("SPYHOP_EMULATOR_HAS_REGISTRY", "1");
    BackgroundProcess::start(&mut command).wait_for_exit_within(WAIT_TIMEOUT * 3).assert_exit_code(0);

    let engine_calls = host.read_lines("engine.log");
    let pushed: Vec<&str> = engine_calls.iter().filter_map(|line| line.strip_prefix("push ")).collect();
    let get_function = |name: String| {
        emulator.call_rest(Service::LAMBDA, "GET", &format!("/2015-03-31/functions/{name}"), None)
    };
    assert_eq!(
        pushed,
        ["default", "tools"]
            .map(|group| get_function(format!("{name}_image_{group}"))["Code"]["ImageUri"].clone())
    );
    assert_ne!(pushed[0], pushed[1]);
    assert_eq!(get_function(format!("{name}_worker_small"))["Configuration"]["PackageType"], "Zip");
    assert!(engine_calls.iter().any(|line| line == "755 spyhop-worker"));
    assert!(
        engine_calls.iter().any(|line| line.contains(&format!("--build-arg SPYHOP_IMAGE={}", pushed[0])))
    );
    assert!(!engine_calls.concat().contains(&host.read_lines("password")[0]));
}
