//! Runs an emulator in a container, which the `spyhop-container` program manages through testcontainers.

use crate::{
    emulator::{find_free_port, is_iam_requested},
    wait_for,
    workspace::{WORKSPACE, get_binary_directory},
};
use std::{
    net::TcpStream,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

/// Returns the emulator's endpoint. Sets the environment variables of both MiniStack and LocalStack.
pub(crate) fn start_container(image: &str) -> String {
    let port = find_free_port();
    let endpoint = format!("http://127.0.0.1:{port}");
    let mut command = Command::new(get_binary_directory().join("spyhop-container"));
    command.arg(image).arg(&WORKSPACE.dir).args([
        format!("AWS_ENDPOINT_URL={endpoint}"),
        format!("AUTH={}", is_iam_requested()),
        "BIND_HOST=127.0.0.1".into(),
        format!("GATEWAY_PORT={port}"),
        format!("GATEWAY_LISTEN=127.0.0.1:{port}"),
    ]);
    // It has its own process group, so that it survives the tests and removes the container when its stdin closes.
    let container_process = command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn();
    let container_process = container_process
        .expect("SPYHOP_TEST_IMAGE needs `cargo build -p spyhop-container --features testcontainers`");
    let container_process = Box::leak(Box::new(container_process));
    wait_for("the container to listen", || {
        assert!(
            container_process.try_wait().expect("the process is a child of this one").is_none(),
            "{image} did not start"
        );
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
    endpoint
}
