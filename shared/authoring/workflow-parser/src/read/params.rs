//! Reads parameter declarations, and the arguments that triggers and `workflow` tasks pass.

use super::{Reader, code::find_templates};
use crate::sink::{Span, format_size};
use crate::{NameKind, Overrides, overrides::coerce_override, yaml::Entry, yaml::Node};
use serde_json::{Map, Value};
use spyhop_formatting::quote_input;
use spyhop_workflow_model::limits;

impl Reader<'_> {
    /// Fills `self.params` and `self.required_params`.
    pub fn declare_params(&mut self, node: Option<&Node>, overrides: &Overrides) {
        let entries = self.read_entries(node);
        let span = node.map(|node| node.span).unwrap_or_default();
        self.check_limit(span, entries.len(), limits::PARAMS, "parameters");
        for entry in entries {
            let name = &*entry.name;
            self.parse_name(name, entry.span, NameKind::Param);
            entry.value.visit_scalars(&mut |scalar| self.check_default_value(scalar));
            let mut value = entry.value.to_json();
            if let Some(override_value) = overrides.get(name) {
                match coerce_override(name, &value, override_value) {
                    Ok(converted) => value = converted,
                    Err(cause) => {
                        self.add_error(entry.span, format!("the override does not fit: {cause}"))
                            .help("give it a value of the same type as this default");
                    }
                }
            } else if value.is_null() {
                self.required_params.push(entry.clone());
            }
            self.params.insert(name.to_owned(), value);
        }
        if serde_json::to_vec(&self.params).is_ok_and(|json| json.len() > limits::PARAM_BYTES) {
            let limit = format_size(limits::PARAM_BYTES);
            let cause = format!("the parameters are larger than the limit of {limit}");
            self.add_error(span, cause).help("keep large data in `files` or in S3, and pass its path");
        }
    }

    fn check_default_value(&mut self, scalar: &Node) {
        let text = Some(scalar).filter(|node| !node.is_null()).and_then(|node| self.read_text(node));
        if let Some(found) = text.and_then(|text| find_templates(text).next()) {
            let span = self.sink.narrow_span(scalar.span, found.text);
            let example = format!("defaults: {{env: {{NAME: \"{}\"}}}}", found.text);
            self.add_error(span, "a parameter's default is not a template")
                .help(format!("to give every script this value, write `{example}`"));
        }
    }

    /// Reads the `params` of a trigger or a `workflow` task. Each string in them is a template.
    pub fn read_arguments(&mut self, node: Option<&Node>) -> Map<String, Value> {
        let mut arguments = Map::new();
        for Entry { name, span, value } in self.read_entries(node) {
            self.parse_name(name, *span, NameKind::Param);
            if matches!(value.as_map(), Some([only]) if &*only.name == "secret") {
                let cause = "a parameter cannot hold a secret, because runs show their parameters";
                self.add_error(value.span, cause)
                    .help("name the secret in the `env` of the task that uses it");
            }
            // A scalar stays a string, which is parsed as the declared type when the run starts.
            let value = match value.as_text() {
                Some(_) => self.read_template(value).into(),
                None => self.read_templated_json(value),
            };
            arguments.insert(name.to_string(), value);
        }
        arguments
    }

    /// Returns whether this workflow declares the parameter `name`, and reports an error if not.
    pub fn check_param_declared(&mut self, name: &str, span: Span) -> bool {
        let is_declared = self.params.contains_key(name);
        if !is_declared {
            self.sink
                .add_error(span, format!("parameter {} is not declared", quote_input(name)))
                .suggest_similar(name, self.params.keys().map(String::as_str))
                .help("add it under `params`, with a default or `null`");
        }
        is_declared
    }
}
