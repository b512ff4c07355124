//! Reads the keys of sensors and callbacks: `poll`, `until` and `callback`, and the `s3` and `until` of `wait_for`.

use super::{Reader, fields::Fields, templates::OutputVariables};
use crate::sink::format_alternatives;
use crate::yaml::{Entry, Node};
use spyhop_calendar::{Time, Zone, parse_time_on_date};
use spyhop_formatting::quote_input;
use spyhop_task_kinds::s3_wait::{S3Url, URL_SCHEME};
use spyhop_task_kinds::{Job, KINDS, Polling, find_kind};
use spyhop_workflow_model::template::is_template;
use std::time::Duration;

pub const DEFAULT_POLL_INTERVAL: Duration = Duration::from_mins(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct WaitSettings {
    pub poll: Option<Duration>,
    pub until: Option<String>,
    pub awaits_callback: bool,
}

/// Counts the `s3` keys of the `wait_for` condition `node`, at any depth.
pub fn count_s3_conditions(node: &Node) -> usize {
    let parts = ["all", "any"].into_iter().filter_map(|key| node.get(key)).flat_map(Node::as_items);
    usize::from(node.get("s3").is_some()) + parts.map(count_s3_conditions).sum::<usize>()
}

impl Reader<'_> {
    /// `task` has the task's own keys, and `action` is the one that selects its kind. `polls_s3` is true for a
    /// `wait_for` with an `s3` condition.
    pub fn read_wait_settings(
        &mut self,
        task: &Fields,
        action: Option<&Entry>,
        polls_s3: bool,
    ) -> WaitSettings {
        let Some(action) = action else { return WaitSettings::default() };
        let kind = &*action.name;
        let context = format!("on a task of kind `{kind}`");
        let polling = find_kind(kind).map_or(Polling::Unsupported, |descriptor| descriptor.polling);

        let mut poll = None;
        if polling != Polling::Unsupported || polls_s3 {
            poll = self.read_poll_interval(task.get_non_null("poll"));
        } else if kind == "wait_for" {
            let help = "remove it: other workflows and times need no polling";
            self.reject_keys(task, &["poll"], "on a `wait_for` without `s3`", help);
        } else {
            let help = "remove it, or poll with a `shell`, `python`, `http` or `sql` task";
            self.reject_keys(task, &["poll"], &context, help);
        }

        let mut until = None;
        if polling != Polling::Until {
            let help = match polling {
                _ if kind == "wait_for" => "to wait for a time, put `until` inside `wait_for`",
                Polling::Status => {
                    "set `poll`, and make the script exit with status 75 while it is not ready"
                }
                _ => "remove it: only `http` and `sql` tasks have `until`",
            };
            self.reject_keys(task, &["until"], &context, help);
        } else if let Some(node) = task.get_non_null("until") {
            until = self.read_until_expression(node, kind);
            poll = poll.or(Some(DEFAULT_POLL_INTERVAL));
        } else if poll.is_some() && !task.has_unknown_key && action.value.get("until").is_none() {
            let example = if kind == "http" { "status == 200" } else { "row_count > 0" };
            let help = format!("add the condition that ends the polling, such as `until: {example}`");
            self.reject_keys(task, &["poll"], "without `until`", &help);
        }

        WaitSettings { poll, until, awaits_callback: self.read_callback(task, kind, &context) }
    }

    fn read_poll_interval(&mut self, node: Option<&Node>) -> Option<Duration> {
        let interval = self.read_duration(node)?;
        if !(MIN_POLL_INTERVAL..=Job::MAX_POLL_INTERVAL).contains(&interval) {
            let help = "`poll` is the time between polls; `timeout` limits the whole wait";
            return self.reject_value(node?, "a duration from 1s to 24h", help);
        }
        Some(interval)
    }

    /// `kind` is `http` or `sql`.
    fn read_until_expression(&mut self, node: &Node, kind: &str) -> Option<String> {
        let is_sql = kind == "sql";
        self.templates.output_variables =
            if is_sql { OutputVariables::Columns } else { OutputVariables::Known(&["status", "body"]) };
        let expression = self.read_expression(node);
        self.templates.output_variables = OutputVariables::None;
        if is_sql && expression.as_deref().is_some_and(has_none_literal) {
            let cause = "a column is never `none`, because NULL is empty text";
            return self.reject(node.span, cause, "to wait for a value, write `COLUMN != ''`");
        }
        expression
    }

    fn read_callback(&mut self, task: &Fields, kind: &str, context: &str) -> bool {
        let awaits_callback = self.read_bool_or_false(task.get_non_null("callback"));
        if awaits_callback && !find_kind(kind).is_some_and(|descriptor| descriptor.supports_callback) {
            let kinds = KINDS.iter().filter(|kind| kind.supports_callback).map(|kind| kind.name);
            let help = format!("send the token from a {} task", format_alternatives(&Vec::from_iter(kinds)));
            self.reject_keys(task, &["callback"], context, &help);
        } else if awaits_callback
            && let Some(poll) = task.get_entry("poll").filter(|poll| !poll.value.is_null())
        {
            self.add_error(poll.span, "`poll` cannot be used together with `callback`")
                .help("keep one of the two: a task with `callback` runs once, and then waits");
        }
        awaits_callback
    }

    /// Of a template, only the text before the first `{` and after the last `}` is checked. The worker checks the
    /// rendered URL.
    pub fn read_s3_url(&mut self, node: &Node) -> Option<String> {
        let url = self.read_template(node)?;
        let sample = match url.split_once('{').filter(|_| is_template(&url)) {
            None => url.clone(),
            Some((prefix, _)) if URL_SCHEME.starts_with(prefix) => return Some(url),
            // `xxx/x` completes both a partial bucket name and a partial key.
            Some((prefix, rest)) => format!("{prefix}xxx/x{}", rest.rsplit_once('}').unwrap_or_default().1),
        };
        if let Err(error) = S3Url::parse(&sample) {
            self.add_error(node.span, format!("{} {}", quote_input(&url), error.cause))
                .help_with(|| error.remedy);
            return None;
        }
        Some(url)
    }

    /// Reads the `until` of a `wait_for` condition.
    pub fn read_wait_time(&mut self, node: &Node) -> Option<String> {
        let text = self.read_template(node)?;
        if !is_template(&text) {
            let parse = |text: &str| parse_time_on_date(text, Time::default(), Zone::UTC);
            self.read_calendar_value(node, parse)?;
        }
        Some(text)
    }
}

/// Whether `expression` has the word `none` outside its string literals.
fn has_none_literal(expression: &str) -> bool {
    let code_parts = expression.split(['\'', '"']).step_by(2);
    let mut words =
        code_parts.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)));
    words.any(|word| matches!(word, "none" | "None"))
}
