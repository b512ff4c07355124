//! The installation's configuration directory, and a private copy of it that holds secret properties.

use crate::{environment::Environment, kinds::engine::Properties, work_directory::path_to_string};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{fs, os::unix::fs::symlink};

const DIRECTORY_VARIABLE: &str = "FLINK_CONF_DIR";
const STANDARD_FILE: &str = "config.yaml";
/// Flink 1 prefers this file, whose lines are `key: value` with no quoting or nesting.
const LEGACY_FILE: &str = "flink-conf.yaml";

pub struct Configuration {
    directory: PathBuf,
    file_name: &'static str,
    /// `None` if the directory has no readable configuration file.
    text: Option<String>,
    pub is_flink_1: bool,
}

impl Configuration {
    /// `program` is the path of `flink`.
    pub fn load_installed(program: &str, env: &Environment, cwd: &Path) -> Self {
        let home = Path::new(program).canonicalize().unwrap_or_default().with_file_name("..");
        let is_flink_1_jar =
            |name: &str| name.starts_with("flink-dist-1.") || name.starts_with("flink-dist_");
        let mut libraries = home.join("lib").read_dir().into_iter().flatten().flatten();
        let is_flink_1 = libraries.any(|entry| entry.file_name().to_str().is_some_and(is_flink_1_jar));
        let directory = env.get(DIRECTORY_VARIABLE).map_or_else(|| home.join("conf"), |path| cwd.join(path));
        let is_legacy =
            directory.join(LEGACY_FILE).exists() && (is_flink_1 || !directory.join(STANDARD_FILE).exists());
        let file_name = if is_legacy { LEGACY_FILE } else { STANDARD_FILE };
        Self { text: fs::read_to_string(directory.join(file_name)).ok(), directory, file_name, is_flink_1 }
    }

    /// Returns the file's properties that have string values, by their dotted names.
    pub fn parse_properties(&self) -> Properties {
        fn flatten_properties(name: &str, value: Value) -> Vec<(String, String)> {
            let flatten_entry = |(key, value)| flatten_properties(&format!("{name}.{key}"), value);
            match value {
                Value::String(text) => vec![(name[1..].into(), text)],
                Value::Object(map) => map.into_iter().flat_map(flatten_entry).collect(),
                _ => Vec::new(),
            }
        }
        let text = self.text.as_deref().unwrap_or_default();
        if self.file_name == LEGACY_FILE {
            let entries = text.lines().filter_map(|line| line.split('#').next()?.split_once(": "));
            return entries.map(|(name, value)| (name.trim().into(), value.trim().into())).collect();
        }
        let document = serde_saphyr::from_str(text).map(Value::Object).unwrap_or_default();
        flatten_properties("", document).into_iter().collect()
    }

    /// Creates `copy`, a copy of the directory whose configuration file also has `secrets`, and points `env` at it.
    pub fn add_secrets(&self, secrets: &Properties, copy: &Path, env: &mut Environment) -> Result<()> {
        let text = self.text.as_deref().with_context(|| {
            let path = path_to_string(&self.directory.join(self.file_name));
            format!("has a secret in `conf`, but cannot read {path}; set {DIRECTORY_VARIABLE} on the worker")
        })?;
        let mut content = remove_entries(text, |name| secrets.contains_key(name)) + "\n";
        for (name, value) in secrets {
            if self.file_name == LEGACY_FILE {
                ensure!(
                    !value.trim().contains(['#', '\n', '\r']),
                    "has `#` or a line break in the secret for `{name}`, which {LEGACY_FILE} cannot hold; \
                     use {STANDARD_FILE}, which Flink reads from 1.19"
                );
                content += &format!("{name}: {}\n", value.trim());
            } else {
                content += &format!("{}: {}\n", Value::from(&**name), Value::from(&**value));
            }
        }
        let create_copy = || {
            fs::create_dir(copy)?;
            fs::write(copy.join(self.file_name), content)?;
            for entry in self.directory.read_dir()? {
                let entry = entry?;
                if entry.file_name() != self.file_name {
                    symlink(entry.path(), copy.join(entry.file_name()))?;
                }
            }
            std::io::Result::Ok(())
        };
        create_copy().with_context(|| format!("could not copy {}", self.directory.display()))?;
        env.insert(DIRECTORY_VARIABLE.into(), path_to_string(copy));
        Ok(())
    }
}

/// Removes top-level entries with their indented lines, because Flink rejects a duplicate key. A nested form of the
/// same property is not a duplicate, and the later entry takes precedence.
fn remove_entries(text: &str, is_removed: impl Fn(&str) -> bool) -> String {
    let mut is_skipping = false;
    let is_kept = |line: &&str| {
        if !line.starts_with(|c: char| c.is_whitespace() || "#-".contains(c)) {
            let name = line.split_once(':').map(|(name, _)| name.trim().trim_matches(['"', '\'']));
            is_skipping = name.is_some_and(&is_removed);
        }
        !is_skipping
    };
    text.split_inclusive('\n').filter(is_kept).collect()
}
