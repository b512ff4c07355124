//! Compares the calendar with a reference implementation that checks every minute.

use crate::{build_calendar, choose_random, parse_utc};
use chrono::{Datelike, NaiveDateTime, TimeDelta, Timelike};
use spyhop_calendar::{Period, Time, Zone};

/// Each is a zone and an instant at which its UTC offset changes.
const TRANSITIONS: [(&str, &str); 11] = [
    ("America/New_York", "2027-03-14T07:00:00Z"),
    ("America/New_York", "2027-11-07T06:00:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30:00Z"),
    ("America/Santiago", "2027-04-04T03:00:00Z"),
    ("America/Santiago", "2027-09-05T04:00:00Z"),
    ("America/Havana", "2027-11-07T05:00:00Z"),
    ("Antarctica/Troll", "2027-10-31T01:00:00Z"),
    ("Pacific/Chatham", "2027-04-03T14:00:00Z"),
    ("Pacific/Chatham", "2027-09-25T14:00:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00:00Z"),
];
const MINUTE: TimeDelta = TimeDelta::minutes(1);

/// Each minute of the 30 hours before and after `transition`, with its local time.
fn build_timeline(zone: Zone, transition: Time) -> Vec<(Time, NaiveDateTime)> {
    let to_local = |time: Time| time.with_timezone(&zone).naive_local();
    assert_ne!(
        to_local(transition) - to_local(transition - MINUTE),
        MINUTE,
        "{zone} does not change at {transition}"
    );
    (-1_800..1_800).map(|minutes| transition + MINUTE * minutes).map(|time| (time, to_local(time))).collect()
}

/// Returns a random cron field over `0..size`, and the values that it matches. Half of its operands come from `likely`.
fn generate_field(rng: &mut fastrand::Rng, size: u32, likely: &[u32]) -> (String, Vec<u32>) {
    let mut choose_value = || if rng.bool() { rng.u32(..size) } else { likely[rng.usize(..likely.len())] };
    let (a, b) = (choose_value(), choose_value());
    let step = rng.u32(1..size / 2);
    match rng.u8(..5) {
        0 => ("*".into(), (0..size).collect()),
        1 => (format!("*/{step}"), (0..size).filter(|value| value % step == 0).collect()),
        2 => (a.to_string(), vec![a]),
        3 => (format!("{a},{b}"), vec![a, b]),
        _ => (
            format!("{a}-{b}"),
            (0..size).filter(|v| (v + size - a) % size <= (b + size - a) % size).collect(),
        ),
    }
}

#[test]
fn slots_match_a_minute_by_minute_scan() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (zone, transition) in TRANSITIONS {
        let timeline = build_timeline(zone.parse().unwrap(), parse_utc(transition));
        for _ in 0..60 {
            let (minute, minutes) = generate_field(&mut rng, 60, &[0, 15, 30, 45]);
            let (hour, hours) = generate_field(&mut rng, 24, &[23, 0, 1, 2, 3]);
            let weekday = choose_random(&mut rng, &["*", "*", "0", "6", "5"]);
            let matches = |local_time: NaiveDateTime| {
                minutes.contains(&local_time.minute())
                    && hours.contains(&local_time.hour())
                    && weekday
                        .parse()
                        .ok()
                        .is_none_or(|day: u32| day == local_time.weekday().num_days_from_sunday())
            };
            let mut next_unchecked = timeline[0].1;
            let mut expected = Vec::new();
            for (time, local_time) in &timeline {
                let mut newly_passed = false;
                while next_unchecked <= *local_time {
                    newly_passed |= matches(next_unchecked);
                    next_unchecked += MINUTE;
                }
                // A wildcard hour fires whenever the local time matches. A fixed hour fires once, when the local time
                // first reaches or skips a match.
                if if hour.starts_with('*') { matches(*local_time) } else { newly_passed } {
                    expected.push(*time);
                }
            }

            let cron = format!("{minute} {hour} * * {weekday}");
            let calendar = build_calendar(&cron, zone);
            let range = timeline[0].0..timeline[timeline.len() - 1].0 + MINUTE;
            assert_eq!(
                calendar.iter_slots(range.start, range.end).collect::<Vec<_>>(),
                expected,
                "{cron} in {zone}"
            );
            for _ in 0..30 {
                let jitter = TimeDelta::milliseconds(rng.i64(-1..=1));
                let probe = parse_utc(transition) + MINUTE * 5 * rng.i32(-30..30) + jitter;
                let actual = [calendar.find_previous_slot(probe), calendar.find_next_slot(probe)];
                let expected_neighbors = [
                    expected.iter().rfind(|slot| **slot < probe),
                    expected.iter().find(|slot| **slot > probe),
                ];
                assert_eq!(
                    actual.map(|slot| slot.filter(|slot| range.contains(slot))),
                    expected_neighbors.map(|slot| slot.copied()),
                    "{cron} in {zone} around {probe}"
                );
            }
        }
    }
}

#[test]
fn hours_and_days_have_no_gaps_or_overlaps() {
    for (zone, transition) in TRANSITIONS {
        let zone: Zone = zone.parse().unwrap();
        for period in [Period::Hour, Period::Day] {
            let mut current = None;
            for (time, _) in build_timeline(zone, parse_utc(transition)).into_iter().step_by(15) {
                let (start, end) = period.compute_bounds(time, zone);
                assert!(start <= time && time < end, "{period:?} in {zone} at {time}");
                if let Some((old_start, old_end)) = current.replace((start, end)) {
                    let is_next_period = start == old_end && time == start;
                    assert!(
                        is_next_period || (start, end) == (old_start, old_end),
                        "{period:?} in {zone} at {time}"
                    );
                }
            }
        }
    }
}
