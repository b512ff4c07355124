//! Reads pydolphinscheduler's YAML by converting it to the structure of a JSON export, with names as codes.

use super::macros::{MacroExpander, get_config_value};
use super::{PathQueue, export};
use crate::Result;
use crate::source::{LenientJson, Param, SourceWorkflow, Task, contains_word, is_blank, value_to_text};
use serde_json::{Map, Value, json};
use std::path::Path;

/// The keys under `workflow:` that are not reported as "not imported", separated by spaces.
const WORKFLOW_KEYS: &str = "name description project schedule start_time end_time timezone online_schedule \
    release_state execution_type timeout worker_group warning_type warning_group_id param resource_list run user";
/// A task's keys that an export holds outside `taskParams`.
const TASK_SETTING_KEYS: &str = "name description flag taskPriority workerGroup environmentName delayTime failRetryTimes \
    failRetryInterval timeout timeoutNotifyStrategy taskGroupId taskGroupPriority cpuQuota memoryMax isCache";
const PARAM_TYPES: &str = "VARCHAR INTEGER LONG FLOAT DOUBLE DATE TIME TIMESTAMP BOOLEAN LIST FILE";

pub fn parse_workflow(path: &Path, yaml: &Value, queue: &mut PathQueue) -> Result<SourceWorkflow> {
    let mut workflow = yaml["workflow"].clone();
    let Some(keys) = workflow.as_object().map(Map::keys) else {
        return Err("this is not a pydolphinscheduler file: it has no `workflow:` mapping".into());
    };
    let mut source = SourceWorkflow { file: path.to_owned(), ..SourceWorkflow::default() };
    for key in keys.filter(|key| !contains_word(WORKFLOW_KEYS, key)) {
        source.differences.add(None, format!("the setting `{key}` is not imported"));
    }
    let tasks =
        yaml["tasks"].as_array().filter(|tasks| !tasks.is_empty() && tasks.iter().all(Value::is_object));
    let tasks = tasks.ok_or("its `tasks:` is not a list of tasks; the file may be truncated")?;
    MacroExpander { source: &mut source, queue }.expand_value(&mut workflow)?;
    for original in tasks {
        let mut expanded = original.clone();
        let error = MacroExpander { source: &mut source, queue }.expand_value(&mut expanded).err();
        let name = expanded.get_text("name");
        source.edges.extend(expanded.get_texts("deps").into_iter().map(|from| (from, name.clone())));
        source.tasks.push(Task { original: original.clone(), error, ..convert_task(&expanded) });
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    source.name = Some(workflow.get_text("name")).filter(|name| !name.is_empty()).unwrap_or(stem);
    source.code = source.name.clone();
    source.globals = Param::parse_list(&convert_params(&workflow["param"], "IN"));
    source.settings = Value::Object(convert_keys_to_camel_case(&workflow));
    let mut zone = workflow.get_text("timezone");
    if zone.is_empty() {
        zone = get_config_value("WORKFLOW_TIME_ZONE").unwrap_or_default();
        source.settings["defaultZone"] = true.into();
    }
    source.schedule = json!({
        "crontab": workflow["schedule"],
        "startTime": workflow["start_time"],
        "endTime": workflow["end_time"],
        "timezoneId": zone,
        "workerGroup": workflow["worker_group"],
        "warningType": workflow["warning_type"],
    });
    source.settings["projectName"] = workflow["project"].clone();
    Ok(source)
}

fn convert_task(yaml: &Value) -> Task {
    let mut params = convert_keys_to_camel_case(yaml);
    let mut settings: Map<String, Value> =
        TASK_SETTING_KEYS.split(' ').filter_map(|key| params.remove_entry(key)).collect();
    let task_type = match yaml.get_enum("task_type").as_str() {
        "CONDITION" => "CONDITIONS".into(),
        "SUBWORKFLOW" | "SUBPROCESS" => "SUB_WORKFLOW".into(),
        other => other.to_owned(),
    };
    let mut locals = yaml.get_list("local_params").to_vec();
    locals.extend(convert_params(&yaml["input_params"], "IN"));
    locals.extend(convert_params(&yaml["output_params"], "OUT"));
    params.insert("localParams".into(), locals.into());
    for key in ["taskType", "deps", "inputParams", "outputParams"] {
        params.remove(key);
    }
    convert_task_params(&task_type, yaml, &mut params);
    settings.extend([
        ("code".into(), yaml["name"].clone()),
        ("taskType".into(), task_type.into()),
        ("timeoutFlag".into(), "OPEN".into()),
        ("taskParams".into(), params.into()),
    ]);
    export::parse_task(settings.into())
}

/// Converts the settings specific to `task_type` to the key names and structure of a JSON export.
fn convert_task_params(task_type: &str, yaml: &Value, params: &mut Map<String, Value>) {
    let renames: &[(&str, &str)] = match task_type {
        "SHELL" => &[("command", "rawScript")],
        "PYTHON" => &[("definition", "rawScript")],
        "SQL" => &[("datasourceName", "datasource"), ("datasourceType", "type")],
        "SPARK" | "FLINK" => &[("mainPackage", "mainJar")],
        "SUB_WORKFLOW" => {
            &["workflowName", "processDefinitionName"].map(|key| (key, "workflowDefinitionCode"))
        }
        _ => &[],
    };
    for (old, new) in renames {
        if let Some(value) = params.remove(*old) {
            params.insert((*new).into(), value);
        }
    }
    let mut replace = |old_keys: &[&str], new: Value| {
        params.retain(|key, _| !old_keys.contains(&key.as_str()));
        params.extend(new.as_object().cloned().unwrap_or_default());
    };
    match task_type {
        "HTTP" if yaml["http_params"].is_object() => {
            replace(&[], json!({"httpParams": convert_params(&yaml["http_params"], "IN")}));
        }
        "SWITCH" => {
            let (defaults, cases): (Vec<_>, Vec<_>) =
                yaml.get_list("condition").iter().partition(|case| case["condition"].is_null());
            let case = |case: &&Value| json!({"condition": case["condition"], "nextNode": case["task"]});
            let cases: Vec<_> = cases.iter().map(case).collect();
            let default = defaults.first().map(|case| &case["task"]);
            replace(&["condition"], json!({"switchResult": {"dependTaskList": cases, "nextNode": default}}));
        }
        "CONDITIONS" => {
            let convert_item = |item: &Value| {
                let is_success = matches!(item.get_enum("flag").as_str(), "TRUE" | "YES" | "ON" | "1");
                json!({"depTaskCode": item["task"], "status": if is_success { "SUCCESS" } else { "FAILURE" }})
            };
            let result = json!({"successNode": yaml["success_task"], "failedNode": yaml["failed_task"]});
            let new =
                json!({"dependence": convert_dependence(yaml, convert_item), "conditionResult": result});
            replace(&["op", "groups", "successTask", "failedTask"], new);
        }
        "DEPENDENT" => {
            let convert_item = |item: &Value| {
                json!({
                    "projectName": item["project_name"],
                    "definitionCode": item.get_text("workflow_name") + &item.get_text("process_definition_name"),
                    "depTaskCode": item["dependent_task_name"],
                    "dateValue": item["dependent_date"],
                })
            };
            replace(&["op", "groups"], json!({"dependence": convert_dependence(yaml, convert_item)}));
        }
        _ => {}
    }
}

fn convert_dependence(yaml: &Value, convert_item: impl Fn(&Value) -> Value) -> Value {
    let groups = yaml.get_list("groups").iter().map(|group| {
        let items: Value = group.get_list("groups").iter().map(&convert_item).collect();
        json!({"relation": group["op"], "dependItemList": items})
    });
    json!({"relation": yaml["op"], "dependTaskList": Value::from_iter(groups)})
}

/// Converts a mapping of names to values, each plain or written `TYPE(value)`, to an export's parameter list.
fn convert_params(mapping: &Value, direction: &str) -> Vec<Value> {
    let convert_param = |(name, value): (&String, &Value)| {
        let text = value_to_text(value);
        let typed = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let inferred_type = match value {
            Value::Number(_) => "DOUBLE",
            Value::Bool(_) => "BOOLEAN",
            Value::Array(_) => "LIST",
            _ => "VARCHAR",
        };
        let typed = typed.filter(|(data_type, _)| contains_word(PARAM_TYPES, data_type));
        let (data_type, text) = typed.unwrap_or((inferred_type, &text));
        json!({"prop": name, "direct": direction, "type": data_type, "value": text})
    };
    mapping.as_object().into_iter().flatten().map(convert_param).collect()
}

fn convert_keys_to_camel_case(mapping: &Value) -> Map<String, Value> {
    let to_camel_case = |key: &str| {
        let mut words = key.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |name, word| {
            let (initial, rest) = word.split_at(word.ceil_char_boundary(1));
            name + &initial.to_uppercase() + rest
        })
    };
    let entries = mapping.as_object().into_iter().flatten();
    // `false` counts as blank, but for these two keys it differs from the default.
    let entries =
        entries.filter(|(key, value)| contains_word("flag online_schedule", key) || !is_blank(value));
    entries.map(|(key, value)| (to_camel_case(key), value.clone())).collect()
}
