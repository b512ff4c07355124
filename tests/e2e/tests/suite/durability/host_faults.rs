//! Clock steps and disk errors, injected into the real binary by `tests/fixtures/host_faults.c`.

use chrono::{DateTime, TimeDelta, Utc};
use spyhop_e2e::*;
use spyhop_primitives::Timing;
use std::{fs, process::Command, thread::sleep, time::Duration};

const BLOCKING_TASK: &str =
    "tasks: {t: {shell: 'touch @DIR@/started; until [ -e @DIR@/release ]; do sleep 0.2; done'}}";

/// Creates a host with the compiled fault library. In a process from `spawn_with_faults`, the files `clock_offset`
/// (in seconds), `disk_full` and `sync_failure` in the host's directory each enable that fault.
fn create_host() -> Host {
    let host = Host::embedded();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/host_faults.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(host.path("faults.so"));
    BackgroundProcess::start(&mut compiler).wait_for_exit().assert_exit_code(0);
    fs::create_dir(host.path("watched")).unwrap();
    host
}

fn spawn_with_faults(host: &Host, args: &[&str]) -> BackgroundProcess {
    BackgroundProcess::start(
        host.build_command(args).env("LD_PRELOAD", host.path("faults.so")).env("FAULT_DIRECTORY", host.dir()),
    )
}

fn start_dev_with_faults(host: &Host) -> BackgroundProcess {
    let mut dev = spawn_with_faults(host, &["dev", "watched", "--port", "0"]);
    dev.wait_for_line("http://127.0.0.1:");
    dev
}

#[test]
fn a_clock_step_in_either_direction_keeps_a_running_task() {
    let host = create_host();
    host.write("job.yaml", BLOCKING_TASK);
    let process = spawn_with_faults(&host, &["run", "job.yaml"]);
    wait_until("the task to start", || host.path("started").exists());
    for offset_seconds in ["3600", "-60"] {
        host.write("clock_offset", offset_seconds);
        sleep(Timing::EMBEDDED.recheck + Duration::from_secs(2));
    }
    host.write("release", "");
    process.wait_for_exit().assert_exit_code(0);
}

#[test]
fn a_schedule_that_a_wrong_clock_advanced_is_reported_and_reset() {
    let host = create_host();
    let name =
        host.apply("tick", "schedule: {cron: '* * * * *', missed: latest}\ntasks: {t: {shell: 'true'}}");
    host.write("clock_offset", "86400");
    let dev = start_dev_with_faults(&host);
    wait_until("a slot of tomorrow", || !host.list_runs(&name).is_empty());
    drop(dev);
    host.run(&["doctor", "--read-only"])
        .assert_exit_code(1)
        .assert_stdout_contains(&format!("the schedule of `{name}` has advanced to"));
    let workflow = host.run_json(&["schedule", "online", &name]);
    let next_slot: DateTime<Utc> = expect_str(&workflow["schedule"]["next_slot"]).parse().unwrap();
    assert!(next_slot <= Utc::now() + TimeDelta::minutes(1), "{next_slot}");
    host.run(&["doctor", "--read-only"]).assert_exit_code(0).assert_contains("`spyhop dev` is not running");
}

#[test]
fn a_disk_that_is_full_past_the_lease_keeps_a_running_task() {
    let host = create_host();
    let run = host.start_run(&host.apply("job", BLOCKING_TASK), &[]);
    let mut dev = start_dev_with_faults(&host);
    wait_until("the task to start", || host.path("started").exists());
    host.write("disk_full", "1");
    dev.wait_for_line("disk is full");
    let report = spawn_with_faults(&host, &["doctor", "--read-only"]).wait_for_exit();
    report
        .assert_exit_code(1)
        .assert_stdout_contains("it is full, with 0 MiB free")
        .assert_stdout_contains("`spyhop dev` is running");
    sleep(Timing::EMBEDDED.lease + Duration::from_secs(2));
    fs::remove_file(host.path("disk_full")).unwrap();
    sleep(Timing::EMBEDDED.recheck);
    host.write("release", "");
    assert_eq!(host.wait_for_final_state(&run, "succeeded")["tasks"]["t"]["attempts"], 1);
}

#[test]
fn after_a_failed_sync_no_task_starts_until_a_restart() {
    let host = create_host();
    let name = host.apply("job", "tasks: {t: {shell: 'echo ran >> @DIR@/marks', retry: {lost: 1}}}");
    let mut dev = start_dev_with_faults(&host);
    host.write("sync_failure", "1");
    let run = host.start_run(&name, &[]);
    dev.wait_for_line("failed to sync");
    fs::remove_file(host.path("sync_failure")).unwrap();
    sleep(Timing::EMBEDDED.resend.initial * 2);
    assert!(host.read_lines("marks").is_empty());
    host.run(&["doctor", "--read-only"]).assert_exit_code(1).assert_stdout_contains("`fdatasync` has failed");
    drop(dev);
    host.start_dev();
    host.wait_for_final_state(&run, "succeeded");
    assert_eq!(host.read_lines("marks"), ["ran"]);
}
