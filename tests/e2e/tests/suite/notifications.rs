//! A webhook that never answers, beside other workflows and during a shutdown.

use serde_json::{Value, json};
use spyhop_aws_client::Service;
use spyhop_e2e::*;
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc::{self, Receiver},
};

const DYNAMODB: Service = Service::new("dynamodb", "DynamoDB_20120810");

/// Starts a mock webhook. Returns its URL and the request bodies. Unless `should_respond` is set, it leaves each
/// connection open.
fn start_webhook(should_respond: bool) -> (String, Receiver<Value>) {
    let (listener, (sender, bodies)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut connections = Vec::new();
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let headers = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length =
                headers.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
            // The sender may be killed at any point.
            if let Ok(body) = serde_json::from_reader(stream.by_ref().take(length.unwrap_or(0))) {
                let _ = sender.send(body);
            }
            if should_respond {
                let _ = write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
            } else {
                connections.push(stream);
            }
        }
    });
    (url, bodies)
}

/// Applies a workflow whose runs each send `count` approval notifications to `webhook_url`. Returns its name.
fn apply_approvals(host: &Host, webhook_url: &str, count: usize) -> String {
    let notify = format!("notify: [{{events: [approval], webhook: '{webhook_url}'}}]\noverlap: parallel");
    host.apply(
        "noisy",
        &format!("{notify}\ntasks: {{ask: {{for_each: 'range({count}) | list', approval: ok}}}}"),
    )
}

/// Asserts that 5,000 notifications for a webhook that never responds do not block another workflow's runs or webhook.
fn check_backlog_isolation(host: &Host) {
    let ((hanging_url, hanging_bodies), (healthy_url, healthy_bodies)) =
        (start_webhook(false), start_webhook(true));
    let approvals_workflow = apply_approvals(host, &hanging_url, 1_000);
    for _ in 0..5 {
        host.wait_for_task(&host.start_run(&approvals_workflow, &[]), "ask[999]", "waiting");
    }
    hanging_bodies.recv_timeout(WAIT_TIMEOUT).unwrap();
    let minutely_workflow = host.apply(
        "tick",
        &format!(
            "schedule: {{cron: '* * * * *', missed: skip}}\n\
             notify: [{{events: [succeeded, skipped], webhook: '{healthy_url}'}}]\n\
             tasks: {{t: {{shell: 'true'}}}}"
        ),
    );
    for _ in 0..3 {
        let body = healthy_bodies.recv_timeout(WAIT_TIMEOUT).unwrap();
        let run = host.get_status(expect_str(&body["run"]));
        assert_eq!([&body["event"], &body["workflow"]], ["succeeded", &minutely_workflow]);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap();
        println!(
            "slot {}: created {}, notified {:.1} s into the minute",
            run["time"],
            run["created_at"],
            now.as_secs_f64() % 60.0
        );
    }
    let request_count = 1 + hanging_bodies.try_iter().count();
    println!("{request_count} requests to the hanging webhook");
    assert!(request_count < 100, "{request_count} requests");
    host.run(&["doctor", "--read-only"])
        .assert_exit_code(1)
        .assert_stdout_contains("not delivered yet: no response within 10 s");
    assert!(count_queued_notifications(host) >= 5_000);
}

/// Counts the notifications in every queue of the table. It first kills `spyhop dev`, if `host` runs it.
fn count_queued_notifications(host: &Host) -> u64 {
    let database = host.stack().is_none().then(|| {
        host.kill_dev();
        dynoxide::Database::new(host.path(".spyhop/table.sqlite").to_str().unwrap()).unwrap()
    });
    let mut request = json!({
        "TableName": host.stack().map_or("spyhop", |stack| stack.settings.table().unwrap()),
        "Select": "COUNT",
        "FilterExpression": "begins_with(pk, :prefix)",
        "ExpressionAttributeValues": {":prefix": {"S": "notifications#"}},
    });
    let mut total = 0;
    loop {
        let page = match &database {
            Some(database) => json!(database.scan(serde_json::from_value(request.clone()).unwrap()).unwrap()),
            None => host.stack().unwrap().emulator.call_json(DYNAMODB, "Scan", request.clone()),
        };
        total += page["Count"].as_u64().unwrap();
        if page["LastEvaluatedKey"].is_null() {
            return total;
        }
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"].clone();
    }
}

#[test]
#[ignore = "waits for three slots"]
fn five_thousand_hanging_notifications_block_nothing_embedded() {
    check_backlog_isolation(&Host::dev());
}

#[test]
#[ignore = "waits for three slots"]
fn five_thousand_hanging_notifications_block_nothing_deployed() {
    check_backlog_isolation(&Host::with_stack(Stack::deploy(Emulator::shared(), "{}")));
}

/// Finishing the deliveries or the backfill would exceed the timeout of `wait_for_exit`.
#[test]
fn dev_exits_on_sigterm_during_hanging_deliveries_and_a_backfill_without_workers() {
    let (host, (url, bodies)) = (Host::embedded(), start_webhook(false));
    let approvals_workflow = apply_approvals(&host, &url, 700);
    let minutely = host.apply("minutely", "schedule: '* * * * *'\ntasks: {t: {switch: [{then: []}]}}");
    std::fs::create_dir(host.path("watched")).unwrap();
    let mut dev = host.spawn(&["dev", "watched", "--port", "0"]);
    dev.wait_for_line("http://127.0.0.1:");
    host.start_run(&approvals_workflow, &[]);
    bodies.recv_timeout(WAIT_TIMEOUT).unwrap();
    host.run_json(&["backfill", "start", &minutely, "--from", "2020-01-01", "--to", "2020-03-10"]);
    wait_until("the backfill's first runs", || host.list_runs(&minutely).len() > 3);
    dev.send_signal("TERM");
    dev.wait_for_exit().assert_exit_code(0);
}

#[test]
fn start_wait_without_dev_delivers_its_notification_before_it_exits() {
    let (host, (url, bodies)) = (Host::embedded(), start_webhook(true));
    let name = host.apply("job", &format!("notify: [{{webhook: '{url}'}}]\ntasks: {{a: {{shell: exit 3}}}}"));
    for _ in 0..2 {
        host.run(&["start", &name, "--wait"]).assert_exit_code(1);
        assert_eq!(bodies.try_recv().unwrap()["event"], "failed");
    }
}
