//! Finds the input files, and reads each as an export or as pydolphinscheduler's YAML.

mod export;
mod macros;
mod sdk;

use crate::{Report, Result, source::SourceWorkflow};
use serde_json::Value;
use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 256 * 1024 * 1024;

/// The files and directories that are still to be imported.
type PathQueue = VecDeque<PathBuf>;

pub fn read_workflows(
    paths: &[PathBuf],
    output_directory: &Path,
    report: &mut Report,
) -> Vec<SourceWorkflow> {
    let mut queue: PathQueue = paths.iter().cloned().collect();
    let mut seen = HashSet::new();
    let mut workflows = Vec::new();
    let output_directory = output_directory.canonicalize().ok();
    while let Some(path) = queue.pop_front() {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        let results = match path.is_dir() {
            true => enqueue_directory(&path, output_directory.as_deref(), &mut queue).map(|()| Vec::new()),
            false => read_file(&path, &mut queue),
        };
        for result in results.unwrap_or_else(|cause| vec![Err(cause)]) {
            match result {
                Ok(workflow) => workflows.push(workflow),
                Err(cause) => report.add_error(&path, cause),
            }
        }
    }
    if workflows.is_empty() && !report.has_errors() {
        paths.iter().for_each(|path| report.add_error(path, "it contains no .json, .yaml or .yml file"));
    }
    workflows
}

/// Appends the input files and subdirectories of `path`, except `output_directory`, to `queue`.
fn enqueue_directory(path: &Path, output_directory: Option<&Path>, queue: &mut PathQueue) -> Result<()> {
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|error| format!("cannot list it: {error}"))?;
    entries.retain(|entry| {
        let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_input = match entry.is_dir() {
            true => entry.canonicalize().ok().as_deref() != output_directory,
            false => ["json", "yaml", "yml"].contains(&get_extension(entry).as_str()),
        };
        is_input && !is_hidden
    });
    entries.sort();
    queue.extend(entries);
    Ok(())
}

fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Parses the workflows in the file at `path`, and appends the files that its `$WORKFLOW{…}` macros name to `queue`.
fn read_file(path: &Path, queue: &mut PathQueue) -> Result<Vec<Result<SourceWorkflow>>> {
    let text = read_text(path)?;
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    let is_json = match get_extension(path).as_str() {
        "json" => true,
        "yaml" | "yml" => false,
        _ => text.trim_start().starts_with(['[', '{']),
    };
    if is_json {
        export::parse_workflows(path, &text)
    } else {
        Ok(vec![sdk::parse_workflow(path, &parse_yaml(&text)?, queue)])
    }
}

fn read_text(path: &Path) -> Result<String> {
    let format_error = |error: std::io::Error| format!("cannot read it: {error}");
    let file = File::open(path).map_err(format_error)?;
    let mut text = String::new();
    // The size in the metadata is 0 for a pipe, so the read is limited too.
    if file.metadata().map_err(format_error)?.len() > MAX_FILE_BYTES
        || file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text).map_err(format_error)? as u64
            > MAX_FILE_BYTES
    {
        return Err(format!("it exceeds {} MiB; export fewer workflows at a time", MAX_FILE_BYTES >> 20));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn parse_yaml(text: &str) -> Result<Value> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| format!("it is not valid YAML, or is truncated: {error}"))
}
