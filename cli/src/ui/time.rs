//! Human-readable times and durations. A formatted time always includes its zone.

use spyhop_calendar::Zone;
use spyhop_formatting::format_truncated_duration;
use spyhop_ports::{Clock, SystemClock};
use spyhop_primitives::Time;

pub fn get_current_time() -> Time {
    SystemClock.now()
}

/// Formats `time` in `zone`, such as `2027-01-02 02:30 CET`. Seconds are included unless they are 0.
pub fn format_local(time: Time, zone: &str) -> String {
    spyhop_formatting::format_local_time(time, parse_zone_or_utc(zone))
}

/// As [`format_local`]. Returns an empty string for `None`.
pub fn format_local_option(time: Option<Time>, zone: &str) -> String {
    time.map(|time| format_local(time, zone)).unwrap_or_default()
}

pub fn get_weekday(time: Time, zone: &str) -> chrono::Weekday {
    chrono::Datelike::weekday(&time.with_timezone(&parse_zone_or_utc(zone)))
}

fn parse_zone_or_utc(name: &str) -> Zone {
    name.parse().unwrap_or(Zone::UTC)
}

/// Formats the time from `started` to `ended`, or to now if `ended` is `None`. Empty if `started` is `None`.
pub fn format_elapsed(started: Option<Time>, ended: Option<Time>) -> String {
    let Some(started) = started else { return String::new() };
    format_truncated_duration(ended.unwrap_or_else(get_current_time) - started)
}

pub fn format_duration(duration: std::time::Duration) -> String {
    format_truncated_duration(chrono::TimeDelta::from_std(duration).unwrap_or_default())
}

/// Formats `time` relative to now, such as `5m ago` or `in 3h 10m`.
pub fn format_relative(time: Time) -> String {
    spyhop_formatting::format_relative_time(time, get_current_time())
}

#[cfg(test)]
mod tests {
    use super::*;
    use chrono::TimeDelta;

    #[test]
    fn durations_have_at_most_two_units() {
        let durations = [-5, 12, 3_450, 59_999, 307_000, 7_500_000, 273_600_000]
            .map(|ms| format_truncated_duration(TimeDelta::milliseconds(ms)));
        assert_eq!(durations, ["0ms", "12ms", "3.4s", "59.9s", "5m 07s", "2h 05m", "3d 4h"]);
    }

    #[test]
    fn zone_abbreviation_disambiguates_the_repeated_hour() {
        let format_time = |text: &str| format_local(text.parse().unwrap(), "America/New_York");
        assert_eq!(format_time("2027-11-07T05:30:00Z"), "2027-11-07 01:30 EDT");
        assert_eq!(format_time("2027-11-07T06:30:09Z"), "2027-11-07 01:30:09 EST");
    }
}
