//! The shared MiniJinja environment and its conversion filters.

use super::{build_error, guards, json, size_limits, times};
use crate::params::{as_text, parse_bool};
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, UndefinedBehavior, Value, filters};
use spyhop_formatting::quote_input;
use std::sync::LazyLock;

/// MiniJinja's limit on the cost of one evaluation. One unit of fuel covers one instruction or 64 bytes. Together with
/// [`size_limits`], this bounds both time and memory.
const MAX_FUEL: u64 = 2_000_000;

pub static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_fuel(Some(MAX_FUEL));
    // Makes errors name the undefined variable, in release builds too.
    engine.set_debug(true);
    engine.set_formatter(|out, state, value| {
        // In strict mode, only `a if b` without `else` reaches the formatter as undefined.
        let text = if value.is_undefined() { String::new() } else { json::to_text(state, value)? };
        Ok(out.write_str(&text)?)
    });
    // A namespace lets a loop nest a value deeply enough to overflow the stack.
    engine.remove_global("namespace");
    engine.remove_global("debug");
    engine.add_filter("shift", times::shift);
    engine.add_filter("strftime", times::strftime);
    engine.add_filter("start_of", times::start_of);
    engine.add_filter("end_of", times::end_of);
    engine.add_filter("timestamp", times::timestamp);
    engine.add_filter("fromjson", json::fromjson);
    engine.add_filter("tojson", json::tojson);
    engine.add_filter("string", json::to_text);
    engine.add_filter("bool", to_bool);
    engine.add_filter("int", to_int);
    engine.add_filter("urlencode", urlencode);
    engine.add_filter("float", to_float);
    engine.add_test("numeric", |value: &Value| value.is_number() || guards::parse_number(value).is_some());
    guards::register_filters(&mut engine);
    size_limits::register_filters(&mut engine);
    engine
});

/// The `bool` filter. Unlike Jinja's, it parses strings, because task outputs are strings.
fn to_bool(state: &State, value: &Value) -> Result<bool, Error> {
    let text = value.as_str().unwrap_or_default();
    if text.is_empty() {
        return filters::bool(state, value);
    }
    parse_bool(text).ok_or_else(|| build_error(format!("{} is neither true nor false", quote_input(text))))
}

/// The `int` filter. Unlike Jinja's, it accepts surrounding whitespace, such as `wc` prints, and its error quotes the
/// text.
fn to_int(
    state: &State,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    let Some(text) = value.as_str() else { return filters::int(state, value, default, base, kwargs) };
    // The built-in filter would convert `nan` to 0.
    let is_non_finite = text.trim().parse::<f64>().is_ok_and(|number| !number.is_finite());
    let digits = if is_non_finite { "" } else { text.trim() };
    filters::int(state, &digits.into(), default, base, kwargs)
        .map_err(|_| build_error(format!("{} is not a number", quote_input(text))))
}

fn to_float(value: &Value, default: Option<Value>) -> Result<Value, Error> {
    let number = guards::parse_number(value).or_else(|| f64::try_from(value.clone()).ok());
    if let Some(number) = number.map(Value::from).or(default) {
        return Ok(number);
    }
    Err(build_error(format!("{} is not a number", quote_input(&as_text(&json::to_json(value)?)))))
}

/// Unlike Jinja's, it escapes `/` too, so that a value stays one segment of a path.
fn urlencode(state: &State, value: &Value) -> Result<String, Error> {
    json::to_json(value)?;
    let value = if value.as_object().is_some() { value.clone() } else { json::to_text(state, value)?.into() };
    Ok(filters::urlencode(&value)?.replace('/', "%2F"))
}
