//! Starts an emulator's container through testcontainers, and keeps it running until standard input closes.
//!
//! It is a separate binary because linking testcontainers into the test suite would enable extra features in the AWS
//! SDKs' dependencies, and so build them a second time.
//!
//! Usage: `spyhop-container IMAGE SHARED_FOLDER [NAME=VALUE]...`

use anyhow::{Context, Result, bail};
use testcontainers::{GenericImage, ImageExt, core::Mount, runners::SyncRunner};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [image, shared_directory, variables @ ..] = &args[..] else {
        bail!("expected IMAGE SHARED_FOLDER [NAME=VALUE]...")
    };
    let (name, tag) =
        image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, "latest"));
    // Tasks run in the container, and must reach the tests' files and servers at the same paths and addresses.
    let mut request = GenericImage::new(name, tag)
        .with_network("host")
        .with_mount(Mount::bind_mount(shared_directory, shared_directory));
    for variable in variables {
        let (name, value) = variable.split_once('=').context("expected NAME=VALUE")?;
        request = request.with_env_var(name, value);
    }
    let container = request.start().with_context(|| format!("cannot start {image}"))?;
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    container.stop_with_timeout(Some(0))?;
    Ok(container.rm()?)
}
