//! Converts local times and calendar periods to instants, across UTC offset transitions.

use crate::{Time, Zone};
use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike};

/// Returns the first instant at which `zone` has `local_time`. If a transition skips it, returns the instant of that
/// transition.
pub fn resolve_local_time(local_time: NaiveDateTime, zone: Zone) -> Time {
    let earliest = zone.from_local_datetime(&local_time).earliest().map(|time| time.to_utc());
    earliest.or_else(|| zone.find_gap_end(local_time)).unwrap_or_else(|| local_time.and_utc())
}

pub(crate) fn resolve_midnight(date: NaiveDate, zone: Zone) -> Time {
    resolve_local_time(date.and_time(NaiveTime::MIN), zone)
}

/// A unit of the local calendar. Weeks begin on Monday.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    /// Returns the half-open bounds of the period that contains `time`.
    pub fn compute_bounds(self, time: Time, zone: Zone) -> (Time, Time) {
        let date = time.with_timezone(&zone).date_naive();
        let month_bounds = |count: u32| {
            let first = date - Days::new(date.day0().into()) - Months::new(date.month0() % count);
            (first, first + Months::new(count))
        };
        let (first, next) = match self {
            Self::Hour => return compute_hour_bounds(time, zone),
            Self::Day => (date, date + Days::new(1)),
            Self::Week => {
                let monday = date - Days::new(date.weekday().num_days_from_monday().into());
                (monday, monday + Days::new(7))
            }
            Self::Month => month_bounds(1),
            Self::Quarter => month_bounds(3),
            Self::Year => month_bounds(12),
        };
        (resolve_midnight(first, zone), resolve_midnight(next, zone))
    }
}

/// Returns the start and end of the local hour that contains `time`. An hour lasts until the local minute is next 0, so
/// it takes 90 minutes where the offset changes by 30.
fn compute_hour_bounds(time: Time, zone: Zone) -> (Time, Time) {
    let local_time = time.with_timezone(&zone);
    let remainder = TimeDelta::seconds((local_time.num_seconds_from_midnight() % 900).into());
    let quarter_hour = time - remainder - TimeDelta::nanoseconds(local_time.nanosecond().into());
    let find_full_hour = |quarter_hour_offsets: [i64; 8]| {
        let times = quarter_hour_offsets.map(|count| quarter_hour + TimeDelta::minutes(15 * count));
        times.into_iter().find(|time| time.with_timezone(&zone).minute() == 0).unwrap_or(times[0])
    };
    (find_full_hour([0, -1, -2, -3, -4, -5, -6, -7]), find_full_hour([1, 2, 3, 4, 5, 6, 7, 8]))
}
