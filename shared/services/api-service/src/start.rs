//! Manual starts: the `start_workflow` and `start_file` operations.

use crate::{
    ApiService,
    request_fields::{check_size, resolve_idempotency_key},
    views,
};
use anyhow::{Result, bail, ensure};
use spyhop_api_types::{self as api, Error, RunOptions, StartFile, Started};
use spyhop_calendar::{Calendar, Schedule, Zone, parse_time};
use spyhop_control_store::{AuditEvent, compute_version_id};
use spyhop_primitives::{RunId, Time};
use spyhop_state_machine::{Origin, ResolvedVersion, Selection, SelectionMode, Start};
use spyhop_workflow_parser::check_links;
use std::sync::Arc;

/// The maximum JSON size of the `event` of a manual start. It equals EventBridge's maximum event size.
const MAX_EVENT_BYTES: usize = 1 << 20;

impl ApiService {
    pub(crate) async fn start_workflow(&self, request: api::Start) -> Result<Started> {
        let record = self.require_workflow(&request.name).await?;
        let key = resolve_idempotency_key(request.key, &*self.store.clock)?;
        let id = RunId::derive(&["key", &record.name, &key]);
        let schedule = record.schedule.as_ref();
        let start = self.build_manual_start(id, request.options, record.timezone, schedule)?;
        let warnings = api::list_expression_warnings(&start.params);
        let audit_event = self.build_start_audit_event("start", &record.name, &start);
        let started = self.store.start_run(&record.name, start, &audit_event).await?;
        let run = views::to_run_summary(&started.run.summary, record.timezone);
        Ok(Started { run, created: started.is_created, warnings })
    }

    pub(crate) async fn start_file(&self, request: StartFile) -> Result<Started> {
        let sources = [request.source].into_iter().chain(request.siblings).collect();
        let files = self.compile_sources(sources).await?;
        check_links(files.iter().map(|file| &file.version.workflow)).map_err(Error::invalid)?;
        let version = Arc::new(files[0].version.clone());
        let (name, zone) = (version.workflow.name.clone(), version.workflow.timezone);
        let id = RunId::derive(&["file", &name, &resolve_idempotency_key(request.key, &*self.store.clock)?]);
        let mut start =
            self.build_manual_start(id, request.options, zone, version.workflow.schedule.as_ref())?;
        let root = ResolvedVersion { id: compute_version_id(&version), version_number: None, version };
        // Validates the start before any version is stored, so that a rejected request stores nothing.
        start.clone().create(&root, String::new(), self.store.now())?;
        for file in files {
            let stored = self.store.put_version(file.version, file.bundle).await?;
            if stored.id != root.id {
                start.lineage.pinned_versions.insert(stored.version.workflow.name.clone(), stored.id);
            }
        }
        let warnings = api::list_expression_warnings(&start.params);
        let audit_event = self.build_start_audit_event("run", &name, &start);
        let started = self.store.start_file_run(&root, start, &audit_event).await?;
        let run = views::to_run_summary(&started.run.summary, zone);
        Ok(Started { run, created: started.is_created, warnings })
    }

    fn build_manual_start(
        &self,
        id: RunId,
        options: RunOptions,
        zone: Zone,
        schedule: Option<&Schedule>,
    ) -> Result<Start> {
        let mode = match (options.downstream, options.upstream) {
            (false, false) => SelectionMode::Only,
            _ if options.tasks.is_empty() => {
                bail!(Error::invalid("`downstream` and `upstream` need a task to start from"))
            }
            (true, false) => SelectionMode::Downstream,
            (false, true) => SelectionMode::Upstream,
            (true, true) => bail!(Error::invalid("a start takes `downstream` or `upstream`, not both")),
        };
        if let Some(event) = &options.event {
            check_size("the event", event.to_string().len(), MAX_EVENT_BYTES)?;
            ensure!(event.is_object(), Error::invalid("the event is not a JSON object"));
        }
        let time = match (options.time, options.last_slot) {
            (None, false) => self.store.now(),
            (Some(text), false) => parse_time(&text, zone)?,
            (None, true) => find_last_slot(schedule, zone, self.store.now())?,
            (Some(_), true) => bail!(Error::invalid("a start takes `time` or `last_slot`, not both")),
        };
        let selection = (!options.tasks.is_empty()).then_some(Selection { tasks: options.tasks, mode });
        let start = Start::new(id, Origin::Manual { by: self.principal.name.clone() }, time);
        let RunOptions { params, event, dry_run, .. } = options;
        Ok(Start { params, event, selection, is_dry: dry_run, ..start })
    }

    fn build_start_audit_event(&self, action: &str, workflow: &str, start: &Start) -> AuditEvent {
        let mut detail = format!("{workflow} at {}", start.time.format("%Y-%m-%dT%H:%M:%SZ"));
        if let Some(selection) = &start.selection {
            detail += &format!(", tasks {}", selection.tasks.join(", "));
        }
        if start.is_dry {
            detail += ", dry";
        }
        self.build_audit_event(action, detail)
    }
}

fn find_last_slot(schedule: Option<&Schedule>, zone: Zone, now: Time) -> Result<Time> {
    let build_error = |cause| Error::conflict(cause).remedy("give the logical time with `--time`");
    let schedule = schedule
        .ok_or_else(|| build_error("`--last-slot` needs a `schedule`, and this workflow has none"))?;
    let slot = Calendar::new(schedule, zone)?.find_previous_slot(now + chrono::TimeDelta::milliseconds(1));
    Ok(slot.ok_or_else(|| build_error("the workflow's schedule has had no slot yet"))?)
}
