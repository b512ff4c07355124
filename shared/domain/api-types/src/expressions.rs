//! Warnings for parameter values that look like expressions. A value is data and is never evaluated.

use serde_json::{Map, Value};

/// One warning for each value that contains a template or a DolphinScheduler date expression.
pub fn list_expression_warnings(params: &Map<String, Value>) -> Vec<String> {
    let warnings = params.iter().filter_map(|(name, value)| {
        let syntax = find_expression_syntax(value)?;
        Some(format!(
            "parameter `{name}` contains `{syntax}`, which is not evaluated: tasks receive it as text. \
             For a date that follows each run's time, put a template in the workflow's `env`"
        ))
    });
    warnings.collect()
}

fn find_expression_syntax(value: &Value) -> Option<&'static str> {
    let text = match value {
        Value::String(text) => text,
        Value::Array(items) => return items.iter().find_map(find_expression_syntax),
        Value::Object(fields) => return fields.values().find_map(find_expression_syntax),
        _ => return None,
    };
    let is_enclosed =
        |open: &str, close: &str| text.split_once(open).is_some_and(|(_, rest)| rest.contains(close));
    // A date pattern or function starts with a letter, which JSONPath's `$[0]` and `$['key']` do not.
    let starts_with_letter = |rest: &str| rest.trim_start().starts_with(|c: char| c.is_ascii_alphabetic());
    let has_date_pattern =
        text.split("$[").skip(1).any(|rest| starts_with_letter(rest) && rest.contains(']'));
    let syntaxes = [
        (is_enclosed("{{", "}}"), "{{ … }}"),
        (is_enclosed("{%", "%}"), "{% … %}"),
        (is_enclosed("${system.", "}"), "${system.…}"),
        (has_date_pattern, "$[…]"),
    ];
    syntaxes.into_iter().find_map(|(is_present, syntax)| is_present.then_some(syntax))
}
