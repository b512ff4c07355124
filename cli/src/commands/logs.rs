//! The `logs` command: prints or follows task logs.

use crate::app::{App, CommandResult};
use crate::follow::retry_unavailable;
use crate::report;
use crate::ui::{self, Stderr, Stdout, shorten_id};
use anyhow::Result;
use futures::future::try_join_all;
use indexmap::IndexMap;
use serde::Serialize;
use spyhop_api_types::{ExternalJob, WaitKind};
use spyhop_api_types::{GetLogs, GetTask, LogPart, Operations, RunRef, TaskDetail, TaskState, TaskStatus};
use std::time::{Duration, Instant};
use std::{collections::HashMap, process::ExitCode};

/// The number of logs fetched concurrently. A new AWS account has a Lambda concurrency limit of 10.
const FETCH_CONCURRENCY: usize = 4;

/// Print or follow task logs
///
/// With several tasks, each line starts with its task's name. With --json it prints an array of
/// {task, attempt, text}; with -f too, one such object per line as text arrives.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spyhop logs nightly@latest -f
  spyhop logs k3f9 extract --attempt 1
  spyhop logs k3f9 'load[3]' --tail 20")]
pub struct Logs {
    /// A run's id, its first four or more characters, or NAME@latest
    run: String,
    /// A task, or a copy such as load[3] [default: all]
    task: Option<String>,
    /// Which attempt, from 1 [default: the newest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Keep printing, through retries, until the task or the run ends
    #[arg(long, short)]
    follow: bool,
    /// Start at the last N lines of each log
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<u32>,
}

/// The status of each task or `for_each` copy, by name.
type StatusByInstance = IndexMap<String, TaskStatus>;

/// How far one task's log has been read. `attempt: None` selects the newest; `cursor: None` is its start.
#[derive(Default)]
struct LogPosition {
    attempt: Option<u32>,
    cursor: Option<String>,
    /// Whether the attempt has ended and its whole log has been read.
    is_complete: bool,
}

/// The wait that was last reported for each task: its attempt count, a sensor's poll count, and its job.
type ReportedWaits = HashMap<String, (u32, u32, Option<ExternalJob>)>;

