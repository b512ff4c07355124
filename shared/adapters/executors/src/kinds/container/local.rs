//! Runs a container with this machine's Podman or Docker.

use super::{Container, OUTPUT_DIRECTORY, OUTPUT_FILE, WORKING_DIRECTORY, grant_write_access};
use crate::process::{Command, find_program};
use crate::{sandbox_pool::Sandbox, task::Task};
use anyhow::{Context, Result, ensure};

/// The AWS variables that are valid inside a container. The others refer to files outside it.
const AWS_VARIABLES: &str = "AWS_REGION AWS_DEFAULT_REGION AWS_ENDPOINT_URL AWS_ACCESS_KEY_ID \
    AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_EC2_METADATA_DISABLED";

pub async fn run(task: &Task<'_>, sandbox: &mut Sandbox) -> Result<()> {
    let container = Container::from_job(&task.job)?;
    let directory = &mut sandbox.directory;
    let cwd = directory.get_cwd();
    let (output_file, output_directory) = (directory.get_output_file(), directory.get_output_directory());
    grant_write_access(&cwd, &output_file, &output_directory)?;
    let mut env = task.resources.inherited_env.clone();
    let engine = ["podman", "docker"].into_iter().find(|name| find_program(name, None, &env, &cwd).is_ok());
    let engine = engine.context("needs `podman` or `docker`, and neither is on the worker's PATH")?;

    let aws_names = AWS_VARIABLES.split(' ').filter(|name| env.contains_key(*name));
    let mut env_arguments: Vec<String> = aws_names.map(Into::into).collect();
    let mut env_file = String::new();
    for (name, value) in task.build_job_env()? {
        // Other users can read a command line. So values go through the engine's environment or, if the
        // engine needs that name for itself, through a private file.
        if env.contains_key(&name) && !name.starts_with("AWS_") {
            let is_one_line = !value.contains(['\n', '\r']);
            ensure!(is_one_line, "has a line break in `{name}`, which {engine} cannot pass to a container");
            env_file += &format!("{name}={value}\n");
        } else {
            env_arguments.push(name.clone());
            env.insert(name, value);
        }
    }
    env_arguments.push(format!("SPYHOP_OUTPUT={OUTPUT_FILE}"));
    env_arguments.push(format!("SPYHOP_OUTPUT_DIR={OUTPUT_DIRECTORY}"));
    let env_file = directory.write_file("container.env", &env_file)?;

    let name = format!("spyhop-{}", task.message.key.to_parts().1);
    let container_cwd = task.message.files.as_ref().map(|_| WORKING_DIRECTORY);
    let stop_timeout = (engine == "podman").then_some(0);
    let command = Command::new(engine)
        .args(["run", "--rm", "--name", &name])
        .args(["--volume", &format!("{}:{OUTPUT_FILE}:Z", output_file.display())])
        .args(["--volume", &format!("{}:{OUTPUT_DIRECTORY}:Z", output_directory.display())])
        .args(["--env-file", &env_file])
        .option("--volume", container_cwd.map(|target| format!("{}:{target}:Z", cwd.display())))
        .option("--workdir", container_cwd)
        .option("--cpus", container.cpus)
        .option("--memory", container.memory_mib.map(|size| format!("{size}m")))
        .args(env_arguments.iter().flat_map(|name| ["--env", name]))
        .args([container.image])
        .args(container.command)
        .on_cancel(Command::new(engine).args(["rm", "--force"]).option("--time", stop_timeout).args([name]));
    task.run_command(sandbox, &env, command).await
}
