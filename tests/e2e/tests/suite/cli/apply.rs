//! What `apply` and `dev` remember of parameter values and of files, and what they upload.

use serde_json::{Value, json};
use spyhop_e2e::*;
use std::{fs, process::Command};

const PARAMETERIZED: &str = "params: {bucket: dev, limit: 1}\ntasks: {a: {shell: 'echo v1 $bucket'}}\n";
const SCHEDULED: &str = "schedule: '0 2 1 1 *'\ntasks: {a: {shell: 'true'}}\n";

fn get_params(host: &Host, name: &str) -> Value {
    host.run_json(&["workflow", "show", name])["definition"]["workflow"]["params"].clone()
}

fn list_online_workflows(host: &Host) -> Vec<String> {
    let workflows = host.run_json(&["workflow", "list"]);
    let online = workflows.as_array().unwrap().iter().filter(|workflow| workflow["online"] == true);
    online.map(|workflow| expect_str(&workflow["name"]).to_owned()).collect()
}

fn init_repository(host: &Host, directory: &str, origin: &str) {
    fs::create_dir_all(host.path(directory)).unwrap();
    for args in [&["init", "--quiet"][..], &["remote", "add", "origin", origin]] {
        let mut git = Command::new("git");
        git.args(args).current_dir(host.path(directory)).env_remove("GIT_DIR");
        assert!(git.status().unwrap().success());
    }
}

fn params_are_remembered_until_replaced(host: &Host) {
    let name = "export-@ID@";
    host.write("flows/export-@ID@.yaml", PARAMETERIZED);
    host.write("prod.yaml", "bucket: prod\nlimit: 1");
    host.run(&["apply", "flows", "--params", "prod.yaml", "--online"])
        .assert_exit_code(0)
        .assert_contains("bucket=prod");

    // A hotfix from another directory. `--params` set `limit`, so it does not follow the new default.
    let hotfix = PARAMETERIZED.replace("v1", "v2").replace("limit: 1", "limit: 2");
    host.write("elsewhere/export-@ID@.yaml", &hotfix);
    let apply = ["apply", "elsewhere/export-@ID@.yaml"];
    host.run(&apply)
        .assert_exit_code(0)
        .assert_contains("keeps values from an earlier --params: bucket=prod  limit=1");
    host.run(&["start", name, "--wait"]).assert_exit_code(0).assert_contains("v2 prod");

    host.write("prod.yaml", "limit: 9");
    host.run_json(&[&apply[..], &["--params", "prod.yaml"]].concat());
    host.run_json(&[&apply[..], &["--no-params", "--dry-run"]].concat());
    assert_eq!(host.run_json(&apply)["workflows"][0]["overrides"], json!({"limit": 9}));
    assert_eq!(get_params(host, name), json!({"bucket": "dev", "limit": 9}));

    host.run(&[&apply[..], &["--no-params"]].concat())
        .assert_exit_code(0)
        .assert_contains("uses its file's defaults");
    host.run(&apply).assert_exit_code(0).assert_contains("1 unchanged");
    assert_eq!(get_params(host, name), json!({"bucket": "dev", "limit": 2}));
    host.run(&[&apply[..], &["--no-params", "--params", "prod.yaml"]].concat()).assert_exit_code(2);
}

on_both_hosts!(params_are_remembered_until_replaced);

