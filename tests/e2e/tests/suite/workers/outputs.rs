//! Outputs in `$SPYHOP_OUTPUT` and `$SPYHOP_OUTPUT_DIR`, and the outputs of a task that does not succeed.

use super::{assert_failed, read_log, run_workflow};
use serde_json::json;
use spyhop_e2e::{Host, on_both_hosts, wait_until};

#[test]
fn a_file_is_one_output_and_multiline_values_are_never_merged() {
    let host = Host::embedded();
    let yaml = r#"
tasks:
  files:
    shell: |
      printf x > "$SPYHOP_OUTPUT_DIR/a"; echo y > "$SPYHOP_OUTPUT_DIR/b"
      printf 'END\nc=1\n\n' > "$SPYHOP_OUTPUT_DIR/lines"; touch "$SPYHOP_OUTPUT_DIR/empty"
      echo rows=3 >> "$SPYHOP_OUTPUT"
  next: {needs: files, shell: 'echo "left=$(ls "$SPYHOP_OUTPUT_DIR")" >> "$SPYHOP_OUTPUT"'}
  merged:
    shell: |
      printf 'x' > a.txt; echo y > b.txt
      { echo "a<<END"; cat a.txt; echo END; echo "b<<END"; cat b.txt; echo END; } >> "$SPYHOP_OUTPUT"
  both: {shell: 'echo a=1 >> "$SPYHOP_OUTPUT"; echo 2 > "$SPYHOP_OUTPUT_DIR/a"'}
  name: {shell: 'touch "$SPYHOP_OUTPUT_DIR/a b"'}
  link: {shell: 'ln -s @DIR@/flow.yaml "$SPYHOP_OUTPUT_DIR/a"'}
  binary: {shell: 'printf "\377" > "$SPYHOP_OUTPUT_DIR/a"'}
  large: {shell: 'head -c 65536 /dev/zero | tr "\0" x > "$SPYHOP_OUTPUT_DIR/a"'}"#;
    let status = run_workflow(&host, yaml, &[]);
    assert_eq!(
        status["tasks"]["files"]["outputs"],
        json!({"a": "x", "b": "y", "lines": "END\nc=1\n", "empty": "", "rows": "3"})
    );
    assert_eq!(status["tasks"]["next"]["outputs"], json!({"left": ""}));
    for (task, reason) in [
        ("merged", "never ended the output `a`, begun on line 1"),
        ("merged", "$SPYHOP_OUTPUT_DIR/NAME"),
        ("both", "`a` in both"),
        ("name", "a name has only letters"),
        ("link", "not a regular file"),
        ("binary", "not UTF-8"),
        ("large", "more than 64 KiB"),
    ] {
        assert_failed(&status, task, reason);
    }
}

#[test]
fn a_failed_task_keeps_its_valid_outputs_and_its_reason() {
    let host = Host::embedded();
    host.run_with_input(&["secret", "set", "token"], "tr0ub4dor-and-3").assert_exit_code(0);
    let yaml = r#"
defaults:
  env: {TOKEN: {secret: token}}
tasks:
  plain: {shell: 'echo id=7 >> "$SPYHOP_OUTPUT"; exit 3'}
  malformed: {shell: 'printf "oops\nid=7\nrest<<END\n" >> "$SPYHOP_OUTPUT"; exit 3'}
  secret: {shell: 'printf "id=7\nt=$TOKEN\n" >> "$SPYHOP_OUTPUT"; touch "$SPYHOP_OUTPUT_DIR/$TOKEN"; exit 3'}
  large: {shell: 'echo id=7 >> "$SPYHOP_OUTPUT"; seq 99999 > "$SPYHOP_OUTPUT_DIR/rows"; exit 3'}
  slow: {timeout: 3s, shell: 'echo 7 > "$SPYHOP_OUTPUT_DIR/id"; sleep 600'}"#;
    let status = run_workflow(&host, yaml, &[]);
    for task in ["plain", "malformed", "secret", "large", "slow"] {
        assert_failed(&status, task, if task == "slow" { "timed out" } else { "exited with status 3" });
        assert_eq!(status["tasks"][task]["outputs"], json!({"id": "7"}), "{task}");
    }
    let log = read_log(&host, &status, "secret");
    assert!(log.contains("omitted: the task put the secret `token` in its output `t`"), "{log}");
    assert!(!format!("{log}{status}").contains("tr0ub4dor"));
}

fn a_stopped_task_keeps_its_outputs(host: &Host) {
    let yaml = r#"
tasks:
  create:
    shell: |
      trap 'echo state=interrupted >> "$SPYHOP_OUTPUT"; exit 1' TERM
      echo cluster=c-17 >> "$SPYHOP_OUTPUT"; touch @DIR@/created
      sleep 600 & wait"#;
    let run = host.start_run(&host.apply("stopped", yaml), &[]);
    wait_until("the task to write its output", || host.path("created").exists());
    host.run_json(&["stop", &run]);
    let status = host.wait_for_final_state(&run, "stopped");
    assert_eq!(status["tasks"]["create"]["outputs"], json!({"cluster": "c-17", "state": "interrupted"}));
}

on_both_hosts!(a_stopped_task_keeps_its_outputs);
