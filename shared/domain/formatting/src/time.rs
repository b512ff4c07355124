//! Formats times and durations.

use chrono::{DateTime, TimeDelta, TimeZone, Timelike, Utc};
use std::fmt::Display;

/// Formats `time` in `zone`, with seconds only if they are not 0: `2027-01-02 02:30 CET`.
pub fn format_local_time<Zone: TimeZone<Offset: Display>>(time: DateTime<Utc>, zone: Zone) -> String {
    let time = time.with_timezone(&zone);
    time.format(if time.second() == 0 { "%Y-%m-%d %H:%M %Z" } else { "%Y-%m-%d %H:%M:%S %Z" }).to_string()
}

/// Formats `time` relative to `now`: `5m ago`, `in 3h 10m`.
pub fn format_relative_time(time: DateTime<Utc>, now: DateTime<Utc>) -> String {
    let distance = match (time - now).num_seconds().unsigned_abs() {
        seconds @ 60..3600 => format!("{}m", seconds / 60),
        seconds => format_whole_seconds(seconds),
    };
    if time > now { format!("in {distance}") } else { format!("{distance} ago") }
}

/// Formats `duration` without rounding up: `12ms`, `59.9s`, `5m 07s`. A negative duration is `0ms`.
pub fn format_truncated_duration(duration: TimeDelta) -> String {
    match duration.num_milliseconds().max(0).unsigned_abs() {
        millis @ 0..1000 => format!("{millis}ms"),
        millis @ 1000..60_000 => format!("{}.{}s", millis / 1000, millis % 1000 / 100),
        millis => format_whole_seconds(millis / 1000),
    }
}

/// Formats `seconds`, rounded to a whole second from 10 s on: `12ms`, `3.4s`, `42s`, `5m 07s`.
pub fn format_rounded_duration(seconds: f64) -> String {
    match seconds {
        ..0.9995 => format!("{:.0}ms", seconds * 1000.0),
        0.9995..9.95 => format!("{seconds:.1}s"),
        _ => format_whole_seconds(seconds.round() as u64),
    }
}

/// Formats `seconds` with at most two units: `42s`, `5m 07s`, `2h 05m`, `3d 4h`.
fn format_whole_seconds(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