#[test]
fn params_survive_a_rollback_an_older_file_and_a_deletion() {
    let host = Host::embedded();
    host.write("job.yaml", PARAMETERIZED);
    host.write("prod.yaml", "bucket: prod");
    host.run_json(&["apply", "job.yaml"]);
    host.run_json(&["apply", "job.yaml", "--params", "prod.yaml"]);
    host.run(&["workflow", "rollback", "job"])
        .assert_exit_code(0)
        .assert_contains("differs from the last `--params` in `bucket`");
    assert_eq!(get_params(&host, "job")["bucket"], "dev");
    host.write("job.yaml", "tasks: {a: {shell: 'true'}}");
    host.run_json(&["apply", "job.yaml"]);
    host.run_json(&["workflow", "delete", "job"]);
    host.write("job.yaml", PARAMETERIZED);
    host.run_json(&["apply", "job.yaml"]);
    assert_eq!(get_params(&host, "job")["bucket"], "prod");

    host.write("other.yaml", PARAMETERIZED);
    host.run(&["apply", "other.yaml"])
        .assert_exit_code(0)
        .assert_contains("`other` has no `--params` value for its new parameter `bucket`");
    assert_eq!(host.run_json(&["apply", "other.yaml"])["warnings"], json!([]));
}

#[test]
fn a_required_parameter_is_remembered_by_apply_by_dev_and_across_a_rename() {
    let host = Host::embedded();
    let write = |name: &str| {
        host.write("flows/job.yaml", &format!("name: {name}\nparams: {{bucket: null}}\n{SCHEDULED}"))
    };
    write("old");
    host.write("prod.yaml", "bucket: prod");
    host.run(&["apply", "flows"]).assert_exit_code(2).assert_stderr_contains("bucket");
    host.run_json(&["apply", "flows", "--params", "prod.yaml"]);
    host.run(&["apply", "flows"]).assert_exit_code(0).assert_contains("1 unchanged");
    host.run(&["apply", "flows", "--no-params"]).assert_exit_code(2).assert_stderr_contains("bucket");

    let mut dev = host.spawn(&["dev", "flows", "--port", "0"]);
    dev.wait_for_line("http://127.0.0.1:");
    write("new");
    dev.wait_for_line("new keeps values from an earlier --params: bucket=prod");
    assert_eq!(get_params(&host, "new"), json!({"bucket": "prod"}));
}

#[test]
fn a_workflow_goes_offline_when_its_file_defines_another() {
    let host = Host::embedded();
    let write = |name: &str| host.write("flows/job.yaml", &format!("name: {name}\n{SCHEDULED}"));
    let apply = ["apply", "flows", "--online"];
    write("old");
    host.run_json(&apply);
    write("new");
    host.run(&[&apply[..], &["--dry-run"]].concat())
        .assert_exit_code(0)
        .assert_contains("old would go offline");
    assert_eq!(list_online_workflows(&host), ["old"]);
    host.run(&apply)
        .assert_exit_code(0)
        .assert_contains("old is now offline")
        .assert_contains("job.yaml now defines `new`");
    assert_eq!(list_online_workflows(&host), ["new"]);

    write("old");
    host.run_json(&apply);
    assert_eq!(list_online_workflows(&host), ["old"]);
    assert_eq!(host.run_json(&["workflow", "show", "old"])["schedule"]["online"], true);

    host.run_json(&["workflow", "online", "new"]);
    host.run_json(&apply);
    assert_eq!(list_online_workflows(&host), ["new", "old"]);
}

#[test]
fn a_renamed_file_takes_its_workflow_offline_and_a_deleted_one_does_with_prune() {
    let host = Host::embedded();
    host.write("flows/first.yaml", PARAMETERIZED);
    host.write("flows/deleted.yaml", SCHEDULED);
    host.write("prod.yaml", "bucket: prod");
    host.run_json(&["apply", "flows", "--online", "--params", "prod.yaml"]);
    fs::rename(host.path("flows/first.yaml"), host.path("flows/second.yaml")).unwrap();
    fs::remove_file(host.path("flows/deleted.yaml")).unwrap();
    host.run(&["apply", "flows/second.yaml", "--online"])
        .assert_exit_code(0)
        .assert_contains("first.yaml was renamed to flows/second.yaml")
        .assert_contains("`deleted` is still online");
    assert_eq!(list_online_workflows(&host), ["deleted", "second"]);
    assert_eq!(get_params(&host, "second")["bucket"], "prod");
    host.run(&["apply", "flows", "--prune", "team"])
        .assert_exit_code(0)
        .assert_contains("deleted is now offline");
    assert_eq!(list_online_workflows(&host), ["second"]);

    fs::rename(host.path("flows/second.yaml"), host.path("flows/third.yaml")).unwrap();
    host.run(&["apply", "flows", "--prune", "team", "--online"])
        .assert_exit_code(0)
        .assert_contains("1 created, 1 removed.");
    assert_eq!(get_params(&host, "third")["bucket"], "prod");
}

