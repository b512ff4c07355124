//! Helpers shared by Spark and Flink tasks: SQL rendering, output parsing and secret properties.

use crate::{escape::escape_unicode, process::Command, task::Task};
use anyhow::{Result, anyhow, ensure};
use spyhop_task_kinds::sql::{self, Dialect, Token};
use spyhop_task_kinds::{Job, check_bind, get_secret_name};
use std::collections::BTreeMap;

/// Spark or Flink properties, or the values of `bind`, by name.
pub type Properties = BTreeMap<String, String>;

/// Concatenates `texts` into one script, and terminates each with a semicolon. Spark's and Flink's SQL clients have no
/// bind parameters, so each value of `bind` is inlined as a literal.
pub fn render_script(job: &Job, dialect: Dialect, bind: &Properties, texts: &[String]) -> Result<String> {
    check_bind(job, dialect).map_err(|cause| anyhow!("cannot run: {cause}"))?;
    let mut script = String::new();
    for text in texts {
        let tokens = sql::tokenize(text, dialect, |name| bind.contains_key(name));
        let last_token = tokens.iter().rfind(|token| !matches!(token, Token::Blank(_)));
        script += &sql::render(&tokens, |name| quote_literal(&bind[name], dialect));
        script += if last_token.is_none_or(|token| *token == Token::Semicolon) { "\n" } else { "\n;\n" };
    }
    Ok(script)
}

fn quote_literal(value: &str, dialect: Dialect) -> String {
    if dialect == Dialect::Spark {
        // The escapes also protect `value` from `spark-sql`'s splitting at `;` and expansion of `${…}`.
        return format!("'{}'", escape_unicode(value, "\\u"));
    }
    let text = escape_unicode(value, "\\");
    format!("{}'{text}'", if text == value { "" } else { "U&" })
}

/// Returns `None` if `items` is empty.
pub fn join_with_commas(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

pub fn check_app_path(app: &str) -> Result<()> {
    ensure!(!app.is_empty() && !app.starts_with('-'), "has `{app}` as its `app`, which is not a file");
    Ok(())
}

/// Returns the id that follows `phrase` in `line`.
pub fn parse_id_after<'a>(line: &'a str, phrase: &str) -> Option<&'a str> {
    let (_, rest) = line.split_once(phrase)?;
    let id = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"_-:".contains(c)).next()?;
    id.starts_with(|c: char| c.is_ascii_alphanumeric()).then_some(id)
}

/// If `line` reports a YARN application's submission, returns the command that kills it.
pub fn create_yarn_kill_command(line: &str) -> Option<Command> {
    let id = format!("application_{}", parse_id_after(line, "Submitted application application_")?);
    Some(Command::with_home("yarn", "HADOOP_HOME").args(["application", "-kill", &id]))
}

/// Splits resolved properties into those that `conf` gives as secrets, and the rest. Only the rest may go on a
/// command line, which other users of the machine can read.
pub fn partition_secrets(task: &Task<'_>, properties: Properties) -> (Properties, Properties) {
    let unresolved_conf = task.message.job.settings.get("conf");
    let is_secret = |name: &str| unresolved_conf.is_some_and(|conf| get_secret_name(&conf[name]).is_some());
    properties.into_iter().partition(|(name, _)| is_secret(name))
}
