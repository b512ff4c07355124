//! Resolves a run's parameters from the declared defaults and the overrides supplied at its start.

use crate::limits::PARAM_BYTES;
use indexmap::IndexMap;
use serde_json::{Map, Number, Value};
use spyhop_formatting::{find_closest_match, quote_input};

type Params = Map<String, Value>;

/// Returns the value of every declared parameter. A string in `overrides` is parsed as the default's type, so that
/// `--param limit=5` is a number. An unknown name, a wrong type or a missing required value is an error.
pub fn resolve(declared: &IndexMap<String, Value>, overrides: &Params) -> Result<Params, String> {
    if let Some(name) = overrides.keys().find(|name| !declared.contains_key(*name)) {
        let names = || declared.keys().map(String::as_str);
        let hint = match find_closest_match(name, names()) {
            Some(closest) => format!("did you mean `{closest}`?"),
            None if declared.is_empty() => "the workflow declares none".into(),
            None => format!("the workflow declares {}", names().collect::<Vec<_>>().join(", ")),
        };
        return Err(format!("unknown parameter {}; {hint}", quote_input(name)));
    }
    let (mut values, mut missing) = (Map::new(), Vec::new());
    for (name, default) in declared {
        let Some(value) = overrides.get(name).filter(|value| !value.is_null()) else {
            missing.extend(default.is_null().then(|| format!("`{name}`")));
            values.insert(name.clone(), default.clone());
            continue;
        };
        let describe =
            |expected| format!("parameter `{name}` must be {expected}, not {}", quote_input(&as_text(value)));
        values.insert(name.clone(), coerce_value(value, default).map_err(describe)?);
    }
    let byte_count = serde_json::to_vec(&values).map_or(0, |json| json.len());
    match &missing[..] {
        [] if byte_count <= PARAM_BYTES => Ok(values),
        [] => Err(format!("the parameters take {byte_count} bytes; the limit is {PARAM_BYTES}")),
        [name] => Err(format!("parameter {name} is required, and was given no value")),
        names => Err(format!("parameters {} are required, and were given no value", names.join(", "))),
    }
}

/// Converts `value` to the type of `default`. The error describes the expected type.
fn coerce_value(value: &Value, default: &Value) -> Result<Value, &'static str> {
    let parsed = || value.as_str().map_or(Some(value.clone()), |text| serde_json::from_str(text).ok());
    match default {
        Value::Null | Value::String(_) => match value {
            Value::Array(_) | Value::Object(_) => Err("text"),
            // An environment variable cannot contain NUL.
            Value::String(text) if text.contains('\0') => Err("text without a NUL character"),
            scalar => Ok(as_text(scalar).into()),
        },
        Value::Bool(_) => parse_bool(&as_text(value)).map(Value::Bool).ok_or("true or false"),
        Value::Number(default) => {
            let text = as_text(value);
            let text = text.trim();
            let integer = text.parse().ok().and_then(Number::from_i128).map(Value::Number);
            let float = text.parse::<f64>().ok();
            if default.is_f64() {
                return integer.or_else(|| Number::from_f64(float?).map(Value::Number)).ok_or("a number");
            }
            let whole_float = float.filter(|float| float.fract() == 0.0 && float.abs() < 2f64.powi(53));
            integer.or(whole_float.map(|float| (float as i64).into())).ok_or("a whole number")
        }
        Value::Array(_) => parsed().filter(Value::is_array).ok_or(r#"a list in JSON, such as ["a", "b"]"#),
        Value::Object(_) => parsed().filter(Value::is_object).ok_or(r#"a mapping in JSON, such as {"a": 1}"#),
    }
}

/// Parses `true`, `yes`, `on` or `1` and their opposites, ignoring case and surrounding whitespace.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Formats `value` as scripts receive it: a string unchanged, anything else as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
