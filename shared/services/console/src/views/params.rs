//! Renders form fields for a workflow's `params`, and reads their submitted values.

use crate::{
    context::FormFields,
    format::{capitalize, render_message},
};
use maud::{Html, html};
use serde_json::{Map, Value};
use spyhop_workflow_model::{Workflow, params::as_text};

fn build_field_name(param: &str) -> String {
    format!("param.{param}")
}

fn format_default(default: &Value) -> String {
    if default.is_null() { String::new() } else { as_text(default) }
}

/// Renders `control` with `label`, and `note` beneath it.
pub fn render_field(label: &str, note: &str, control: Html) -> Html {
    html! { label.field { span { (label) } (control) @if !note.is_empty() { small { (note) } } } }
}

pub fn render_fields(workflow: &Workflow, submitted: &FormFields) -> Html {
    html! {
        @for (param, default) in &workflow.params {
            @let name = build_field_name(param);
            @let value = submitted.get_raw(&name).map_or_else(|| format_default(default), str::to_owned);
            @let note = match default {
                Value::Null => "Required",
                Value::Number(_) => "A number",
                Value::Array(_) => "A list, as JSON",
                Value::Object(_) => "A mapping, as JSON",
                Value::Bool(_) | Value::String(_) => "",
            };
            (render_field(param, note, html! {
                @if default.is_boolean() {
                    select name=(name) { @for option in ["true", "false"] { option selected[option == value] { (option) } } }
                } @else if default.is_array() || default.is_object() || value.contains('\n') {
                    // A browser drops one line break at the start of a text area.
                    textarea name=(name) rows="3" spellcheck="false" { "\n" (value) }
                } @else {
                    input name=(name) value=(value) required[default.is_null()] autocomplete="off" spellcheck="false";
                }
            }))
        }
    }
}

pub fn render_warnings(warnings: &[String]) -> Html {
    html! { @for warning in warnings { .callout.state-waiting role="alert" { p { (render_message(&capitalize(warning))) "." } } } }
}

/// Returns the submitted values that differ from their defaults, as text. The operation parses each as its default's
/// type.
pub fn collect_overrides(workflow: &Workflow, submitted: &FormFields) -> Map<String, Value> {
    let changed = workflow.params.iter().filter_map(|(param, default)| {
        let value = submitted.get_raw(&build_field_name(param))?;
        (value != format_default(default)).then(|| (param.clone(), value.into()))
    });
    changed.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_changed_values_are_overrides() {
        let defaults =
            [("region", json!("eu")), ("limit", json!(5)), ("who", json!(null)), ("note", json!("a"))];
        let params = defaults.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let submitted =
            FormFields::parse("param.region=&param.limit=5&param.who=&param.note=+b%0D%0Ac&param.other=1");
        let overrides = collect_overrides(&Workflow { params, ..Workflow::default() }, &submitted);
        assert_eq!(Value::Object(overrides), json!({"region": "", "note": " b\nc"}));
    }
}
