//! The embedded home under crashes, a full disk and retention expiry.

mod damage;
mod fixtures;
mod host_faults;

use dynoxide::Database;
use serde_json::{Value, json};
use spyhop_e2e::*;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::mpsc,
    time::{Duration, SystemTime},
};

/// A shell command that appends the run, task and attempt to the file `ledger`.
const LOG_ATTEMPT: &str = r#"echo "$SPYHOP_RUN $SPYHOP_TASK $SPYHOP_ATTEMPT" >> @DIR@/ledger"#;

fn build_chain_workflow(length: usize) -> String {
    let task = |n: usize| {
        let needs = n.checked_sub(1).map_or(String::new(), |earlier| format!("t{earlier}"));
        format!("  t{n}:\n    needs: [{needs}]\n    shell: {LOG_ATTEMPT}\n")
    };
    format!("defaults: {{retry: {{lost: 100}}}}\ntasks:\n{}", (0..length).map(task).collect::<String>())
}

/// Asserts that no attempt started twice, that every task ran, and that none ran after its successor had started.
#[track_caller]
fn assert_valid_attempt_log(host: &Host, run: &str, length: usize) {
    let lines: Vec<String> =
        host.read_lines("ledger").into_iter().filter(|line| line.starts_with(run)).collect();
    let mut tasks: Vec<&str> = lines.iter().map(|line| line.split(' ').nth(1).unwrap()).collect();
    tasks.dedup();
    assert_eq!(tasks, (0..length).map(|n| format!("t{n}")).collect::<Vec<_>>());
    assert_eq!(BTreeSet::from_iter(&lines).len(), lines.len(), "{lines:#?}");
}

/// Returns every file and directory under `directory`.
fn list_paths_recursively(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| [list_paths_recursively(&path), vec![path]].concat()).collect()
}

#[test]
fn a_run_outlives_kill_9_and_no_finished_task_runs_again() {
    let host = Host::dev();
    let hang_until_second_attempt = format!("{LOG_ATTEMPT}; [ $SPYHOP_ATTEMPT = 2 ] || sleep 600");
    let yaml = format!(
        "tasks:
  first: {{shell: '{LOG_ATTEMPT}; echo x=kept >> $SPYHOP_OUTPUT'}}
  patient: {{needs: first, retry: {{lost: 1}}, shell: '{hang_until_second_attempt}'}}
  once: {{needs: first, shell: '{hang_until_second_attempt}'}}
  last: {{needs: patient, env: {{X: '{{{{ tasks.first.outputs.x }}}}'}}, shell: '{LOG_ATTEMPT}; test $X = kept'}}"
    );
    let run = host.start_run(&host.apply("job", &yaml), &[]);
    wait_until("both long tasks to start", || host.read_lines("ledger").len() == 3);
    host.kill_dev();
    host.start_dev();
    let tasks = &host.wait_for_final_state(&run, "failed")["tasks"];
    assert_eq!([&tasks["once"]["state"], &tasks["last"]["state"]], ["failed", "succeeded"]);
    let mut attempts: Vec<String> =
        host.read_lines("ledger").iter().map(|line| line[run.len() + 1..].into()).collect();
    attempts.sort();
    assert_eq!(attempts, ["first 1", "last 1", "once 1", "patient 1", "patient 2"]);
    host.run(&["why", &run]).assert_exit_code(0).assert_contains("lost");
}

#[test]
fn kill_9_at_random_moments_loses_and_duplicates_nothing() {
    const KILL_COUNT: usize = 20;
    let (host, mut rng) = (Host::embedded(), fastrand::Rng::with_seed(9));
    let mut sleep_up_to = |max_millis| std::thread::sleep(Duration::from_millis(rng.u64(..max_millis)));
    host.write("flows/job.yaml", &build_chain_workflow(4));
    // The first of these kills interrupt the creation of the home.
    for _ in 0..5 {
        let _killed = host.spawn(&["apply", "flows", "--online"]);
        wait_until("the home's directory", || host.path(".spyhop").exists());
        sleep_up_to(40);
    }
    host.run_json(&["apply", "flows", "--online"]);
    let keys: Vec<String> = (0..KILL_COUNT).map(|key| key.to_string()).collect();
    for key in &keys {
        let before = host.read_lines("ledger").len();
        host.start_run("job", &["--key", key]);
        let _killed =
            (host.spawn(&["dev", "flows", "--port", "0"]), host.spawn(&["start", "job", "--key", "racing"]));
        wait_until("a task to start", || host.read_lines("ledger").len() > before);
        sleep_up_to(120);
    }
    host.start_dev();
    host.start_run("job", &["--key", "racing"]);
    let runs = host.list_runs("job");
    assert_eq!(runs.len(), KILL_COUNT + 1);
    for run in runs.iter().map(|run| expect_str(&run["id"])) {
        host.wait_for_final_state(run, "succeeded");
        assert_valid_attempt_log(&host, run, 4);
    }
}

