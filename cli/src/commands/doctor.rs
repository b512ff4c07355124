//! The `doctor` command: health checks and a smoke test.

use crate::app::{App, CommandResult, Session, to_exit_code};
use crate::ui::Stdout;
use anyhow::{Context, Result};
use serde_json::json;
use spyhop_api_types::{EmptyRequest, Error};
use spyhop_aws_client::Aws;
use spyhop_deploy::{Check, Status};
use spyhop_embedded::{Home, HostOptions, HostScope};
use std::time::Duration;

/// The free space below which the disk check fails, because a transaction may not fit.
const FULL_DISK_MIB: u64 = 4;
/// The free space below which the disk check warns, because a task's log may not fit.
const LOW_DISK_MIB: u64 = 100;

/// Check a stack or the embedded home, and run one small workflow through it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  spyhop doctor\n  spyhop doctor --stack prod --read-only")]
pub struct Doctor {
    /// Only read: run no workflow
    #[arg(long)]
    read_only: bool,
}

impl Doctor {
    pub async fn execute(self, app: &App) -> CommandResult {
        let mut checks = Vec::new();
        let mut add_check = |check: Check| {
            if !app.json {
                print_check(app, &check);
            }
            checks.push(check);
        };
        if let Err(error) = self.run_checks(app, &mut add_check).await {
            let Error { cause, remedy, .. } =
                error.downcast().unwrap_or_else(|error| Error::conflict(format!("{error:#}")));
            add_check(Check { name: "state".into(), status: Status::Failed, detail: cause, remedy });
        }
        let is_healthy = checks.iter().all(|check| check.status != Status::Failed);
        app.print_value(&json!({ "healthy": is_healthy, "checks": checks }), |_| ());
        Ok(to_exit_code(is_healthy))
    }

    async fn run_checks(&self, app: &App, add_check: &mut impl FnMut(Check)) -> Result<()> {
        let mut aws_and_stack = None;
        if let Some(stack) = &app.stack {
            let aws = Aws::load().await?;
            let checks = spyhop_deploy::diagnose_stack(&aws, stack).await;
            let has_stack_check_failed = checks.first().is_some_and(|check| check.status == Status::Failed);
            checks.into_iter().for_each(&mut *add_check);
            if has_stack_check_failed {
                return Ok(());
            }
            aws_and_stack = Some((aws, stack));
        }
        let session = app.open_session().await?;
        if let Some(home) = &session.home {
            add_check(check_disk(home)?);
            let detail = format!("`spyhop dev` is {}running", if home.is_hosted() { "" } else { "not " });
            add_check(Check { name: "host".into(), status: Status::Ok, detail, remedy: None });
        }
        let findings = session.ops.check_health(EmptyRequest {}).await?.items;
        findings.into_iter().for_each(|finding| add_check(finding.into()));
        if self.read_only {
            return Ok(());
        }
        if let Some((aws, stack)) = aws_and_stack {
            add_check(spyhop_deploy::check_smoke_run(&*session.ops).await);
            add_check(spyhop_deploy::check_smoke_schedule(&aws, stack, &*session.ops).await);
            return Ok(());
        }
        // Hosting the real home would also fire its schedules, so the smoke test uses a temporary home.
        let smoke_session = Session::open_temporary().await?;
        let home = smoke_session.home.as_ref().context("the smoke test needs an embedded home")?;
        let host = home.start_host(HostOptions { scope: HostScope::All, concurrency: 1 })?;
        add_check(spyhop_deploy::check_smoke_run(&*smoke_session.ops).await);
        host.shutdown(Duration::ZERO).await;
        Ok(())
    }
}

fn check_disk(home: &Home) -> Result<Check> {
    let free_mib = home.get_free_bytes()? >> 20;
    let space_remedy = Some("Free some space. Runs then continue automatically.".into());
    let sync_detail = "`fdatasync` has failed in a running spyhop, which acknowledges no more writes";
    let sync_remedy = Some("Check the disk, then restart that process.".into());
    let (status, detail, remedy) = match free_mib {
        _ if home.has_sync_failure() => (Status::Failed, sync_detail.into(), sync_remedy),
        ..FULL_DISK_MIB => (Status::Failed, format!("it is full, with {free_mib} MiB free"), space_remedy),
        FULL_DISK_MIB..LOW_DISK_MIB => {
            (Status::Warning, format!("only {free_mib} MiB are free"), space_remedy)
        }
        _ => (Status::Ok, format!("{free_mib} MiB are free"), None),
    };
    Ok(Check { name: "disk".into(), status, detail, remedy })
}

fn print_check(app: &App, check: &Check) {
    let text = format!("{}: {}", Stdout.bold(&check.name), check.detail);
    Stdout.print_with_symbol(&check.status.to_string(), text);
    check.remedy.iter().for_each(|remedy| Stdout.print(format!("  {}", app.add_stack_flag(remedy))));
}
