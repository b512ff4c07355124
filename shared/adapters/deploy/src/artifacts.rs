//! Finds the function binaries, checks that Lambda can run them, and uploads them as zip files.

use crate::{InvalidInputError, Progress, account::ignore_not_found};
use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::{Aws, convert_sdk_error};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};
use zip::{CompressionMethod, DateTime, ZipWriter, write::SimpleFileOptions};

/// The Lambda functions, as the template's parameters name them: `Api` has `ApiKey` and the binary `spyhop-api`.
pub const FUNCTIONS: [&str; 4] = ["Trigger", "Scheduler", "Api", "Worker"];
/// The newest glibc 2.x that a binary may need. Lambda's Amazon Linux 2023 has glibc 2.34.
const LAMBDA_GLIBC_MINOR: u32 = 34;
const BUILD_REMEDY: &str = "install a release package, or run `CROSS=1 infra/build-functions.sh` in a checkout and pass \
                      `--artifacts dist/functions`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Architecture {
    #[serde(alias = "aarch64")]
    Arm64,
    #[serde(rename = "x86_64", alias = "amd64")]
    #[strum(to_string = "x86_64")]
    X86,
}

impl Architecture {
    /// The architecture that this program was compiled for.
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86 };
    pub const ALL: [Self; 2] = [Self::Arm64, Self::X86];
}

#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub architecture: Architecture,
    /// The minor version of the newest glibc that it needs.
    glibc_minor: u32,
}

impl Binary {
    fn from_file(path: &Path) -> Result<Self> {
        // The header and the names of dynamic symbols come first in the file.
        let mut prefix = Vec::new();
        let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        file.take(256 * 1024).read_to_end(&mut prefix)?;
        // Bytes 18 and 19 are the ELF header's `e_machine`.
        let architecture = match prefix.get(18..20).filter(|_| prefix.starts_with(b"\x7fELF")) {
            Some([0x3e, 0]) => Architecture::X86,
            Some([0xb7, 0]) => Architecture::Arm64,
            _ => bail!("{} is not a Linux program for x86_64 or arm64: {BUILD_REMEDY}", path.display()),
        };
        let versions = prefix.split(|byte| *byte == 0).filter_map(|name| {
            str::from_utf8(name.strip_prefix(b"GLIBC_2.")?).ok()?.split('.').next()?.parse().ok()
        });
        Ok(Self { path: path.into(), architecture, glibc_minor: versions.max().unwrap_or(0) })
    }

    pub fn check_glibc(&self) -> Result<()> {
        let (path, minor) = (self.path.display(), self.glibc_minor);
        if minor > LAMBDA_GLIBC_MINOR {
            bail!("{path} needs glibc 2.{minor}, and Lambda has 2.{LAMBDA_GLIBC_MINOR}: {BUILD_REMEDY}");
        }
        Ok(())
    }
}
pub enum ArtifactSource {
    /// Contains the binaries, or one subdirectory of them for each architecture.
    Directory(PathBuf),
    /// This executable, which can run as each of the functions.
    CurrentExecutable(PathBuf),
}

impl ArtifactSource {
    pub fn find(explicit_directory: Option<&Path>) -> Result<Self> {
        let variable = std::env::var_os("SPYHOP_ARTIFACTS").filter(|value| !value.is_empty());
        if let Some(directory) = explicit_directory.or(variable.as_ref().map(Path::new)) {
            let source = Self::Directory(directory.into());
            let has_trigger = |architecture| source.get_binary_path("Trigger", architecture).exists();
            if !Architecture::ALL.into_iter().any(has_trigger) {
                let directory = directory.display();
                let cause = format!("there is no spyhop-trigger in {directory}, nor in its arm64 or x86_64");
                bail!(InvalidInputError(cause));
            }
            return Ok(source);
        }
        let program = std::env::current_exe()?.canonicalize()?;
        let packaged = program.ancestors().nth(2).map(|prefix| prefix.join("lib/spyhop"));
        let packaged = packaged.filter(|directory| directory.is_dir());
        Ok(packaged.map_or(Self::CurrentExecutable(program), Self::Directory))
    }

    fn get_binary_path(&self, function: &str, architecture: Architecture) -> PathBuf {
        let name = format!("spyhop-{}", function.to_lowercase());
        match self {
            Self::CurrentExecutable(program) => program.clone(),
            Self::Directory(directory) if directory.join(&name).exists() => directory.join(name),
            Self::Directory(directory) => directory.join(architecture.to_string()).join(name),
        }
    }

    /// Returns the first of `preferred` that has a build, or else `preferred[0]`.
    pub fn select_architecture(&self, preferred: &[Architecture]) -> Architecture {
        let found = preferred.iter().find(|architecture| self.get_binary("Trigger", **architecture).is_ok());
        *found.unwrap_or(&preferred[0])
    }

