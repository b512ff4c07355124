mod conditions;
mod dates;
mod files;
mod kinds;
mod scripts;

use serde_json::{Value, json};
use spyhop_dolphinscheduler_import::{Report, import_dolphinscheduler};
use spyhop_task_kinds::Job;
use spyhop_workflow_model::{Action, Workflow, params, template::Scope};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn build_param(name: &str, value: &str) -> Value {
    json!({"prop": name, "direct": "IN", "type": "VARCHAR", "value": value})
}

/// Builds an exported task whose code is its name.
fn build_task(name: &str, kind: &str, params: Value) -> Value {
    json!({"code": name, "name": name, "taskType": kind, "taskParams": params})
}

fn build_shell_task(name: &str, script: &str) -> Value {
    build_task(name, "SHELL", json!({"rawScript": script}))
}

/// Builds an export of the workflow `w`. `globals` has the name and value of each global parameter.
/// In `edges`, such as `a>b c>d`, `a>b` means that task `b` needs task `a`.
fn build_export(globals: &[(&str, &str)], tasks: &[Value], edges: &str) -> Value {
    let globals: Value = globals.iter().map(|(name, value)| build_param(name, value)).collect();
    let edges = edges.split(' ').filter_map(|edge| edge.split_once('>'));
    json!({
        "workflowDefinition": {"code": 1, "name": "w", "globalParams": globals.to_string()},
        "workflowTaskRelationList": edges.map(|(a, b)| json!({"preTaskCode": a, "postTaskCode": b})).collect::<Value>(),
        "taskDefinitionList": tasks,
    })
}

struct Import {
    output_directory: TempDir,
    report: Report,
}

impl Import {
    fn from_paths(paths: &[PathBuf]) -> Self {
        let output_directory = TempDir::new().unwrap();
        Self { report: import_dolphinscheduler(paths, output_directory.path()), output_directory }
    }

    fn from_bytes(name: &str, content: impl AsRef<[u8]>) -> Self {
        let input = TempDir::new().unwrap();
        fs::write(input.path().join(name), content).unwrap();
        Self::from_paths(&[input.path().join(name)])
    }

    fn from_export(export: &Value) -> Self {
        Self::from_bytes("export.json", export.to_string())
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.output_directory.path().join(name))
            .unwrap_or_else(|_| panic!("{}", self.report))
    }

    /// Parses `w.yaml` without validating it.
    fn parse_yaml(&self) -> Value {
        serde_saphyr::from_str(&self.read_file("w.yaml")).unwrap()
    }

    fn compile_workflow(&self) -> Workflow {
        spyhop_workflow_parser::compile_source(&self.read_file("w.yaml"), "w.yaml", &Default::default())
            .unwrap_or_else(|diagnostics| panic!("{diagnostics}"))
    }

    fn assert_report_contains(&self, expected: &str) -> &Self {
        assert!(self.report.to_string().contains(expected), "no `{expected}` in:\n{}", self.report);
        self
    }
}

/// Builds the template scope of a run at the logical time `time`, with the parameter values in `overrides`.
fn build_scope(workflow: &Workflow, time: &str, overrides: &Value) -> Scope {
    let params = params::resolve(&workflow.params, overrides.as_object().unwrap()).unwrap();
    Scope::new(time.parse().unwrap(), workflow.timezone).with_variable("params", &params.into())
}

fn get_job<'a>(workflow: &'a Workflow, task: &str) -> &'a Job {
    match &workflow.tasks[workflow.find_task_index(task).unwrap()].action {
        Action::Work { job, .. } => job,
        other => panic!("{other:?}"),
    }
}

const FRIDAY: &str = "2022-08-26T10:30:00Z";
