//! Tests the slots that cron expressions produce.

use crate::{build_bounded_calendar, build_calendar, list_next_slots, parse_utc};
use spyhop_calendar::{Calendar, Time};

/// Each row is an expression, a zone, an instant, and the next six firings that Quartz 2.3.2 gives, or `NEVER`.
#[test]
fn agrees_with_quartz() {
    let rows: Vec<&str> = include_str!("quartz-2.3.2.tsv").lines().collect();
    assert_eq!(rows.len(), 1_500);
    for row in rows {
        let [cron, zone, after, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        if expected == "NEVER" {
            let error = build_bounded_calendar(cron, zone, Some(after), None).unwrap_err();
            assert!(error.cause.contains("never fire"), "{row}: {error}");
            continue;
        }
        let calendar = build_calendar(cron, zone);
        let slots = list_next_slots(&calendar, parse_utc(after), 6);
        assert_eq!(slots, expected.split(',').map(parse_utc).collect::<Vec<_>>(), "{row}");
        for pair in slots.windows(2) {
            assert_eq!(calendar.find_previous_slot(pair[1]), Some(pair[0]), "{row}");
        }
    }
}

/// Each of `cases` is an expression, a zone, a UTC time, and the next slots in UTC, separated by spaces.
fn assert_slots(cases: &[(&str, &str, &str, &str)]) {
    let parse_minute = |text: &str| parse_utc(&format!("{text}:00Z"));
    for (cron, zone, after, expected) in cases {
        let expected: Vec<Time> = expected.split(' ').map(parse_minute).collect();
        assert_eq!(
            list_next_slots(&build_calendar(cron, zone), parse_minute(after), expected.len()),
            expected,
            "{cron} in {zone}"
        );
    }
}

#[test]
fn an_offset_transition_neither_drops_nor_duplicates_a_slot() {
    assert_slots(&[
        ("0 30 2 * * ?", "America/New_York", "2027-03-13T12:00", "2027-03-14T07:00 2027-03-15T06:30"),
        ("0 30 1 * * ?", "America/New_York", "2027-11-06T12:00", "2027-11-07T05:30 2027-11-08T06:30"),
        ("0 30 2 * * ?", "America/Chicago", "2024-03-09T12:00", "2024-03-10T08:00 2024-03-11T07:30"),
        ("0 30 1 * * ?", "America/Chicago", "2024-11-02T12:00", "2024-11-03T06:30 2024-11-04T07:30"),
        ("0,30 2,3 * * *", "America/New_York", "2027-03-14T00:00", "2027-03-14T07:00 2027-03-14T07:30"),
        ("30 */2 * * *", "America/New_York", "2027-03-14T05:00", "2027-03-14T05:30 2027-03-14T08:30"),
        ("@daily", "America/Santiago", "2027-09-04T12:00", "2027-09-05T04:00 2027-09-06T03:00"),
        ("15 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00", "2027-10-02T15:30 2027-10-03T15:15"),
        ("@daily", "Pacific/Apia", "2011-12-29T12:00", "2011-12-30T10:00 2011-12-31T10:00"),
    ]);
}

#[test]
fn an_hourly_schedule_follows_elapsed_time() {
    let hourly = build_calendar("0 0 * * * ?", "America/New_York");
    assert_eq!(
        hourly.iter_slots(parse_utc("2027-11-07T04:00:00Z"), parse_utc("2027-11-08T05:00:00Z")).count(),
        25
    );
    assert_eq!(
        hourly.iter_slots(parse_utc("2027-03-14T05:00:00Z"), parse_utc("2027-03-15T04:00:00Z")).count(),
        23
    );
    assert_eq!(
        hourly.iter_slots(parse_utc("2027-01-01T00:00:00Z"), parse_utc("2037-01-01T00:00:00Z")).count(),
        3_653 * 24
    );
}

#[test]
fn each_dialect_numbers_and_combines_days_its_own_way() {
    let cases = [
        ("0 0 * * 1", "2027-01-04"),
        ("0 0 0 ? * 1", "2027-01-03"),
        ("0 0 * * 0", "2027-01-03"),
        ("0 0 * * 7", "2027-01-03 2027-01-10"),
        ("0 0 * * 6-7", "2027-01-02 2027-01-03 2027-01-09"),
        ("0 0 * * sat-Monday", "2027-01-02 2027-01-03 2027-01-04 2027-01-09"),
        ("0 0 5 * 1", "2027-01-04 2027-01-05 2027-01-11"),
        ("0 0 */2 * 1", "2027-01-11 2027-01-25"),
        ("0 0 0 * * MON", "2027-01-04"),
        ("0 0 0 ? * L", "2027-01-02"),
        ("0 0 15,L * *", "2027-01-15 2027-01-31"),
        ("0 0 0 L-1W * ?", "2027-01-29 2027-02-26 2027-03-30"),
        ("0 0 0 1W 5 ?", "2027-05-03"),
        ("0 0 0 31W * ?", "2027-01-29 2027-03-31 2027-05-31"),
        ("0 0 0 29 2 ?", "2028-02-29 2032-02-29"),
        ("@WEEKLY", "2027-01-03"),
        ("\u{feff} @monthly\r\n", "2027-02-01"),
        ("@yearly", "2028-01-01"),
        ("0 0 2 * *;0 0 0 2,3 * ?", "2027-01-02 2027-01-03 2027-02-02"),
    ];
    for (cron, days) in cases {
        let expected = days.split(' ').map(|day| format!("{day}T00:00")).collect::<Vec<_>>().join(" ");
        assert_slots(&[(cron, "UTC", "2027-01-01T12:00", &expected)]);
    }
}

#[test]
fn bounds_are_inclusive() {
    let (start, end) = ("2026-12-20T02:00:00Z", "2026-12-26T02:00:00Z");
    let week = build_bounded_calendar("0 2 * * *", "UTC", Some(start), Some(end)).unwrap();
    assert_eq!(week.iter_slots(Time::MIN_UTC, Time::MAX_UTC).count(), 7);
    assert_eq!(
        (week.find_next_slot(Time::MIN_UTC), week.find_previous_slot(Time::MAX_UTC)),
        (Some(parse_utc(start)), Some(parse_utc(end)))
    );
    assert_eq!(
        (week.find_previous_slot(parse_utc(start)), week.find_next_slot(parse_utc(end))),
        (None, None)
    );
    assert_eq!(week.iter_slots(parse_utc(start), parse_utc(end)).count(), 6);
}

#[test]
fn slots_are_limited_to_the_years_1970_to_2199() {
    let midnights = Calendar::daily("Asia/Tokyo".parse().unwrap());
    assert_eq!(midnights.find_next_slot(Time::MIN_UTC), Some(parse_utc("1969-12-31T15:00:00Z")));
    assert_eq!(midnights.find_previous_slot(Time::MAX_UTC), Some(parse_utc("2199-12-30T15:00:00Z")));
    assert_eq!(
        (midnights.find_previous_slot(Time::MIN_UTC), midnights.find_next_slot(Time::MAX_UTC)),
        (None, None)
    );
}

#[test]
fn an_invalid_schedule_is_rejected_with_its_reason() {
    let cases = [
        ("* * * * * ?", "more than once a minute"),
        ("0/30 * * * * ?", "more than once a minute"),
        ("0 0 * * * ?;30 0 2 * * ?", "together fire more than once a minute"),
        ("0 0 0 30 2 ?", "never fire"),
        ("0 0 31 4,6 *", "never fire"),
        ("0 0 0 29 2 ? 2027", "never fire"),
        ("", "0 fields"),
        ("0 2 * *", "4 fields"),
        ("0 2 * * ? *", "write `0 0 2 * * ? *`"),
        ("cron(0 2 ? * MON *)", "write `0 0 2 ? * MON *`"),
        ("CRON_TZ=UTC 0 2 * * *", "`timezone`"),
        ("60 * * * *", "`60` is not a valid minute"),
        ("0 24 * * *", "0 to 23"),
        ("*/90 * * * *", "step"),
        ("*/0 * * * *", "step"),
        ("0 0 0 ? * 0", "SUN is 1"),
        ("0 0 0 * * 1", "Sunday as 1"),
        ("0 0 0 1 * MON", "not both"),
        ("0 0 0 ? * 2#6", "after `#`"),
        ("0 0 0 * * ? 2030-2027", "backwards"),
        ("0 1, * * *", "missing in the hour"),
        ("@reboot", "@hourly"),
    ];
    for (cron, reason) in cases {
        let error = build_bounded_calendar(cron, "UTC", None, None).unwrap_err().to_full_message();
        assert!(error.contains(reason), "{cron}: {error}");
    }
    let noon = Some("2027-01-01T12:00:00Z");
    assert!(build_bounded_calendar("@daily", "UTC", noon, noon).unwrap_err().cause.contains("not before"));
    assert!(
        build_bounded_calendar("@daily", "UTC", noon, Some("2027-01-01T13:00:00Z"))
            .unwrap_err()
            .cause
            .contains("never fire")
    );
    assert!(build_bounded_calendar("0 0 2 ? * MON;30 0 2 ? * TUE", "UTC", None, None).is_ok());
}
