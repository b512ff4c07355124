//! Translates SPARK and FLINK tasks.

use super::statements::SqlTranslator;
use crate::source::{LenientJson, Task, is_blank};
use crate::yaml::{Map, Node};
use crate::{Result, scope::Scope};
use serde_json::Value;
use spyhop_task_kinds::sql::Dialect;

/// The keys of `taskParams` that are not reported as "not imported", separated by spaces.
pub const KNOWN_KEYS: &str = "programType mainJar mainClass mainArgs master deployMode appName others yarnQueue queue \
    rawScript sqlExecutionType namespace sparkVersion driverCores driverMemory numExecutors executorCores \
    executorMemory flinkVersion jobManagerMemory taskManagerMemory initScript slot taskManager parallelism";

pub fn translate_spark(scope: &mut Scope, task: &Task) -> Result<Map> {
    let params = &task.params;
    if params.get_enum("programType") == "SQL" && params.get_enum("sqlExecutionType") == "FILE" {
        return Err("its SQL is in a resource file; put that text under `spark: {sql: …}`".into());
    }
    let mut translator = SqlTranslator::new(Dialect::Spark);
    let mut keys = translate_program(scope, task, &mut translator)?;
    let mode = params.get_enum("deployMode").to_lowercase();
    let master = if params.has_text("master") {
        translate_text(scope, params, "master")?
    } else if mode == "local" || is_blank(&params["namespace"]) {
        if mode == "local" { "local" } else { "yarn" }.into()
    } else {
        return Err("it runs on Kubernetes, whose address is not exported; set `master: k8s://…`".into());
    };
    keys.set("master", master.as_str());
    if mode != "local" {
        keys.set("deploy_mode", if mode == "client" { "client" } else { "cluster" });
    }
    keys.set_unless_empty("name", translate_text(scope, params, "appName")?);
    if master != "local" {
        keys.set_unless_empty("queue", get_yarn_queue(params));
    }
    keys.set_unless_empty("driver_memory", translate_text(scope, params, "driverMemory")?);
    keys.set_unless_empty("executor_memory", translate_text(scope, params, "executorMemory")?);
    keys.set_if_positive("driver_cores", scope.read_integer(params, "driverCores"));
    keys.set_if_positive("executors", scope.read_integer(params, "numExecutors"));
    keys.set_if_positive("executor_cores", scope.read_integer(params, "executorCores"));
    let mut options = translate_arguments(scope, params, "others")?;
    // Defines the `${hivevar:date_N}` variables that `translator` put in the SQL.
    for (number, template) in (1..).zip(&translator.date_templates) {
        options.extend(["--hivevar".into(), format!("date_{number}={template}")]);
    }
    keys.set_unless_empty("options", options);
    keys.set_unless_empty("bind", translator.bind.into_map());
    scope.add_manual_step("its worker needs Spark installed");
    Ok(Map::from_entry("spark", Node::BlockMap(keys)))
}

pub fn translate_flink(scope: &mut Scope, task: &Task) -> Result<Map> {
    let params = &task.params;
    let mut translator = SqlTranslator::new(Dialect::Flink);
    let mut keys = translate_program(scope, task, &mut translator)?;
    let (is_sql, is_before_1_10) = (keys.has_key("sql"), params.get_text("flinkVersion").starts_with('<'));
    if is_sql {
        keys.set_unless_empty("init", translator.translate_sql(scope, &params.get_text("initScript"))?);
    }
    let target = match params.get_enum("deployMode").as_str() {
        "LOCAL" if is_sql => "local",
        "LOCAL" | "STANDALONE" => "",
        // The SQL client reports no result in application mode.
        _ if is_sql => {
            scope.add_manual_step(
                "Flink 2 has no `yarn-per-job`; there, start a session and set `target: yarn-session`",
            );
            "yarn-per-job"
        }
        "APPLICATION" => "yarn-application",
        _ if is_before_1_10 => "yarn-per-job",
        _ => {
            scope.add_difference(
                "Flink 2 has no `yarn-per-job`; `yarn-application` runs `main` on the cluster",
            );
            "yarn-application"
        }
    };
    keys.set_unless_empty("target", target);
    keys.set_unless_empty("name", translate_text(scope, params, "appName")?);
    keys.set_if_positive("parallelism", scope.read_integer(params, "parallelism"));
    if target.starts_with("yarn") {
        keys.set_unless_empty("queue", get_yarn_queue(params));
        keys.set_if_positive("slots", scope.read_integer(params, "slot"));
        keys.set_unless_empty("jobmanager_memory", translate_text(scope, params, "jobManagerMemory")?);
        keys.set_unless_empty("taskmanager_memory", translate_text(scope, params, "taskManagerMemory")?);
        if scope.read_integer(params, "taskManager") > 0 && is_before_1_10 {
            scope.add_difference("the number of task managers is omitted: since 1.10, Flink computes it");
        }
    }
    keys.set_unless_empty("options", translate_arguments(scope, params, "others")?);
    keys.set_unless_empty("bind", translator.bind.into_map());
    scope.add_manual_step("its worker needs Flink installed");
    Ok(Map::from_entry("flink", Node::BlockMap(keys)))
}

/// Returns the keys for what the task runs: `sql`, or `app` with its `class` and `args`.
fn translate_program(scope: &mut Scope, task: &Task, translator: &mut SqlTranslator) -> Result<Map> {
    let (params, mut keys) = (&task.params, Map::default());
    let language = params.get_enum("programType");
    if language == "SQL" {
        return Ok(keys.with("sql", translator.translate_sql(scope, &super::read_script(task)?)?));
    }
    let app = scope.add_resource(&params["mainJar"]).ok_or("the export does not name its main package")?;
    keys.set("app", app);
    if language != "PYTHON" {
        keys.set_unless_empty("class", translate_text(scope, params, "mainClass")?);
    }
    keys.set_unless_empty("args", translate_arguments(scope, params, "mainArgs")?);
    Ok(keys)
}

fn get_yarn_queue(params: &Value) -> String {
    let yarn_queue = params.get_text("yarnQueue");
    if yarn_queue.is_empty() { params.get_text("queue") } else { yarn_queue }
}

/// Translates the text at `key` of `params` to a template.
fn translate_text(scope: &mut Scope, params: &Value, key: &str) -> Result<String> {
    scope.expand_text(params.get_text(key).trim())?.to_template()
}

/// Splits the shell command-line fragment at `key` of `params` into one template per argument.
fn translate_arguments(scope: &mut Scope, params: &Value, key: &str) -> Result<Vec<String>> {
    let line = scope.expand_text(&params.get_text(key).replace("\r\n", "\n"))?;
    let masked = line.to_masked()?;
    if masked.contains(['$', '`']) {
        scope.add_manual_step(format!("no shell parses its `{key}` now, so `$` and backticks are literal"));
    }
    if masked.contains(|c| line.is_mask(c)) {
        scope.add_difference(format!("a value with spaces stays one argument in its `{key}`"));
    }
    let words = shlex::split(&masked).ok_or_else(|| format!("its `{key}` has a quote that is not closed"))?;
    words.iter().map(|word| line.unmask(word).to_template()).collect()
}
