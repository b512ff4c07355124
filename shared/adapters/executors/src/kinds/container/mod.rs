//! `container`: runs the user's image. In the container, `$SPYHOP_OUTPUT`, `$SPYHOP_OUTPUT_DIR` and the version's files
//! are under [`MOUNT_PATH`].

mod firelens;
mod local;
pub mod sidecar;

use crate::{resources::RuntimeKind, task::Task};
use anyhow::{Context, Result, anyhow, bail, ensure};
use spyhop_task_kinds::Job;
use spyhop_task_kinds::kinds::container::{Fields, parse_cpus, parse_mebibytes};
use std::fs::{self, Permissions};
use std::{os::unix::fs::PermissionsExt, path::Path};

/// Where the container mounts what it shares with the worker.
pub const MOUNT_PATH: &str = "/spyhop";
pub const WORKING_DIRECTORY: &str = "/spyhop/work";
pub const OUTPUT_FILE: &str = "/spyhop/output";
pub const OUTPUT_DIRECTORY: &str = "/spyhop/outputs";
pub struct Container {
    pub image: String,
    pub command: Vec<String>,
    pub cpus: Option<f64>,
    pub memory_mib: Option<u32>,
}

impl Container {
    pub fn from_job(job: &Job) -> Result<Self> {
        let Fields { image, command, cpu, memory } = crate::task::parse_fields(job)?;
        let is_valid_image =
            image.starts_with(|c: char| c.is_ascii_alphanumeric()) && !image.contains(char::is_whitespace);
        ensure!(is_valid_image, "has `{image}` as its `image`, which is not an image's name");
        let to_error = |cause| anyhow!("cannot run: {cause}");
        let cpus = cpu.as_deref().map(parse_cpus).transpose().map_err(to_error)?;
        let memory_mib = memory.as_deref().map(parse_mebibytes).transpose().map_err(to_error)?;
        Ok(Self { image, command, cpus, memory_mib })
    }
}

pub async fn run(task: &Task<'_>) -> Result<()> {
    match task.resources.runtime {
        RuntimeKind::Shared => task.run_in_sandbox(|task, sandbox| Box::pin(local::run(task, sandbox))).await,
        RuntimeKind::Fargate => sidecar::run(task).await,
        RuntimeKind::Lambda => {
            bail!("is a container, which Lambda cannot start; set `worker` to a Fargate group")
        }
    }
}

/// Makes the output paths and `working_directory` world-writable, because the image may run as any user.
fn grant_write_access(working_directory: &Path, output_file: &Path, output_directory: &Path) -> Result<()> {
    let set_permissions = || {
        fs::write(output_file, "")?;
        fs::set_permissions(output_file, Permissions::from_mode(0o666))?;
        fs::create_dir_all(output_directory)?;
        fs::set_permissions(output_directory, Permissions::from_mode(0o777))?;
        fs::set_permissions(working_directory, Permissions::from_mode(0o777))
    };
    set_permissions().context("could not share its directory with the container")
}
