//! Tests the named windows of `wait_for`.

use crate::get_zone;
use crate::parse_utc;
use spyhop_calendar::{NamedWindow, parse_time};

#[test]
fn windows_are_computed_in_the_given_zone() {
    // Wednesday 21:30 in Mexico City, and already Thursday in UTC.
    let time = parse_utc("2027-03-11T03:30:00Z");
    let cases = [
        ("this_hour", "2027-03-10 21:00", "2027-03-10 22:00"),
        ("last_hour", "2027-03-10 20:00", "2027-03-10 21:00"),
        ("last_24_hours", "2027-03-09 21:00", "2027-03-10 21:00"),
        ("today", "2027-03-10", "2027-03-11"),
        ("Yesterday", "2027-03-09", "2027-03-10"),
        ("last_3_days", "2027-03-07", "2027-03-10"),
        ("this_week", "2027-03-08", "2027-03-15"),
        ("week_to_date", "2027-03-08", "2027-03-11"),
        ("last week", "2027-03-01", "2027-03-08"),
        ("last_monday", "2027-03-01", "2027-03-02"),
        ("last_sunday", "2027-03-07", "2027-03-08"),
        ("this_month", "2027-03-01", "2027-04-01"),
        ("month_to_date", "2027-03-01", "2027-03-11"),
        ("last_month", "2027-02-01", "2027-03-01"),
        ("last_3_months", "2026-12-01", "2027-03-01"),
        ("this_month_begin", "2027-03-01", "2027-03-02"),
        ("this_month_end", "2027-03-31", "2027-04-01"),
        ("last_month_begin", "2027-02-01", "2027-02-02"),
        ("last_month_end", "2027-02-28", "2027-03-01"),
        ("last_quarter", "2026-10-01", "2027-01-01"),
        ("this_year", "2027-01-01", "2028-01-01"),
    ];
    let parse_local_time = |text| parse_time(text, get_zone("America/Mexico_City")).unwrap();
    for (name, from, to) in cases {
        assert_eq!(
            NamedWindow::parse(name).unwrap().compute_bounds(time, get_zone("America/Mexico_City")),
            (parse_local_time(from), parse_local_time(to)),
            "{name}"
        );
    }
}

#[test]
fn every_listed_name_parses_and_others_get_a_suggestion() {
    for name in NamedWindow::NAMES {
        assert_eq!(NamedWindow::parse(name).unwrap().name(), *name);
    }
    assert_eq!(NamedWindow::parse("today").unwrap(), NamedWindow::default());
    assert!(
        NamedWindow::parse("yesturday").unwrap_err().to_full_message().contains("did you mean `yesterday`")
    );
    assert!(NamedWindow::parse("last_1000_days").unwrap_err().to_full_message().contains("up to 999"));
}
