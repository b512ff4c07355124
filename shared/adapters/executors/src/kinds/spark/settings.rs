//! The effective settings of `spark-submit`, and the private properties file that holds the secret ones.

use super::HOME_VARIABLE;
use crate::kinds::engine::Properties;
use crate::{environment::Environment, process::Command, sandbox_pool::Sandbox, task::Task};
use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::{fs, sync::Arc};

/// The result of merging the task's arguments with the installation's defaults.
#[derive(Default)]
pub struct Settings {
    pub master: Option<String>,
    pub is_cluster_mode: bool,
    /// `spark-defaults.conf`, or the file that `options` names instead.
    properties_file: Option<String>,
}

impl Settings {
    /// Runs `spark-submit --verbose --version`, which submits nothing. Distributions wrap `spark-submit` in scripts
    /// that relocate its configuration, so the worker cannot derive the settings itself.
    pub async fn query_spark(
        task: &Task<'_>,
        sandbox: &mut Sandbox,
        env: &Environment,
        arguments: &[String],
    ) -> Result<Self> {
        let output = Arc::new(Mutex::new(String::new()));
        let watcher_output = output.clone();
        let command = Command::with_home("spark-submit", HOME_VARIABLE).args(arguments);
        let command = command.args(["--verbose", "--version"]).suppress_log().watch_output(move |line| {
            watcher_output.lock().push_str(line);
            None
        });
        let result = task.run_command(sandbox, env, command).await;
        let output = std::mem::take(&mut *output.lock());
        let parse_error = "could not read its settings from `spark-submit --verbose --version`";
        let result = result.and_then(|()| Self::parse(&output).context(parse_error));
        if result.is_err() {
            // The lines omitted list the worker's `spark-defaults.conf`, which may hold credentials.
            let is_property =
                |line: &&str| line.contains("Adding default property") || line.starts_with("  (");
            let lines: String = output.split_inclusive('\n').filter(|line| !is_property(line)).collect();
            task.log.write(lines.as_bytes()).await;
        }
        result
    }

    fn parse(output: &str) -> Option<Self> {
        let (_, table) = output.split_once("Parsed arguments:")?;
        let get_field = |name: &str| {
            let value =
                table.lines().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(' '))?;
            Some(value.trim().to_owned()).filter(|value| value != "null")
        };
        // Spark 4 omits the default file from the table.
        let files = output.lines().filter_map(|line| line.split_once("Using properties file: "));
        let default_file =
            files.map(|(_, path)| path.trim()).find(|path| path.ends_with("spark-defaults.conf"));
        Some(Self {
            master: get_field("master"),
            is_cluster_mode: get_field("deployMode").as_deref() == Some("cluster"),
            properties_file: get_field("propertiesFile").or(default_file.map(Into::into)),
        })
    }

    /// Writes `secrets` for `--properties-file`, and returns the path. That option replaces the file that Spark
    /// would have read, so this one starts as a copy of it.
    pub fn write_properties(&self, sandbox: &mut Sandbox, secrets: &Properties) -> Result<String> {
        let mut content = String::new();
        if let Some(path) = &self.properties_file {
            let bytes = fs::read(sandbox.directory.get_cwd().join(path));
            let bytes = bytes.with_context(|| format!("could not read {path}"))?;
            content = format!("{}\n\n", String::from_utf8_lossy(&bytes));
        }
        for (name, value) in secrets {
            content += &format!("{}={}\n", escape_property(name), escape_property(value));
        }
        sandbox.directory.write_file("spark.properties", &content)
    }
}

fn escape_property(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04X}"),
    };
    text.encode_utf16().map(escape).collect()
}