#[test]
fn hotfixes_from_one_temporary_file_take_nothing_offline() {
    let host = Host::embedded();
    let write = |path: &str, name: &str| host.write(path, &format!("name: {name}\n{SCHEDULED}"));
    write("flows/a.yaml", "a");
    write("flows/b.yaml", "b");
    host.run_json(&["apply", "flows", "--online"]);
    for name in ["a", "b", "b", "a"] {
        write("fix.yaml", name);
        host.run_json(&["apply", "fix.yaml"]);
        assert_eq!(list_online_workflows(&host), ["a", "b"]);
    }
    // After this rename no file defines `a`, so it goes offline.
    host.run_json(&["apply", "flows"]);
    fs::rename(host.path("flows/b.yaml"), host.path("flows/a.yaml")).unwrap();
    host.run_json(&["apply", "flows"]);
    assert_eq!(list_online_workflows(&host), ["b"]);
}

#[test]
fn a_file_is_identified_by_its_repository_and_path() {
    let host = Host::embedded();
    for (directory, origin, expected_online) in [
        ("sales", Some("git@git.example:team/sales.git"), &["sales"][..]),
        ("risk", Some("git@git.example:team/risk.git"), &["risk", "sales"]),
        ("plain", None, &["plain", "risk", "sales"]),
        ("clone", Some("https://git.example/team/sales"), &["clone", "plain", "risk"]),
    ] {
        origin.inspect(|origin| init_repository(&host, directory, origin));
        host.write(&format!("{directory}/flows/job.yaml"), &format!("name: {directory}\n{SCHEDULED}"));
        let mut apply = host.build_command(&["apply", "flows", "--online"]);
        apply.current_dir(host.path(directory)).env("SPYHOP_HOME", host.path(".spyhop"));
        BackgroundProcess::start(&mut apply).wait_for_exit().assert_exit_code(0);
        assert_eq!(list_online_workflows(&host), expected_online);
    }
}

#[test]
fn dev_takes_a_workflow_offline_when_it_loses_its_file() {
    let host = Host::embedded();
    for name in ["before", "broken", "during", "moved"] {
        host.write(&format!("flows/{name}.yaml"), SCHEDULED);
    }
    host.write("flows/job.yaml", &format!("name: old\n{SCHEDULED}"));
    host.run_json(&["apply", "flows", "--online"]);
    fs::remove_file(host.path("flows/before.yaml")).unwrap();
    let mut dev = host.spawn(&["dev", "flows", "--online", "--port", "0"]);
    dev.wait_for_line("before is now offline");

    host.write("flows/job.yaml", &format!("name: new\n{SCHEDULED}"));
    dev.wait_for_line("old is now offline");
    host.write("flows/broken.yaml", "tasks: [");
    host.write("flows/nested/moved.yaml", SCHEDULED);
    fs::remove_file(host.path("flows/moved.yaml")).unwrap();
    fs::remove_file(host.path("flows/during.yaml")).unwrap();
    dev.wait_for_line("during is now offline");
    assert_eq!(list_online_workflows(&host), ["broken", "moved", "new"]);

    host.write("flows/during.yaml", SCHEDULED);
    wait_until("the restored file's workflow to be online", || {
        list_online_workflows(&host).contains(&"during".into())
    });
}