    pub fn get_binary(&self, function: &str, architecture: Architecture) -> Result<Binary> {
        let path = self.get_binary_path(function, architecture);
        if !path.exists() {
            bail!("{} is missing: {BUILD_REMEDY}", path.display());
        }
        let binary = Binary::from_file(&path)?;
        if binary.architecture != architecture {
            let (path, actual) = (path.display(), binary.architecture);
            bail!("{path} is built for {actual}, and the stack needs {architecture}: {BUILD_REMEDY}");
        }
        Ok(binary)
    }
}

/// Uploads each binary that the bucket lacks, and returns their keys in the same order.
pub async fn upload_binaries(
    aws: &Aws,
    bucket: &str,
    binaries: &[Binary],
    progress: &Progress,
) -> Result<Vec<String>> {
    let paths: BTreeSet<&Path> = binaries.iter().map(|binary| &*binary.path).collect();
    let uploads = paths.iter().map(|path| async move {
        let key = upload_binary(aws, bucket, path, progress).await;
        anyhow::Ok((*path, key.with_context(|| format!("uploading {}", path.display()))?))
    });
    let keys: BTreeMap<&Path, String> = futures::future::try_join_all(uploads).await?.into_iter().collect();
    Ok(binaries.iter().map(|binary| keys[&*binary.path].clone()).collect())
}

async fn upload_binary(aws: &Aws, bucket: &str, path: &Path, progress: &Progress) -> Result<String> {
    let content = tokio::fs::read(path).await?;
    let (s3, key) = (aws.s3_client(), format!("functions/{}.zip", hex::encode(digest(&SHA256, &content))));
    let existing = s3.head_object().bucket(bucket).key(&key).send().await.map_err(convert_sdk_error);
    if ignore_not_found(existing)?.is_some() {
        return Ok(key);
    }
    // Compressing saves time only if the file crosses a network.
    let method =
        if aws.endpoint().is_some() { CompressionMethod::Stored } else { CompressionMethod::Deflated };
    let zip = tokio::task::spawn_blocking(move || create_zip(&content, method)).await??;
    let megabytes = zip.len() as f64 / 1e6;
    // The signature covers this checksum, so the SDK need not hash the body twice more. ring is
    // fast even in a debug build.
    let checksum = BASE64_STANDARD.encode(digest(&SHA256, &zip));
    let request = s3.put_object().bucket(bucket).key(&key).checksum_sha256(checksum).body(zip.into());
    request.customize().disable_payload_signing().send().await.map_err(convert_sdk_error)?;
    progress(&format!("Uploaded {} ({megabytes:.1} MB)", path.file_name().unwrap_or_default().display()));
    Ok(key)
}

fn create_zip(bootstrap: &[u8], method: CompressionMethod) -> Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::with_capacity(bootstrap.len() + 1024)));
    let options =
        SimpleFileOptions::default().compression_method(method).last_modified_time(DateTime::DEFAULT);
    zip.start_file("bootstrap", options.unix_permissions(0o755))?;
    zip.write_all(bootstrap)?;
    Ok(zip.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_fake_binary(directory: &Path, name: &str, machine: u8, glibc_symbol: &str) {
        std::fs::create_dir_all(directory).unwrap();
        let content =
            [&b"\x7fELF"[..], &[0; 14], &[machine, 0], b"\0GLIBC_2.2.5\0", glibc_symbol.as_bytes(), b"\0"];
        std::fs::write(directory.join(name), content.concat()).unwrap();
    }

    #[test]
    fn a_build_is_selected_by_architecture_and_rejected_if_lambda_cannot_run_it() {
        let directory = tempfile::tempdir().unwrap();
        write_fake_binary(&directory.path().join("x86_64"), "spyhop-trigger", 0x3e, "GLIBC_2.34");
        write_fake_binary(&directory.path().join("x86_64"), "spyhop-api", 0x3e, "GLIBC_2.39");
        write_fake_binary(&directory.path().join("x86_64"), "spyhop-worker", 0xb7, "GLIBC_2.17");
        let source = ArtifactSource::find(Some(directory.path())).unwrap();
        assert_eq!(source.select_architecture(&Architecture::ALL), Architecture::X86);
        let check_binary = |function| source.get_binary(function, Architecture::X86)?.check_glibc();
        check_binary("Trigger").unwrap();
        let cases =
            [("Api", "needs glibc 2.39"), ("Worker", "is built for arm64"), ("Scheduler", "is missing")];
        for (function, cause) in cases {
            assert!(check_binary(function).unwrap_err().to_string().contains(cause), "{function}");
        }
        write_fake_binary(&directory.path().join("arm64"), "spyhop-trigger", 0xb7, "GLIBC_2.17");
        assert_eq!(source.select_architecture(&Architecture::ALL), Architecture::Arm64);
    }
}
