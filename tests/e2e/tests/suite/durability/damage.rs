//! Corrupt items in the embedded table.

use super::{age_by_one_year, with_items};
use serde_json::{Value, json};
use spyhop_e2e::*;

/// Sets `attribute` of each item whose partition key starts with `partition`.
fn overwrite_attribute(host: &Host, partition: &str, attribute: &str, value: &Value) {
    with_items(host, |table, mut items| {
        items.retain(|item| expect_str(&item["pk"]["S"]).starts_with(partition));
        assert!(!items.is_empty(), "nothing is in {partition}");
        for mut item in items {
            item[attribute] = value.clone();
            table
                .put_item(serde_json::from_value(json!({"TableName": "spyhop", "Item": item})).unwrap())
                .unwrap();
        }
    });
}

#[test]
fn doctor_names_a_corrupt_workflow_version_or_pool_and_storing_it_again_repairs_it() {
    // `frozen#` is the key prefix of immutable items, such as versions.
    for partition in ["workflows", "frozen#", "pools"] {
        let host = Host::embedded();
        host.run_json(&["pool", "set", "db", "1"]);
        let name = host.apply("job", "tasks: {a: {shell: 'true', pool: db}}");
        overwrite_attribute(&host, partition, "body", &json!({"B": "////"}));
        host.run(&["doctor"])
            .assert_exit_code(1)
            .assert_stdout_contains(&format!("the stored item `{partition}"));

        age_by_one_year(&host);
        host.start_dev();
        wait_until("garbage collection", || host.path(".spyhop/tidied").exists());
        host.kill_dev();

        host.run_json(&["pool", "set", "db", "1"]);
        let applied = host.run_json(&["apply", &format!("{name}.yaml"), "--online"]);
        assert_eq!(applied["workflows"][0]["online"], partition != "workflows", "{applied}");
        host.run_json(&["workflow", "online", &name]);
        host.run_json(&["start", &name, "--wait"]);
        host.run(&["doctor"]).assert_stdout_contains("readable, with 1 workflow");
    }
}

#[test]
fn an_item_in_a_newer_format_is_not_treated_as_corrupt() {
    let host = Host::embedded();
    host.run_json(&["pool", "set", "db", "1"]);
    let file = format!("{}.yaml", host.apply("job", "tasks: {a: {shell: 'true'}}"));
    for (partition, command) in [("pools", &["pool", "set", "db", "2"][..]), ("workflows", &["apply", &file])]
    {
        overwrite_attribute(&host, partition, "fmt", &json!({"N": "999"}));
        host.run(command)
            .assert_exit_code(1)
            .assert_stderr_contains("upgrade spyhop")
            .assert_stderr_contains("A retry cannot fix this");
    }
}
