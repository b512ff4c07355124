//! Kills real processes at random during hundreds of runs, whose commands append to an execution log.

use serde_json::Value;
use spyhop_e2e::{Emulator, Host, Stack, expect_str, wait_for, wait_within};
use std::{
    collections::{BTreeMap, HashSet},
    fs, thread,
    time::{Duration, Instant},
};

const RUN_COUNT: usize = 500;
const NEEDS: [(&str, &[&str]); 4] =
    [("top", &[]), ("left", &["top"]), ("right", &["top"]), ("bottom", &["left", "right"])];

/// Builds the graph of `NEEDS`. The task `right` runs on `spyhop worker`, and the others on Lambda.
fn build_workflow() -> String {
    let build_log_command =
        |event| format!(r#"echo "{event} $SPYHOP_RUN $SPYHOP_TASK $SPYHOP_ATTEMPT" >> @DIR@/ledger"#);
    let task = |(name, needs): (&str, &[&str])| {
        let group = if name == "right" { "own" } else { "default" };
        format!(
            "  {name}: {{needs: {needs:?}, worker: {group}, shell: '{}; sleep 0.1; {}'}}\n",
            build_log_command("start"),
            build_log_command("end")
        )
    };
    format!("defaults: {{retry: {{lost: 10}}}}\ntasks:\n{}", NEEDS.map(task).concat())
}

/// Returns the invariant violations in `execution_log`.
fn find_violations<'a>(execution_log: impl IntoIterator<Item = &'a str>, runs: &[&str]) -> Vec<String> {
    let (mut started, mut ended, mut violations) = (HashSet::new(), HashSet::new(), Vec::new());
    let mut downstream_started = HashSet::new();
    for line in execution_log {
        let [event, run, task, attempt] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("malformed line: {line}")
        };
        if event == "end" {
            ended.insert((run, task));
            continue;
        }
        let needs = NEEDS.iter().find(|(name, _)| *name == task).unwrap().1;
        let checks = [
            (!runs.contains(&run), "a run that nobody started"),
            (!started.insert((run, task, attempt)), "started twice"),
            (needs.iter().any(|need| !ended.contains(&(run, need))), "before its upstream"),
            (downstream_started.contains(&(run, task)), "again after its downstream"),
        ];
        violations.extend(
            checks
                .iter()
                .filter(|(is_violated, _)| *is_violated)
                .map(|(_, description)| format!("{description}: {line}")),
        );
        downstream_started.extend(needs.iter().map(|need| (run, *need)));
    }
    violations.extend(
        runs.iter().filter(|run| !ended.contains(&(run, "bottom"))).map(|run| format!("unfinished: {run}")),
    );
    violations
}

#[test]
fn the_execution_log_check_detects_each_kind_of_violation() {
    let execution_log = "start r top 1,start r top 1,start r left 1,end r top 1,start r top 2,start s top 1";
    let expected = [
        "started twice: start r top 1",
        "before its upstream: start r left 1",
        "again after its downstream: start r top 2",
        "a run that nobody started: start s top 1",
        "unfinished: r",
    ];
    assert_eq!(find_violations(execution_log.split(','), &["r"]), expected);
}

/// Returns the ids of the emulator's child processes, by function name.
fn list_function_pids(emulator_pid: u32) -> BTreeMap<String, Vec<i32>> {
    let mut pids_by_function = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let read = |file| fs::read_to_string(entry.path().join(file)).unwrap_or_default();
        if read("status").contains(&format!("\nPPid:\t{emulator_pid}\n"))
            && let Ok(pid) = entry.file_name().to_string_lossy().parse()
            && let Some(name) =
                read("environ").split('\0').find_map(|pair| pair.strip_prefix("SPYHOP_FUNCTION="))
        {
            pids_by_function.entry(name.to_owned()).or_default().push(pid);
        }
    }
    pids_by_function
}

