//! Parses durations from user input.

use crate::{Error, trim_input};
use spyhop_formatting::quote_input;
use std::time::Duration;

/// The longest duration that `parse_duration` accepts.
const MAX_DAYS: f64 = 3_660.0;
/// The names of each unit, and its length in seconds.
const UNITS: [(&[&str], f64); 6] = [
    (&["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"], 0.001),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hrs", "hour", "hours"], 3_600.0),
    (&["d", "day", "days"], 86_400.0),
    (&["w", "wk", "week", "weeks"], 604_800.0),
];

/// Parses `90s`, `1h30m`, `1.5h`, `2 days` or `PT1H30M`, rounded to the millisecond.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    let text = trim_input(text);
    let build_error =
        |cause: &str, remedy: &str| Error::new(format!("the duration {} {cause}", quote_input(text)), remedy);
    let example = "write it like `90s`, `1h30m` or `2 days`";
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if text.starts_with('-') {
        return Err(build_error("is negative", example));
    }
    if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err(build_error("could be minutes or months", "write `m` for minutes, or give days"));
    }
    let lower = text.to_lowercase();
    let mut rest = lower.strip_prefix("pt").unwrap_or(&lower);
    let mut seconds = 0.0;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let amount: f64 = number.parse().map_err(|_| build_error("cannot be read", example))?;
        let Some((_, unit_seconds)) = UNITS.iter().find(|(names, _)| names.contains(&unit)) else {
            let with_units = format!("add one: `{amount}s`, `{amount}m` or `{amount}h`");
            return Err(match unit {
                "" if after.is_empty() => build_error("lacks a unit", &with_units),
                "" => build_error("cannot be read", example),
                _ if unit.starts_with("mo") || unit.starts_with('y') => {
                    build_error("has no fixed length", "give it in days")
                }
                _ => build_error("has an unknown unit", "use ms, s, m, h, d or w"),
            });
        };
        seconds += amount * unit_seconds;
        rest = after.trim_start_matches([' ', ',']).trim_start_matches("and ");
        if rest.is_empty() {
            break;
        }
    }
    if seconds > MAX_DAYS * 86_400.0 {
        return Err(build_error("is longer than ten years", "give a shorter one"));
    }
    Ok(Duration::from_millis((seconds * 1_000.0).round() as u64))
}

fn split_while(text: &str, predicate: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !predicate(c)).unwrap_or(text.len()))
}
