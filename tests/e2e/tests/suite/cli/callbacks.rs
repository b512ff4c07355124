//! `callback`, from a task's own script and from another process.

use serde_json::json;
use spyhop_e2e::*;

const SIGN: &str = "tasks:
  sign: {shell: 'echo token $SPYHOP_CALLBACK; echo $SPYHOP_CALLBACK > @DIR@/token', callback: true, timeout: 2d}";
const USED_TOKEN_ERROR: &str =
    "the callback token of task `sign` has already been used, or its attempt has ended";

fn read_token(host: &Host) -> String {
    wait_for("the token", || host.read_lines("token").pop())
}

/// Starts a run of `SIGN`, and waits until its task is deferred. Returns the run's id and the token.
fn start_waiting_run(host: &Host) -> (String, String) {
    let run = host.start_run(&host.apply("sign", SIGN), &[]);
    host.wait_for_task(&run, "sign", "waiting");
    (run, read_token(host))
}

fn a_token_ends_its_attempt_once_and_is_never_printed(host: &Host) {
    let (run, token) = start_waiting_run(host);
    host.run(&["why", &run]).assert_contains("Task `sign` waits for its callback");
    host.run(&["status", &run, "sign"]).assert_contains("waits for a callback, times out in 1d 23h");
    let mut follower = host.spawn(&["logs", &run, "sign", "-f"]);
    follower.wait_for_line("--- sign: waits for a callback");

    let wrong_token = format!("{run}.{}", "0".repeat(32));
    host.run(&["callback", &wrong_token]).assert_exit_code(1).assert_stderr_contains("token is not valid");
    host.run(&["callback", &token, "--output", "a b=1"]).assert_exit_code(2).assert_stderr_contains("`a b`");
    let first_use = host.run_with_input(&["callback", "-", "--output", "by=a=b c"], &format!(" {token}\r\n"));
    let first_use = first_use.assert_contains("Reported the success of task `sign`");
    let second_use = host.run(&["callback", &token, "--fail", "too late"]);
    let second_use = second_use.assert_exit_code(1).assert_stderr_contains(USED_TOKEN_ERROR);
    let status = host.wait_for_final_state(&run, "succeeded");
    assert_eq!(status["tasks"]["sign"]["outputs"], json!({"by": "a=b c"}));

    let log = follower.wait_for_exit().assert_contains("token ***");
    let audit = host.run(&["audit", "--all"]).assert_contains("task sign, success");
    let (_, hmac) = token.split_once('.').unwrap();
    for output in [first_use, second_use, log, audit] {
        assert!(!output.stdout.contains(hmac) && !output.stderr.contains(hmac), "{output}");
    }
}

on_both_hosts!(a_token_ends_its_attempt_once_and_is_never_printed);

#[test]
fn a_script_can_use_its_own_token_before_it_exits() {
    let host = Host::embedded();
    let script = r#"spyhop callback "$SPYHOP_CALLBACK" --output by=self; echo form=7 >> $SPYHOP_OUTPUT"#;
    host.write("early.yaml", &format!("tasks: {{sign: {{shell: '{script}', callback: true}}}}"));
    let task = &host.run_json(&["run", "early.yaml"])["tasks"]["sign"];
    assert_eq!((&task["attempts"], &task["outputs"]), (&json!(1), &json!({"by": "self", "form": "7"})));
}

#[test]
fn a_failure_from_another_process_ends_spyhop_run() {
    let host = Host::embedded();
    host.write("sign.yaml", SIGN);
    let mut process = host.spawn(&["run", "sign.yaml"]);
    process.wait_for_line("waits for its callback");
    host.run(&["callback", &read_token(&host), "--fail", "declined"]).assert_contains("Reported the failure");
    process
        .wait_for_exit()
        .assert_exit_code(1)
        .assert_stdout_contains("was failed by its callback: declined");
}

#[test]
fn ctrl_c_stops_a_waiting_task_and_invalidates_its_token() {
    let host = Host::embedded();
    host.write("sign.yaml", SIGN);
    let mut process = host.spawn(&["run", "sign.yaml"]);
    process.wait_for_line("sign waiting");
    process.send_signal("INT");
    process.wait_for_exit().assert_exit_code(1);
    host.run(&["callback", &read_token(&host)]).assert_exit_code(1).assert_stderr_contains(USED_TOKEN_ERROR);
    assert_eq!(host.get_status("sign@latest")["tasks"]["sign"]["state"], "stopped");
}

#[test]
fn a_timeout_fails_the_task_and_invalidates_its_token() {
    let host = Host::embedded();
    host.write("sign.yaml", &SIGN.replace("2d", "3s"));
    host.run(&["run", "sign.yaml"]).assert_exit_code(1).assert_stdout_contains("timed out after 3s");
    host.run(&["callback", &read_token(&host)]).assert_exit_code(1).assert_stderr_contains(USED_TOKEN_ERROR);
}

#[test]
fn a_token_survives_a_restart_of_the_host() {
    let host = Host::dev();
    let (run, token) = start_waiting_run(&host);
    host.kill_dev();
    host.start_dev();
    host.run(&["callback", &token]).assert_exit_code(0);
    assert_eq!(host.wait_for_final_state(&run, "succeeded")["tasks"]["sign"]["attempts"], 1);
}

#[test]
fn a_callback_without_a_host_takes_effect_when_one_starts() {
    let host = Host::dev();
    let (run, token) = start_waiting_run(&host);
    host.kill_dev();
    host.run(&["callback", &token]).assert_contains("No scheduler is running");
    host.run(&["callback", &token]).assert_exit_code(1).assert_stderr_contains(USED_TOKEN_ERROR);
    host.run(&["status", &run, "--wait"]).assert_exit_code(0);
}
