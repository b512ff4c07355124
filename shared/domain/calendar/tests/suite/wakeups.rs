//! Tests wake-up expressions: the `cron(…)` or `at(…)` that EventBridge Scheduler is given for a schedule.

use crate::{build_bounded_calendar, build_calendar, parse_utc};
use chrono::TimeDelta;

#[test]
fn a_wakeup_recurs_only_for_a_translatable_or_imminent_slot() {
    let now = parse_utc("2027-01-02T08:00:20Z");
    let cases = [
        ("30 2 * * *", "UTC", "cron(30 2 * * ? *)"),
        ("0 9 * * 1-5", "Etc/UTC", "cron(0 9 ? * 2-6 *)"),
        ("0 0 22-1 L 1/6 ? 2027-2029", "UTC", "cron(0 0-1,22-23 L 1,7 ? 2027-2029)"),
        ("0 0 0 ? * FRI#3", "UTC", "cron(0 0 ? * 6#3 *)"),
        ("0 0 * * 5L", "UTC", "cron(0 0 ? * 6L *)"),
        ("0 0 0 15W * ?", "UTC", "cron(0 0 15W * ? *)"),
        ("0 0 0 LW * ?", "UTC", "at(2027-01-29T00:00:00)"),
        ("0 0 5 * 1", "UTC", "at(2027-01-04T00:00:00)"),
        ("30 0 2 * * ?", "UTC", "at(2027-01-03T02:01:00)"),
        ("0 2 * * *;0 9 * * *", "UTC", "at(2027-01-02T09:00:00)"),
        ("30 2 * * *", "Europe/Berlin", "at(2027-01-03T01:30:00)"),
        ("* * * * *", "Europe/Berlin", "cron(* * * * ? *)"),
        ("30 1,31 * * * ?", "Asia/Kolkata", "cron(2,32 * * * ? *)"),
    ];
    for (cron, zone, expected) in cases {
        assert_eq!(
            build_calendar(cron, zone).build_wakeup_expression(now).as_deref(),
            Some(expected),
            "{cron} in {zone}"
        );
    }
    let future_calendar =
        build_bounded_calendar("@daily", "UTC", Some("2027-06-01T00:00:00Z"), Some("2027-06-03T00:00:00Z"))
            .unwrap();
    assert_eq!(future_calendar.build_wakeup_expression(now).as_deref(), Some("at(2027-06-01T00:00:00)"));
    assert_eq!(future_calendar.build_wakeup_expression(parse_utc("2027-06-03T00:00:00Z")), None);
}

#[test]
fn every_wakeup_fires_within_a_minute_after_the_slot() {
    for row in include_str!("quartz-2.3.2.tsv").lines().filter(|row| !row.ends_with("NEVER")) {
        let fields: Vec<&str> = row.split('\t').collect();
        let schedule = build_calendar(fields[0], fields[1]);
        let slot = schedule.find_next_slot(parse_utc(fields[2])).unwrap();
        for now in [parse_utc(fields[2]), slot - TimeDelta::seconds(10)] {
            let wakeup = schedule.build_wakeup_expression(now).unwrap();
            let firing = match wakeup.trim_end_matches(')').split_once('(').unwrap() {
                ("at", time) => parse_utc(&format!("{time}Z")),
                (_, cron) => build_calendar(&format!("0 {cron}"), "UTC")
                    .find_next_slot(slot - TimeDelta::seconds(1))
                    .unwrap(),
            };
            assert!(slot <= firing && firing < slot + TimeDelta::minutes(1), "{row}: {wakeup}");
            assert!(wakeup.starts_with("cron") || firing - now > TimeDelta::minutes(5), "{row}: {wakeup}");
        }
    }
}
