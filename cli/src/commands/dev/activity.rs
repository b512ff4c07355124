//! Prints a line in `dev`'s output whenever a run changes state.

use super::print_event;
use crate::app::App;
use crate::report;
use crate::ui::Stdout;
use anyhow::Result;
use serde_json::json;
use spyhop_api_types::{ExplainRun, ListRuns, Operations, RunRef, RunState, RunSummary};
use spyhop_embedded::Host;
use std::collections::HashMap;
use std::time::{Duration, Instant};

pub struct RunMonitor<'a> {
    app: &'a App,
    ops: &'a dyn Operations,
    /// The runs of the previous poll, by id: the newest, the running ones, and those that had just left `Running`.
    previous_runs: HashMap<String, RunSummary>,
}

impl<'a> RunMonitor<'a> {
    pub async fn new(app: &'a App, ops: &'a dyn Operations) -> Result<Self> {
        let mut monitor = Self { app, ops, previous_runs: HashMap::new() };
        monitor.previous_runs = monitor.fetch_runs().await?;
        Ok(monitor)
    }

    pub async fn watch_runs(&mut self, host: &Host) {
        loop {
            host.wait_for_change().await;
            let started_at = Instant::now();
            if let Err(error) = self.report_changes().await {
                tracing::warn!("cannot list runs: {error:#}");
            }
            // Limits polling to about 5% of the elapsed time.
            let delay = started_at.elapsed() * 20;
            tokio::time::sleep(delay.clamp(Duration::from_millis(250), Duration::from_secs(2))).await;
        }
    }

    async fn fetch_runs(&self) -> Result<HashMap<String, RunSummary>> {
        let mut runs = HashMap::new();
        for state in [None, Some(RunState::Running)] {
            let page = self.ops.list_runs(ListRuns { state, ..ListRuns::default() }).await?;
            runs.extend(page.items.into_iter().map(|run| (run.id.clone(), run)));
        }
        for (id, run) in &self.previous_runs {
            if run.state == RunState::Running && !runs.contains_key(id) {
                runs.insert(id.clone(), self.ops.get_run_progress(RunRef { run: id.clone() }).await?.summary);
            }
        }
        Ok(runs)
    }

    pub async fn report_changes(&mut self) -> Result<()> {
        let runs = self.fetch_runs().await?;
        let has_changed = |run: &&RunSummary| {
            let previous = self.previous_runs.get(&run.id);
            previous.is_none_or(|old| (old.state, old.ended_at) != (run.state, run.ended_at))
        };
        let mut changed_runs: Vec<_> = runs.values().filter(has_changed).cloned().collect();
        changed_runs.sort_by_key(|run| run.ended_at.unwrap_or(run.created_at));
        self.previous_runs = runs;
        for run in changed_runs {
            let headline = report::format_headline(Stdout, &run);
            print_event(self.app, json!({ "event": "run", "run": run }), &headline);
            if run.state == RunState::Failed && !self.app.json {
                let why = self.ops.explain_run(ExplainRun { run: run.id, task: None }).await?;
                let causes = report::format_causes(self.app, Stdout, &why);
                Stdout.print(String::from_iter(causes.lines().map(|line| format!("    {line}\n"))));
            }
        }
        Ok(())
    }
}
