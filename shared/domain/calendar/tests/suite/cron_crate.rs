//! Compares the calendar with the `cron` crate, an independent implementation, on the dialect that they share.
//!
//! The generator omits what only one of them accepts, or what they interpret differently:
//! - `cron` has no five-field form, no `L`, `W` or `#`, no range that wraps around, no `NAME/step`, no step above a
//!   field's maximum, and no year after 2100;
//! - the calendar requires one fixed second, and `?` in one day field;
//! - `cron` drops a skipped local time and fires twice for a repeated one, whatever the hour field is.

use crate::{build_bounded_calendar, choose_random, get_zone, list_next_slots, parse_utc};
use chrono::{TimeDelta, TimeZone};
use fastrand::Rng;
use spyhop_calendar::{Time, Zone};
use std::ops::RangeInclusive;

const CASE_COUNT: usize = 1_000;
const MIN_COMPARED_CASES: usize = 800;
const SLOTS_PER_CASE: usize = 5;
const ZONES: [&str; 8] = [
    "UTC",
    "Asia/Shanghai",
    "Asia/Kathmandu",
    "Pacific/Kiritimati",
    "America/New_York",
    "America/St_Johns",
    "Europe/Berlin",
    "Australia/Lord_Howe",
];
const MONTHS: [&str; 12] =
    ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// Generates one list item over `values`. `names` is empty, or has a name for each value.
fn generate_item(rng: &mut Rng, values: RangeInclusive<usize>, names: &[&str]) -> String {
    let (min, max) = values.into_inner();
    let from = rng.usize(min..=max);
    let (to, step) = (rng.usize(from..=max), rng.usize(1..=max - min));
    match rng.u8(..if names.is_empty() { 5 } else { 7 }) {
        0 => from.to_string(),
        1 => format!("{from}-{to}"),
        2 => format!("{from}/{step}"),
        3 => format!("{from}-{to}/{step}"),
        4 => format!("*/{step}"),
        5 => names[from - min].to_owned(),
        _ => format!("{}-{}", names[from - min], names[to - min]),
    }
}

fn generate_field(rng: &mut Rng, values: RangeInclusive<usize>, names: &[&str]) -> String {
    let items: Vec<String> = (0..rng.usize(..4)).map(|_| generate_item(rng, values.clone(), names)).collect();
    if items.is_empty() { "*".into() } else { items.join(",") }
}

fn generate_expression(rng: &mut Rng) -> String {
    let second = rng.u8(..60);
    let (minute, hour) = (generate_field(rng, 0..=59, &[]), generate_field(rng, 0..=23, &[]));
    let month = generate_field(rng, 1..=12, &MONTHS);
    let (date, weekday) = match rng.bool() {
        true => (generate_field(rng, 1..=31, &[]), "?".to_owned()),
        false => ("?".to_owned(), generate_field(rng, 1..=7, &WEEKDAYS)),
    };
    let year = choose_random(rng, &["", " *", " 2028", " 2026-2031", " 2027,2032", " 2025-2040/3"]);
    format!("{second} {minute} {hour} {date} {month} {weekday}{year}")
}

/// Whether `zone` changes its offset within three hours of `time`.
fn is_near_transition(zone: Zone, time: Time) -> bool {
    let margin = TimeDelta::hours(3);
    zone.get_offset_seconds(time - margin) != zone.get_offset_seconds(time + margin)
}

#[test]
fn next_slots_match_the_cron_crate() {
    let mut rng = Rng::with_seed(1);
    let mut compared_count = 0;
    for _ in 0..CASE_COUNT {
        let (expression, zone_name) = (generate_expression(&mut rng), choose_random(&mut rng, &ZONES));
        let start = parse_utc("2024-01-01T00:00:00Z") + TimeDelta::seconds(rng.i64(0..4 * 365 * 86_400));
        let case = format!("`{expression}` in {zone_name} after {start}");
        let zone = get_zone(zone_name);

        let oracle: cron::Schedule = expression.parse().unwrap_or_else(|error| panic!("{case}: {error}"));
        let firings = oracle.after(&zone.from_utc_datetime(&start.naive_utc()));
        let expected: Vec<Time> = firings.take(SLOTS_PER_CASE).map(|time| time.to_utc()).collect();
        let actual = match build_bounded_calendar(&expression, zone_name, None, None) {
            Ok(calendar) => list_next_slots(&calendar, start, SLOTS_PER_CASE),
            // Only the calendar rejects an expression that never fires, such as one for February 30.
            Err(_) if expected.is_empty() => continue,
            Err(error) => panic!("{case}: {error}"),
        };
        if expected.iter().chain(&actual).any(|time| is_near_transition(zone, *time)) {
            continue;
        }
        assert_eq!(actual, expected, "{case}");
        compared_count += usize::from(!expected.is_empty());
    }
    assert!(
        compared_count >= MIN_COMPARED_CASES,
        "only {compared_count} of {CASE_COUNT} cases were compared"
    );
}
