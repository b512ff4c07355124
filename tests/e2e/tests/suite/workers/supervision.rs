//! No process outlives its task, and no amount of output exhausts the worker's memory.

use super::{assert_failed, get_output, read_log, run_workflow, wait_for_exits, wait_for_pids};
use spyhop_e2e::{Host, on_both_hosts, wait_until};
use std::{fs, path::Path};

/// Starts three background processes: a child, an orphan in its own session, and one that also has an empty
/// environment. Writes their ids and the script's to `pids`, and the working directory to `folder`.
const SPAWN_CHILDREN: &str = r#"
      exec 9> @DIR@/held; flock 9
      sleep 600 & echo $! >> @DIR@/pids
      (setsid sleep 600 & echo $! >> @DIR@/pids)
      (env -i setsid sleep 600 & echo $! >> @DIR@/pids)
      pwd > @DIR@/folder
      echo $$ >> @DIR@/pids"#;

fn build_spawning_workflow(task_keys: &str, final_script: &str) -> String {
    format!("tasks:\n  a:\n    {task_keys}\n    shell: |{SPAWN_CHILDREN}\n      {final_script}\n")
}

#[track_caller]
fn assert_cleaned_up(host: &Host) {
    // Every process inherits the `flock`, so a free lock proves that all have exited. Their pids would be meaningless
    // here if the worker is in a container.
    let pids = wait_for_pids(host, "pids", 4);
    let lock_file = fs::File::open(host.path("held")).unwrap();
    assert!(lock_file.try_lock().is_ok(), "one of {pids:?} is alive");
    assert!(!Path::new(&host.read_lines("folder")[0]).exists());
}

fn a_stop_ends_every_process(host: &Host) {
    let script = "trap 'echo tidying up; exit 0' TERM; echo waiting; wait";
    let run = host.start_run(&host.apply("stop", &build_spawning_workflow("", script)), &[]);
    wait_until("the live log", || host.run(&["logs", &run, "a"]).stdout.contains("waiting"));
    host.run_json(&["stop", &run]);
    let status = host.wait_for_final_state(&run, "stopped");
    assert_eq!(status["tasks"]["a"]["state"], "stopped");
    assert_cleaned_up(host);
    assert!(read_log(host, &status, "a").contains("tidying up"));
}

on_both_hosts!(a_stop_ends_every_process);

#[test]
fn a_timeout_kills_a_process_that_ignores_sigterm() {
    let host = Host::embedded();
    let status = run_workflow(&host, &build_spawning_workflow("timeout: 5s", "trap '' TERM; sleep 600"), &[]);
    assert_failed(&status, "a", "timed out after 5s");
    assert_cleaned_up(&host);
}

#[test]
fn background_processes_end_with_the_script() {
    let host = Host::embedded();
    let status = run_workflow(&host, &build_spawning_workflow("", "echo done=yes >> $SPYHOP_OUTPUT"), &[]);
    assert_eq!(get_output(&status, "a", "done"), "yes");
    assert_cleaned_up(&host);
    assert!(read_log(&host, &status, "a").contains("left running in the background (processes: 3)"));
}

#[test]
fn nothing_survives_kill_9_of_the_host() {
    let host = Host::embedded();
    host.write("flow.yaml", &build_spawning_workflow("", "wait"));
    let running = host.spawn(&["run", "flow.yaml"]);
    let pids = wait_for_pids(&host, "pids", 4);
    running.send_signal("KILL");
    wait_for_exits(&pids);
    wait_until("the attempt's directory to be deleted", || {
        !Path::new(&host.read_lines("folder")[0]).exists()
    });
}

#[test]
fn the_death_of_a_supervisor_fails_only_its_task() {
    let host = Host::embedded();
    let yaml = "
tasks:
  a:
    shell: |
      (setsid sleep 600 & echo $! >> @DIR@/pids)
      echo $$ >> @DIR@/pids
      kill -9 $PPID
      sleep 600
  b: {needs: [a], run_on: always, shell: echo ran=yes >> $SPYHOP_OUTPUT}";
    let status = run_workflow(&host, yaml, &[]);
    assert_failed(&status, "a", "lost its supervisor");
    assert_eq!(get_output(&status, "b", "ran"), "yes");
    wait_for_exits(&wait_for_pids(&host, "pids", 2));
}

/// The task reads the worker's peak memory (`VmHWM` of its grandparent process) before and after it prints.
#[test]
fn a_gigabyte_of_output_keeps_the_start_and_end_of_the_log() {
    let host = Host::deployed();
    let output_peak_command = "awk '/^VmHWM/ {print \"peak=\" $2}' /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status >> $SPYHOP_OUTPUT";
    let yaml = format!(
        "tasks:\n  a:\n    shell: |\n      {output_peak_command}\n      sed -i s/peak/before/ $SPYHOP_OUTPUT\n      printf 'first \\xff\\xfe\\n'\n      \
         head -c 1000000000 /dev/zero | tr '\\0' '\\377' | fold -b -w 100000\n      echo; echo last\n      {output_peak_command}\n"
    );
    let status = host.wait_for_final_state(&host.start_run(&host.apply("flood", &yaml), &[]), "succeeded");
    let kilobytes = |name| get_output(&status, "a", name).parse::<u32>().unwrap();
    assert!(kilobytes("peak") - kilobytes("before") < 25_000, "{status}");
    let log = read_log(&host, &status, "a");
    assert!(log.starts_with("first \u{fffd}\u{fffd}\n") && log.ends_with("\nlast\n"));
    assert!(log.contains("The log has reached 32 MiB") && log.contains("bytes are left out here"));
}

#[test]
fn each_attempt_starts_clean() {
    let host = Host::embedded();
    host.write("data/given.txt", "as applied");
    let yaml = r#"
files: [data/]
tasks:
  a:
    shell: echo spoilt > data/given.txt; touch left; mkdir -p locked/in; chmod 0 locked; pwd > @DIR@/folder
  b:
    needs: [a]
    shell: |
      echo "given=$(cat data/given.txt)" >> $SPYHOP_OUTPUT
      echo "listing=$(ls -A)" >> $SPYHOP_OUTPUT
      echo "input=$(cat)" >> $SPYHOP_OUTPUT
      echo names=$(env | cut -d= -f1 | LC_ALL=C sort) >> $SPYHOP_OUTPUT
      echo descriptors=$(ls /proc/self/fd) >> $SPYHOP_OUTPUT"#;
    host.write("flow.yaml", yaml);
    let mut command = host.build_command(&["run", "flow.yaml", "--json"]);
    let status = spyhop_e2e::BackgroundProcess::start(command.env("GITHUB_TOKEN", "the host's"))
        .wait_for_exit()
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        ["given", "listing", "input"].map(|name| get_output(&status, "b", name)),
        ["as applied", "data", ""]
    );
    assert_eq!(get_output(&status, "b", "descriptors"), "0 1 2 3");
    let names = "AWS_EC2_METADATA_DISABLED HOME LANG PATH PWD SHLVL SPYHOP_ATTEMPT SPYHOP_DATE SPYHOP_OUTPUT SPYHOP_OUTPUT_DIR SPYHOP_RUN \
                 SPYHOP_TASK SPYHOP_TIME SPYHOP_WORKFLOW TMPDIR TZ USER _";
    assert_eq!(get_output(&status, "b", "names"), names);
    assert!(!fs::exists(&host.read_lines("folder")[0]).unwrap());
}
