//! Translates DolphinScheduler workflows into Spyhop workflow files. No other crate knows DolphinScheduler's formats.

mod catalog;
mod kinds;
mod read;
mod report;
mod scope;
mod source;
mod text;
mod translate;
mod yaml;

pub use report::{ImportError, ImportedWorkflow, Note, Report, TranslationNotes};

use catalog::Catalog;
use spyhop_workflow_parser::load_workflow_file;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use translate::{Translation, translate_workflow};

/// The error says why an input cannot be read or translated. It is shown in the report.
type Result<T, E = String> = std::result::Result<T, E>;

/// File name of the Python script that turns a printed `${setValue(…)}` into a task output. It is written beside the
/// workflows that need it.
const OUTPUTS_HELPER: &str = "dolphinscheduler_outputs.py";

/// Imports the JSON exports and pydolphinscheduler YAML in `paths` (files or directories) into `output_directory`. It
/// never overwrites a file. An invalid input is recorded in the report and does not stop the import.
pub fn import_dolphinscheduler(paths: &[PathBuf], output_directory: &Path) -> Report {
    let mut report = Report::default();
    let catalog = Catalog::new(read::read_workflows(paths, output_directory, &mut report));
    let mut is_helper_written = false;
    for workflow in &catalog.workflows {
        let Translation { yaml, needs_helper, notes } = translate_workflow(&catalog, workflow);
        let file = output_directory.join(format!("{}.yaml", workflow.name));
        if let Err(cause) = create_file(&file, &yaml) {
            report.add_error(file, cause);
            continue;
        }
        if needs_helper && !std::mem::replace(&mut is_helper_written, true) {
            let helper = output_directory.join(OUTPUTS_HELPER);
            if let Err(cause) = create_file(&helper, include_str!("dolphinscheduler_outputs.py")) {
                report.add_error(helper, cause);
            }
        }
        let (name, source) = (workflow.name.clone(), workflow.source.file.clone());
        let diagnostics = validate_file(&file);
        report.workflows.push(ImportedWorkflow { name, source, file, diagnostics, notes });
    }
    report
}

/// Returns one line for each diagnostic of the workflow `file`.
fn validate_file(file: &Path) -> Vec<String> {
    let Err(diagnostics) = load_workflow_file(file, &Default::default()) else { return Vec::new() };
    let lines = diagnostics.0.into_iter().map(|diagnostic| match diagnostic.line {
        0 => diagnostic.cause,
        line => format!("line {line}: {}", diagnostic.cause),
    });
    lines.collect()
}

/// Creates `file` and its directory, and writes `text`. An existing file is an error unless it already contains `text`.
fn create_file(file: &Path, text: &str) -> Result<()> {
    let directory = file.parent().unwrap_or(file);
    fs::create_dir_all(directory).map_err(|error| format!("cannot create its directory: {error}"))?;
    match File::create_new(file) {
        Ok(mut new_file) => new_file.write_all(text.as_bytes()).map_err(|error| {
            // A partially written file would fail the next import as an existing file with other content.
            let _ = fs::remove_file(file);
            format!("cannot write it: {error}")
        }),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(format!("cannot create it: {error}")),
        Err(_) if fs::read(file).is_ok_and(|existing| existing == text.as_bytes()) => Ok(()),
        Err(_) => Err("it has other content, and was not overwritten; move it, or change --out".into()),
    }
}
