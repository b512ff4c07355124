//! Prints the final report of a followed run: its tasks, then its logs and outputs or why it did not succeed.

use super::{OutputLength, TaskCounts, fetch_log_tail, list_next_steps};
use super::{format_causes, format_headline, format_log_excerpt};
use crate::app::App;
use crate::ui::{Stderr, Stdout, shorten_id};
use anyhow::Result;
use spyhop_api_types::{ExplainRun, Operations, Run, RunRef, RunState, TaskState};
use std::collections::HashSet;

const MAX_TASK_ROWS: usize = 40;
/// Above this many tasks, attempts are read only for `--json`, because few of them would be printed.
const MAX_DETAILED_TASKS: usize = 500;
/// The maximum number of tasks or copies whose last `LOG_TAIL_LINES` log lines are printed.
const MAX_LOG_TAILS: usize = 5;
const LOG_TAIL_LINES: u32 = 20;

/// Prints the final report. `run` is the last response of `get_run_progress`.
pub async fn print_final_report(app: &App, ops: &dyn Operations, mut run: Run) -> Result<()> {
    let id = run.summary.id.clone();
    if app.json || TaskCounts::from_run(&run).total <= MAX_DETAILED_TASKS {
        run = super::fetch_run(app, ops, &id).await?;
    }
    app.print_value(&run, |run| super::print_tasks(run, MAX_TASK_ROWS));
    let stream = if app.json { Stderr } else { Stdout };
    let headline = format_headline(stream, &run.summary);
    if run.summary.state == RunState::Succeeded {
        if !app.json {
            print_final_logs(app, ops, &run).await?;
            super::print_outputs(&run.outputs, OutputLength::Truncated);
        }
        stream.print(format!("\n{headline}"));
    } else {
        let why = ops.explain_run(ExplainRun { run: id, task: None }).await?;
        stream.print(format!("\n{}\n{headline}", format_causes(app, stream, &why)));
        app.suggest_commands(&list_next_steps(&why));
    }
    Ok(())
}

/// Prints the log tails of the successful worker tasks that have no other such task downstream.
async fn print_final_logs(app: &App, ops: &dyn Operations, run: &Run) -> Result<()> {
    let id = &run.summary.id;
    let workflow = ops.get_run_definition(RunRef { run: id.clone() }).await?.workflow;
    let (mut upstream_indices, mut final_tasks) = (HashSet::<usize>::new(), Vec::new());
    for (index, task) in workflow.tasks.iter().enumerate().rev() {
        let status = run.tasks.get(&task.name).filter(|_| task.worker_group().is_some());
        let status = status.filter(|status| status.state == TaskState::Succeeded);
        let is_upstream = upstream_indices.contains(&index);
        if status.is_some() || is_upstream {
            upstream_indices.extend(&task.needs);
        }
        final_tasks.extend(status.filter(|_| !is_upstream).map(|status| (&task.name, status)));
    }
    let instances = final_tasks.into_iter().rev().flat_map(|(name, status)| match &status.copies {
        Some(copies) => (0..copies.total).take(MAX_LOG_TAILS + 1).map(|i| format!("{name}[{i}]")).collect(),
        None => vec![name.clone()],
    });
    let instances: Vec<_> = instances.take(MAX_LOG_TAILS + 1).collect();
    let reads =
        instances.iter().take(MAX_LOG_TAILS).map(|task| fetch_log_tail(ops, id, task, LOG_TAIL_LINES));
    let mut parts = futures::future::try_join_all(reads).await?;
    parts.retain(|part| !part.text.trim().is_empty());
    for part in &parts {
        let suffix = if part.skipped { format!(" (the last {LOG_TAIL_LINES} lines)") } else { String::new() };
        let excerpt = format_log_excerpt(Stdout, part.text.lines());
        Stdout.print(format!("\n{} printed{suffix}:\n{excerpt}", Stdout.bold(&part.task)));
    }
    if instances.len() > MAX_LOG_TAILS && !parts.is_empty() {
        let command = app.quote_command(&format!("logs {}", shorten_id(id)));
        Stdout.print(Stdout.dim(command + " has the other tasks."));
    }
    Ok(())
}
