//! The dependency rules of `docs/architecture.md`, checked on `cargo metadata`.

use serde_json::Value;
use spyhop_e2e::get_repository_root;
use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

/// A crate may depend only on its own layer and on those before it.
const LAYERS: [&str; 7] = [
    "shared/domain/",
    "shared/authoring/",
    "shared/services/",
    "shared/adapters/",
    "functions/",
    "cli/",
    "tests/",
];

/// Directories, and the packages that no crate in them may depend on, even transitively.
/// A trailing `*` matches any suffix.
const FORBIDDEN: [(&[&str], &[&str]); 6] = [
    (&["shared/domain/", "shared/authoring/"], &["tokio", "aws-*", "getrandom"]),
    (&["shared/"], &["lambda_*"]),
    (&["shared/services/"], &["aws-*"]),
    (&["shared/services/", "shared/adapters/embedded/"], &["spyhop-aws-backend", "aws-sdk-*"]),
    (
        &["functions/worker/", "shared/adapters/worker-daemon/"],
        &["spyhop-state-machine", "spyhop-control-store", "spyhop-workflow-model"],
    ),
    (
        &["functions/api/", "functions/scheduler/", "functions/trigger/"],
        &["spyhop-executors", "spyhop-worker", "mysql_async", "postgres-protocol"],
    ),
];

struct Package {
    /// The manifest's path in the repository.
    path: String,
    /// The names of its normal dependencies.
    dependencies: Vec<String>,
}

/// The workspace's packages, by name.
fn read_packages() -> BTreeMap<String, Package> {
    let arguments = ["metadata", "--format-version", "1", "--no-deps", "--offline"];
    let output =
        Command::new(env!("CARGO")).args(arguments).current_dir(get_repository_root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let get_string = |value: &Value| value.as_str().unwrap().to_owned();
    let root = get_string(&metadata["workspace_root"]) + "/";
    let parse_package = |package: &Value| {
        let normal_edges =
            package["dependencies"].as_array().unwrap().iter().filter(|edge| edge["kind"].is_null());
        let dependencies = normal_edges.map(|edge| get_string(&edge["name"])).collect();
        let path = get_string(&package["manifest_path"]).replacen(&root, "", 1);
        (get_string(&package["name"]), Package { path, dependencies })
    };
    metadata["packages"].as_array().unwrap().iter().map(parse_package).collect()
}

/// What `name` depends on, directly or through other workspace packages.
fn find_transitive_dependencies<'a>(
    packages: &'a BTreeMap<String, Package>,
    name: &str,
) -> BTreeSet<&'a String> {
    let direct = packages.get(name).into_iter().flat_map(|package| &package.dependencies);
    direct.flat_map(|name| find_transitive_dependencies(packages, name).into_iter().chain([name])).collect()
}

#[test]
fn every_crate_follows_the_dependency_rules() {
    let (packages, mut violations) = (read_packages(), Vec::new());
    let get_layer = |package: &Package| {
        LAYERS.iter().position(|layer| package.path.starts_with(layer)).expect("every crate is in a layer")
    };
    for (name, package) in &packages {
        let is_in = |directory: &&str| package.path.starts_with(directory);
        let rules = FORBIDDEN.iter().filter(|(directories, _)| directories.iter().any(is_in));
        let patterns: Vec<&str> = rules.flat_map(|(_, patterns)| patterns.iter().copied()).collect();
        for dependency in find_transitive_dependencies(&packages, name) {
            let matches = |pattern: &&str| {
                pattern
                    .strip_suffix('*')
                    .map_or(dependency == pattern, |prefix| dependency.starts_with(prefix))
            };
            let is_in_later_layer =
                packages.get(dependency).is_some_and(|other| get_layer(other) > get_layer(package));
            if is_in_later_layer || patterns.iter().any(matches) {
                violations.push(format!("{name} reaches {dependency}"));
            }
        }
    }
    assert_eq!(violations, [""; 0]);
    for directory in FORBIDDEN.iter().flat_map(|(directories, _)| *directories) {
        assert!(
            packages.values().any(|package| package.path.starts_with(directory)),
            "no crate is in {directory}"
        );
    }
}