#[test]
fn hidden_files_are_uploaded_only_if_named() {
    let host = Host::embedded();
    for path in [".env", ".aws/credentials", ".named", ".config/settings", ".config/.token", "main.sh"] {
        host.write(&format!("app/{path}"), "");
    }
    host.write(
        "job.yaml",
        "files: [app, app/.named, app/.config]\ntasks: {a: {shell: 'find app -type f | sort > @DIR@/found'}}",
    );
    for command in ["validate", "apply", "run"] {
        host.run(&[command, "job.yaml"])
            .assert_exit_code(0)
            .assert_contains("names them: app/.aws, app/.config/.token, app/.env\n");
    }
    assert_eq!(host.read_lines("found"), ["app/.config/settings", "app/.named", "app/main.sh"]);
}

#[test]
fn an_expression_in_a_parameter_value_stays_text_and_is_reported() {
    let host = Host::embedded();
    let name =
        host.apply("day", "schedule: '@daily'\nparams: {day: ''}\ntasks: {t: {shell: 'echo \"<$day>\"'}}");
    let commands = [
        &["start", &name, "--wait"][..],
        &["run", "day-@ID@.yaml"],
        &["backfill", "start", &name, "--dates", "2026-01-05", "--wait"],
    ];
    for (command, value) in
        commands.into_iter().zip(["{{ date | shift(days=-2) }}", "$[yyyy-MM-dd-2]", "d={{date}}"])
    {
        let output = host.run(&[command, &["--param", &format!("day={value}")]].concat()).assert_exit_code(0);
        assert!(output.stderr.starts_with("warning: parameter `day` contains"), "{output}");
        assert_eq!(host.run(&["logs", "day-@ID@@latest", "t"]).stdout, format!("<{value}>\n"));
    }
    for value in ["day=$[0].id", r#"day={"a":{"b":1}}"#] {
        assert!(
            !host
                .run(&["start", &name, "--param", value])
                .assert_exit_code(0)
                .stderr
                .contains("not evaluated")
        );
    }
    host.write("prod.yaml", "day: '{{ date }}'");
    host.run(&["apply", "day-@ID@.yaml", "--params", "prod.yaml"])
        .assert_exit_code(0)
        .assert_contains("not evaluated");
}

#[test]
fn the_console_warns_of_expressions_and_rejects_future_slots_before_starting_a_run() {
    let host = Host::embedded();
    let name = host.apply("day", "params: {day: ''}\ntasks: {t: {shell: 'true'}}");
    let mut console = host.spawn(&["console", "--port", "0", "--json"]);
    let ready: Value = console.wait_for_line("ready").parse().unwrap();
    let (_, token) = expect_str(&ready["url"]).split_once("token=").unwrap();
    let origin = expect_str(&ready["url"]).split('/').take(3).collect::<Vec<_>>().join("/");
    // Requests a page of the workflow, or posts `form` to it, and returns the body.
    let fetch = |path: &str, form: Option<&str>| {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--noproxy",
            "*",
            "--oauth2-bearer",
            token,
            &format!("{origin}/workflows/{name}/{path}"),
        ]);
        String::from_utf8(curl.args(form.iter().flat_map(|form| ["--data", form])).output().unwrap().stdout)
            .unwrap()
    };
    let param = "param.day=%7B%7Bdate%7D%7D";
    let backfill = format!("backfill?from=2150-01-01&to=2150-01-01&{param}");
    assert!(fetch(&backfill, None).contains("reaches into the future"));
    let preview = fetch(&format!("{backfill}&future=on"), None);
    assert!(preview.contains("Start 1 run") && preview.contains("not evaluated"), "{preview}");

    let form = fetch("start", Some(param));
    assert!(form.contains("not evaluated") && host.list_runs(&name).is_empty(), "{form}");
    let digest = form.split_once(r#"name="acknowledged" value=""#).unwrap().1.split('"').next().unwrap();
    fetch("start", Some(&format!("{param}&acknowledged={digest}")));
    assert_eq!(host.get_status("day-@ID@@latest")["params"], json!({"day": "{{date}}"}));
}
