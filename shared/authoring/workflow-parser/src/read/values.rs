//! Reads basic values: strings, numbers, booleans, keywords, durations, names, lists and mappings.

use super::Reader;
use crate::yaml::{Entry, Node};
use crate::{NameKind, sink::Span};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use spyhop_formatting::quote_input;
use spyhop_workflow_model::limits::DURATION_DAYS;
use std::{fmt::Display, ops::RangeInclusive, str::FromStr, time::Duration};

impl Reader<'_> {
    /// Reports that `node` is not the `expected` type of value, and returns `None`.
    pub fn reject_value<T>(&mut self, node: &Node, expected: &str, help: &str) -> Option<T> {
        self.reject(node.span, format!("expected {expected}, but this is {}", node.describe()), help)
    }

    /// Reads a scalar as its original text. A missing value or a NUL character is an error.
    pub fn read_text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let Some(text) = node.as_text() else {
            let help = "to make it text, put it in quotes, or write `|` and give it on the lines below";
            return self.reject_value(node, "text", help);
        };
        if text.is_empty() && node.is_null() {
            let help =
                "give it one or remove it; empty text is \"\", and text that starts with `#` needs quotes";
            return self.reject(node.span, "this has no value", help);
        }
        if text.contains('\0') {
            let help = "use single quotes to keep `\\0` as it is";
            return self.reject(node.span, "text cannot contain a NUL character", help);
        }
        Some(text)
    }

    /// Reads a mapping with user-defined keys. Null counts as empty.
    pub fn read_entries<'n>(&mut self, node: Option<&'n Node>) -> &'n [Entry] {
        let Some(node) = node.filter(|node| !node.is_null()) else { return &[] };
        let help = "write one `name: value` a line, with a space after the colon and no `-` in front";
        node.as_map().or_else(|| self.reject_value(node, "a mapping", help)).unwrap_or_default()
    }

    /// Builds a JSON object from `entries`, with the values that `read` returns.
    pub fn read_object(
        &mut self,
        entries: &[Entry],
        mut read: impl FnMut(&mut Self, &Entry) -> Option<Value>,
    ) -> Option<Value> {
        let members = self.read_each(entries, |reader, entry| Some((&*entry.name, read(reader, entry)?)));
        Some(members?.into_iter().collect())
    }

    /// Reads a list, or a single item as a list of one. More than `limit` is an error, in which `label` names the items.
    pub fn read_items<'n>(&mut self, node: Option<&'n Node>, limit: usize, label: &str) -> &'n [Node] {
        let Some(node) = node else { return &[] };
        self.check_limit(node.span, node.as_items().len(), limit, label).map_or(&[], |()| node.as_items())
    }

    /// Reports an error and returns `None` if `count` exceeds `limit`. `label` names what is counted.
    pub fn check_limit(&mut self, span: Span, count: usize, limit: usize, label: &str) -> Option<()> {
        if count > limit {
            let cause = format!("{count} {label} are more than the limit of {limit}");
            return self.reject(span, cause, "use fewer, or split the workflow");
        }
        Some(())
    }

    /// As [`Reader::read_items`], but an empty list is an error.
    pub fn read_non_empty_items<'n>(&mut self, node: &'n Node, limit: usize, label: &str) -> &'n [Node] {
        if node.as_items().is_empty() {
            self.add_error(node.span, format!("there are no {label} here")).help("give at least one");
        }
        self.read_items(Some(node), limit, label)
    }

    pub fn read_bool(&mut self, node: &Node) -> Option<bool> {
        let help = "write `true` or `false`; a condition goes in `when`";
        match self.read_text(node)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.reject_value(node, "true or false", help),
        }
    }

    pub fn read_integer<T: FromStr + PartialOrd + Display>(
        &mut self,
        node: &Node,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        self.read_text(node)?.trim().parse().ok().filter(|number| range.contains(number)).or_else(|| {
            let expected = format!("a whole number from {} to {}", range.start(), range.end());
            self.reject_value(node, &expected, "write it in digits alone; it cannot be a template")
        })
    }

    pub fn read_priority(&mut self, node: Option<&Node>) -> i32 {
        node.and_then(|node| self.read_integer(node, i32::MIN..=i32::MAX)).unwrap_or(0)
    }

    /// Reads one of `words`, ignoring case.
    pub fn read_keyword<'w>(&mut self, node: &Node, words: &[&'w str]) -> Option<&'w str> {
        let text = self.read_text(node)?;
        let keyword = words.iter().copied().find(|word| word.eq_ignore_ascii_case(text.trim()));
        if keyword.is_none() {
            self.add_error(node.span, format!("unknown value {}", quote_input(text)))
                .suggest_from(text, words.iter().copied());
        }
        keyword
    }

    /// Reads one of `words` as the enum variant of that name.
    pub fn read_enum<T: DeserializeOwned>(&mut self, node: Option<&Node>, words: &[&str]) -> Option<T> {
        let word = self.read_keyword(node?, words)?;
        Some(serde_json::from_value(word.into()).expect("each of `words` names a variant of `T`"))
    }

    /// Reads a string with `parse`, a parser of `spyhop_calendar`, and reports its error.
    pub fn read_calendar_value<T>(
        &mut self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, spyhop_calendar::Error>,
    ) -> Option<T> {
        let result = parse(self.read_text(node)?);
        result.map_err(|error| self.add_error(node.span, error.cause).help_with(|| error.remedy)).ok()
    }

    pub fn read_duration(&mut self, node: Option<&Node>) -> Option<Duration> {
        let node = node?;
        let duration = self.read_calendar_value(node, spyhop_calendar::parse_duration)?;
        if duration > Duration::from_secs(DURATION_DAYS * 86_400) {
            let cause = format!("{} is longer than the limit of {DURATION_DAYS} days", node.describe());
            return self.reject(node.span, cause, "check the unit: `m` is minutes");
        }
        Some(duration)
    }

    /// Reads a `timeout` or `warn_after` duration, which must not be zero.
    pub fn read_time_limit(&mut self, node: Option<&Node>) -> Option<Duration> {
        let duration = self.read_duration(node)?;
        if duration.is_zero() {
            let cause = "a time limit of zero is always exceeded";
            return self.reject(node?.span, cause, "leave the key out for the default");
        }
        Some(duration)
    }

    /// Returns `name` if it is valid, and otherwise reports it.
    pub fn parse_name(&mut self, name: &str, span: Span, kind: NameKind) -> Option<String> {
        let Err((cause, remedy)) = kind.check(name) else { return Some(name.to_owned()) };
        self.reject(span, cause, &remedy)
    }

    pub fn read_name(&mut self, node: &Node, kind: NameKind) -> Option<String> {
        self.read_text(node).and_then(|name| self.parse_name(name, node.span, kind))
    }

    /// Reads `{secret: NAME}`.
    pub fn read_secret(&mut self, node: &Node) -> Option<Value> {
        let fields = self.read_fields(node, "a reference to a secret", [("secret", true)].into_iter())?;
        Some(json!({"secret": self.read_name(fields.get("secret")?, NameKind::Secret)?}))
    }
}
