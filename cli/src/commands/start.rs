//! The `start` command.

use super::flags::{RunFlags, Wait};
use crate::app::{App, CommandResult};
use crate::ui::{self, Stderr, Stdout, Stream, shorten_id};
use crate::{follow, report};
use spyhop_api_types::{ErrorKind, RunState};
use std::{path::Path, process::ExitCode};

/// Start a run of an applied workflow
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spyhop start nightly --wait
  spyhop start nightly --time '2026-12-24 02:30' --param region=us
  spyhop start nightly --last-slot
  spyhop start nightly --task extract --downstream
  spyhop start release --key build-1234")]
pub struct Start {
    /// The workflow
    name: String,
    #[command(flatten)]
    options: RunFlags,
    /// An idempotency key: repeated starts with it return the same run
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    wait: Wait,
}

impl Start {
    pub async fn execute(self, app: &App) -> CommandResult {
        let session = app.open_session().await?;
        let follower = self.wait.create_follower(&session)?;
        let (name, options) = (self.name, self.options.into_run_options()?);
        let request = spyhop_api_types::Start { name: name.clone(), key: self.key, options };
        let started = session.ops.start_workflow(request).await.map_err(|error| match error.kind {
            ErrorKind::NotFound | ErrorKind::Invalid if Path::new(&name).is_file() && name.contains(".y") => {
                let hint = format!("For a file, use `spyhop run {}`.", ui::shell_quote(&name));
                error.remedy(format!("`start` takes an applied workflow's name. {hint}"))
            }
            _ => error,
        })?;
        let run = &started.run;
        let (id, time) = (shorten_id(&run.id), report::format_logical_time(run));
        let verb = if started.created { "Started" } else { "That key has already started" };
        let format_line =
            |stream: Stream| format!("{verb} run {} of {}, for {time}", stream.bold(id), run.workflow);
        if let Some(follower) = follower {
            Stderr.print(format_line(Stderr));
            return follow::wait_for_run(app, follower, &run.id, RunState::Succeeded).await;
        }
        app.print_value(&started, |_| Stdout.print(format_line(Stdout)));
        if !run.state.is_terminal() {
            super::suggest_following(app, &session, run).await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
