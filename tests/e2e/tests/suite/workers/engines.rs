//! Tests against real databases, Spark, Flink and Podman. The script `tests/engines` provides them and runs the tests.

mod clusters;
mod image;
mod push;
mod sql;

use serde_json::Value;
use spyhop_e2e::{BackgroundProcess, Host, get_repository_root};
use std::{env, process::Command};

fn require_env(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this test with tests/engines"))
}

fn get_example_path(name: &str) -> String {
    get_repository_root().join("examples/engines").join(name).display().to_string()
}

/// Builds `spyhop run --json` with `args`, and puts the virtual environment `.tools/{tools}` on its `PATH`.
fn build_run_command(host: &Host, tools: &str, args: &[&str]) -> Command {
    let mut command = host.build_command(&[&["run", "--json"], args].concat());
    command.env("PATH", format!("{}/.tools/{tools}/bin:/usr/bin:/bin", get_repository_root().display()));
    command
}

fn run_and_parse_status(command: &mut Command) -> Value {
    BackgroundProcess::start(command).wait_for_exit().parse_json()
}

/// Sends SIGINT to a `spyhop run`, asserts that its run stopped, and returns the status that it printed.
fn interrupt_run(running: BackgroundProcess) -> Value {
    running.send_signal("INT");
    let status = running.wait_for_exit().parse_json();
    assert_eq!(status["state"], "stopped", "{status:#}");
    status
}
