//! `spark`: `spark-submit` or `spark-sql`.

mod driver;
mod settings;

use super::engine::{
    check_app_path, create_yarn_kill_command, join_with_commas, partition_secrets, render_script,
};
use crate::{process::Command, sandbox_pool::Sandbox, task::Task};
use anyhow::Result;
use driver::Cluster;
use settings::Settings;
use spyhop_task_kinds::{kinds::spark::Fields, sql::Dialect};

/// A master URL's prefix, and the property that makes that cluster manager's client wait for the driver.
const WAIT_PROPERTIES: [(&str, &str); 3] = [
    ("spark://", "spark.standalone.submit.waitAppCompletion"),
    ("yarn", "spark.yarn.submit.waitAppCompletion"),
    ("k8s://", "spark.kubernetes.submission.waitAppCompletion"),
];

const HOME_VARIABLE: &str = "SPARK_HOME";

fn build_field_arguments(fields: &Fields) -> Vec<String> {
    let format_count = |count: Option<u64>| count.map(|count| count.to_string());
    let options = [
        ("--master", fields.master.clone()),
        ("--deploy-mode", fields.deploy_mode.clone()),
        ("--class", fields.class.clone()),
        ("--name", fields.name.clone()),
        ("--queue", fields.queue.clone()),
        ("--driver-cores", format_count(fields.driver_cores)),
        ("--driver-memory", fields.driver_memory.clone()),
        ("--num-executors", format_count(fields.executors)),
        ("--executor-cores", format_count(fields.executor_cores)),
        ("--executor-memory", fields.executor_memory.clone()),
        ("--jars", join_with_commas(&fields.jars)),
        ("--packages", join_with_commas(&fields.packages)),
        ("--py-files", join_with_commas(&fields.py_files)),
        ("--files", join_with_commas(&fields.files)),
    ];
    options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
}

/// Whether the driver certainly runs in the client's process, whatever the installation's defaults.
fn is_known_client_mode(fields: &Fields) -> bool {
    let is_local = fields.master.as_ref().is_some_and(|master| master.starts_with("local"));
    fields.app.is_none()
        || fields.options.is_empty() && (is_local || fields.deploy_mode.as_deref() == Some("client"))
}

pub async fn run(task: &Task<'_>, sandbox: &mut Sandbox) -> Result<()> {
    let fields: &Fields = &task.parse_fields()?;
    let (secrets, mut conf) = partition_secrets(task, fields.conf.clone());
    // A standalone cluster's client waits for the driver only with `waitAppCompletion`, and never over REST.
    let defaults = WAIT_PROPERTIES.map(|(_, name)| (name, "true"));
    for (name, value) in defaults.into_iter().chain([("spark.master.rest.enabled", "false")]) {
        conf.entry(name.into()).or_insert(value.into());
    }
    let mut cluster_arguments: Vec<String> =
        conf.iter().flat_map(|(name, value)| ["--conf".into(), format!("{name}={value}")]).collect();
    let mut arguments =
        [build_field_arguments(fields), cluster_arguments.clone(), fields.options.clone()].concat();
    let mut env = task.build_environment(&sandbox.directory)?;

    let settings = match &fields.app {
        _ if secrets.is_empty() && is_known_client_mode(fields) => Settings::default(),
        Some(_) => Settings::query_spark(task, sandbox, &env, &arguments).await?,
        // `spark-submit` rejects the options that only `spark-sql` has.
        None => Settings::query_spark(task, sandbox, &env, find_properties_option(&fields.options)).await?,
    };
    if !secrets.is_empty() {
        let option = ["--properties-file".into(), settings.write_properties(sandbox, &secrets)?];
        arguments.extend(option.clone());
        cluster_arguments.extend(option);
    }

    let Some(app) = &fields.app else {
        let script = render_script(&task.job, Dialect::Spark, &fields.bind, &fields.sql)?;
        let file = sandbox.directory.write_file("task.sql", &script)?;
        let command = Command::with_home("spark-sql", HOME_VARIABLE).args(arguments).args(["-f", &file]);
        return task.run_command(sandbox, &env, command).await;
    };
    check_app_path(app)?;
    let mut command =
        Command::with_home("spark-submit", HOME_VARIABLE).args(arguments).args([app]).args(&fields.args);
    let master = secrets.get("spark.master").filter(|_| fields.master.is_none()).cloned().or(settings.master);
    if settings.is_cluster_mode {
        let master = master.unwrap_or_default();
        let wait_property = WAIT_PROPERTIES.iter().find(|(prefix, _)| master.starts_with(prefix));
        let waits_for_driver =
            wait_property.is_none_or(|(_, name)| !conf[*name].eq_ignore_ascii_case("false"));
        driver::force_client_logging(&mut sandbox.directory, &mut env)?;
        command = Cluster { master, cluster_arguments, waits_for_driver }.monitor_driver(command);
    } else {
        // YARN keeps an application for minutes after its driver is killed.
        let mut is_submitted = false;
        command = command.watch_output(move |line| {
            create_yarn_kill_command(line).filter(|_| !std::mem::replace(&mut is_submitted, true))
        });
    }
    task.run_command(sandbox, &env, command).await
}

/// Returns the last `--properties-file` in `options` with its value, or an empty slice.
fn find_properties_option(options: &[String]) -> &[String] {
    match options.iter().rposition(|option| option.starts_with("--properties-file")) {
        Some(index) if options[index].contains('=') => &options[index..=index],
        Some(index) => &options[index..options.len().min(index + 2)],
        None => &[],
    }
}