/// A file size limit (`ulimit -f`) fails writes as a full disk does, and needs no privileges.
#[test]
fn a_full_disk_is_an_error_and_the_run_continues_once_there_is_space() {
    let host = Host::embedded();
    let name = host.apply("job", &build_chain_workflow(30));
    let run = host.start_run(&name, &[]);
    let full =
        host.spawn_after("trap '' XFSZ; ulimit -f 1", &["start", &name]).wait_for_exit().assert_exit_code(1);
    full.assert_stderr_contains("disk");

    fs::create_dir(host.path("watched")).unwrap();
    let mut dev = host.spawn_after("trap '' XFSZ; ulimit -f 300", &["dev", "watched", "--port", "0"]);
    dev.wait_for_line("disk");
    assert!((1..30).contains(&host.read_lines("ledger").len()), "{}", dev.read_output());
    drop(dev);

    host.start_dev();
    host.wait_for_final_state(&run, "succeeded");
    assert_valid_attempt_log(&host, &run, 30);
    assert_eq!(host.list_runs(&name).len(), 1);
}

#[test]
fn a_host_that_is_suspended_past_the_lease_keeps_its_task() {
    let host = Host::embedded();
    host.write(
        "job.yaml",
        "tasks: {t: {shell: 'touch @DIR@/started; until [ -e @DIR@/resumed ]; do sleep 0.2; done; sleep 7'}}",
    );
    let process = host.spawn(&["run", "job.yaml"]);
    wait_until("the task to start", || host.path("started").exists());
    process.send_signal("STOP");
    std::thread::sleep(spyhop_primitives::Timing::EMBEDDED.lease + Duration::from_secs(2));
    process.send_signal("CONT");
    host.write("resumed", "");
    process.wait_for_exit().assert_exit_code(0);
}

const LONG_LOG_WORKFLOW: &str = "files: [noise.sh]\ntasks: {a: {shell: sh noise.sh}}";

#[test]
fn a_home_is_private_whatever_the_umask() {
    let host = Host::embedded();
    host.write("noise.sh", "seq 100000");
    host.write("job.yaml", LONG_LOG_WORKFLOW);
    host.write("value", "hush");
    host.spawn_after("umask 0", &["run", "job.yaml"]).wait_for_exit().assert_exit_code(0);
    host.spawn_after("umask 0; exec < value", &["secret", "set", "token"])
        .wait_for_exit()
        .assert_exit_code(0);
    let mut dev = host.spawn_after("umask 0", &["dev", "job.yaml", "--port", "0"]);
    dev.wait_for_line("http://127.0.0.1:");
    let paths = [list_paths_recursively(&host.path(".spyhop")), vec![host.path(".spyhop")]].concat();
    for part in ["table.sqlite-wal", "secrets.json", "blobs/logs", "blobs/files"] {
        assert!(paths.iter().any(|path| path.ends_with(part)), "no {part} in {paths:#?}");
    }
    let is_accessible_to_others =
        |path: &&PathBuf| path.metadata().unwrap().permissions().mode() & 0o077 != 0;
    assert_eq!(paths.iter().filter(is_accessible_to_others).collect::<Vec<_>>(), [] as [&PathBuf; 0]);
}

#[test]
fn a_newer_format_is_rejected_and_not_modified() {
    let host = Host::embedded();
    let name = host.apply("job", &build_chain_workflow(1));
    host.write(".spyhop/format", "999\n");
    let snapshot_home = || -> BTreeMap<_, _> {
        let files = list_paths_recursively(&host.path(".spyhop")).into_iter();
        files
            .map(|path| (path.clone(), (fs::read(&path).ok(), path.metadata().unwrap().modified().unwrap())))
            .collect()
    };
    let (before, file) = (snapshot_home(), format!("{name}.yaml"));
    for args in [&["runs"][..], &["start", &name], &["run", &file], &["dev", &file, "--port", "0"]] {
        host.run(args)
            .assert_exit_code(1)
            .assert_stderr_contains("format 999")
            .assert_stderr_contains("upgrade spyhop");
    }
    assert!(snapshot_home() == before, "the home has changed");
}

#[test]
fn a_directory_with_other_files_is_not_used_as_a_home() {
    let host = Host::embedded();
    host.write("job.yaml", &build_chain_workflow(1));
    let foreign_file = host.write("project/hosts/prod.ini", "web1");
    host.spawn_after("export SPYHOP_HOME=project", &["run", "job.yaml"])
        .wait_for_exit()
        .assert_exit_code(1)
        .assert_stderr_contains("holds `hosts`");
    assert_eq!(list_paths_recursively(&host.path("project")), [foreign_file, host.path("project/hosts")]);
}

