//! The `job` kind.

use super::{assert_failed, read_log, run_workflow};
use serde_json::json;
use spyhop_e2e::{Host, expect_str, wait_until};

#[test]
fn the_outputs_of_start_reach_check_and_the_task() {
    let yaml = r#"
tasks:
  export:
    poll: 1s
    job:
      start: |
        echo "$SPYHOP_IDEMPOTENCY_TOKEN" >> @DIR@/starts
        case $(wc -l < @DIR@/starts) in *1) exit 75;; *2) kill -KILL $$;; esac
        printf 'id=j-1\nurl=https://example.com/j-1\nresult-path=a b\n' >> "$SPYHOP_OUTPUT"
      check: |
        echo "$SPYHOP_JOB_ID $SPYHOP_JOB_RESULT_PATH" >> @DIR@/checks
        case $(wc -l < @DIR@/checks) in *1) echo progress=50 >> "$SPYHOP_OUTPUT"; exit 75;; *2) kill -KILL $$;; esac
        echo rows=7 >> "$SPYHOP_OUTPUT"
      cancel: touch @DIR@/cancelled"#;
    let host = Host::embedded();
    let status = run_workflow(&host, yaml, &[]);
    let task = &status["tasks"]["export"];
    assert_eq!((&task["state"], &task["attempts"]), (&json!("succeeded"), &json!(1)), "{status:#}");
    assert_eq!(
        task["outputs"],
        json!({"id": "j-1", "url": "https://example.com/j-1", "result-path": "a b", "rows": "7"})
    );
    let tokens = host.read_lines("starts");
    assert!(tokens[0].starts_with("spyhop"), "{tokens:?}");
    assert_eq!(tokens, [&*tokens[0]; 3]);
    assert_eq!(host.read_lines("checks"), ["j-1 a b"; 3]);
    assert!(!host.path("cancelled").exists());
    assert!(read_log(&host, &status, "export").contains("Started job `j-1`: https://example.com/j-1\n"));
}

#[test]
fn a_failed_script_fails_the_attempt_and_a_retry_has_a_new_token() {
    let yaml = r#"
tasks:
  unstarted: {job: {start: exit 2, check: touch @DIR@/checked}}
  failed:
    retry: 1
    job:
      start: echo "$SPYHOP_IDEMPOTENCY_TOKEN" >> @DIR@/starts; echo id=j-1 >> "$SPYHOP_OUTPUT"
      check: exit 3
  leaking:
    env: {PASSWORD: {secret: password}}
    job:
      start: printf 'id=j-2\nkey=%s\n' "$PASSWORD" >> "$SPYHOP_OUTPUT"
      check: touch @DIR@/checked
      cancel: echo "$SPYHOP_JOB_ID ${SPYHOP_JOB_KEY-unset}" >> @DIR@/cancelled"#;
    let host = Host::embedded();
    host.run_with_input(&["secret", "set", "password"], "tr0ub4dor-and-3").assert_exit_code(0);
    let status = run_workflow(&host, yaml, &[]);
    assert_failed(&status, "unstarted", "could not start its job: `start` exited with status 2");
    assert_failed(&status, "failed", "job `j-1`, which ended as failed: `check` exited with status 3");
    assert_eq!(status["tasks"]["failed"]["outputs"], json!({"id": "j-1"}));
    let [first_token, second_token] = &host.read_lines("starts")[..] else { panic!("{status:#}") };
    assert_ne!(first_token, second_token);
    assert_failed(&status, "leaking", "`start` put the secret `password` in its output `key`");
    assert_eq!(host.read_lines("cancelled"), ["j-2 unset"]);
    assert!(!host.path("checked").exists() && !status.to_string().contains("tr0ub4dor"));
}

#[test]
fn a_stop_cancels_the_job_or_reports_that_it_may_still_be_running() {
    let yaml = r#"
tasks:
  cancellable:
    poll: 1h
    job:
      start: echo id=j-1 >> "$SPYHOP_OUTPUT"
      check: if [ -e @DIR@/cancelled ]; then exit 1; fi; echo >> @DIR@/checks; exit 75
      cancel: echo "$SPYHOP_JOB_ID" > @DIR@/cancelled
  uncancellable:
    poll: 1h
    job:
      start: echo id=j-2 >> "$SPYHOP_OUTPUT"
      check: echo >> @DIR@/checks; sleep 900"#;
    let host = Host::dev();
    let run = host.start_run(&host.apply("stop", yaml), &[]);
    wait_until("both jobs to be checked", || host.read_lines("checks").len() == 2);
    host.run_json(&["stop", &run]);
    let status = host.wait_for_final_state(&run, "stopped");
    assert_eq!(host.read_lines("cancelled"), ["j-1"]);
    let reason = expect_str(&status["reason"]);
    assert!(reason.contains("job `j-2` may still be running") && !reason.contains("j-1"), "{reason}");
    assert!(read_log(&host, &status, "cancellable").contains("The state of job `j-1` is cancelled"));
    assert!(read_log(&host, &status, "uncancellable").contains("was stopped, and has no `cancel` script"));
}
