//! The report of an import, which is printed as text or serialized as JSON.

use indexmap::IndexMap;
use serde::Serialize;
use spyhop_formatting::format_count;
use std::{fmt, path::PathBuf};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub workflows: Vec<ImportedWorkflow>,
    /// Inputs that could not be read, and files that could not be written.
    pub errors: Vec<ImportError>,
}

#[derive(Debug, Serialize)]
pub struct ImportError {
    pub path: PathBuf,
    pub cause: String,
}

#[derive(Debug, Serialize)]
pub struct ImportedWorkflow {
    pub name: String,
    /// The input file.
    pub source: PathBuf,
    /// The generated workflow file.
    pub file: PathBuf,
    #[serde(flatten)]
    pub notes: TranslationNotes,
    /// The output of `validate` for `file`; empty if it is valid.
    #[serde(rename = "invalid")]
    pub diagnostics: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TranslationNotes {
    /// A summary of the translated parts, such as `3 tasks (2 shell, 1 sql)`.
    pub translated: Vec<String>,
    #[serde(rename = "differs")]
    pub differences: Vec<Note>,
    #[serde(rename = "needs_person")]
    pub manual_steps: Vec<Note>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub text: String,
    /// Empty if it is about the whole workflow.
    pub tasks: Vec<String>,
}

/// Collects notes, deduplicated by text. Each text maps to the tasks that it concerns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes(IndexMap<String, Vec<String>>);

impl Notes {
    pub fn add(&mut self, task: Option<&str>, text: impl Into<String>) {
        let tasks = self.0.entry(text.into()).or_default();
        if tasks.last().map(String::as_str) != task {
            tasks.extend(task.map(str::to_owned));
        }
    }

    pub fn into_vec(self) -> Vec<Note> {
        self.0.into_iter().map(|(text, tasks)| Note { text, tasks }).collect()
    }
}

impl Report {
    /// Whether an input could not be read or a file could not be written. Manual steps do not count.
    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(crate) fn add_error(&mut self, path: impl Into<PathBuf>, cause: impl ToString) {
        self.errors.push(ImportError { path: path.into(), cause: cause.to_string() });
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { text, tasks } = self;
        match tasks.len() {
            0 => f.write_str(text),
            1..=4 => write!(f, "{}: {text}", tasks.join(", ")),
            count => write!(f, "{} and {} more: {text}", tasks[..3].join(", "), count - 3),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for workflow in &self.workflows {
            writeln!(f, "{} → {}", workflow.source.display(), workflow.file.display())?;
            writeln!(f, "  translated: {}", workflow.notes.translated.join("; "))?;
            write_section(f, "differs", &workflow.notes.differences)?;
            write_section(f, "manual steps", &workflow.notes.manual_steps)?;
            write_section(f, "does not validate yet", &workflow.diagnostics)?;
            writeln!(f)?;
        }
        for ImportError { path, cause } in &self.errors {
            writeln!(f, "error: {}: {cause}", path.display())?;
        }
        let total = format_count(self.workflows.len(), "workflow");
        let valid = self.workflows.iter().filter(|workflow| workflow.diagnostics.is_empty());
        let complete_count = valid.clone().filter(|workflow| workflow.notes.manual_steps.is_empty()).count();
        let (valid_count, incomplete_count) = (valid.count(), self.workflows.len() - complete_count);
        write!(f, "Imported {total}: {valid_count} valid, {incomplete_count} with manual steps")?;
        match self.errors.len() {
            0 => write!(f, "."),
            errors => write!(f, "; {}.", format_count(errors, "error")),
        }
    }
}

fn write_section(f: &mut fmt::Formatter<'_>, title: &str, lines: &[impl fmt::Display]) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(f, "  {title}:")?;
    }
    lines.iter().try_for_each(|line| writeln!(f, "    - {}", line.to_string().replace(char::is_control, " ")))
}
