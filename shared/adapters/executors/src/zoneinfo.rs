//! Makes a task's `TZ` resolve to the rules that the scheduler uses, whatever database the machine has.
//!
//! `TZ` stays a zone name, which every runtime understands. `TZDIR` (glibc) and `PYTHONTZPATH` (Python's
//! `zoneinfo`) select the database: the machine's if it agrees on that zone, or else a copy of the bundled one.

use crate::{environment::Environment, work_directory::path_to_string};
use anyhow::{Context, Result};
use spyhop_calendar::{Zone, list_tzif_files};
use std::{collections::BTreeSet, fs, io, os::unix::fs::symlink, path::Path};

const SYSTEM_DIRECTORY: &str = "/usr/share/zoneinfo";

/// Sets the variables in `env`. A copy of the database goes under `attempt_directory`, and is removed with it.
pub fn configure_zone_database(env: &mut Environment, attempt_directory: &Path) -> Result<()> {
    select_database(env, Path::new(SYSTEM_DIRECTORY), &attempt_directory.join("zoneinfo"))
        .context("could not write the time zone database")
}

fn select_database(env: &mut Environment, system_directory: &Path, copy_directory: &Path) -> io::Result<()> {
    let zone = env.get("TZ").and_then(|name| name.trim_start_matches(':').parse::<Zone>().ok());
    // UTC and POSIX rule strings need no database, and a task that sets `TZDIR` has chosen its own.
    let Some(zone) = zone.filter(|zone| *zone != Zone::UTC && !env.contains_key("TZDIR")) else {
        return Ok(());
    };
    let is_system_up_to_date =
        fs::read(system_directory.join(zone.name())).is_ok_and(|tzif| zone.matches_tzif(&tzif));
    if !is_system_up_to_date {
        write_database(copy_directory, system_directory)?;
    }
    let directory = path_to_string(if is_system_up_to_date { system_directory } else { copy_directory });
    env.entry("PYTHONTZPATH".into()).or_insert_with(|| directory.clone());
    env.insert("TZDIR".into(), directory);
    Ok(())
}

/// Writes every zone, because glibc searches `TZDIR` alone. Other entries of `system_directory`, such as
/// `zone.tab` and `right/`, are linked.
fn write_database(directory: &Path, system_directory: &Path) -> io::Result<()> {
    let mut created_directories = BTreeSet::new();
    for (name, tzif) in list_tzif_files() {
        let parent = name.rsplit_once('/').map_or("", |(parent, _)| parent);
        if created_directories.insert(parent) {
            fs::create_dir_all(directory.join(parent))?;
        }
        fs::write(directory.join(name), tzif)?;
    }
    for entry in fs::read_dir(system_directory).into_iter().flatten().flatten() {
        match symlink(entry.path(), directory.join(entry.file_name())) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work_directory::WorkDirectory;

    const ZONE: &str = "America/Vancouver";

    fn get_tzif(zone_name: &str) -> &'static [u8] {
        list_tzif_files().find(|(name, _)| *name == zone_name).unwrap().1
    }

    #[test]
    fn the_system_database_is_used_only_if_it_agrees_on_the_zone() {
        // Los Angeles has the rules that a stale database gives Vancouver.
        for (system_tzif, expected_directory) in [
            (Some(get_tzif(ZONE)), "system"),
            (Some(get_tzif("America/Los_Angeles")), "copy"),
            (Some(&b"corrupt"[..]), "copy"),
            (None, "copy"),
        ] {
            let temp_directory = WorkDirectory::create(&std::env::temp_dir()).unwrap();
            let (system, copy) = (temp_directory.root().join("system"), temp_directory.root().join("copy"));
            if let Some(tzif) = system_tzif {
                fs::create_dir_all(system.join("America")).unwrap();
                fs::write(system.join(ZONE), tzif).unwrap();
                fs::write(system.join("zone.tab"), "").unwrap();
            }
            let mut env = Environment::from([("TZ".into(), ZONE.into())]);
            select_database(&mut env, &system, &copy).unwrap();
            let selected = Path::new(&env["TZDIR"]);
            assert_eq!(selected, temp_directory.root().join(expected_directory));
            assert_eq!((&*env["TZ"], &env["PYTHONTZPATH"]), (ZONE, &env["TZDIR"]));
            assert_eq!(fs::read(selected.join(ZONE)).unwrap(), get_tzif(ZONE));
            assert_eq!(selected.join("zone.tab").exists(), system_tzif.is_some());
            assert_eq!(copy.join("Asia/Tokyo").exists(), expected_directory == "copy");
        }
    }

    #[test]
    fn utc_a_posix_rule_and_an_explicit_tzdir_are_unchanged() {
        for variables in [&[("TZ", "UTC")][..], &[("TZ", "XYZ-3")], &[("TZ", ZONE), ("TZDIR", "/custom")]] {
            let expected =
                Environment::from_iter(variables.iter().map(|&(name, value)| (name.into(), value.into())));
            let mut env = expected.clone();
            select_database(&mut env, Path::new("/dev/null"), Path::new("/dev/null")).unwrap();
            assert_eq!(env, expected);
        }
    }
}
