//! Sets a MySQL session's time zone, also on a server whose time zone tables are not loaded.

use super::Request;
use super::mysql::{explain_error, query_scalar, quote_string};
use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, FixedOffset, Utc};
use mysql_async::{Conn, Error, prelude::Queryable};
use spyhop_calendar::{Zone, parse_zone};
use spyhop_task_kinds::sql::Token;
use std::collections::BTreeSet;

/// The server's error code for a time zone that it does not know.
const UNKNOWN_TIME_ZONE: u16 = 1298;
const SECONDS_PER_DAY: i64 = 86_400;
/// 2000-01-01. A zone is compared with the server's system zone from then until a year from now.
const FIRST_COMPARED_TIMESTAMP: i64 = 946_684_800;

/// Words that convert an arbitrary instant with the session's zone, or that run SQL which cannot be inspected.
const ZONE_KEYWORDS: &[&str] =
    &["convert_tz", "execute", "from_unixtime", "system_time", "timestamp", "unix_timestamp"];

/// Each lists the objects of one schema that may convert an instant with the session's zone.
const ZONE_DEPENDENT_OBJECT_QUERIES: [&str; 4] = [
    "select table_name from information_schema.columns where data_type = 'timestamp' and table_schema =",
    "select table_name from information_schema.views where table_schema =",
    "select event_object_table from information_schema.triggers where event_object_schema =",
    "select routine_name from information_schema.routines where routine_schema =",
];

