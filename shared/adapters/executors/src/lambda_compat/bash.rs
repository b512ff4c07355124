//! Makes bash's process substitution work without `/dev/fd`.
//!
//! Bash has the prefix `/dev/fd/` compiled in. `infra/Containerfile` replaces it in the stock image's `/bin/bash`.
//! Where `/bin/bash` still has it and is read-only, as in a zip function, each attempt gets a copy with the same
//! replacement. `BASH_ENV` makes every script switch to that copy, however the script was started.

use crate::{environment::Environment, work_directory};
use anyhow::{Context, Result};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::{io, path::Path, sync::LazyLock};

const ORIGINAL_PREFIX: &[u8; 8] = b"/dev/fd/";
/// A link to `/proc/self/fd`. With its slash it has the length of `ORIGINAL_PREFIX`, so no offset in bash moves.
const DESCRIPTOR_LINK: &str = "/tmp/.f";
const STARTUP_SCRIPT: &str = include_str!("bash_env.sh");

/// `None` if `/dev/fd` exists, or if `/bin/bash` is absent or does not use it.
static PATCHED_BASH: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
    if Path::new("/dev/fd").exists() {
        return None;
    }
    let mut binary = fs::read("/bin/bash").ok()?;
    let offsets: Vec<usize> = memchr::memmem::find_iter(&binary, ORIGINAL_PREFIX).collect();
    for offset in &offsets {
        binary[*offset..][..ORIGINAL_PREFIX.len() - 1].copy_from_slice(DESCRIPTOR_LINK.as_bytes());
    }
    (!offsets.is_empty()).then_some(binary)
});

/// Sets `BASH_ENV` in `env` if bash needs the patch. Call it only on Lambda, where `/tmp` is the worker's own.
pub fn enable_process_substitution(env: &mut Environment, attempt_directory: &Path) -> Result<()> {
    let Some(binary) = &*PATCHED_BASH else { return Ok(()) };
    let directory = attempt_directory.join("bash");
    install_bash(binary, &directory).context("could not install a bash that works without /dev/fd")?;
    let startup_script = work_directory::path_to_string(&directory.join("env.sh"));
    if let Some(task_script) = env.insert("BASH_ENV".into(), startup_script) {
        env.insert("SPYHOP_BASH_ENV".into(), task_script);
    }
    Ok(())
}

fn install_bash(binary: &[u8], directory: &Path) -> io::Result<()> {
    work_directory::remove_tree(Path::new(DESCRIPTOR_LINK));
    symlink("/proc/self/fd", DESCRIPTOR_LINK)?;
    fs::create_dir_all(directory)?;
    fs::write(directory.join("env.sh"), STARTUP_SCRIPT)?;
    fs::write(directory.join("bash"), binary)?;
    fs::set_permissions(directory.join("bash"), Permissions::from_mode(0o700))
}
