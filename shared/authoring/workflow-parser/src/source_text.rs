//! Reads the text of a workflow or parameter file from disk.

use crate::sink::format_size;
use crate::{Diagnostic, Diagnostics, yaml};
use spyhop_workflow_model::limits;
use std::io::Read;
use std::path::Path;

pub fn get_parent_directory(file: &Path) -> &Path {
    file.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file's text, normalized, so that a checkout on another system gives the same version.
pub fn read_text(path: &Path) -> Result<String, Diagnostics> {
    let build_diagnostic = |cause: String, help: &str| Diagnostic::for_path(path.display(), cause, help);
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| build_diagnostic(format!("cannot read this file: {error}"), "check the path"))?;
    if bytes.len() > limits::FILE_BYTES {
        let cause = format!("the file is larger than the limit of {}", format_size(limits::FILE_BYTES));
        return Err(build_diagnostic(cause, "move long scripts and data to `files`").into());
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        let diagnostic = build_diagnostic("the file's encoding is not UTF-8".into(), "save it as UTF-8");
        Diagnostic { line, column: 1, ..diagnostic }
    })?;
    Ok(yaml::normalize(text).into_owned())
}
