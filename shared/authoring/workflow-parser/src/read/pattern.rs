//! Validates EventBridge patterns, because AWS would reject an invalid one only after `apply` has returned.

use super::Reader;
use crate::yaml::{Entry, Node};
use serde_json::{Value, json};
use spyhop_formatting::quote_input;
use spyhop_workflow_model::limits;
use std::net::IpAddr;

const OPERATORS: &[&str] =
    &["prefix", "suffix", "equals-ignore-case", "wildcard", "anything-but", "numeric", "exists", "cidr"];
#[rustfmt::skip]
const ENVELOPE_FIELDS: &[&str] =
    &["source", "detail-type", "detail", "account", "region", "resources", "id", "time", "version", "replay-name", "$or"];

/// A position in an event.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    /// The top level, where every value is a string, even a numeric account id.
    Envelope,
    Nested,
}

impl Reader<'_> {
    pub fn read_event_pattern(&mut self, node: &Node) -> Option<Value> {
        let pattern = self.read_pattern_object(node, Level::Envelope)?;
        let length = pattern.to_string().chars().count();
        self.check_limit(node.span, length, limits::PATTERN_CHARS, "characters of event pattern")?;
        Some(pattern)
    }

    fn read_pattern_object(&mut self, node: &Node, level: Level) -> Option<Value> {
        let Some(entries) = node.as_map().filter(|entries| !entries.is_empty()) else {
            let cause = "an event pattern must be a mapping with at least one field";
            let help = "for example, `{source: [aws.s3], detail-type: [Object Created]}`";
            return self.reject(node.span, cause, help);
        };
        self.read_object(entries, |reader, entry| reader.read_pattern_field(entry, level))
    }

    fn read_pattern_field(&mut self, Entry { name, span, value }: &Entry, level: Level) -> Option<Value> {
        let first_segment = name.split('.').next().unwrap_or_default();
        if level == Level::Envelope && !ENVELOPE_FIELDS.contains(&first_segment) {
            self.add_error(*span, format!("no event has a top-level field {}", quote_input(name)))
                .suggest_similar(name, ENVELOPE_FIELDS.iter().copied())
                .help("the sender's own fields are under `detail`");
            return None;
        }
        if &**name == "$or" {
            let Some(choices @ [_, _, ..]) = value.as_list() else {
                let cause = "`$or` takes a list of two or more patterns";
                return self.reject(value.span, cause, "write `$or: [{…}, {…}]`");
            };
            let patterns = self.read_each(choices, |reader, node| reader.read_pattern_object(node, level));
            return patterns.map(Value::Array);
        }
        match value.as_list() {
            Some([]) => self.reject(value.span, "an empty list matches no event", "list the values to match"),
            Some(matchers) => {
                let level = if first_segment == "detail" { Level::Nested } else { level };
                Some(self.read_each(matchers, |reader, node| reader.read_matcher(node, level))?.into())
            }
            None if value.as_map().is_some() => self.read_pattern_object(value, Level::Nested),
            None => {
                let text = value.as_text().unwrap_or_default();
                let help = match OPERATORS.contains(&&**name) {
                    true => format!("put the comparison in a list: `[{{{name}: {text}}}]`"),
                    false => format!("write `{name}: [{text}]`"),
                };
                self.reject(value.span, "in an event pattern, the values to match must be in a list", &help)
            }
        }
    }

    fn read_matcher(&mut self, node: &Node, level: Level) -> Option<Value> {
        match (node.as_text(), level) {
            (Some(_), Level::Envelope) => return self.read_text(node).map(Value::from),
            (Some(_), Level::Nested) => return self.read_json_scalar(node),
            (None, _) => {}
        }
        let (operator, argument) = self.read_operator(node, OPERATORS)?;
        let argument = match operator {
            "exists" => self.read_bool(argument)?.into(),
            "numeric" => self.read_numeric_range(argument)?,
            "cidr" => self.read_cidr(argument)?,
            "prefix" | "suffix" if argument.as_map().is_some() => {
                let (inner, text) = self.read_operator(argument, &["equals-ignore-case"])?;
                json!({inner: self.read_text(text)?})
            }
            "anything-but" if argument.as_map().is_some() => {
                // The first four `OPERATORS` are the string comparisons.
                let (inner, texts) = self.read_operator(argument, &OPERATORS[..4])?;
                json!({inner: self.read_one_or_many(texts, |reader, node| reader.read_operand(inner, node))?})
            }
            "anything-but" => self.read_one_or_many(argument, |reader, node| {
                reader.read_text(node)?;
                reader.read_matcher(node, level)
            })?,
            _ => self.read_operand(operator, argument)?,
        };
        Some(json!({operator: argument}))
    }

    /// Reads a comparison such as `{prefix: us-}`, and returns its operator and operand.
    fn read_operator<'n>(&mut self, node: &'n Node, known: &[&'static str]) -> Option<(&'n str, &'n Node)> {
        let Some([entry]) = node.as_map() else {
            let cause = "expected a value or one comparison";
            return self.reject(node.span, cause, "for example, `[eu, {prefix: us-}]`");
        };
        self.read_fields(node, "a comparison", known.iter().map(|name| (*name, false)))?.entries.first()?;
        Some((&entry.name, &entry.value))
    }

    fn read_one_or_many(
        &mut self,
        node: &Node,
        mut read: impl FnMut(&mut Self, &Node) -> Option<Value>,
    ) -> Option<Value> {
        if node.as_list().is_none() {
            return read(self, node);
        }
        let items = self.read_non_empty_items(node, usize::MAX, "values");
        self.read_each(items, read).map(Value::Array)
    }

    fn read_operand(&mut self, operator: &str, node: &Node) -> Option<Value> {
        let text = self.read_text(node)?;
        if operator == "wildcard" && text.replace("\\\\", "_").replace("\\*", "_").contains("**") {
            let cause = "EventBridge rejects two `*` in a row";
            return self.reject(node.span, cause, "one `*` also matches `/`");
        }
        Some(text.into())
    }

    fn read_numeric_range(&mut self, node: &Node) -> Option<Value> {
        let (pairs, rest) = node.as_items().as_chunks();
        let bounds = pairs.iter().map(|[operator, number]| operator.as_text().zip(number.to_number()));
        let is_valid = match bounds.collect::<Option<Vec<_>>>().as_deref() {
            Some([("<" | "<=" | "=" | ">=" | ">", _)]) => true,
            Some([(">" | ">=", low), ("<" | "<=", high)]) => low.as_f64() < high.as_f64(),
            _ => false,
        };
        if !is_valid || !rest.is_empty() {
            let cause = "`numeric` takes one bound, or a lower and then a higher one";
            return self.reject(node.span, cause, "for example, `[\">\", 0, \"<=\", 5]`");
        }
        let to_json = |[operator, number]: &[Node; 2]| [json!(operator.as_text()), json!(number.to_number())];
        Some(pairs.iter().flat_map(to_json).collect())
    }

    fn read_cidr(&mut self, node: &Node) -> Option<Value> {
        let text = self.read_text(node)?;
        let parse_block = |(address, bits): (&str, &str)| address.parse().ok().zip(bits.parse::<u8>().ok());
        let block = text.split_once('/').and_then(parse_block);
        if !matches!(block, Some((IpAddr::V4(_), ..=32) | (IpAddr::V6(_), ..=128))) {
            let cause = format!("{} is not a CIDR block", quote_input(text));
            return self.reject(node.span, cause, "for example, `10.0.0.0/24`");
        }
        Some(text.into())
    }
}
