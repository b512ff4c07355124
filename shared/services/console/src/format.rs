//! Formats times, durations, counts and messages for display.

use chrono::Utc;
use maud::{Html, html};
use spyhop_calendar::Zone;
pub use spyhop_formatting::format_rounded_duration;
use spyhop_primitives::Time;

/// Parses `name`, and falls back to UTC for a zone that this build lacks. Every time is shown with its zone, so it
/// stays correct.
pub fn parse_zone_or_utc(name: &str) -> Zone {
    name.parse().unwrap_or(Zone::UTC)
}

/// Formats `time` in `zone_name`, with seconds only if they are not 0: `2027-01-02 02:30 CET`.
pub fn format_time(time: Time, zone_name: &str) -> String {
    spyhop_formatting::format_local_time(time, parse_zone_or_utc(zone_name))
}

pub fn render_time(time: Time, zone_name: &str) -> Html {
    html! { time datetime=(time.to_rfc3339()) { (format_time(time, zone_name)) } }
}

/// Formats `time` relative to now: `5m ago`, `in 3h 10m`.
pub fn format_relative_time(time: Time) -> String {
    spyhop_formatting::format_relative_time(time, Utc::now())
}

/// Returns the seconds from `start` to `end`, or to now if `end` is `None`.
pub fn compute_elapsed_seconds(start: Option<Time>, end: Option<Time>) -> Option<f64> {
    Some((end.unwrap_or_else(Utc::now) - start?).as_seconds_f64().max(0.0))
}

pub fn format_elapsed(start: Option<Time>, end: Option<Time>) -> String {
    compute_elapsed_seconds(start, end).map(format_rounded_duration).unwrap_or_default()
}

/// Formats `value` with commas as thousands separators.
pub fn format_number(value: impl ToString) -> String {
    let mut digits = value.to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}

/// Formats `value` with `noun`, such as `1 task` or `2,000 tasks`.
pub fn format_count(value: impl ToString, noun: &str) -> String {
    spyhop_formatting::format_count(format_number(value), noun)
}

/// Formats a snake-case state or action as a label: `upstream failed`.
pub fn format_label(value: impl ToString) -> String {
    value.to_string().replace('_', " ")
}

pub fn capitalize(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Renders `text` with the parts between backticks as `<code>`. With an odd number of backticks it stays plain text.
pub fn render_message(text: &str) -> Html {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, part) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_never_round_up_to_a_wrong_unit() {
        let durations = [0.0421, 0.9996, 9.96, 59.6, 3599.7, 90_000.0].map(format_rounded_duration);
        assert_eq!(durations, ["42ms", "1.0s", "10s", "1m 00s", "1h 00m", "1d 1h"]);
    }

    #[test]
    fn times_in_a_repeated_dst_hour_are_formatted_differently() {
        let times = ["2027-10-31T00:30:00Z", "2027-10-31T01:30:07Z"];
        let times = times.map(|text| format_time(text.parse().unwrap(), "Europe/Berlin"));
        assert_eq!(times, ["2027-10-31 02:30 CEST", "2027-10-31 02:30:07 CET"]);
    }

    #[test]
    fn counts_have_separators_and_plurals() {
        let counts = [1, 999, 1000, 1_234_567].map(|value| format_count(value, "run"));
        assert_eq!(counts, ["1 run", "999 runs", "1,000 runs", "1,234,567 runs"]);
    }

    #[test]
    fn messages_escape_html() {
        assert_eq!(render_message("`<b>` & <i>").into_string(), "<code>&lt;b&gt;</code> &amp; &lt;i&gt;");
        assert_eq!(render_message("one ` only").into_string(), "one ` only");
    }
}