impl Logs {
    pub async fn execute(mut self, app: &App) -> CommandResult {
        let session = app.open_session().await?;
        let ops = &*session.ops;
        let mut positions: HashMap<String, LogPosition> = HashMap::new();
        let mut printer = LogPrinter { json: app.json, is_streaming: self.follow, ..LogPrinter::default() };
        let (min_interval_ms, max_interval_ms) = if app.stack.is_some() { (1000, 4000) } else { (100, 500) };
        let mut reported_waits = ReportedWaits::new();
        let mut interval_ms = min_interval_ms;
        let instances = loop {
            // States are read before logs, so that nothing printed before the end is missed.
            let poll_started_at = Instant::now();
            let (instances, has_ended) = self.fetch_instances(ops).await?;
            let poll_duration = poll_started_at.elapsed();
            printer.label_width = (instances.len() > 1).then(|| ui::get_max_width(instances.keys()));
            let previous_bytes = printer.byte_count;
            // With a single task, `--attempt` is requested even if it does not exist, so that the error lists the
            // existing attempts.
            let fetches_missing_attempt =
                self.attempt.is_some() && instances.len() == 1 && (has_ended || !self.follow);
            let has_log = |(_, status): &(&String, &TaskStatus)| {
                let has_started =
                    status.attempts > 0 || matches!(status.state, TaskState::Queued | TaskState::Running);
                status.child.is_none()
                    && (fetches_missing_attempt
                        || has_started && status.attempts >= self.attempt.unwrap_or(0))
            };
            for batch in instances.iter().filter(has_log).collect::<Vec<_>>().chunks(FETCH_CONCURRENCY) {
                if ui::is_stdout_closed() {
                    return Ok(ExitCode::SUCCESS);
                }
                let prefetched_parts = batch.iter().map(|(name, _)| async {
                    if positions.contains_key(*name) {
                        return Ok(None);
                    }
                    self.fetch_part(ops, name, &self.create_initial_position(), self.tail).await.map(Some)
                });
                let prefetched_parts = try_join_all(prefetched_parts).await?;
                for ((name, status), prefetched_part) in batch.iter().zip(prefetched_parts) {
                    let position =
                        positions.entry(name.to_string()).or_insert_with(|| self.create_initial_position());
                    self.print_remaining(ops, name, status, position, prefetched_part, &mut printer).await?;
                }
            }
            let is_attempt_complete = self.attempt.is_some()
                && instances.len() == 1
                && positions.values().any(|position| position.is_complete);
            if has_ended || is_attempt_complete || !self.follow {
                break instances;
            }
            print_changed_waits(&instances, &mut reported_waits);
            let has_new_text = printer.byte_count > previous_bytes;
            interval_ms =
                if has_new_text { min_interval_ms } else { (interval_ms * 3 / 2).min(max_interval_ms) };
            tokio::time::sleep(Duration::from_millis(interval_ms).max(poll_duration * 5)).await;
        };
        printer.finish();
        self.print_hints(app, &instances, printer.byte_count);
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the selected task instances (a `for_each` task's copies replace it), and whether they have all ended.
    /// Also resolves `self.run` to an id, because NAME@latest may later refer to another run.
    async fn fetch_instances(&mut self, ops: &dyn Operations) -> Result<(StatusByInstance, bool)> {
        let build_request =
            |run: String, task: String| GetTask { run, task, preview: true, ..GetTask::default() };
        if let Some(task) = &self.task {
            let detail = fetch_full_task(ops, build_request(self.run.clone(), task.clone())).await?;
            self.run = detail.run;
            let has_ended = detail.status.state.is_terminal();
            let instances =
                if detail.copies.is_empty() { [(detail.task, detail.status)].into() } else { detail.copies };
            return Ok((instances, has_ended));
        }
        let run = retry_unavailable(|| ops.get_run_progress(RunRef { run: self.run.clone() })).await?;
        self.run = run.summary.id;
        let mut instances = IndexMap::new();
        for (name, status) in run.tasks {
            if status.copies.is_some() {
                instances.extend(fetch_full_task(ops, build_request(self.run.clone(), name)).await?.copies);
            } else {
                instances.insert(name, status);
            }
        }
        Ok((instances, run.summary.state.is_terminal()))
    }

    fn create_initial_position(&self) -> LogPosition {
        LogPosition { attempt: self.attempt, ..LogPosition::default() }
    }

    async fn fetch_part(
        &self,
        ops: &dyn Operations,
        task: &str,
        position: &LogPosition,
        tail: Option<u32>,
    ) -> Result<LogPart> {
        let request = GetLogs {
            run: self.run.clone(),
            task: task.into(),
            attempt: position.attempt,
            cursor: position.cursor.clone(),
            tail: tail.filter(|_| position.cursor.is_none()),
        };
        Ok(retry_unavailable(|| ops.get_logs(request.clone())).await?)
    }

    /// Prints the stored log after `position`, and advances it. `prefetched_part` is the part at `position`, if already
    /// fetched.
    async fn print_remaining(
        &self,
        ops: &dyn Operations,
        task: &str,
        status: &TaskStatus,
        position: &mut LogPosition,
        mut prefetched_part: Option<LogPart>,
        printer: &mut LogPrinter,
    ) -> Result<()> {
        let mut tail = self.tail;
        while !ui::is_stdout_closed() {
            if position.is_complete {
                let next = position.attempt.filter(|_| self.attempt.is_none()).map(|attempt| attempt + 1);
                let Some(next) = next.filter(|next| *next <= status.attempts) else { break };
                ui::print_hint(format!("--- {task}, attempt {next} ---"));
                (*position, tail) = (LogPosition { attempt: Some(next), ..LogPosition::default() }, None);
            }
            let part = match prefetched_part.take() {
                Some(part) => part,
                None => self.fetch_part(ops, task, position, tail).await?,
            };
            // Attempts are numbered from 1, so 0 means that the task has none.
            if part.attempt == 0 {
                break;
            }
            let cursor = Some(part.next.clone());
            *position = LogPosition { attempt: Some(part.attempt), cursor, is_complete: part.done };
            let awaits_more_text = !part.more && !part.done;
            printer.print_part(part);
            if awaits_more_text {
                break;
            }
        }
        Ok(())
    }

    fn print_hints(&self, app: &App, instances: &StatusByInstance, printed_bytes: usize) {
        let children = instances.values().filter_map(|status| status.child.as_ref()).take(5);
        let commands = children.map(|id| format!("logs {}", shorten_id(id)));
        let steps = Vec::from_iter(commands.map(|command| (command, "the logs of a child run")));
        let is_empty = printed_bytes == 0 && steps.is_empty();
        match instances.first().filter(|_| instances.len() == 1) {
            _ if is_empty && self.task.is_none() => {
                Stderr.print(format!("No task of run {} has printed anything.", shorten_id(&self.run)))
            }
            Some((name, status)) if is_empty => {
                Stderr.print(format!("{name} has printed nothing. Its state is {}.", status.state))
            }
            Some((name, status)) if status.attempts > 1 && self.attempt.is_none() && !self.follow => {
                let shown = format!("This is attempt {} of {name}.", status.attempts);
                ui::print_hint(format!("{shown} --attempt N shows an earlier one."));
            }
            _ => {}
        }
        app.suggest_commands(&steps);
    }
}

/// Prints a hint for each deferred task whose wait differs from the one in `reported_waits`, and updates that.
fn print_changed_waits(instances: &StatusByInstance, reported_waits: &mut ReportedWaits) {
    for (name, status) in instances {
        let Some((wait, text)) = status.wait.as_ref().zip(report::format_deferral(status)) else { continue };
        let poll_count = if wait.kind == WaitKind::Sensor { wait.polls } else { 0 };
        let progress = (status.attempts, poll_count, status.job.clone());
        if reported_waits.insert(name.clone(), progress.clone()) != Some(progress) {
            ui::print_hint(format!("--- {name}: {text} ---"));
        }
    }
}

/// Fetches a task with all pages of its copies.
pub async fn fetch_full_task(ops: &dyn Operations, request: GetTask) -> Result<TaskDetail> {
    let request = GetTask { limit: Some(spyhop_api_types::MAX_PAGE_SIZE), ..request };
    let mut detail = retry_unavailable(|| ops.get_task(request.clone())).await?;
    while let Some(cursor) = detail.next.take() {
        let request = GetTask { run: detail.run.clone(), cursor: Some(cursor), ..request.clone() };
        let page = ops.get_task(request).await?;
        detail.copies.extend(page.copies);
        detail.next = page.next;
    }
    Ok(detail)
}

#[derive(Serialize)]
struct LogEntry {
    task: String,
    attempt: u32,
    text: String,
}

#[derive(Default)]
struct LogPrinter {
    json: bool,
    /// True with `--follow`: each JSON entry is printed at once, and not collected in `entries`.
    is_streaming: bool,
    /// The width of the task name that prefixes each line. `None` for a single task, which has no prefix.
    label_width: Option<usize>,
    /// The task whose last printed line has no newline yet.
    unterminated_task: Option<String>,
    entries: Vec<LogEntry>,
    /// The total size of the log text that `print_part` has received.
    byte_count: usize,
}

impl LogPrinter {
    fn print_part(&mut self, part: LogPart) {
        let LogPart { task, attempt, text, .. } = part;
        if text.is_empty() {
            return;
        }
        self.byte_count += text.len();
        match (self.json, self.entries.last_mut(), self.label_width) {
            (true, ..) if self.is_streaming => ui::print_json_line(&LogEntry { task, attempt, text }),
            (true, Some(last), _) if (&last.task, last.attempt) == (&task, attempt) => last.text += &text,
            (true, ..) => self.entries.push(LogEntry { task, attempt, text }),
            (false, _, None) => {
                ui::write_stdout(&Stdout.escape_text(&text));
                self.unterminated_task = (!text.ends_with('\n') && console::user_attended()).then_some(task);
            }
            (false, _, Some(width)) => {
                let label = Stdout.dim(format!("{} | ", ui::pad_right(&task, width)));
                let interrupted_task = self.unterminated_task.take_if(|previous| *previous != task);
                let mut lines = String::from(if interrupted_task.is_some() { "\n" } else { "" });
                for line in Stdout.escape_text(&text).split_inclusive('\n') {
                    lines.extend([if self.unterminated_task.take().is_some() { "" } else { &label }, line]);
                }
                self.unterminated_task = (!text.ends_with('\n')).then_some(task);
                ui::write_stdout(&lines);
            }
        }
    }

    fn finish(&self) {
        if self.json && !self.is_streaming {
            ui::print_json(&self.entries);
        } else if self.unterminated_task.is_some() {
            Stdout.print("");
        }
    }
}
