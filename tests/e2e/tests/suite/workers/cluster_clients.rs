//! Spark and Flink on YARN and Kubernetes. Neither cluster runs here: fake clients record their arguments, and print
//! the lines that the real ones print.

use super::assert_failed;
use serde_json::Value;
use spyhop_e2e::{BackgroundProcess, Host, wait_until};
use std::{fs, os::unix::fs::PermissionsExt, process::Command};

/// Installs `bin/{name}`, which appends its command line to the file `calls` and then runs `script`.
pub fn install_fake_program(host: &Host, name: &str, script: &str) {
    let path = host.write(
        &format!("bin/{name}"),
        &format!("#!/bin/bash\necho \"{name} $*\" >> @DIR@/calls\n{script}\n"),
    );
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Builds a `spyhop run` of one task `a`, whose YAML is `task`, with the fake programs first on `PATH`.
pub fn create_run_command(host: &Host, task: &str) -> Command {
    host.write("flow.yaml", &format!("tasks: {{a: {task}}}"));
    let mut command = host.build_command(&["run", "--json", "flow.yaml"]);
    command.env("PATH", host.expand_placeholders("@DIR@/bin:/usr/bin:/bin"));
    command
}

/// Runs `task`, and checks that it succeeds, or fails with `expected_reason`.
#[track_caller]
pub fn assert_result(host: &Host, task: &str, expected_reason: Option<&str>) {
    let status: Value =
        BackgroundProcess::start(&mut create_run_command(host, task)).wait_for_exit().parse_json();
    match expected_reason {
        Some(reason) => assert_failed(&status, "a", reason),
        None => assert_eq!(status["state"], "succeeded", "{status:#}"),
    }
}

/// For SIGINT and SIGKILL: runs `task`, sends the signal after a call that contains `awaited_call`, and waits for
/// `expected_call`.
fn assert_cancels(host: &Host, task: &str, awaited_call: &str, expected_call: &str) {
    for signal in ["INT", "KILL"] {
        host.write("calls", "");
        let running = BackgroundProcess::start(&mut create_run_command(host, task));
        wait_until(awaited_call, || host.read_lines("calls").iter().any(|call| call.contains(awaited_call)));
        running.send_signal(signal);
        wait_until(expected_call, || host.read_lines("calls").iter().any(|call| call == expected_call));
        drop(running.wait_for_exit());
    }
}

#[test]
fn a_flink_application_on_yarn_is_followed_and_killed() {
    let host = Host::embedded();
    install_fake_program(
        &host,
        "flink",
        "echo 'INFO  YarnClientImpl [] - Submitted application application_17_0042'",
    );
    // The first report of each run shows a running application.
    let yarn = r#"state=RUNNING final=UNDEFINED
        (($(grep -c -- -status @DIR@/calls) == 1)) || read -r state final < @DIR@/result
        printf 'Application Report : \n\tState : %s\n\tFinal-State : %s\n' "$state" "$final""#;
    install_fake_program(&host, "yarn", yarn);
    let task = "{flink: {target: yarn-application, app: job.jar}}";
    for (result, expected_reason) in [
        ("FINISHED SUCCEEDED", None),
        ("FINISHED FAILED", Some("end as FAILED")),
        ("KILLED KILLED", Some("end as CANCELED")),
        ("FINISHED UNDEFINED", Some("never saw its Flink job succeed")),
    ] {
        host.write("result", result);
        assert_result(&host, task, expected_reason);
    }
    host.write("result", "RUNNING UNDEFINED");
    assert_result(&host, "{flink: {target: yarn-application, app: job.jar, options: [--detached]}}", None);
    assert_cancels(&host, task, "-status", "yarn application -kill application_17_0042");

    // The target may also come from `options` or from the installation.
    host.write("result", "FINISHED FAILED");
    assert_result(&host, "{flink: {app: job.jar, options: [-t, yarn-application]}}", Some("end as FAILED"));
    host.write("conf/config.yaml", "execution:\n  target: yarn-application\n");
    assert_result(&host, "{flink: {app: job.jar}}", Some("end as FAILED"));
    assert_result(&host, "{flink: {sql: select 1}}", Some("use a session cluster"));
    install_fake_program(&host, "flink", "");
    assert_result(&host, task, Some("did not print its id"));
}

pub const FAKE_FLINK_KUBERNETES_SCRIPT: &str =
    "echo 'INFO - Create flink application cluster orders-1 successfully, JobManager Web Interface: x'";

#[test]
fn a_flink_application_on_kubernetes_is_followed_and_deleted() {
    let host = Host::embedded();
    install_fake_program(&host, "flink", FAKE_FLINK_KUBERNETES_SCRIPT);
    install_fake_program(
        &host,
        "kubectl",
        "case $2 in logs) cat @DIR@/log;; get) cat @DIR@/deployments;; esac",
    );
    host.write("deployments", "");
    let task = "{flink: {target: kubernetes-application, app: 'local:///job.jar', conf: {kubernetes.namespace: etl}}}";
    for (state, expected_reason) in [
        ("SUCCEEDED", None),
        ("FAILED", Some("end as FAILED")),
        ("CANCELED", Some("end as CANCELED")),
        ("UNKNOWN", Some("never saw its Flink job succeed")),
    ] {
        host.write(
            "log",
            &format!(
                "Shutting KubernetesApplicationClusterEntrypoint down with application status {state}.\n"
            ),
        );
        assert_result(&host, task, expected_reason);
    }
    host.write("deployments", "deployment.apps/orders-1");
    assert_cancels(
        &host,
        task,
        " get ",
        "kubectl --namespace=etl delete deployment orders-1 --ignore-not-found",
    );

    // A failed deployment may mean that the id belongs to another cluster, which must not be deleted.
    host.write("calls", "");
    install_fake_program(&host, "flink", "echo 'The Flink cluster orders-1 already exists.'; exit 1");
    assert_result(&host, task, Some("exited with status 1"));
    assert_eq!(host.read_lines("calls").len(), 1);
}

#[test]
fn flink_secrets_go_in_a_private_configuration_file() {
    let host = Host::embedded();
    host.run_with_input(&["secret", "set", "key"], "tr0ub4dor #3").assert_exit_code(0);
    install_fake_program(&host, "flink", "cp -RL \"$FLINK_CONF_DIR\" @DIR@/seen");
    let task = "{flink: {target: local, app: job.jar, conf: {s3.secret-key: {secret: key}, s3.endpoint: e}}}";
    assert_result(&host, task, Some("set FLINK_CONF_DIR"));
    host.write("conf/config.yaml", "s3.secret-key:\n  old\nrest:\n  port: 1");
    host.write("conf/log4j-cli.properties", "kept");
    assert_result(&host, task, None);
    assert_eq!(host.read_lines("calls"), ["flink run -Dexecution.target=local -Ds3.endpoint=e job.jar"]);
    assert_eq!(
        host.read_lines("seen/config.yaml"),
        ["rest:", "  port: 1", r#""s3.secret-key": "tr0ub4dor #3""#]
    );
    assert_eq!(host.read_lines("seen/log4j-cli.properties"), ["kept"]);
}

#[test]
fn a_spark_driver_in_cluster_mode_must_be_seen_to_succeed() {
    let host = Host::embedded();
    // The deploy mode comes from the installation's defaults.
    let spark_submit = r#"case $* in
        *--version) printf 'Parsed arguments:\n  master    %s\n  deployMode    cluster\n' "$2";;
        *--kill*) ;;
        *) . @DIR@/client;;
        esac"#;
    install_fake_program(&host, "spark-submit", spark_submit);
    install_fake_program(&host, "spark-class", "");
    install_fake_program(&host, "yarn", "");
    let pod = "echo 'Waiting for application pi with application ID spark-1 and submission ID etl:pi-driver to finish...'";
    let standalone = "echo 'Driver successfully submitted as driver-1'";
    let yarn = "echo 'Submitted application application_17_0042'";
    let unknown_result_reason = Some("never saw its driver succeed");
    for (master, client, expected_reason, expected_kill) in [
        ("k8s://k", format!("{pod}; printf '\\t phase: Succeeded\\n'"), None, ""),
        (
            "k8s://k",
            format!("{pod}; printf '\\t phase: Failed\\n'"),
            Some("pod fail"),
            "--kill etl:pi-driver",
        ),
        (
            "k8s://k",
            format!("{pod}; printf '\\t phase: Running\\n'"),
            unknown_result_reason,
            "--kill etl:pi-driver",
        ),
        (
            "spark://m:1",
            format!("{standalone}; echo 'State of driver driver-1 is FINISHED, exiting'"),
            None,
            "",
        ),
        ("spark://m:1", standalone.into(), unknown_result_reason, "kill spark://m:1 driver-1"),
        (
            "spark://m:1",
            "echo 'Submission successfully created as driver-1.'".into(),
            unknown_result_reason,
            "--kill driver-1",
        ),
        ("yarn", yarn.into(), None, ""),
        ("yarn", format!("{yarn}; exit 1"), Some("exited with status 1"), "-kill application_17_0042"),
    ] {
        host.write("client", &client);
        assert_result(&host, &format!("{{spark: {{master: '{master}', app: job.jar}}}}"), expected_reason);
        let last_call = host.read_lines("calls").pop().unwrap();
        assert!(
            last_call.ends_with(if expected_kill.is_empty() { "job.jar" } else { expected_kill }),
            "{last_call}"
        );
    }
    host.write("client", standalone);
    let conf = "{spark.standalone.submit.waitAppCompletion: 'false'}";
    assert_result(&host, &format!("{{spark: {{master: 'spark://m:1', app: job.jar, conf: {conf}}}}}"), None);
}
