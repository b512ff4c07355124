//! Error reporting: the cause and remedy on standard error, one JSON object with `--json`, and the exit status.

use crate::app::App;
use crate::ui::{self, Stderr};
use serde_json::json;
use spyhop_api_types::{Error, ErrorKind};
use spyhop_workflow_parser::Diagnostics;
use std::process::ExitCode;

pub fn report_error(error: &anyhow::Error, app: &App) -> ExitCode {
    let api_error = print_error(error, app);
    if app.json {
        let mut body = json!(api_error);
        if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
            body["diagnostics"] = json!(diagnostics);
        }
        ui::print_json(&json!({ "error": body }));
    }
    api_error.kind.exit_status().into()
}

/// Prints `error` to standard error, and returns it converted to the API's [`Error`].
pub fn print_error(error: &anyhow::Error, app: &App) -> Error {
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        // A path or a quoted value may contain style sequences, which are indistinguishable from the renderer's.
        let unstyled = diagnostics.render(false);
        let escaped = Stderr.escape_text(&unstyled);
        let is_safe = escaped == unstyled;
        Stderr.print(if is_safe { diagnostics.render(console::colors_enabled_stderr()) } else { escaped });
        return Error::invalid(diagnostics);
    }
    let mut api_error = to_api_error(error);
    api_error.remedy = api_error.remedy.map(|remedy| app.add_stack_flag(&remedy));
    let label = Stderr.bold(Stderr.colorize("failed", "error:"));
    Stderr.print(format!("{label} {}", Stderr.escape_text(&api_error.cause)));
    if let Some(remedy) = &api_error.remedy {
        Stderr.print(format!("{} {}", Stderr.bold(" help:"), Stderr.escape_text(remedy)));
    }
    api_error
}

fn to_api_error(error: &anyhow::Error) -> Error {
    let kind = match error.downcast_ref::<Error>() {
        Some(api_error) => return api_error.clone(),
        None if error.is::<spyhop_deploy::InvalidInputError>() => ErrorKind::Invalid,
        None if error.is::<spyhop_aws_backend::NoSuchStack>() => ErrorKind::NotFound,
        None => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("{error:#}"))
}

/// Reports a usage error, or prints the `--help` or `--version` text, which clap also returns as errors.
pub fn report_usage(error: &clap::Error) -> ExitCode {
    // clap echoes arguments between its own styles, so a message that may contain controls is printed unstyled.
    let arguments =
        Vec::from_iter(std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()));
    let has_controls = arguments.iter().any(|argument| Stderr.escape_text(argument) != *argument);
    if has_controls && error.use_stderr() {
        Stderr.print(Stderr.escape_text(&error.to_string()));
    } else {
        let _ = error.print();
    }
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    if arguments.iter().take_while(|argument| *argument != "--").any(|argument| argument == "--json") {
        let text = error.to_string();
        let text = text.trim().trim_start_matches("error: ");
        let (cause, remedy) = text.split_once("\n\n").unwrap_or((text, "Try --help."));
        ui::print_json(&json!({ "error": Error::invalid(cause).remedy(remedy.trim()) }));
    }
    ErrorKind::Invalid.exit_status().into()
}
