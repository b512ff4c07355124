//! pydolphinscheduler's macros: `$FILE{"p"}`, `$WORKFLOW{"p"}`, `$ENV{X}` and `${CONFIG.X}`.

use super::{PathQueue, parse_yaml, read_text};
use crate::Result;
use crate::source::{LenientJson, SourceWorkflow};
use regex::{Captures, regex};
use serde_json::Value;
use std::env;
use std::path::{Path, PathBuf};

/// Returns pydolphinscheduler's setting `name`: the environment variable `PYDS_<name>`, or else its default. Returns
/// `None` if the default is unknown.
pub fn get_config_value(name: &str) -> Option<String> {
    let default = match name {
        "WORKFLOW_PROJECT" => "project-pydolphin",
        "WORKFLOW_TIME_ZONE" => "Asia/Shanghai",
        "WORKFLOW_WORKER_GROUP" => "default",
        _ => return None,
    };
    Some(env::var(format!("PYDS_{name}")).unwrap_or_else(|_| default.into()))
}

pub struct MacroExpander<'a> {
    pub source: &'a mut SourceWorkflow,
    pub queue: &'a mut PathQueue,
}

impl MacroExpander<'_> {
    /// Expands the macros in every string of `value`. It continues after an error, and returns the first one.
    pub fn expand_value(&mut self, value: &mut Value) -> Result<()> {
        let results: Vec<_> = match value {
            Value::String(text) => return self.expand_text(text).map(|expanded| *text = expanded),
            Value::Array(items) => items.iter_mut().map(|item| self.expand_value(item)).collect(),
            Value::Object(map) => map.values_mut().map(|item| self.expand_value(item)).collect(),
            _ => Vec::new(),
        };
        results.into_iter().collect()
    }

    fn expand_text(&mut self, text: &str) -> Result<String> {
        let text = match regex!(r#"^\$FILE\{"(.*?)"\}"#).captures(text) {
            Some(found) => read_text(&self.resolve_path(&found[1])).map_err(format_file_error(&found[1]))?,
            None => text.to_owned(),
        };
        let macros =
            regex!(r#"\$WORKFLOW\{"(?<workflow>.*?)"\}|\$ENV\{(?<env>.*?)\}|\$\{CONFIG\.(?<config>.*?)\}"#);
        let mut result = Ok(());
        let expanded = macros.replace_all(&text, |captures: &Captures| {
            self.expand_inline_macro(captures).map_err(|cause| result = Err(cause)).unwrap_or_default()
        });
        result.map(|()| expanded.into_owned())
    }

    fn expand_inline_macro(&mut self, captures: &Captures) -> Result<String> {
        if let Some(name) = captures.name("env") {
            return Ok(self.expand_env_variable(name.as_str()));
        }
        if let Some(name) = captures.name("config") {
            let error = format!("`{}` is a pydolphinscheduler setting; write its value", &captures[0]);
            return get_config_value(name.as_str()).ok_or(error);
        }
        let file = self.resolve_path(&captures["workflow"]);
        let yaml = read_text(&file).and_then(|text| parse_yaml(&text));
        let name = yaml.map_err(format_file_error(&captures["workflow"]))?["workflow"].get_text("name");
        self.queue.push_back(file);
        if name.contains("$WORKFLOW") || name.contains("$FILE") { Ok(name) } else { self.expand_text(&name) }
    }

    /// Expands `$ENV{name}`. A credential becomes a secret, so that its value is never written to a file.
    fn expand_env_variable(&mut self, name: &str) -> String {
        if regex!("(?i)pass|pwd|secret|token|key|credential|auth").is_match(name) {
            self.source.secrets.insert(name.to_owned());
            return format!("${{{name}}}");
        }
        let Ok(value) = env::var(name) else {
            let note =
                format!("`$ENV{{{name}}}` is not set, so it became `${name}`, as in pydolphinscheduler");
            self.source.manual_steps.add(None, note);
            return format!("${name}");
        };
        let note = format!("`$ENV{{{name}}}` is fixed at its value during the import");
        self.source.differences.add(None, note);
        value
    }

    /// Resolves `name` relative to the YAML file or, if it exists only there, to the current directory.
    fn resolve_path(&self, name: &str) -> PathBuf {
        let sibling = self.source.file.with_file_name(name);
        if !sibling.exists() && Path::new(name).exists() { name.into() } else { sibling }
    }
}

/// Returns a function that adds the name of `file` to the cause of a failed read.
fn format_file_error(file: &str) -> impl Fn(String) -> String {
    move |cause| format!("it needs the file `{file}` ({cause})")
}
