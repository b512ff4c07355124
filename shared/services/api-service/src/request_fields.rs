//! Validates the names, sizes, idempotency keys, limits and cursors in requests.

use spyhop_api_types::{DEFAULT_PAGE_SIZE, Error, ErrorKind, MAX_PAGE_SIZE};
use spyhop_formatting::quote_input;
use spyhop_ports::Clock;
use spyhop_primitives::Time;
use spyhop_workflow_parser::NameKind;
use std::str::FromStr;

/// The maximum size of an idempotency key.
const MAX_KEY_BYTES: usize = 1_024;

pub fn check_name(kind: NameKind, name: &str) -> Result<(), Error> {
    kind.check(name).map_err(|(cause, remedy)| Error::invalid(cause).remedy(remedy))
}

pub fn check_size(subject: &str, byte_count: usize, max_bytes: usize) -> Result<(), Error> {
    if byte_count > max_bytes {
        let cause = format!("{subject} takes {byte_count} bytes, and the limit is {max_bytes}");
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    Ok(())
}

/// Returns the validated idempotency `key`, or a nonce if there is none.
pub fn resolve_idempotency_key(key: Option<String>, clock: &dyn Clock) -> Result<String, Error> {
    let key = key.unwrap_or_else(|| clock.generate_nonce());
    // An unset variable in a script would otherwise make every later start a repeat of the first.
    if key.trim().is_empty() {
        return Err(Error::invalid("the key is empty").remedy("give a non-empty `key`, or omit it"));
    }
    check_size("the key", key.len(), MAX_KEY_BYTES).map(|()| key)
}

/// Returns the page size: `requested`, or else `DEFAULT_PAGE_SIZE`.
pub fn validate_limit(requested: Option<u32>) -> Result<usize, Error> {
    match requested.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit as usize),
        limit => Err(Error::invalid(format!("`limit` is {limit}, and must be from 1 to {MAX_PAGE_SIZE}"))),
    }
}

/// Parses a cursor that is a number or a log position.
pub fn parse_cursor<T: FromStr>(requested: Option<String>) -> Result<Option<T>, Error> {
    requested.map(|text| text.parse().map_err(|_| build_cursor_error(&text))).transpose()
}

/// Validates the cursor of a list that is ordered by time: a timestamp, `#` and a suffix, under 100 bytes.
pub fn validate_time_cursor(requested: Option<String>) -> Result<Option<String>, Error> {
    let is_valid = |text: &str| text.split_once('#').is_some_and(|(time, _)| time.parse::<Time>().is_ok());
    match requested {
        Some(text) if text.len() >= 100 || !is_valid(&text) => Err(build_cursor_error(&text)),
        cursor => Ok(cursor),
    }
}

fn build_cursor_error(text: &str) -> Error {
    Error::invalid(format!("{} is not a cursor of this list", quote_input(text)))
        .remedy("pass the `next` of an earlier response as `cursor`")
}
