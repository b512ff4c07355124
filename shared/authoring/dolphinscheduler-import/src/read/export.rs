//! Reads the JSON exports of DolphinScheduler 2 and 3.

use crate::Result;
use crate::source::{LenientJson, Param, SourceWorkflow, Task, contains_word};
use serde_json::Value;
use std::path::Path;

/// Settings that some versions write as JSON inside a string.
const NESTED_JSON_KEYS: &str =
    "globalParams taskParams localParams dependence conditionResult switchResult resourceList";

/// Returns one result for each workflow in `text`, so that an invalid workflow does not hide the others.
pub fn parse_workflows(path: &Path, text: &str) -> Result<Vec<Result<SourceWorkflow>>> {
    let json: Value = serde_json::from_str(text).map_err(|error| match (error.is_eof(), error.line()) {
        (true, line) => format!("it is truncated at line {line}, column {}; export it again", error.column()),
        (false, _) => format!("it is not valid JSON: {error}"),
    })?;
    let entries = match json {
        Value::Array(entries) if entries.is_empty() => return Err("it contains no workflow".into()),
        Value::Array(entries) => entries,
        entry => vec![entry],
    };
    let has_multiple = entries.len() > 1;
    let results = (1..).zip(entries).map(|(number, entry)| match parse_workflow(path, entry) {
        Err(cause) if has_multiple => Err(format!("workflow {number}: {cause}")),
        result => result,
    });
    Ok(results.collect())
}

fn parse_workflow(path: &Path, mut entry: Value) -> Result<SourceWorkflow> {
    if !entry["processDefinitionJson"].is_null() {
        return Err("it is a DolphinScheduler 1.x export; upgrade to 2.0 or later and export it again".into());
    }
    normalize_json(&mut entry);
    let settings = entry["workflowDefinition"].clone();
    if !settings.is_object() {
        return Err("not a DolphinScheduler export: no `processDefinition` or `workflowDefinition`".into());
    }
    let name = settings.get_text("name");
    let globals = match (settings.get_list("globalParams"), settings.get_list("globalParamList")) {
        ([Value::String(_)], []) => return Err(format!("the `globalParams` of `{name}` are not valid JSON")),
        ([] | [Value::String(_)], list) | (list, _) => Param::parse_list(list),
    };
    let tasks: Vec<Task> = entry.get_list("taskDefinitionList").iter().cloned().map(parse_task).collect();
    if tasks.is_empty() {
        return Err(format!("`{name}` has no tasks in its `taskDefinitionList`"));
    }
    if tasks.len() > 1 && !entry["workflowTaskRelationList"].is_array() {
        return Err(format!("`{name}` has no `processTaskRelationList`, so its task order is unknown"));
    }
    let edges = entry.get_list("workflowTaskRelationList").iter();
    let edges = edges.map(|edge| (edge.get_text("preTaskCode"), edge.get_text("postTaskCode")));
    Ok(SourceWorkflow {
        file: path.to_owned(),
        code: settings.get_text("code"),
        name,
        globals,
        tasks,
        // An edge from the code 0 only marks a task without upstream tasks.
        edges: edges.filter(|(from, _)| !matches!(from.as_str(), "" | "0")).collect(),
        schedule: entry["schedule"].clone(),
        settings,
        ..SourceWorkflow::default()
    })
}

pub fn parse_task(settings: Value) -> Task {
    let params = settings["taskParams"].clone();
    Task {
        code: settings.get_text("code"),
        name: settings.get_text("name"),
        task_type: settings.get_enum("taskType").replace("SUB_PROCESS", "SUB_WORKFLOW"),
        locals: Param::parse_list(params.get_list("localParams")),
        error: (!params.is_object()).then(|| "its `taskParams` are missing or are not valid JSON".into()),
        original: params.clone(),
        params,
        settings,
    }
}

/// Renames every `process…` key to `workflow…`, parses the JSON strings under `NESTED_JSON_KEYS`, and converts whole
/// floats to integers.
fn normalize_json(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize_json),
        Value::Object(map) => {
            for (key, mut value) in std::mem::take(map) {
                if let Some(text) = value.as_str().filter(|_| contains_word(NESTED_JSON_KEYS, &key)) {
                    value = serde_json::from_str(text).unwrap_or(value);
                }
                normalize_json(&mut value);
                let renamed = key.strip_prefix("process").filter(|rest| rest.starts_with(char::is_uppercase));
                map.insert(renamed.map(|rest| format!("workflow{rest}")).unwrap_or(key), value);
            }
        }
        // A tool that passed the file through floating point writes 1 as 1.0.
        Value::Number(number) => {
            let integral =
                number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 2f64.powi(53));
            *number = integral.map_or_else(|| number.clone(), |float| (float as i64).into());
        }
        _ => {}
    }
}
