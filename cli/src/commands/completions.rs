//! The `completions` command.

use crate::app::{App, CommandResult};
use clap::CommandFactory;
use serde_json::json;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spyhop completions bash > ~/.local/share/bash-completion/completions/spyhop
  spyhop completions fish > ~/.config/fish/completions/spyhop.fish")]
pub struct Completions {
    /// The shell [default: the one in $SHELL]
    shell: Option<clap_complete::Shell>,
}

impl Completions {
    pub fn execute(self, app: &App) -> CommandResult {
        let shell = self.shell.or_else(clap_complete::Shell::from_env).unwrap_or(clap_complete::Shell::Bash);
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut crate::args::Cli::command(), "spyhop", &mut script);
        let script = String::from_utf8(script)?;
        app.print_message(&json!({ "script": script }), script)
    }
}
