//! The temporary directory and the process group that contain a test process's files and children.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

const BINARIES: [&str; 5] = ["spyhop", "spyhop-api", "spyhop-scheduler", "spyhop-trigger", "spyhop-worker"];

/// A shell script that leads the tests' process group, waits for this process to close the script's stdin, and then
/// kills the group and deletes the directories. `Drop` cannot do that: statics are never dropped, and a killed test
/// runs no destructors.
const CLEANUP_SCRIPT: &str = r#"trap '' TERM; read -r _; kill -TERM 0; sleep 0.5; rm -rf "$@"; kill -KILL 0"#;

pub(crate) struct Workspace {
    pub dir: PathBuf,
    /// Contains each of `BINARIES`.
    artifact_directory: PathBuf,
    cleanup_process: Child,
}

pub(crate) static WORKSPACE: LazyLock<Workspace> = LazyLock::new(Workspace::create);

impl Workspace {
    fn create() -> Self {
        let create_directory = |parent: &Path| {
            let dir = tempfile::Builder::new().prefix("spyhop-suite-").tempdir_in(parent);
            dir.expect("a temporary directory").keep().canonicalize().expect("it exists")
        };
        let build_directory = get_binary_directory();
        let (dir, link_directory) = (create_directory(&env::temp_dir()), create_directory(&build_directory));
        let mut cleanup_process = Command::new("sh");
        cleanup_process
            .args(["-c", CLEANUP_SCRIPT, "cleanup"])
            .arg(&link_directory)
            .args(get_test_setting("KEEP").is_none().then_some(&dir));
        let cleanup_process = cleanup_process
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let cleanup_process = cleanup_process.spawn().expect("sh starts");
        // Hard links give the binaries their real names, and outlast a rebuild during the tests.
        let link_binaries = || {
            for name in BINARIES {
                let source = build_directory.join(format!("tested-{name}"));
                let linked = fs::hard_link(&source, link_directory.join(name));
                linked.unwrap_or_else(|error| panic!("cannot link {}: {error}", source.display()));
            }
            link_directory.clone()
        };
        let artifact_directory = get_test_setting("BINARIES").map_or_else(link_binaries, PathBuf::from);
        Self { dir, artifact_directory, cleanup_process }
    }

    /// Puts `command`'s process in the group that `CLEANUP_SCRIPT` kills when the tests end.
    pub fn add_to_process_group(&self, command: &mut Command) {
        command.process_group(self.cleanup_process.id().cast_signed());
    }
}

/// The directory of this profile's binaries, which Cargo reports to each test process.
pub(crate) fn get_binary_directory() -> PathBuf {
    let binary = env::var_os("CARGO_BIN_EXE_tested-spyhop").expect("the tests are started by `cargo test`");
    Path::new(&binary).parent().expect("a binary's path has a parent").into()
}

/// Returns the environment variable `SPYHOP_TEST_{name}`, unless it is unset or empty.
pub(crate) fn get_test_setting(name: &str) -> Option<String> {
    env::var(format!("SPYHOP_TEST_{name}")).ok().filter(|value| !value.is_empty())
}

/// Returns the directory with `spyhop` and the four function binaries.
pub fn get_artifact_directory() -> &'static Path {
    &WORKSPACE.artifact_directory
}

/// The root of the checkout.
pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("tests/e2e is in the checkout")
}
