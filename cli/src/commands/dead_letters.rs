//! The `dead-letters` command: lists or replays the messages in a stack's dead-letter queue.

use super::flags::Limit;
use crate::app::{App, CommandResult, to_exit_code};
use crate::ui::{self, Stderr, Stdout, Table};
use spyhop_aws_client::Aws;
use spyhop_deploy::dead_letters::{DeadLetter, DeadLetterQueue, Kind, ReplayReport};
use spyhop_primitives::Time;

/// List or replay the events and messages in a stack's dead-letter queue
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spyhop dead-letters list --stack prod
  spyhop dead-letters replay --stack prod")]
pub struct DeadLetters {
    #[command(subcommand)]
    subcommand: DeadLettersCommand,
}

#[derive(clap::Subcommand)]
enum DeadLettersCommand {
    /// List them, and leave them in the queue; --json includes each payload
    #[command(alias = "ls")]
    List(Limit),
    /// Start each event's run, and delete the messages whose work the stack has recovered
    Replay {
        /// Also delete the messages that cannot be replayed
        #[arg(long)]
        discard_failed: bool,
    },
}

impl DeadLetters {
    pub async fn execute(self, app: &App) -> CommandResult {
        let stack = app.require_stack("dead-letters")?;
        let queue = DeadLetterQueue::open(&Aws::load().await?, stack).await?;
        match self.subcommand {
            DeadLettersCommand::List(limit) => {
                let mut letters = queue.list_letters(limit.max_items().saturating_add(1)).await?;
                let has_more = letters.len() > limit.max_items();
                letters.truncate(limit.max_items());
                let status = app.print_list(&letters, "No dead letters.", print_table);
                if has_more {
                    limit.print_truncation_hint();
                }
                status
            }
            DeadLettersCommand::Replay { discard_failed } => {
                let report = queue.replay_letters(discard_failed).await?;
                let failure_verb = if discard_failed { "Deleted" } else { "Kept" };
                app.print_value(&report, |report| print_report(report, failure_verb));
                if !app.json && !discard_failed && !report.failed.is_empty() {
                    Stderr.print("Fix the cause and replay again, or pass --discard-failed to delete them.");
                }
                Ok(to_exit_code(discard_failed || report.failed.is_empty()))
            }
        }
    }
}

/// `failure_verb` says what was done with the messages that could not be replayed.
fn print_report(report: &ReplayReport, failure_verb: &str) {
    let events = ui::format_count(report.runs.len(), "event");
    let obsolete = ui::format_count(report.obsolete_count, "obsolete message");
    Stdout.print(format!("Replayed {events}, and deleted {obsolete}."));
    if !report.failed.is_empty() {
        let failed = ui::format_count(report.failed.len(), "message");
        Stdout.print(format!("{failure_verb} {failed} that could not be replayed:"));
        print_table(&report.failed);
    }
}

fn print_table(letters: &[DeadLetter]) {
    let format_time = |time: Time| time.format("%Y-%m-%dT%H:%M:%SZ").to_string();
    Table::new(letters)
        .fixed("TIME", |letter| letter.time.map(format_time).unwrap_or_default())
        .fixed("KIND", |letter| match letter.kind {
            Kind::Event => "event",
            Kind::WakeUp => "wake_up",
            Kind::Task => "task",
            Kind::Unknown => "unknown",
        })
        .fixed("WORKFLOW", |letter| ui::sanitize(letter.workflow.as_deref().unwrap_or("-")))
        .truncated("CAUSE", |letter| ui::sanitize_option(&letter.cause))
        .print();
}
