//! The name and the stop signals of the machine or container that a worker runs in.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Installs the signal handlers now. Each call of the returned closure waits for one SIGTERM or SIGINT.
pub fn listen_for_stop_signals() -> Result<impl AsyncFnMut()> {
    let (mut sigterm, mut sigint) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move || {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = sigint.recv() => {}
        }
    })
}

pub fn get_hostname() -> String {
    nix::unistd::gethostname().map_or_else(|_| "worker".into(), |name| name.to_string_lossy().into_owned())
}
