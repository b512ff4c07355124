//! The `import` command.

use crate::app::{App, CommandResult, to_exit_code};
use crate::ui::Stdout;
use std::path::PathBuf;

const IMPORT_EXAMPLE: &str = "Example:\n  spyhop import dolphinscheduler exports/ --out workflows/";

/// Convert another scheduler's definitions to workflow files
#[derive(clap::Subcommand)]
#[command(after_help = IMPORT_EXAMPLE)]
pub enum Import {
    /// Convert DolphinScheduler exports, and report what needs manual changes
    #[command(after_help = IMPORT_EXAMPLE)]
    Dolphinscheduler {
        /// Exported files, or directories of them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The output directory for the workflow files
        #[arg(long, short, value_name = "DIR")]
        out: PathBuf,
    },
}

impl Import {
    pub fn execute(self, app: &App) -> CommandResult {
        let Self::Dolphinscheduler { paths, out } = self;
        let report = spyhop_dolphinscheduler_import::import_dolphinscheduler(&paths, &out);
        app.print_value(&report, |report| Stdout.print(report));
        Ok(to_exit_code(!report.has_errors()))
    }
}
