//! `spyhop worker`. A group has one queue, so each test has a group of its own.

use super::{get_output, is_alive, wait_for_exits, wait_for_pids};
use serde_json::Value;
use spyhop_e2e::{BackgroundProcess, Emulator, Host, Stack, wait_until};
use std::sync::{Arc, LazyLock};

/// One worker group for each test that runs its own worker process. IAM is off, because MiniStack authorizes `RunTask`
/// against the cluster, whereas AWS uses the task definition.
pub static STACK: LazyLock<Arc<Stack>> = LazyLock::new(|| {
    let machines =
        ["frail", "drain", "loaded", "limit", "ecs", "image", "sandbox", "spark", "memory", "probes"]
            .map(|name| format!("  {name}: {{runtime: machines}}\n"));
    let fargate = "  big: {runtime: fargate, image: example/worker, vpc: {subnets: [subnet-0a1b2c3d], security_groups: [sg-0a1b2c3d]}}\n";
    Stack::deploy(Emulator::start_ministack(false), &format!("groups:\n{}{fargate}", machines.concat()))
});

pub fn start_worker(host: &Host, group: &str, name: &str, flags: &[&str]) -> BackgroundProcess {
    let mut worker =
        host.spawn(&[&["worker", "--group", group, "--name", name, "--max-cpu", "1"], flags].concat());
    worker.wait_for_line("is taking tasks");
    worker
}

/// Returns `NAME STATE RUNNING_TASK_COUNT` for each worker of `group`.
fn list_worker_states(host: &Host, group: &str) -> Vec<String> {
    let groups: Vec<Value> = serde_json::from_value(host.run_json(&["workers"])).unwrap();
    let listed = groups
        .iter()
        .filter(|entry| entry["name"] == group)
        .flat_map(|entry| entry["workers"].as_array().unwrap());
    listed
        .map(|entry| format!("{} {} {}", entry["name"], entry["state"], entry["running"]).replace('"', ""))
        .collect()
}

#[test]
fn a_killed_and_a_frozen_worker_lose_their_tasks_to_a_third() {
    let host = Host::with_stack(STACK.clone());
    let yaml = r#"
tasks:
  work:
    worker: frail
    for_each: [a, b]
    retry: {lost: 1}
    shell: |
      if [ $SPYHOP_ATTEMPT = 1 ]; then echo begun; echo $$ >> @DIR@/pids; sleep 600; fi
      echo "attempt=$SPYHOP_ATTEMPT" >> $SPYHOP_OUTPUT"#;
    let flags = ["--concurrency", "1", "--lease", "10s"];
    let (killed, mut frozen) =
        (start_worker(&host, "frail", "killed", &flags), start_worker(&host, "frail", "frozen", &flags));
    let run = host.start_run(&host.apply("frail", yaml), &[]);
    let pids = wait_for_pids(&host, "pids", 2);
    let log = |copy| host.run(&["logs", &run, copy, "--attempt", "1"]).stdout;
    wait_until("the live logs", || ["work[0]", "work[1]"].into_iter().all(|copy| log(copy) == "begun\n"));
    let _third = start_worker(&host, "frail", "third", &[]);
    killed.send_signal("KILL");
    frozen.send_signal("STOP");
    // The frozen worker's supervisor process kills the task on its own.
    wait_for_exits(&pids);
    let status = host.wait_for_status(&run, "both retries", |status| {
        STACK.sweep();
        status["state"] == "succeeded"
    });
    assert_eq!(status["tasks"]["work"]["outputs"]["attempt"], serde_json::json!(["2", "2"]));
    frozen.send_signal("CONT");
    frozen.wait_for_line("the result was rejected");
    assert_eq!(host.wait_for_final_state(&run, "succeeded")["tasks"], status["tasks"]);
    assert_eq!(["work[0]", "work[1]"].map(log), ["begun\n"; 2]);
}

#[test]
fn sigterm_drains_and_a_second_ends_the_tasks() {
    let host = Host::with_stack(STACK.clone());
    let script =
        "echo $$ >> @DIR@/pids; until [ -e @DIR@/go-$n ]; do sleep 0.1; done; echo done=$n >> $SPYHOP_OUTPUT";
    let workflow = host.apply(
        "drain",
        &format!("params: {{n: null}}\ntasks:\n  a:\n    worker: drain\n    shell: {script}"),
    );
    let start = |number: &str| host.start_run(&workflow, &["--param", &format!("n={number}")]);
    let mut draining = start_worker(&host, "drain", "w", &["--concurrency", "2"]);
    let (first, second) = (start("1"), start("2"));
    let running = wait_for_pids(&host, "pids", 2);
    let third = start("3");
    wait_until("the fleet to show it busy", || list_worker_states(&host, "drain") == ["w busy 2"]);
    draining.send_signal("TERM");
    draining.wait_for_line("draining");
    host.write("go-1", "");
    assert_eq!(get_output(&host.wait_for_final_state(&first, "succeeded"), "a", "done"), "1");
    wait_until("the fleet to show it draining", || list_worker_states(&host, "drain") == ["w draining 1"]);
    draining.send_signal("TERM");
    draining.wait_for_exit().assert_exit_code(0);
    assert!(!running.iter().any(|pid| is_alive(pid)));
    super::assert_failed(&host.wait_for_final_state(&second, "failed"), "a", "its worker shut down");
    assert_eq!(
        (host.get_status(&third)["tasks"]["a"]["state"].as_str(), list_worker_states(&host, "drain").len()),
        (Some("queued"), 0)
    );
}

#[test]
fn a_worker_over_its_memory_limit_leaves_tasks_to_others() {
    let host = Host::with_stack(STACK.clone());
    let overloaded = start_worker(&host, "loaded", "short", &["--max-memory", "0.0001"]);
    // Outputs the worker's process id: the parent of the task's supervisor.
    let script = "echo host=$(cut -d' ' -f4 /proc/$PPID/stat) >> $SPYHOP_OUTPUT";
    let run = host.start_run(
        &host.apply("loaded", &format!("tasks:\n  a:\n    worker: loaded\n    shell: {script}")),
        &[],
    );
    wait_until("the fleet to show it", || list_worker_states(&host, "loaded") == ["short overloaded 0"]);
    let other = start_worker(&host, "loaded", "other", &["--max-memory", "1"]);
    assert_eq!(
        get_output(&host.wait_for_final_state(&run, "succeeded"), "a", "host"),
        other.pid().to_string()
    );
    overloaded.send_signal("INT");
    overloaded.wait_for_exit().assert_exit_code(0);
}
