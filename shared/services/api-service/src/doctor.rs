//! The `check_health` operation, which `spyhop doctor` calls: health checks on the stored state.

use crate::{ApiService, try_join_buffered};
use anyhow::Result;
use chrono::TimeDelta;
use futures::TryFutureExt;
use spyhop_api_types::{EmptyRequest, Finding, Health, Page};
use spyhop_control_store::{StoreError, keys};
use spyhop_formatting::format_count;
use spyhop_state_machine::{Semaphore, workflow_record::WorkflowRecord};
use spyhop_table::{Handler, Range};

/// How far in the past a deadline must be to be reported as overdue. Several sweeps have missed it by then.
const OVERDUE_THRESHOLD: TimeDelta = TimeDelta::minutes(5);
const MAX_SCANNED_DEADLINES: usize = 100;
const MAX_LISTED_PROBLEMS: usize = 5;
const TIME_FORMAT: &str = "%Y-%m-%d %H:%M UTC";

impl ApiService {
    pub(crate) async fn check_health(&self, _: EmptyRequest) -> Result<Page<Finding>> {
        let (records, failures, pools, groups) = futures::try_join!(
            self.store.list_workflows().err_into(),
            self.store.list_current_failures().err_into(),
            self.list_pools(EmptyRequest {}),
            self.list_worker_groups(EmptyRequest {})
        )?;
        let mut findings = vec![self.check_decoding(&records).await?];
        for handler in [Handler::Scheduler, Handler::Trigger] {
            findings.push(self.check_deadlines(handler).await?);
        }
        let failures = failures.iter().map(|failure| {
            let count = format_count(failure.failure_count, "time");
            format!("{} failed {count}: {}", failure.name, failure.cause)
        });
        let remedy =
            "Fix the cause. An item with a deadline is retried, and leaves this list once it succeeds.";
        findings.push(build_finding("set aside", "nothing is set aside", failures, Health::Failed, remedy));
        let unregistered = records.iter().filter_map(|record| {
            Some(format!("{}: {}", record.name, record.registration_status.error.as_ref()?))
        });
        let remedy = "Fix the cause; it is tried again each minute. Meanwhile the sweep fires slots late, and events may be missed.";
        let ok_detail = "no schedule or event rule has failed to register";
        findings.push(build_finding("registrations", ok_detail, unregistered, Health::Failed, remedy));
        let future_cursors = records.iter().filter_map(|record| {
            let cursor = record.get_future_cursor(self.store.now())?.format(TIME_FORMAT);
            let name = &record.name;
            Some(format!("the schedule of `{name}` has advanced to {cursor}, and fires no slot before that"))
        });
        let remedy = "Check this clock. If it is right, an earlier one was ahead: reset each with `spyhop schedule online NAME`.";
        let ok_detail = "no schedule is ahead of the clock";
        findings.push(build_finding("clock", ok_detail, future_cursors, Health::Failed, remedy));
        let zero_slot_pools = pools.items.iter().filter(|pool| pool.slots == 0 && !pool.waiters.is_empty());
        let problems =
            zero_slot_pools.map(|pool| format!("runs wait for `{}`, which has no slots", pool.name));
        let remedy = "Give it slots with `spyhop pool set NAME SLOTS`.";
        let ok_detail = "no run waits for a closed pool";
        findings.push(build_finding("pools", ok_detail, problems, Health::Warning, remedy));
        let is_available = |state: &str| matches!(state, "ready" | "busy");
        let unavailable = groups.items.iter().filter(|group| {
            group.runtime == "machines" && !group.workers.iter().any(|worker| is_available(&worker.state))
        });
        let problems = unavailable.map(|group| format!("no worker of `{}` is taking work", group.name));
        let remedy = "Run `spyhop worker --group NAME` on one of its machines.";
        let ok_detail = "every group can take work";
        findings.push(build_finding("workers", ok_detail, problems, Health::Warning, remedy));
        let detail = format!("IANA database {}, compiled in", spyhop_calendar::get_tzdb_version());
        findings.push(build_ok_finding("time zones", detail));
        Ok(Page::from_iter(findings))
    }

    /// Checks that workflows, their current versions and pools can be decoded. They have no deadline, so the sweep
    /// would not find a corrupt one.
    async fn check_decoding(&self, records: &[WorkflowRecord]) -> Result<Finding> {
        let check_version = async |record: &WorkflowRecord| {
            let name = &record.name;
            match self.store.get_version(&record.current_version).await {
                Err(StoreError::Undecodable(error)) => {
                    Ok(Some(format!("the current version of `{name}`: {error}")))
                }
                result => result.map(|_| None),
            }
        };
        let [all_workflows, all_pools] = [keys::WORKFLOWS, keys::POOLS].map(Range::in_partition);
        let (workflows, pools, versions) = futures::try_join!(
            self.store.list_decode_errors::<WorkflowRecord>(&all_workflows),
            self.store.list_decode_errors::<Semaphore>(&all_pools),
            try_join_buffered(records.iter().map(check_version))
        )?;
        let problems =
            workflows.iter().chain(&pools).map(ToString::to_string).chain(versions.into_iter().flatten());
        let ok_detail = format!("readable, with {}", format_count(records.len(), "workflow"));
        let remedy = "`spyhop apply` recreates a corrupt workflow, and `spyhop pool set` a pool. A newer format needs a newer spyhop.";
        Ok(build_finding("table", &ok_detail, problems, Health::Failed, remedy))
    }

    async fn check_deadlines(&self, handler: Handler) -> Result<Finding> {
        let name = handler.as_str();
        let due_before = self.store.now() - OVERDUE_THRESHOLD;
        let overdue = self.store.table.list_deadlines(handler, due_before, MAX_SCANNED_DEADLINES).await?;
        let problems =
            overdue.iter().map(|(key, at)| format!("`{key}` has been due since {}", at.format(TIME_FORMAT)));
        let health = if self.groups.is_some() { Health::Failed } else { Health::Warning };
        let remedy = if self.groups.is_some() {
            format!(
                "The sweep is not reaching the {name} function. Read its log, and run `spyhop deploy` to restore its schedule."
            )
        } else {
            let count_prefix = if overdue.len() == MAX_SCANNED_DEADLINES { "at least " } else { "" };
            let backlog = format_count(overdue.len(), "item");
            format!(
                "The backlog is {count_prefix}{backlog}. If `spyhop dev` is running, it is behind or was suspended: see its output. Otherwise start it."
            )
        };
        Ok(build_finding(&format!("{name} deadlines"), "none is overdue", problems, health, &remedy))
    }
}

fn build_ok_finding(name: &str, detail: String) -> Finding {
    Finding { name: name.into(), health: Health::Ok, detail, remedy: None }
}

/// Returns an `Ok` finding with `ok_detail` if `problems` is empty. Otherwise lists the first `MAX_LISTED_PROBLEMS`,
/// with `health` and `remedy`.
fn build_finding(
    name: &str,
    ok_detail: &str,
    mut problems: impl Iterator<Item = String>,
    health: Health,
    remedy: &str,
) -> Finding {
    let listed: Vec<String> = problems.by_ref().take(MAX_LISTED_PROBLEMS).collect();
    if listed.is_empty() {
        return build_ok_finding(name, ok_detail.into());
    }
    let more = if problems.next().is_some() { "; and more" } else { "" };
    Finding { name: name.into(), health, detail: listed.join("; ") + more, remedy: Some(remedy.into()) }
}