pub(super) async fn set_session_zone(
    connection: &mut Conn,
    name: &str,
    requests: &[Request<'_>],
) -> Result<()> {
    if try_set_zone(connection, if name == "UTC" { "+00:00" } else { name }).await? {
        return Ok(());
    }
    let zone = parse_zone(name).context("the server does not know the session's time zone")?;
    let now = Utc::now().timestamp();
    let (offset, changes) = (get_offset(zone, now), find_offset_changes(zone, now));
    if !changes.is_empty() {
        let is_system_zone = matches_system_zone(connection, zone, &changes).await?;
        if is_system_zone && try_set_zone(connection, "SYSTEM").await? {
            return Ok(());
        }
        // The current offset is right for `now()`, and wrong for an instant on the other side of a change.
        let literal = find_time_at_other_offset(requests, zone, offset);
        if let Some(word) = literal.or(find_zone_dependent_word(connection, requests).await?) {
            bail!(
                "the server has no rules for the time zone {name}, and `{word}` in the SQL may convert times for \
                 which its current offset is wrong; load the server's time zone tables (`mariadb-tzinfo-to-sql` \
                 or `mysql_tzinfo_to_sql`), or add `timezone=UTC` or `timezone={offset}` to the URL in `connection`"
            );
        }
    }
    ensure!(
        try_set_zone(connection, &offset.to_string()).await?,
        "the server accepts neither the time zone {name} nor its offset {offset}; add `timezone=UTC` to the URL in `connection`"
    );
    Ok(())
}

/// Returns false if the server does not know `zone`.
async fn try_set_zone(connection: &mut Conn, zone: &str) -> Result<bool> {
    match connection.query_drop(format!("set time_zone = {}", quote_string(zone))).await {
        Err(Error::Server(error)) if error.code == UNKNOWN_TIME_ZONE => Ok(false),
        result => result.map(|()| true).map_err(explain_error),
    }
}

fn get_offset(zone: Zone, timestamp: i64) -> FixedOffset {
    *DateTime::from_timestamp(timestamp, 0).unwrap_or_default().with_timezone(&zone).fixed_offset().offset()
}

/// Returns the Unix time of each change of `zone`'s offset in the compared period.
fn find_offset_changes(zone: Zone, now: i64) -> Vec<i64> {
    let days = (FIRST_COMPARED_TIMESTAMP..now + 366 * SECONDS_PER_DAY).step_by(SECONDS_PER_DAY as usize);
    let find_change = |day: i64| {
        let (mut before, mut after, offset) = (day, day + SECONDS_PER_DAY, get_offset(zone, day));
        if get_offset(zone, after) == offset {
            return None;
        }
        while after - before > 1 {
            let middle = before.midpoint(after);
            if get_offset(zone, middle) == offset { before = middle } else { after = middle }
        }
        Some(after)
    };
    days.filter_map(find_change).collect()
}

/// Whether the zone of the server's operating system has `zone`'s offset on both sides of each change, and now.
async fn matches_system_zone(connection: &mut Conn, zone: Zone, changes: &[i64]) -> Result<bool> {
    let timestamps = changes.iter().flat_map(|change| [change - 1, *change]).chain([Utc::now().timestamp()]);
    let comparisons = timestamps.map(|timestamp| {
        let utc = DateTime::from_timestamp(timestamp, 0).unwrap_or_default().naive_utc();
        format!("convert_tz('{utc}', '+00:00', 'SYSTEM') = '{}'", utc + get_offset(zone, timestamp))
    });
    let text = format!("select {}", Vec::from_iter(comparisons).join(" and "));
    Ok(query_scalar(connection, &text).await? == "1")
}

/// MySQL converts a value such as `2027-07-05T00:00:00+02:00` to the session's zone. Returns one that falls where
/// `zone` does not have `offset`.
fn find_time_at_other_offset(requests: &[Request<'_>], zone: Zone, offset: FixedOffset) -> Option<String> {
    let literals = requests.iter().flat_map(|request| request.tokens).filter_map(|token| match token {
        Token::Code(code) => Some(code.trim_matches(['\'', '"'])),
        _ => None,
    });
    let mut texts = requests.iter().flat_map(|request| request.values.iter().copied()).chain(literals);
    let has_other_offset = |time: DateTime<FixedOffset>| get_offset(zone, time.timestamp()) != offset;
    texts.find(|text| DateTime::parse_from_rfc3339(text).is_ok_and(has_other_offset)).map(Into::into)
}

/// Returns a keyword or an object's name in `requests` that may convert an instant other than the present.
async fn find_zone_dependent_word(connection: &mut Conn, requests: &[Request<'_>]) -> Result<Option<String>> {
    let mut words = BTreeSet::new();
    for token in requests.iter().flat_map(|request| request.tokens) {
        match token {
            Token::Code(word) if token.is_keyword(ZONE_KEYWORDS) => {
                return Ok(Some((*word).into()));
            }
            Token::Code(word) if word.starts_with(['`', '"']) => {
                let quote = &word[..1];
                let name = word[1..].strip_suffix(quote).unwrap_or_default();
                words.insert(name.replace(&quote.repeat(2), quote).to_lowercase());
            }
            Token::Code(word) if !word.starts_with('\'') => drop(words.insert(word.to_lowercase())),
            _ => {}
        }
    }
    // An object in another schema can be used only by naming that schema.
    let schemas = connection.query("select schema_name from information_schema.schemata").await;
    let schemas: Vec<String> = schemas.map_err(explain_error)?;
    let named_schemas = schemas.iter().filter(|schema| words.contains(&schema.to_lowercase()));
    for schema in named_schemas.map(|schema| quote_string(schema)).chain(["database()".into()]) {
        for query in ZONE_DEPENDENT_OBJECT_QUERIES {
            let names: Vec<String> =
                connection.query(format!("{query} {schema}")).await.map_err(explain_error)?;
            if let Some(name) = names.into_iter().find(|name| words.contains(&name.to_lowercase())) {
                return Ok(Some(name));
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offset_changes_are_exact() {
        let now = 1_800_000_000;
        assert_eq!(find_offset_changes(parse_zone("Asia/Shanghai").unwrap(), now), [0; 0]);
        let changes = find_offset_changes(parse_zone("Europe/Berlin").unwrap(), now);
        assert_eq!(DateTime::from_timestamp(changes[0], 0).unwrap().to_string(), "2000-03-26 01:00:00 UTC");
        // `now` is in January 2027, so there are two changes in each year from 2000 to 2027.
        assert_eq!(changes.len(), 56);
    }
}
