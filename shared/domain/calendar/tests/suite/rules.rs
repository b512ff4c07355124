//! The bundled zone rules, and their adapter to chrono.

use crate::{build_calendar, get_zone, parse_utc};
use chrono::{Offset, TimeDelta, TimeZone};
use chrono_tz::{GapInfo, TZ_VARIANTS, Tz};
use spyhop_calendar::{Time, Zone, get_tzdb_version, list_tzif_files, resolve_local_time};

#[test]
fn slots_follow_rule_changes_since_tzdb_2025b() {
    assert!(get_tzdb_version() >= "2026f");
    for (zone, expected) in [
        ("America/Vancouver", "2027-01-11T16:00:00Z"),
        ("Canada/Pacific", "2027-01-11T16:00:00Z"),
        ("America/Edmonton", "2027-01-11T15:00:00Z"),
        ("Africa/Casablanca", "2027-01-11T09:00:00Z"),
        ("America/Los_Angeles", "2027-01-11T17:00:00Z"),
    ] {
        assert_eq!(
            build_calendar("0 9 * * *", zone).find_next_slot(parse_utc("2027-01-11T00:00:00Z")),
            Some(parse_utc(expected)),
            "{zone}"
        );
    }
}

#[test]
fn every_zone_name_that_stored_format_1_allowed_parses() {
    assert_eq!(chrono_tz::IANA_TZDB_VERSION, "2025b");
    for stored in TZ_VARIANTS {
        assert_eq!(get_zone(stored.name()).to_string(), stored.name());
    }
    assert_eq!(get_zone("UTC"), Zone::default());
    assert_eq!("Factory".parse::<Zone>().unwrap_err().cause, "`Factory` is not a time zone");
}

#[test]
fn every_zone_matches_its_own_tzif_file_and_covers_all_times() {
    for (name, tzif) in list_tzif_files() {
        let zone = get_zone(name);
        assert!(zone.matches_tzif(tzif), "{name}");
        for time in [Time::MIN_UTC, Time::MAX_UTC] {
            assert_eq!(
                time.with_timezone(&zone).offset().fix().local_minus_utc(),
                zone.get_offset_seconds(time)
            );
        }
    }
}

/// `chrono-tz` is an independent implementation, and is right for years whose rules have not been revised.
#[test]
fn conversions_agree_with_chrono_tz_around_past_transitions() {
    let (mut gap_count, mut ambiguous_time_count) = (0, 0);
    for reference in [Tz::Europe__Dublin, Tz::America__Sao_Paulo, Tz::Australia__Lord_Howe, Tz::Pacific__Apia]
    {
        let zone = get_zone(reference.name());
        for step in 0..365 * 48 {
            let time = parse_utc("2011-01-02T00:00:00Z") + TimeDelta::minutes(30 * step);
            assert_eq!(time.with_timezone(&zone).to_string(), time.with_timezone(&reference).to_string());
            let local = time.naive_utc();
            let expected = reference.from_local_datetime(&local).map(|time| time.to_string());
            assert_eq!(zone.from_local_datetime(&local).map(|time| time.to_string()), expected);
            ambiguous_time_count += usize::from(expected.clone().earliest() != expected.latest());
            if let Some(gap) = GapInfo::new(&local, &reference) {
                gap_count += 1;
                assert_eq!(resolve_local_time(local, zone), gap.end.unwrap(), "{local} in {zone}");
            }
        }
    }
    assert!(gap_count > 48 && ambiguous_time_count > 4, "{gap_count} gaps, {ambiguous_time_count} folds");
}
