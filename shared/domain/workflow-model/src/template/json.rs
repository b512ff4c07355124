//! Conversion of template values to JSON and to text, and the `tojson` and `fromjson` filters.

use super::build_error;
use super::size_limits::{NODE_BYTES, add_node_size};
use crate::params::as_text;
use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use serde_json::Value as Json;
use spyhop_formatting::quote_input;

pub fn to_json(value: &Value) -> Result<Json, Error> {
    convert_node(value, 0, &mut 0)
}

/// Converts `value`, and also returns its approximate size in bytes.
pub fn to_json_with_size(value: &Value) -> Result<(Json, usize), Error> {
    let mut byte_count = 0;
    Ok((convert_node(value, 0, &mut byte_count)?, byte_count))
}

fn convert_node(value: &Value, depth: usize, byte_count: &mut usize) -> Result<Json, Error> {
    add_node_size(value, depth, byte_count)?;
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.checked().map(|item| convert_node(&item?, depth + 1, byte_count)).collect()
        }
        ValueKind::Map => {
            let convert_entry = |key: Value| {
                let name = as_text(&convert_node(&key, depth + 1, byte_count)?);
                Ok((name, convert_node(&value.get_item(&key)?, depth + 1, byte_count)?))
            };
            value.try_iter()?.map(convert_entry).collect()
        }
        kind => match serde_json::to_value(value) {
            Ok(json) if kind != ValueKind::Plain && json.is_null() == value.is_none() => Ok(json),
            _ => Err(build_error(format!("{} has no form in JSON", quote_input(&value.to_string())))),
        },
    }
}

/// As [`to_json`], but charges the template one unit of fuel per `NODE_BYTES`.
fn to_json_metered(state: &State, value: &Value) -> Result<Json, Error> {
    let (json, byte_count) = to_json_with_size(value)?;
    state.consume_fuel((byte_count / NODE_BYTES) as u64)?;
    Ok(json)
}

/// Returns a string unchanged, and anything else as JSON.
pub fn to_text(state: &State, value: &Value) -> Result<String, Error> {
    to_json_metered(state, value).map(|json| as_text(&json))
}

pub fn tojson(state: &State, value: &Value, indent: Option<usize>, kwargs: Kwargs) -> Result<String, Error> {
    let indent = indent.or(kwargs.get("indent")?);
    kwargs.assert_all_used()?;
    let json = to_json_metered(state, value)?;
    Ok(if indent.is_some() { format!("{json:#}") } else { json.to_string() })
}

pub fn fromjson(state: &State, value: &Value) -> Result<Value, Error> {
    let text = to_text(state, value)?;
    state.consume_fuel(text.len() as u64 / 8)?;
    let to_error = |error| build_error(format!("{} is not JSON: {error}", quote_input(&text)));
    Ok(Serde(serde_json::from_str::<Json>(&text).map_err(to_error)?).into())
}
