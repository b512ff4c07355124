//! Waits for what `flink run` leaves on a cluster: an application, or jobs that the program did not wait for.

use super::{Client, HOME_VARIABLE, parse_cluster_options};
use crate::kinds::engine::{Properties, create_yarn_kill_command, parse_id_after};
use crate::process::{Command, ExitError, find_program};
use anyhow::{Error, Result, anyhow, bail};
use std::path::Path;

const WAIT_SCRIPT: &str = include_str!("wait.sh");

/// Where a job runs.
#[derive(PartialEq)]
enum Target {
    /// Inside the process of Flink's client.
    Local,
    /// A session cluster, or a YARN cluster for one job.
    Session,
    YarnApplication,
    KubernetesApplication,
}

/// The applications and jobs that the client's output reports as submitted.
pub struct Submissions {
    target: Target,
    /// The path of the program that reports on the target: `flink`, `yarn` or `kubectl`.
    program: String,
    /// The arguments with which `program` selects the cluster.
    arguments: Vec<String>,
    /// Whether the client started a YARN application. Killing the application also cancels its jobs.
    has_yarn_application: bool,
    /// The application, or the jobs that the client has not reported as finished, each with its cancel command.
    pending: Vec<(String, Command)>,
}

impl Submissions {
    /// Fails before anything is deployed if the worker could not monitor or cancel the application.
    pub fn new(client: &Client, cwd: &Path) -> Result<Self> {
        let (target, program, arguments) = match client.get_target() {
            "local" => (Target::Local, client.program.clone(), Vec::new()),
            _ if !client.is_application_mode() || client.is_detached() => {
                let arguments = [client.arguments.clone(), parse_cluster_options(&client.fields).0].concat();
                (Target::Session, client.program.clone(), arguments)
            }
            "yarn-application" => {
                let yarn = find_program("yarn", Some("HADOOP_HOME"), &client.env, cwd)?;
                (Target::YarnApplication, yarn, Vec::new())
            }
            "kubernetes-application" => {
                let kubectl = find_program("kubectl", None, &client.env, cwd)?;
                (Target::KubernetesApplication, kubectl, list_kubectl_arguments(&client.properties))
            }
            target => bail!(
                "has the `target` `{target}`, whose result cannot be monitored; use `yarn-application` or `kubernetes-application`"
            ),
        };
        Ok(Self { target, program, arguments, has_yarn_application: false, pending: Vec::new() })
    }

    /// If `line` reports a submission, returns the command that cancels it.
    pub fn observe_line(&mut self, line: &str) -> Option<Command> {
        let finished_id = parse_id_after(line, "Job with JobID ").filter(|_| line.contains(" has finished"));
        self.pending.retain(|(id, _)| Some(id.as_str()) != finished_id);
        let (id, cancel) = self.parse_submission(line)?;
        let is_yarn_application = create_yarn_kill_command(line).is_some();
        self.has_yarn_application |= is_yarn_application;
        // A per-job YARN cluster is not added to `pending`, because the client itself waits for it.
        if !is_yarn_application || self.target == Target::YarnApplication {
            self.pending.extend(self.parse_submission(line).map(|(_, cancel)| (id, cancel)));
        }
        Some(cancel)
    }

    /// If `line` reports a submitted job or application, returns its id and the command that cancels it.
    fn parse_submission(&self, line: &str) -> Option<(String, Command)> {
        if let Some(kill) = create_yarn_kill_command(line) {
            return Some((parse_id_after(line, "Submitted application ")?.into(), kill));
        }
        match self.target {
            Target::Session if !self.has_yarn_application => {
                let id = parse_id_after(line, "Job has been submitted with JobID ")?;
                let cancel = Command::with_home("flink", HOME_VARIABLE).args(["cancel"]);
                Some((id.into(), cancel.args(&self.arguments).args([id])))
            }
            // The id comes from this line and not from `conf`, so that an older cluster with that id is not deleted.
            Target::KubernetesApplication => {
                let id = parse_id_after(line, "Create flink application cluster ")?;
                let delete = ["delete", "deployment", id, "--ignore-not-found"];
                Some((id.into(), Command::new("kubectl").args(&self.arguments).args(delete)))
            }
            _ => None,
        }
    }

    /// Returns a command that waits for `pending`, with their cancel commands. `None` if there is nothing to wait for.
    pub fn take_wait_command(&mut self) -> Result<Option<Command>> {
        let (ids, cancel_commands): (Vec<_>, Vec<_>) = self.pending.drain(..).unzip();
        let function = match self.target {
            Target::Local => return Ok(None),
            Target::Session if ids.is_empty() => return Ok(None),
            Target::Session => "wait_for_jobs",
            _ if ids.is_empty() => bail!(
                "cannot monitor its application, which may still be running: Flink's client did not print its id; \
                 restore the console loggers in log4j-cli.properties"
            ),
            Target::YarnApplication => "wait_for_yarn",
            Target::KubernetesApplication => "wait_for_kubernetes",
        };
        let wait = Command::new("bash").args(["-c", WAIT_SCRIPT, "wait.sh", function, &ids.join(" ")]);
        let wait = wait.args([&self.program]).args(&self.arguments);
        Ok(Some(cancel_commands.into_iter().fold(wait, Command::on_cancel)))
    }
}

fn list_kubectl_arguments(properties: &Properties) -> Vec<String> {
    // Flink ignores the namespace of kubectl's context.
    let namespace = properties.get("kubernetes.namespace").map_or("default", String::as_str);
    let flags = [("context", "kubernetes.context"), ("kubeconfig", "kubernetes.config.file")];
    let options =
        flags.iter().filter_map(|(flag, name)| Some(format!("--{flag}={}", properties.get(*name)?)));
    options.chain([format!("--namespace={namespace}")]).collect()
}

/// Converts the exit statuses 3 to 5 of `wait.sh` to errors that describe the job's result.
pub fn convert_exit_error(error: Error) -> Error {
    let Some(ExitError::Status(status)) = error.downcast_ref() else { return error };
    match status {
        3 => anyhow!("had its Flink job end as FAILED"),
        4 => anyhow!("had its Flink job end as CANCELED"),
        5 => anyhow!("never saw its Flink job succeed: the cluster did not report a result"),
        _ => error,
    }
}