/// Calls `visit` with the table and its items, as DynamoDB's JSON. No process may be using the home.
fn with_items<T>(host: &Host, visit: impl FnOnce(&Database, Vec<Value>) -> T) -> T {
    let table = Database::new(host.path(".spyhop/table.sqlite").to_str().unwrap()).unwrap();
    let page = json!(table.scan(serde_json::from_value(json!({"TableName": "spyhop"})).unwrap()).unwrap());
    assert!(page["LastEvaluatedKey"].is_null());
    visit(&table, page["Items"].as_array().unwrap().clone())
}

/// Moves every item's `expires` back by 365 days, and sets every file's modification time to 365 days ago.
fn age_by_one_year(host: &Host) {
    with_items(host, |table, items| {
        for mut item in items.into_iter().filter(|item| !item["expires"].is_null()) {
            let expires: i64 = expect_str(&item["expires"]["N"]).parse().unwrap();
            item["expires"]["N"] = (expires - 365 * 86_400).to_string().into();
            table
                .put_item(serde_json::from_value(json!({"TableName": "spyhop", "Item": item})).unwrap())
                .unwrap();
        }
    });
    for path in list_paths_recursively(&host.path(".spyhop")) {
        let long_ago = SystemTime::now() - Duration::from_secs(365 * 86_400);
        fs::File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
}

#[test]
fn expired_runs_leave_no_items_or_blobs() {
    let host = Host::embedded();
    host.write("noise.sh", "seq 100000");
    host.run_json(&["pool", "set", "db", "1"]);
    let child = host.apply("child", LONG_LOG_WORKFLOW);
    let tasks = format!("tasks: {{sub: {{workflow: {child}}}, a: {{shell: 'true', pool: db}}}}");
    let name = host.apply("job", &format!("overlap: queue\nparams: {{long: ''}}\n{tasks}"));
    // Creates runs, expires them, and returns the remaining item keys and blob paths.
    let simulate_year = |number: usize| {
        let long_param = format!("long={}", number.to_string().repeat(1000));
        host.run_json(&["start", &name, "--param", &long_param, "--wait"]);
        host.run_json(&["backfill", "start", &name, "--dates", &format!("202{number}-01-01"), "--wait"]);
        host.write("draft.sh", &format!("echo {number}"));
        host.write("draft.yaml", "files: [draft.sh]\ntasks: {a: {shell: sh draft.sh}}");
        host.run_json(&["run", "draft.yaml"]);
        // The second garbage collection after a version's last run deletes the version, and the third its bundle.
        for _ in 0..3 {
            age_by_one_year(&host);
            host.start_dev();
            let get_last_gc_time = || host.path(".spyhop/tidied").metadata().and_then(|file| file.modified());
            wait_until("garbage collection", || {
                get_last_gc_time().is_ok_and(|at| at.elapsed().unwrap_or_default().as_secs() < 3600)
            });
            host.kill_dev();
        }
        let format_key = |item: &Value| format!("{} {}", item["pk"]["S"], item["sk"]["S"]);
        let items: BTreeSet<String> = with_items(&host, |_, items| items.iter().map(format_key).collect());
        (items, BTreeSet::from_iter(list_paths_recursively(&host.path(".spyhop/blobs"))))
    };
    assert_eq!(simulate_year(1), simulate_year(2));
    assert_eq!(host.list_runs(&name), [] as [Value; 0]);
    host.run_json(&["start", &name, "--wait"]);
}

/// Starts a loopback webhook that answers its first request with 503. Returns its URL and the request bodies.
fn start_webhook() -> (String, mpsc::Receiver<Value>) {
    let (listener, (sender, bodies)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let mut stream = BufReader::new(stream.unwrap());
            let headers = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let length =
                headers.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
            let _ = sender.send(serde_json::from_reader(stream.by_ref().take(length.unwrap())).unwrap());
            let status = if number == 0 { 503 } else { 200 };
            // The sender may have been killed by now.
            let _ = write!(stream.get_mut(), "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n");
        }
    });
    (url, bodies)
}

#[test]
fn a_notification_survives_a_503_and_kill_9_and_a_file_run_sends_none() {
    let (host, (url, bodies)) = (Host::dev(), start_webhook());
    host.run_with_input(&["secret", "set", "hook", "--scope", "notify"], &url).assert_exit_code(0);
    let name = host.apply("job", "notify: [{webhook: {secret: hook}}]\ntasks: {a: {shell: exit 3}}");
    host.run(&["run", &format!("{name}.yaml")]).assert_exit_code(1);
    let run = host.start_run(&name, &[]);
    let first = bodies.recv_timeout(WAIT_TIMEOUT).unwrap();
    assert_eq!([&first["event"], &first["run"]], ["failed", &run]);
    assert!(expect_str(&first["text"]).contains("failed: task `a` exited with status 3"), "{first}");
    host.kill_dev();
    host.start_dev();
    assert_eq!(bodies.recv_timeout(WAIT_TIMEOUT).unwrap(), first);
}