#[test]
#[ignore = "takes about ten minutes"]
fn five_hundred_runs_survive_random_kills() {
    let stack = Stack::deploy(Emulator::start_ministack(true), "groups: {own: {runtime: machines}}");
    let host = Host::with_stack(stack.clone());
    let name = host.apply("ledger", &build_workflow());
    // `--max-cpu 1` keeps the worker taking tasks on a busy machine.
    let start_worker = || host.spawn(&["worker", "--group", "own", "--max-cpu", "1", "--concurrency", "4"]);
    let (started_at, mut worker, mut kill_counts) =
        (Instant::now(), start_worker(), BTreeMap::<String, u32>::new());

    let runs: Vec<String> = thread::scope(|scope| {
        // `--key` makes the start idempotent, so it can be retried if the API was killed.
        let start = |n: usize| {
            let try_start = || Some(host.run(&["start", &name, "--key", &n.to_string(), "--json"]));
            let started = wait_for("a start", || try_start().filter(|output| output.code == Some(0)));
            expect_str(&started.parse_json()["id"]).to_owned()
        };
        let starter = scope.spawn(move || (0..RUN_COUNT).map(start).collect());
        // Kill once per 0 to 29 log lines. With timed kills, nothing would finish on a slow machine.
        let (mut kill_threshold, mut last_kill_at) = (0, Instant::now());
        while !starter.is_finished() || last_kill_at.elapsed() < Duration::from_secs(30) {
            thread::sleep(Duration::from_millis(fastrand::u64(20..200)));
            let lines = host.read_lines("ledger").len();
            if lines <= kill_threshold {
                continue;
            }
            (kill_threshold, last_kill_at) = (lines + fastrand::usize(..30), Instant::now());
            let killed_name = match fastrand::choice(list_function_pids(stack.emulator.pid().unwrap())) {
                Some((function, pids)) if fastrand::u8(..20) > 0 => {
                    let pid = nix::unistd::Pid::from_raw(fastrand::choice(pids).unwrap());
                    nix::sys::signal::kill(pid, nix::sys::signal::SIGKILL).ok().map(|()| function)
                }
                _ => {
                    // The assignment drops the previous worker, which kills it.
                    worker = start_worker();
                    Some("spyhop worker".into())
                }
            };
            killed_name.into_iter().for_each(|killed_name| *kill_counts.entry(killed_name).or_default() += 1);
        }
        starter.join().unwrap()
    });
    println!("killed in {:.0?}: {kill_counts:?}", started_at.elapsed());

    let listed =
        || serde_json::from_value::<Vec<Value>>(host.run_json(&["runs", &name, "--limit", "1000"])).unwrap();
    wait_within(Duration::from_secs(1800), || {
        thread::sleep(Duration::from_secs(5));
        listed().iter().all(|run| !run["ended_at"].is_null()).then_some(())
    });
    let (listed, execution_log) = (listed(), host.read_lines("ledger"));
    for run in listed.iter().filter(|run| run["state"] != "succeeded") {
        println!("{}", host.run(&["why", expect_str(&run["id"])]));
    }
    let attempts = execution_log.iter().filter(|line| line.starts_with("start"));
    let repeat_count = attempts.clone().filter(|line| !line.ends_with(" 1")).count();
    println!(
        "after {:.0?}: {} commands started, {repeat_count} of them after a lost attempt",
        started_at.elapsed(),
        attempts.count()
    );

    let runs: Vec<_> = runs.iter().map(String::as_str).collect();
    assert_eq!(find_violations(execution_log.iter().map(String::as_str), &runs), Vec::<String>::new());
    assert_eq!(
        (listed.len(), listed.iter().filter(|run| run["state"] == "succeeded").count()),
        (RUN_COUNT, RUN_COUNT)
    );
    assert!(
        repeat_count > 0 && kill_counts.len() >= 4,
        "no attempt was lost, or fewer than 4 kinds of process were killed"
    );
}
