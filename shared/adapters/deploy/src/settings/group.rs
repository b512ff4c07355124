//! One worker group of `spyhop.yaml`, validated against the limits of its runtime.

use super::grant::{Grant, Statement, expand_grants};
use super::{Image, PolicyArn, SecurityGroup, Subnet};
use super::{SettingsResult, get_in_range, reject_line, reject_value};
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;
use spyhop_primitives::{NOTIFY_SCOPE, Runtime};
use spyhop_task_kinds::fargate;
use std::path::{Path, PathBuf};

/// The timeout of a Fargate group's launcher, the Lambda function that starts its ECS tasks.
const LAUNCHER_TIMEOUT_SECONDS: u32 = 300;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupEntry {
    runtime: Option<Runtime>,
    memory: Option<Spanned<u32>>,
    cpu: Option<Spanned<f64>>,
    disk: Option<Spanned<u32>>,
    timeout: Option<Spanned<String>>,
    concurrency: Option<Spanned<u32>>,
    image: Option<Spanned<Image>>,
    build: Option<Spanned<PathBuf>>,
    vpc: Option<Spanned<Vpc>>,
    policies: Vec<PolicyArn>,
    allow: Vec<Spanned<Grant>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vpc {
    subnets: Vec<Subnet>,
    security_groups: Vec<SecurityGroup>,
    #[serde(default)]
    public_ip: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    /// The prefix of its resources' logical ids.
    pub id: String,
    pub runtime: Runtime,
    /// The memory of each worker, in MB.
    pub memory: u32,
    /// In CPU units: 1,024 per vCPU. 0 unless `runtime` is Fargate.
    pub cpu: u32,
    /// The ephemeral storage of each worker, in MB. `None` for AWS's default.
    pub disk: Option<u32>,
    /// The timeout of its Lambda function, in seconds.
    pub timeout: u32,
    /// The maximum concurrent invocations of the group's Lambda function. `None` until
    /// `Settings::set_default_concurrency`, unless the file sets it.
    pub concurrency: Option<u32>,
    /// An image URI, or `zip` for a function without an image. `None` for the stock image (`infra/Containerfile`).
    pub image: Option<String>,
    /// A directory whose Containerfile extends the stock image.
    pub build: Option<PathBuf>,
    pub vpc: Option<Vpc>,
    pub policies: Vec<PolicyArn>,
    pub allow: Vec<Statement>,
}

impl Group {
    /// Whether this group's logical ids could collide with those of the launcher or execution role of `other`.
    pub fn collides_with(&self, other: &Self) -> bool {
        let suffix = self.id.strip_prefix(&other.id).filter(|_| other.runtime == Runtime::Fargate);
        matches!(suffix, Some("Execution" | "Launch" | "Launcher"))
    }

    /// Whether it runs the stock image, or one built on it.
    pub fn needs_stock_image(&self) -> bool {
        self.runtime != Runtime::Machines && self.image.is_none()
    }
}

/// `entry` is `None` for a default group that the file omits. `build` is relative to `directory`.
pub fn parse_group(
    name: &str,
    entry: Option<Spanned<Option<GroupEntry>>>,
    directory: &Path,
) -> SettingsResult<Group> {
    let line = get_line(&entry).unwrap_or(0);
    if name == NOTIFY_SCOPE {
        let cause = format!("the name `{name}` is reserved for the secrets of notifications: choose another");
        return reject_line(line, cause);
    }
    let entry = entry.and_then(|entry| entry.value).unwrap_or_default();
    let runtime = entry.runtime.unwrap_or(Runtime::Lambda);
    check_keys(&entry, runtime)?;
    if runtime == Runtime::Fargate && entry.vpc.is_none() {
        let cause = format!("Fargate group `{name}` needs `vpc: {{subnets: [...], security_groups: [...]}}`");
        return reject_line(line, cause);
    }
    let (cpu, memory, disk, timeout);
    if runtime == Runtime::Fargate {
        (cpu, memory) = parse_fargate_size(&entry)?;
        disk = get_in_range(&entry.disk, "disk", 21 * 1024..=200 * 1024, "MB on Fargate")?;
        timeout = LAUNCHER_TIMEOUT_SECONDS;
    } else {
        cpu = 0;
        memory = get_in_range(&entry.memory, "memory", 128..=10_240, "MB on Lambda")?.unwrap_or(512);
        disk = get_in_range(&entry.disk, "disk", 512..=10_240, "MB on Lambda")?;
        timeout = entry.timeout.as_ref().map_or(Ok(900), parse_lambda_timeout)?;
    }
    let build = entry.build.map(|build| {
        let path = directory.join(&build.value);
        if !["Containerfile", "Dockerfile"].iter().any(|name| path.join(name).is_file()) {
            let cause = format!("there is no Containerfile or Dockerfile in {}", path.display());
            return reject_value(&build, cause);
        }
        Ok(path)
    });
    let words = name.split('-').filter(|word| !word.is_empty());
    Ok(Group {
        name: name.into(),
        id: words.fold("Worker".into(), |id: String, word| id + &word[..1].to_uppercase() + &word[1..]),
        runtime,
        memory,
        cpu,
        disk,
        timeout,
        concurrency: get_in_range(&entry.concurrency, "concurrency", 2..=1000, "tasks")?,
        image: entry.image.map(|image| image.value.0),
        build: build.transpose()?,
        vpc: entry.vpc.map(|vpc| vpc.value),
        policies: entry.policies,
        allow: expand_grants(&entry.allow)?,
    })
}

fn get_line<T>(setting: &Option<Spanned<T>>) -> Option<u64> {
    setting.as_ref().map(|setting| setting.referenced.line())
}

/// Rejects a key that has no effect with `runtime`, and a value that AWS would reject only during deployment.
fn check_keys(entry: &GroupEntry, runtime: Runtime) -> SettingsResult<()> {
    use Runtime::{Fargate, Lambda};
    let keys: [(&str, Option<u64>, &[Runtime]); 8] = [
        ("memory", get_line(&entry.memory), &[Lambda, Fargate]),
        ("cpu", get_line(&entry.cpu), &[Fargate]),
        ("disk", get_line(&entry.disk), &[Lambda, Fargate]),
        ("timeout", get_line(&entry.timeout), &[Lambda]),
        ("concurrency", get_line(&entry.concurrency), &[Lambda]),
        ("image", get_line(&entry.image), &[Lambda, Fargate]),
        ("build", get_line(&entry.build), &[Lambda, Fargate]),
        ("vpc", get_line(&entry.vpc), &[Lambda, Fargate]),
    ];
    for (key, line, runtimes) in keys {
        if let Some(line) = line.filter(|_| !runtimes.contains(&runtime)) {
            let runtime = format!("{runtime:?}").to_lowercase();
            return reject_line(line, format!("`{key}` has no effect with `runtime: {runtime}`: remove it"));
        }
    }
    match (&entry.image, &entry.vpc) {
        (Some(image), _) if entry.build.is_some() => reject_value(image, "give `image` or `build`, not both"),
        (Some(image), _) if image.value.0 == "zip" && runtime == Fargate => {
            reject_value(image, "Fargate runs only images: remove `image: zip`")
        }
        (_, Some(vpc)) if vpc.value.subnets.is_empty() || vpc.value.security_groups.is_empty() => {
            reject_value(vpc, "`vpc` needs at least one subnet and one security group")
        }
        (_, Some(vpc)) if vpc.value.public_ip && runtime == Lambda => {
            reject_value(vpc, "a Lambda function gets no public address: use subnets with a NAT gateway")
        }
        _ => Ok(()),
    }
}

/// Returns the timeout in seconds.
fn parse_lambda_timeout(setting: &Spanned<String>) -> SettingsResult<u32> {
    if let Ok(seconds @ 60..=1800) = humantime::parse_duration(&setting.value).map(|time| time.as_secs()) {
        return Ok(seconds as u32);
    }
    let cause = format!("`timeout` must be a duration from 1m to 30m, not `{}`", setting.value);
    reject_value(setting, cause + "; longer tasks need `runtime: fargate`")
}

/// Returns CPU units and memory in MB. Fargate supports only certain combinations.
fn parse_fargate_size(entry: &GroupEntry) -> SettingsResult<(u32, u32)> {
    let vcpus = entry.cpu.as_ref().map_or(1.0, |cpu| cpu.value);
    let sizes = fargate::list_sizes().filter(|(units, _)| f64::from(*units) == vcpus * 1024.0);
    let (cpu_units, memory_sizes): (Vec<u32>, Vec<u32>) = sizes.unzip();
    match (&entry.cpu, &entry.memory) {
        (Some(cpu), _) if cpu_units.is_empty() => {
            reject_value(cpu, "`cpu` must be 0.25, 0.5, 1, 2, 4, 8 or 16")
        }
        (_, Some(memory)) if !memory_sizes.contains(&memory.value) => {
            let cause = format!("with `cpu: {vcpus}`, Fargate's `memory` is one of {memory_sizes:?} MB");
            reject_value(memory, cause)
        }
        (_, memory) => Ok((cpu_units[0], memory.as_ref().map_or(memory_sizes[0], |memory| memory.value))),
    }
}
