//! Runs a container on Fargate. The worker and the user's image are two containers of one ECS task. ECS starts the
//! user's container only after the worker has claimed the attempt and created [`READY_FILE`], and stops it when the
//! worker exits. So it starts at most once, and never outlives its worker.

use super::{firelens::LogReceiver, grant_write_access};
use crate::{cancellation::run_until_cancelled, files, process::ExitError, task::Task};
use anyhow::{Context, Result};
use serde_json::Value;
use spyhop_worker::LiveLog;
use std::{env, fs, path::PathBuf, pin::pin, time::Duration};
use tokio::time::{sleep, timeout};

pub use super::{MOUNT_PATH, OUTPUT_DIRECTORY, OUTPUT_FILE, WORKING_DIRECTORY};

/// The name of the user's container in the ECS task.
pub const CONTAINER_NAME: &str = "task";
/// Where FireLens delivers the container's output to its log router, which is the worker.
pub const LOG_SOCKET: &str = "/var/run/fluent.sock";
/// The variable that gives the worker [`LOG_SOCKET`].
pub const LOG_SOCKET_VARIABLE: &str = "SPYHOP_LOG_SOCKET";
/// The variable that tells the worker where the volume is.
pub const VOLUME_VARIABLE: &str = "SPYHOP_VOLUME";
/// The file in the shared volume whose existence makes the worker container's health check pass.
pub const READY_FILE: &str = "ready";

/// The time between requests to the ECS metadata endpoint for the container's state.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// After the container stops, its log is complete once the log driver has sent nothing for this long.
const LOG_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn run(task: &Task<'_>) -> Result<()> {
    let read_variable = |name| {
        env::var(name).with_context(|| format!("is not in the ECS task made for it: {name} is not set"))
    };
    let volume = PathBuf::from(read_variable(VOLUME_VARIABLE)?);
    let metadata_url = read_variable("ECS_CONTAINER_METADATA_URI_V4")?;
    let [cwd, output_file, output_directory] = ["work", "output", "outputs"].map(|name| volume.join(name));
    fs::create_dir_all(&cwd).context("could not create a directory")?;
    if let Some(bundle) = task.load_bundle().await? {
        files::unpack_bundle(&bundle, &cwd).context("could not get its files")?;
    }
    grant_write_access(&cwd, &output_file, &output_directory)?;
    let receiver = LogReceiver::bind(&read_variable(LOG_SOCKET_VARIABLE)?)
        .context("could not listen for its container's log")?;
    let run_container = async {
        fs::write(volume.join(READY_FILE), "").context("could not release its container")?;
        relay_log_until_exit(task.log, &metadata_url, receiver).await
    };
    let result = run_until_cancelled(task.context, run_container).await;
    task.outputs.lock().read_outputs(&output_file, &output_directory);
    let cause = "could not start its container; check the image's name, and that the group may pull it";
    let status = result?.context(cause)?;
    if status == 0 { Ok(()) } else { Err(ExitError::Status(status).into()) }
}

/// Copies the container's output to the log until it stops. Returns its exit status, or `None` if it never started.
async fn relay_log_until_exit(
    log: &LiveLog,
    metadata_url: &str,
    mut receiver: LogReceiver,
) -> Result<Option<i32>> {
    let write_log = async |received: Result<Vec<u8>>| match received {
        Ok(text) => log.write(&text).await,
        Err(cause) => log.write_note(format!("Part of the container's log is missing: {cause:#}")),
    };
    let mut exit = pin!(wait_for_exit(metadata_url));
    let status = loop {
        tokio::select! {
            status = &mut exit => break status?,
            received = receiver.receive() => write_log(received).await,
        }
    };
    while let Ok(received) = timeout(LOG_IDLE_TIMEOUT, receiver.receive()).await {
        write_log(received).await;
    }
    Ok(status)
}

async fn wait_for_exit(metadata_url: &str) -> Result<Option<i32>> {
    let client = spyhop_aws_client::http_client_builder().no_proxy().timeout(POLL_INTERVAL * 5).build()?;
    let task_url = format!("{metadata_url}/task");
    loop {
        let response = async { client.get(&task_url).send().await?.error_for_status()?.json().await };
        // Errors are ignored: the endpoint is sometimes throttled, and the next poll retries.
        let state: Value = response.await.unwrap_or_default();
        let mut containers = state["Containers"].as_array().into_iter().flatten();
        if let Some(container) = containers.find(|container| container["Name"] == CONTAINER_NAME)
            && container["KnownStatus"] == "STOPPED"
        {
            return Ok(container["ExitCode"].as_i64().and_then(|status| i32::try_from(status).ok()));
        }
        sleep(POLL_INTERVAL).await;
    }
}
