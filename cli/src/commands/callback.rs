//! The `callback` command.

use super::flags::parse_pair;
use crate::app::{App, CommandResult};
use crate::ui::{self, Stdout, shorten_id};
use anyhow::{Context, Result};
use spyhop_api_types::{self as api, RunRef};
use spyhop_embedded::HostScope;
use spyhop_primitives::RunId;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

/// The most bytes that are read from standard input for a token. A valid token is far shorter.
const MAX_INPUT_BYTES: u64 = 4096;

/// End a task that waits for a callback
///
/// A task with `callback: true` gets its token in $SPYHOP_CALLBACK. The token ends that attempt, once, and may be used
/// before the task's script has exited.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spyhop callback \"$TOKEN\" --output signer=alice
  spyhop callback - --fail 'the contract was declined' < token.txt")]
pub struct Callback {
    /// The token, or - to read it from standard input
    token: String,
    /// Set an output of the task; repeat it for more
    #[arg(long = "output", short = 'o', value_name = "NAME=VALUE", value_parser = parse_pair)]
    outputs: Vec<(String, String)>,
    /// Fail the attempt with this reason
    #[arg(long, value_name = "REASON")]
    fail: Option<String>,
}

impl Callback {
    pub async fn execute(self, app: &App) -> CommandResult {
        let token = if self.token == "-" { read_token()? } else { self.token };
        let request = api::Callback { token, outputs: self.outputs.into_iter().collect(), fail: self.fail };
        let session = app.open_session().await?;
        let response = session.ops.complete_callback(request).await?;
        let summary = response.summary.replace(&response.run, shorten_id(&response.run));
        app.print_value(&response, |_| Stdout.print(ui::sanitize(&summary)));
        if !session.is_scope_hosted(&HostScope::Run(RunId(response.run.clone()))).await? {
            let run = session.ops.get_run_progress(RunRef { run: response.run }).await?.summary;
            if !run.state.is_terminal() {
                super::suggest_following(app, &session, &run).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn read_token() -> Result<String> {
    if io::stdin().is_terminal() {
        return ui::prompt::read_hidden_line("Token (not shown): ");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
