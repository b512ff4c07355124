//! State that an earlier build stored, which this one must open and finish. `tests/fixtures/make.sh`
//! says what it holds.

use super::list_paths_recursively;
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::Service;
use spyhop_e2e::*;
use std::{fs, path::PathBuf, process::Command};

const RELEASED_FORMATS: [u32; 1] = [1];

/// Returns the fixture directory of each released format.
fn list_fixtures() -> impl Iterator<Item = PathBuf> {
    RELEASED_FORMATS
        .into_iter()
        .map(|format| get_repository_root().join(format!("tests/fixtures/format-{format}")))
}

fn unpack_home(host: &Host, fixture: &std::path::Path) {
    BackgroundProcess::start(
        Command::new("tar").arg("-xmzf").arg(fixture.join("home.tar.gz")).current_dir(host.dir()),
    )
    .wait_for_exit()
    .assert_exit_code(0);
}

#[test]
fn a_stored_home_opens_and_its_runs_finish() {
    for fixture in list_fixtures() {
        let host = Host::embedded();
        unpack_home(&host, &fixture);
        assert_initial_states(&host);
        assert_eq!(host.run_json(&["secret", "list"])[0]["name"], "token");
        host.start_dev();
        finish_stored_runs(&host);
    }
}

#[test]
fn a_table_dump_opens_on_a_stack_and_its_runs_finish() {
    for fixture in list_fixtures() {
        let host = Host::with_stack(Stack::deploy(Emulator::shared(), "{}"));
        let (stack, blobs) = (host.stack().unwrap(), host.path(".spyhop/blobs"));
        unpack_home(&host, &fixture);
        for file in list_paths_recursively(&blobs).into_iter().filter(|path| path.is_file()) {
            let put = stack.emulator.aws.s3_client().put_object().bucket(stack.settings.bucket().unwrap());
            let key = file.strip_prefix(&blobs).unwrap().to_str().unwrap();
            block_on(put.key(key).body(fs::read(&file).unwrap().into()).send()).unwrap();
        }
        let put = |line: &str| {
            let mut item: Value = serde_json::from_str(line).unwrap();
            // Remove the TTL, because the fixture is used for longer than any retention.
            item.as_object_mut().unwrap().remove("expires");
            json!({"Put": {"TableName": stack.settings.table().unwrap(), "Item": item}})
        };
        let items: Vec<Value> =
            fs::read_to_string(fixture.join("table.jsonl")).unwrap().lines().map(put).collect();
        let table = Service::new("dynamodb", "DynamoDB_20120810");
        // The functions act on items as they arrive, so the runs must arrive together with the items that they use.
        // The dump is sorted by key, and `rchunks` makes the last transaction a full one, which includes the runs.
        for items in items.rchunks(100).rev() {
            stack.emulator.call_json(table, "TransactWriteItems", json!({"TransactItems": items}));
        }
        stack.sweep();
        finish_stored_runs(&host);
    }
}

/// Returns the states of the runs of `workflow`, oldest first, separated by spaces.
fn format_run_states(host: &Host, workflow: &str) -> String {
    let runs = host.list_runs(workflow);
    runs.iter().rev().map(|run| expect_str(&run["state"])).collect::<Vec<_>>().join(" ")
}

fn assert_initial_states(host: &Host) {
    assert_eq!(format_run_states(host, "flaky"), "succeeded failed");
    assert_eq!(format_run_states(host, "gated"), "stopped paused waiting waiting");
    assert_eq!(format_run_states(host, "busy"), "running running");
    assert_eq!(format_run_states(host, "waiter"), "running");
    assert_eq!(host.run_json(&["pool", "list"])[0]["used"], 1);
}

fn finish_stored_runs(host: &Host) {
    let get_run_id = |workflow: &str, index: usize| -> String {
        expect_str(&host.list_runs(workflow).iter().rev().nth(index).unwrap()["id"]).into()
    };
    let failed = get_run_id("flaky", 1);
    host.run(&["why", &failed]).assert_exit_code(0).assert_contains("exited with status 1");
    host.run(&["logs", &failed, "first"]).assert_exit_code(0).assert_contains("\n20000\n");
    host.run_json(&["retry", &failed, "--same-version"]);
    let tasks = &host.wait_for_final_state(&failed, "succeeded")["tasks"];
    assert_eq!((&tasks["first"]["attempts"], &tasks["last"]["outputs"]["x"]), (&json!(1), &json!("kept")));

    host.run_json(&["resume", &get_run_id("gated", 1)]);
    for index in 1..=3 {
        let run = get_run_id("gated", index);
        host.wait_for_task(&run, "ask", "waiting");
        host.run_json(&["approve", &run]);
        host.wait_for_final_state(&run, "succeeded");
    }

    assert_eq!(
        host.wait_for_final_state(&get_run_id("busy", 0), "succeeded")["tasks"]["work"]["attempts"],
        2
    );
    host.wait_for_final_state(&get_run_id("waiter", 0), "succeeded");
    wait_until("the backfill to end", || host.run_json(&["backfill", "list"])[0]["state"] == "succeeded");
    assert_eq!(format_run_states(host, "busy"), "succeeded succeeded succeeded");
    wait_until("both overdue slots to run", || format_run_states(host, "timed") == "succeeded succeeded");
    assert_eq!(host.run_json(&["pool", "list"])[0]["used"], 0);
}
