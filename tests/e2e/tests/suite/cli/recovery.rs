//! Teardown, retries and waits, with real commands and their effects on files.

use chrono::Utc;
use spyhop_e2e::*;
use std::time::Duration;

const CLUSTER: &str = "tasks:
  create: {shell: 'touch @DIR@/cluster; echo path=@DIR@/cluster >> $SPYHOP_OUTPUT; sleep ${hold:-0}'}
  work: {needs: create, shell: 'sleep 600'}
  remove: {teardown_for: create, env: {CLUSTER: '{{ tasks.create.outputs.path }}'}, shell: 'rm $CLUSTER'}";

#[test]
fn a_schedule_fires_a_run_whose_teardown_runs_after_a_stop() {
    let host = Host::deployed();
    // One slot only, since a second run would create the file again.
    let slot = (Utc::now() + Duration::from_secs(80)).format("%FT%R");
    let schedule = format!("schedule: {{cron: '* * * * *', start: '{slot}', end: '{slot}:30'}}");
    let name = host.apply("cluster", &format!("{schedule}\n{CLUSTER}"));
    let run = wait_for("a firing", || host.list_runs(&name).pop());
    let run = expect_str(&run["id"]);
    host.wait_for_task(run, "work", "running");
    assert!(host.path("cluster").exists());
    host.run(&["stop", run, "--wait"])
        .assert_exit_code(0)
        .assert_contains("Teardown still runs: task `remove`");
    assert_eq!(host.wait_for_final_state(run, "stopped")["tasks"]["remove"]["state"], "succeeded");
    assert!(!host.path("cluster").exists());
}

#[test]
fn ctrl_c_during_the_setup_tears_down_with_the_outputs_that_it_wrote() {
    let host = Host::embedded();
    host.write("cluster.yaml", &format!("params: {{hold: 600}}\n{CLUSTER}"));
    let process = host.spawn(&["run", "cluster.yaml"]);
    wait_until("the setup to start", || {
        host.run(&["status", "cluster@latest", "create"]).stdout.contains("running")
    });
    wait_until("the cluster", || host.path("cluster").exists());
    process.send_signal("INT");
    process.wait_for_exit().assert_exit_code(1);
    assert_eq!(host.get_status("cluster@latest")["tasks"]["remove"]["state"], "succeeded");
    assert!(!host.path("cluster").exists());
}

fn a_failure_handler_reads_what_the_failed_task_wrote(host: &Host) {
    let yaml = "tasks:
  check: {shell: 'echo bad_rows=7 >> $SPYHOP_OUTPUT; exit 1'}
  alarm: {needs: check, run_on: failure, env: {N: '{{ tasks.check.outputs.bad_rows }}'}, shell: 'echo $N bad rows'}";
    let run = host.start_run(&host.apply("alarm", yaml), &[]);
    host.wait_for_final_state(&run, "failed");
    host.run(&["logs", &run, "alarm"]).assert_exit_code(0).assert_contains("7 bad rows");
}

on_both_hosts!(a_failure_handler_reads_what_the_failed_task_wrote);

#[test]
fn only_a_non_trial_run_for_the_slot_satisfies_a_wait() {
    let host = Host::embedded();
    // The slot is in today's window at any time of day.
    let upstream = host.apply("up", "schedule: '@daily'\ntasks: {load: {shell: 'true'}}");
    let downstream = host.apply("down", &format!("tasks: {{ready: {{wait_for: {upstream}, timeout: 1s}}}}"));
    host.write(
        "edit.yaml",
        &format!("name: {upstream}\nschedule: '@daily'\ntasks: {{load: {{shell: 'true'}}}}"),
    );
    assert_eq!(host.run_json(&["run", "edit.yaml", "--last-slot"])["trial"], true);
    host.run(&["start", &downstream, "--wait"])
        .assert_exit_code(1)
        .assert_stdout_contains("does not count, because it is a trial");
    host.run(&["start", &upstream, "--wait"]).assert_exit_code(0);
    host.run(&["start", &downstream, "--wait"])
        .assert_exit_code(1)
        .assert_stdout_contains(&format!("spyhop start {upstream} --last-slot"));
    host.run(&["start", &upstream, "--last-slot", "--wait"]).assert_exit_code(0);
    host.run(&["start", &downstream, "--wait"]).assert_exit_code(0);
    host.run(&["start", &downstream, "--last-slot"])
        .assert_exit_code(1)
        .assert_stderr_contains("needs a `schedule`");
}
