//! `flink`: `flink run` or the SQL client. The task lasts until the job ends.

mod configuration;
mod wait;

use super::engine::{self, Properties, create_yarn_kill_command, join_with_commas};
use crate::process::{Command, find_program};
use crate::{environment::Environment, sandbox_pool::Sandbox, task::Task, work_directory::path_to_string};
use anyhow::{Context, Result, ensure};
use configuration::Configuration;
use parking_lot::Mutex;
use spyhop_task_kinds::{kinds::flink::Fields, sql::Dialect};
use std::sync::Arc;
use wait::Submissions;

const HOME_VARIABLE: &str = "FLINK_HOME";
const TARGET_PROPERTY: &str = "execution.target";

/// How the SQL client reports an error, with and without colour. It then exits with status 0.
const ERROR_MARKERS: [&str; 2] = ["\x1b[31;1m[ERROR] ", "[ERROR] Could not execute SQL statement"];

/// Cancels the SQL client's last job. While the client waits for a job, it writes the id only to its log file.
const CANCEL_SCRIPT: &str = r#"job=$(sed -n "s/.*Submitting job '.*' (\([0-9a-f]\{32\}\)).*/\1/p" "$FLINK_LOG_DIR"/*.log | tail -n 1)
[ -z "$job" ] || exec "$0" cancel "$@" "$job""#;

fn build_properties(fields: &Fields) -> Result<Properties> {
    let address = fields.jobmanager.as_deref().map(|address| address.rsplit_once(':'));
    ensure!(address != Some(None), "has a `jobmanager` that is not `host:port`");
    let (host, port) = address.flatten().unzip();
    let field_properties = [
        (TARGET_PROPERTY, fields.target.clone().or(host.map(|_| "remote".into()))),
        ("rest.address", host.map(Into::into)),
        ("rest.port", port.map(Into::into)),
        ("pipeline.name", fields.name.clone()),
        ("yarn.application.name", fields.name.clone()),
        ("yarn.application.queue", fields.queue.clone()),
        ("parallelism.default", fields.parallelism.map(|count| count.to_string())),
        ("taskmanager.numberOfTaskSlots", fields.slots.map(|count| count.to_string())),
        ("jobmanager.memory.process.size", fields.jobmanager_memory.clone()),
        ("taskmanager.memory.process.size", fields.taskmanager_memory.clone()),
        // Without this an INSERT succeeds as soon as it is submitted.
        ("table.dml-sync", fields.app.is_none().then(|| "true".into())),
        ("sql-client.execution.result-mode", fields.app.is_none().then(|| "tableau".into())),
    ];
    let properties = field_properties.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Ok(properties.chain(fields.conf.clone()).collect())
}

