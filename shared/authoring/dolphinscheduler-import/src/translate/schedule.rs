//! Translates the time zone, the schedule and the run-level settings.

use super::task::{format_minutes, parse_priority};
use crate::yaml::{Map, Node};
use crate::{scope::Scope, source::LenientJson};
use spyhop_calendar::parse_zone;

pub fn translate_run_settings(scope: &mut Scope) -> Map {
    let (settings, schedule) = (&scope.workflow.source.settings, &scope.workflow.source.schedule);
    let mut keys = Map::default();
    let cron = schedule.get_text("crontab").trim().to_owned();
    let is_scheduled = !cron.is_empty();
    keys.set_unless_empty("timezone", normalize_zone(choose_zone(scope)));
    if is_scheduled {
        let mut mapping = Map::from_entry("cron", cron.as_str());
        mapping.set_unless_empty("start", schedule.get_text("startTime"));
        mapping.set_unless_empty("end", schedule.get_text("endTime"));
        keys.set("schedule", if mapping.keys().count() > 1 { Node::Map(mapping) } else { Node::Text(cron) });
        let states = [schedule, settings].map(|object| object.get_enum("releaseState"));
        if states.contains(&"OFFLINE".into()) || settings.get_enum("onlineSchedule") == "FALSE" {
            scope.add_difference("its schedule was offline, and `apply --online` would enable it");
        }
    }
    match settings.get_enum("executionType").as_str() {
        "" | "PARALLEL" if is_scheduled => keys.set("overlap", "parallel"),
        "" | "PARALLEL" => {}
        "SERIAL_WAIT" => keys.set("overlap", "queue"),
        "SERIAL_DISCARD" => keys.set("overlap", "skip"),
        "SERIAL_PRIORITY" => keys.set("overlap", "replace"),
        other => scope.add_manual_step(format!("the execution type `{other}` is unknown; set `overlap`")),
    }
    if schedule.get_enum("failureStrategy") == "END" {
        keys.set("on_failure", "stop");
    }
    let run_priority = parse_priority(&schedule.get_enum("workflowInstancePriority"));
    if run_priority != 0 {
        keys.set("priority", run_priority);
    }
    let timeout = scope.read_integer(settings, "timeout");
    if timeout > 0 {
        keys.set("warn_after", format_minutes(timeout));
    }
    let events = match schedule.get_enum("warningType").as_str() {
        "SUCCESS" => &["succeeded"][..],
        "FAILURE" => &["failed"],
        "ALL" => &["succeeded", "failed"],
        _ => &[],
    };
    let events = [events, if timeout > 0 { &["late"] } else { &[] }].concat().join(", ");
    if !events.is_empty() {
        scope.add_manual_step(format!("alerts are not exported; add `notify` with `events: [{events}]`"));
    }
    keys
}

/// Returns the workflow's time zone. It is empty if `timezone` is to be omitted, which means UTC.
fn choose_zone(scope: &mut Scope) -> String {
    let source = &scope.workflow.source;
    let zone = source.schedule.get_text("timezoneId");
    let is_sdk_default = source.settings["defaultZone"] == true;
    if !source.schedule.has_text("crontab") && !scope.state.uses_time {
        return if is_sdk_default { String::new() } else { zone };
    }
    if is_sdk_default {
        scope
            .add_difference(format!("it sets no `timezone`, so it has pydolphinscheduler's default, {zone}"));
    } else if zone.trim().is_empty() {
        let Some(zone) = &scope.catalog.common_zone else {
            scope.add_manual_step("the server's zone is not exported; set `timezone` unless it was UTC");
            return String::new();
        };
        scope.add_difference(format!("the server's zone is assumed to be {zone}, as in the other schedules"));
        return zone.clone();
    }
    zone
}

/// Converts a Java zone id to an IANA name. `GMT+08:00` is `Etc/GMT-8`, and `EST` and `MST` are offsets too.
fn normalize_zone(zone: String) -> String {
    let offset = match zone.as_str() {
        "EST" => "-5",
        "MST" => "-7",
        other => other.trim_start_matches("GMT").trim_start_matches("UTC").trim_end_matches(":00"),
    };
    let zone = offset.parse::<i8>().map_or(zone, |hours| format!("Etc/GMT{:+}", -i16::from(hours)));
    parse_zone(&zone).map_or(zone, |zone| zone.name().into())
}
