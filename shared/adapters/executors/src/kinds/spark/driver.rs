//! Monitors a driver in cluster mode. It outlives the client, so it must be killed by its id, and only YARN's client
//! exits with the driver's result.

use super::HOME_VARIABLE;
use crate::kinds::engine::{create_yarn_kill_command, parse_id_after};
use crate::{environment::Environment, process::Command, work_directory::WorkDirectory};
use anyhow::{Result, bail};
use std::sync::{Arc, OnceLock};

/// The client reports the driver's id and state at INFO, so the worker's own log level must not apply to it.
const LOG_CONFIGURATION: &str = "\
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{yy/MM/dd HH:mm:ss} %p %c{1}: %m%n
";

pub struct Cluster {
    pub master: String,
    /// The `--conf` and `--properties-file` arguments, with which the kill command reaches the cluster.
    pub cluster_arguments: Vec<String>,
    /// False if the task's `conf` turns `waitAppCompletion` off.
    pub waits_for_driver: bool,
}

pub fn force_client_logging(directory: &mut WorkDirectory, env: &mut Environment) -> Result<()> {
    let path = directory.write_file("log4j2.properties", LOG_CONFIGURATION)?;
    *env.entry("SPARK_SUBMIT_OPTS".into()).or_default() += &format!(" \"-Dlog4j2.configurationFile={path}\"");
    Ok(())
}

impl Cluster {
    /// Makes `client` succeed only if the driver does, and kill the driver if it does not.
    pub fn monitor_driver(self, client: Command) -> Command {
        let final_state = Arc::new(OnceLock::new());
        let trusts_exit_status = self.master.starts_with("yarn") || !self.waits_for_driver;
        let (watcher_state, mut is_submitted) = (final_state.clone(), false);
        let client = client.watch_output(move |line| {
            if let Some(state) = parse_final_state(line) {
                let _ = watcher_state.set(state.to_owned());
            }
            let kill = create_yarn_kill_command(line).or_else(|| self.create_kill_command(line));
            kill.filter(|_| !std::mem::replace(&mut is_submitted, true))
        });
        client.verify_success(move || match final_state.get().map(String::as_str) {
            Some("FINISHED" | "Succeeded") => Ok(()),
            Some("Failed") => bail!("had its driver's pod fail"),
            Some(state) => bail!("had its driver end as {state}"),
            None if trusts_exit_status => Ok(()),
            None => bail!(
                "never saw its driver succeed: `spark-submit` exited without reporting a final state; it does not \
                 wait over a standalone master's REST port, and before Spark 3.3 its log level must be INFO"
            ),
        })
    }

    /// If `line` reports a submission to a standalone or Kubernetes cluster, returns the command that kills its driver.
    fn create_kill_command(&self, line: &str) -> Option<Command> {
        // `spark-submit --kill` reaches a standalone master only over REST.
        if let Some(id) = parse_id_after(line, "Driver successfully submitted as ") {
            let arguments = ["org.apache.spark.deploy.Client", "kill", &self.master, id];
            return Some(Command::with_home("spark-class", HOME_VARIABLE).args(arguments));
        }
        let phrases = ["Submission successfully created as ", " and submission ID ", " with submission ID "];
        let id = phrases.iter().find_map(|phrase| parse_id_after(line, phrase))?;
        let command = Command::with_home("spark-submit", HOME_VARIABLE).args(["--master", &self.master]);
        Some(command.args(&self.cluster_arguments).args(["--kill", id]))
    }
}

/// A standalone driver's final state, or a driver pod's final phase.
fn parse_final_state(line: &str) -> Option<&str> {
    let standalone = line.split_once("State of driver ").and_then(|(_, rest)| parse_id_after(rest, " is "));
    let state = standalone.or_else(|| line.trim().strip_prefix("phase: "))?;
    ["FINISHED", "FAILED", "ERROR", "KILLED", "Succeeded", "Failed"].contains(&state).then_some(state)
}
