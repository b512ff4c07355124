//! Operand checks that run just before an operator. Task outputs are strings, and Jinja would silently return a wrong
//! result for `'9' > 10`, `'0' == 0`, `'21' * 2` or `not 'false'`.

use super::{build_error, json::to_text, size_limits::charge_size};
use crate::params::parse_bool;
use chrono::DateTime;
use minijinja::machinery::Instruction;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value};
use spyhop_formatting::quote_input;

const CAST_REMEDY: &str = "add `| int` or `| float`";

/// Returns the name of the filter that guards `instruction`, and its operand count. The `$` prefix keeps templates from
/// calling these filters.
pub fn find_guard(instruction: &Instruction) -> Option<(&'static str, usize)> {
    use Instruction::*;
    Some(match instruction {
        Lt | Lte | Gt | Gte | CompareAndPreserve(_) => ("$order", 2),
        Eq | Ne => ("$equal", 2),
        In => ("$in", 2),
        Mul => ("$multiply", 2),
        StringConcat => ("$concat", 2),
        Not | JumpIfFalse(_) | JumpIfFalseOrPop(_) => ("$truth", 1),
        _ => return None,
    })
}

pub fn register_filters(engine: &mut Environment<'static>) {
    /// Returns the operands that the operator then receives, which may be converted.
    type Check = fn(&State, Value, Value) -> Result<[Value; 2], Error>;
    let checks: [(&str, Check); 5] = [
        ("$order", guard_ordering),
        ("$equal", guard_equality),
        ("$in", guard_membership),
        ("$multiply", guard_multiplication),
        ("$concat", stringify_operands),
    ];
    for (name, check) in checks {
        engine.add_filter(name, move |state: &State, pair: Value| {
            let [left, right] = check(state, pair.get_item_by_index(0)?, pair.get_item_by_index(1)?)?;
            // Unpacking leaves the first item on top of the stack.
            Ok::<_, Error>(Value::from(vec![right, left]))
        });
    }
    engine.add_filter("$truth", check_truthiness);
}

/// Rejects a string such as `false` or `0`, which Jinja would evaluate as true.
pub fn check_truthiness(value: Value) -> Result<Value, Error> {
    let Some(text) = value.as_str().filter(|text| parse_bool(text) == Some(false)) else { return Ok(value) };
    Err(build_error(format!("{} is text, which counts as true; add `| bool`", quote_input(text))))
}

/// Parses a string value as a finite number.
pub fn parse_number(value: &Value) -> Option<f64> {
    value.as_str()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Rejects the comparison of a string with a number or a boolean.
fn check_comparable(left: &Value, right: &Value) -> Result<(), Error> {
    let (text, other) = match (left.as_str(), right.as_str()) {
        (Some(text), None) => (quote_input(text), right),
        (None, Some(text)) => (quote_input(text), left),
        _ => return Ok(()),
    };
    let operand_and_remedy = match other.kind() {
        ValueKind::Number => format!("the number {other}; {CAST_REMEDY}"),
        ValueKind::Bool => "true or false; add `| bool`".into(),
        _ => return Ok(()),
    };
    Err(build_error(format!("cannot compare the text {text} with {operand_and_remedy}")))
}

/// Checks the operands of `==` and `!=`. Returns two RFC 3339 times as Unix microseconds, so that offsets do not matter.
fn guard_equality(state: &State, left: Value, right: Value) -> Result<[Value; 2], Error> {
    charge_size(state, &left, 1)?;
    charge_size(state, &right, 1)?;
    check_comparable(&left, &right)?;
    let parse_time = |value: &Value| DateTime::parse_from_rfc3339(value.as_str()?).ok();
    Ok(match (parse_time(&left), parse_time(&right)) {
        (Some(left), Some(right)) => [left, right].map(|time| time.timestamp_micros().into()),
        _ => [left, right],
    })
}

/// Also rejects operands of different types, and numeric strings whose text order differs from their numeric order.
fn guard_ordering(state: &State, left: Value, right: Value) -> Result<[Value; 2], Error> {
    let [left, right] = guard_equality(state, left, right)?;
    if left.kind() != right.kind() && !left.is_undefined() && !right.is_undefined() {
        let cause = format!("cannot tell whether {} comes before {}", left.kind(), right.kind());
        return Err(build_error(cause));
    }
    if let (Some(a), Some(b)) = (parse_number(&left), parse_number(&right))
        && a != b
        && a.total_cmp(&b) != left.cmp(&right)
    {
        let cause = format!("`{left}` and `{right}` are text, which sorts unlike numbers; {CAST_REMEDY}");
        return Err(build_error(cause));
    }
    Ok([left, right])
}

fn guard_membership(state: &State, item: Value, list: Value) -> Result<[Value; 2], Error> {
    charge_size(state, &item, 1)?;
    if matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable) {
        charge_size(state, &list, 1)?;
        // A list of mixed types is accepted: it is an error only if none of the first 100 items is comparable.
        let mut results = list.try_iter()?.take(100).map(|other| check_comparable(&item, &other));
        if let Some(Err(error)) = results.next()
            && results.all(|result| result.is_err())
        {
            return Err(error);
        }
    }
    Ok([item, list])
}

fn guard_multiplication(state: &State, left: Value, right: Value) -> Result<[Value; 2], Error> {
    if let Some(text) = [&left, &right].into_iter().find(|operand| parse_number(operand).is_some()) {
        return Err(build_error(format!("`{text}` is text, which `*` would repeat; {CAST_REMEDY}")));
    }
    for (repeated, repeat_count) in [(&left, &right), (&right, &left)] {
        charge_size(state, repeated, repeat_count.as_usize().unwrap_or(1))?;
    }
    Ok([left, right])
}

/// Converts the operands of `~` to text in the same way as `{{ }}`.
fn stringify_operands(state: &State, left: Value, right: Value) -> Result<[Value; 2], Error> {
    let stringify = |value: Value| match value.kind() {
        ValueKind::String | ValueKind::Undefined => Ok(value),
        _ => to_text(state, &value).map(Value::from),
    };
    Ok([stringify(left)?, stringify(right)?])
}