/// Returns the arguments in `fields.options` that select a cluster, and the properties that they set.
fn parse_cluster_options(fields: &Fields) -> (Vec<String>, Vec<(String, String)>) {
    let (mut arguments, mut properties) = (Vec::new(), Vec::new());
    let mut options = fields.options.iter();
    while let Some(option) = options.next() {
        let (flag, inline_value) = match option.strip_prefix("-D") {
            Some(property) => ("-D", Some(property).filter(|property| !property.is_empty())),
            None => option.split_once('=').map_or((&**option, None), |(flag, value)| (flag, Some(value))),
        };
        if !["-D", "-t", "--target", "-m", "--jobmanager", "-yid", "--yarnapplicationId"].contains(&flag) {
            continue;
        }
        let Some(value) = inline_value.or_else(|| options.next().map(String::as_str)) else { break };
        arguments.extend([flag.to_owned(), value.to_owned()]);
        let property = match flag {
            "-D" => value.split_once('='),
            "-t" | "--target" => Some((TARGET_PROPERTY, value)),
            _ => Some((TARGET_PROPERTY, "remote")),
        };
        properties.extend(property.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    (arguments, properties)
}

/// The environment and configuration for both `flink run` and the SQL client.
struct Client {
    fields: Fields,
    env: Environment,
    /// The path of `flink`.
    program: String,
    is_flink_1: bool,
    /// The task's properties other than secrets, as `-D` arguments.
    arguments: Vec<String>,
    /// The configuration file's properties, overridden by the task's.
    properties: Properties,
}

impl Client {
    fn new(task: &Task<'_>, fields: Fields, sandbox: &Sandbox) -> Result<Self> {
        let directory = &sandbox.directory;
        let mut env = task.build_environment(directory)?;
        let log_directory = directory.root().join("log");
        std::fs::create_dir(&log_directory).context("could not create a directory")?;
        env.insert("FLINK_LOG_DIR".into(), path_to_string(&log_directory));
        let program = find_program("flink", Some(HOME_VARIABLE), &env, &directory.get_cwd())?;
        let configuration = Configuration::load_installed(&program, &env, &directory.get_cwd());
        let (secrets, public) = engine::partition_secrets(task, build_properties(&fields)?);
        if !secrets.is_empty()
            && let Err(cause) = configuration.add_secrets(&secrets, &directory.root().join("conf"), &mut env)
        {
            // A `sql` task gets the secrets through `SET` statements, so only `flink cancel` would lack them.
            ensure!(fields.app.is_none(), cause);
            task.log.write_note(format!("Cancelling the job may fail: the task {cause:#}"));
        }
        let arguments = public.iter().map(|(name, value)| format!("-D{name}={value}")).collect();
        let mut properties = configuration.parse_properties();
        properties.extend(public.into_iter().chain(secrets).chain(parse_cluster_options(&fields).1));
        Ok(Self { fields, env, program, is_flink_1: configuration.is_flink_1, arguments, properties })
    }

    fn get_target(&self) -> &str {
        self.properties.get(TARGET_PROPERTY).map_or("remote", String::as_str)
    }

    fn is_application_mode(&self) -> bool {
        self.get_target().ends_with("-application")
    }

    fn is_detached(&self) -> bool {
        self.fields.options.iter().any(|option| option == "-d" || option == "--detached")
    }
}

pub async fn run(task: &Task<'_>, sandbox: &mut Sandbox) -> Result<()> {
    let client = Client::new(task, task.parse_fields()?, sandbox)?;
    match &client.fields.app {
        Some(app) => run_app(task, sandbox, &client, app).await,
        None => run_sql(task, sandbox, &client).await,
    }
}

async fn run_app(task: &Task<'_>, sandbox: &mut Sandbox, client: &Client, app: &str) -> Result<()> {
    engine::check_app_path(app)?;
    let (fields, cwd) = (&client.fields, sandbox.directory.get_cwd());
    let submissions = Arc::new(Mutex::new(Submissions::new(client, &cwd)?));
    let command = Command::with_home("flink", HOME_VARIABLE)
        // Flink 2 has no `run-application`.
        .args([if client.is_application_mode() && client.is_flink_1 { "run-application" } else { "run" }])
        .args(&client.arguments)
        .option("--class", fields.class.as_ref())
        .option("--pyFiles", join_with_commas(&fields.py_files))
        .args(&fields.options);
    let command = if app.ends_with(".py") {
        command.args(fields.jars.iter().flat_map(|jar| ["--jarfile", jar])).args(["--python", app, "--"])
    } else {
        let to_url = |jar| format!("file://{}", cwd.join(jar).display());
        command.args(fields.jars.iter().flat_map(|jar| ["--classpath".into(), to_url(jar)])).args([app])
    };
    let shared_submissions = submissions.clone();
    let command =
        command.args(&fields.args).watch_output(move |line| shared_submissions.lock().observe_line(line));
    task.run_command(sandbox, &client.env, command).await?;
    if client.is_detached() {
        return Ok(());
    }
    let Some(wait_command) = submissions.lock().take_wait_command()? else { return Ok(()) };
    task.log.write_note("Waiting for the cluster to report the job's result.");
    task.run_command(sandbox, &client.env, wait_command).await.map_err(wait::convert_exit_error)
}

async fn run_sql(task: &Task<'_>, sandbox: &mut Sandbox, client: &Client) -> Result<()> {
    let (fields, directory, target) = (&client.fields, &mut sandbox.directory, client.get_target());
    // In application mode the client returns once it has deployed the script.
    ensure!(
        !client.is_application_mode(),
        "has `sql` and the `target` `{target}`, whose result the SQL client does not report; use a session cluster"
    );
    let texts = [fields.init.as_slice(), &fields.sql].concat();
    let script = engine::render_script(&task.job, Dialect::Flink, &fields.bind, &texts)?;
    // Uses `SET` statements: the client's `--init` file rejects some statements, and only warns when it fails.
    let quote = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let properties = build_properties(fields)?.into_iter();
    let settings: String =
        properties.map(|(name, value)| format!("SET {} = {};\n", quote(&name), quote(&value))).collect();
    let file = directory.write_file("task.sql", &(settings + &script))?;
    let has_failed = Arc::new(Mutex::new(false));
    let failure_flag = has_failed.clone();
    let mut command = Command::with_home("sql-client.sh", HOME_VARIABLE)
        .args(["embedded"])
        .args(fields.jars.iter().flat_map(|jar| ["--jar", jar]))
        .option("--pyFiles", join_with_commas(&fields.py_files))
        .args(["--history", &path_to_string(&directory.root().join("history"))])
        .args(&fields.options)
        .args(["--file", &file])
        .watch_output(move |line| {
            *failure_flag.lock() |= ERROR_MARKERS.iter().any(|marker| line.contains(marker));
            create_yarn_kill_command(line)
        })
        .verify_success(move || {
            ensure!(!*has_failed.lock(), "had a statement fail; its log has Flink's reason");
            Ok(())
        });
    if target != "local" {
        let cancel_command = Command::new("sh").args(["-c", CANCEL_SCRIPT, &client.program]);
        command = command.on_cancel(cancel_command.args(&client.arguments));
    }
    task.run_command(sandbox, &client.env, command).await
}
