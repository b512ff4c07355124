//! How the CLI shows sensors and external jobs.

use spyhop_e2e::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

#[test]
fn why_and_status_show_the_last_values_of_until() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\npending").unwrap();
    });
    let host = Host::dev();
    let yaml = format!("tasks: {{ready: {{http: {{url: '{url}'}}, poll: 1h, until: body == 'done'}}}}");
    let run = host.start_run(&host.apply("sense", &yaml), &[]);
    host.wait_for_task(&run, "ready", "waiting");
    server.join().unwrap();
    let expected = r#"waits until `body == 'done'`; its last poll had body = "pending". It has made 1 poll"#;
    host.run(&["why", &run]).assert_contains(expected);
    host.run(&["status", &run, "ready"]).assert_contains("1 poll, next in ").assert_contains("body=pending");
}

#[test]
fn run_and_status_show_a_job_and_ctrl_c_cancels_it() {
    let host = Host::embedded();
    let yaml = "tasks:
  export:
    job:
      start: echo id=j-1 >> $SPYHOP_OUTPUT; echo url=https://jobs.example/j-1 >> $SPYHOP_OUTPUT
      check: if [ -e @DIR@/cancelled ]; then exit 1; else exit 75; fi
      cancel: touch @DIR@/cancelled
    poll: 1h";
    host.write("export.yaml", yaml);
    let mut process = host.spawn(&["run", "export.yaml"]);
    process.wait_for_line("export: job j-1 (running) https://jobs.example/j-1");
    host.run(&["status", "export@latest"]).assert_contains("job j-1 (running)");
    host.run(&["status", "export@latest", "export"]).assert_contains("https://jobs.example/j-1");
    let overview = host.run(&["status"]).assert_exit_code(0);
    assert!(!overview.stderr.contains("No scheduler is running"), "{overview}");
    process.send_signal("INT");
    let output = process.wait_for_exit().assert_exit_code(1);
    assert!(host.path("cancelled").exists() && !output.stdout.contains("may still be running"), "{output}");
}

#[test]
fn why_prints_every_job_that_may_still_be_running() {
    let host = Host::dev();
    let format_task = |name: &str| {
        format!("{name}: {{job: {{start: echo id={name} >> $SPYHOP_OUTPUT, check: exit 75}}, poll: 1h}}")
    };
    let names = ["a", "b", "c", "d", "e", "f"];
    let yaml = format!("tasks: {{{}}}", names.map(format_task).join(", "));
    let run = host.start_run(&host.apply("jobs", &yaml), &[]);
    for name in names {
        wait_until("the job to be checked", || {
            host.run(&["status", &run]).stdout.contains(&format!("job {name} (running)"))
        });
    }
    host.run_json(&["stop", &run]);
    host.wait_for_final_state(&run, "stopped");
    let output = host.run(&["why", &run]).assert_contains("job `f` may still be running");
    assert!(!output.stdout.contains("Also: "), "{output}");
}
