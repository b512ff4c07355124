//! Identifies a workflow file across machines, so that `apply` can tell which workflow it last defined.

use spyhop_api_types::{FileLocation, WorkflowSource};
use spyhop_primitives::Digest;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A Git checkout with an `origin` remote or, for any other file, this machine's whole file system.
#[derive(Clone)]
struct Repository {
    /// A digest of the remote's URL or of the machine's hostname, since either can be private.
    id: String,
    root: PathBuf,
}

/// A file or directory whose missing workflow files are reported, down to `max_depth` components below `path`.
pub struct SearchPath {
    repository: Repository,
    path: PathBuf,
    max_depth: usize,
}

/// Which files a [`SearchPath`] covers when the path that it is built from is a file.
pub enum FileScope {
    FileOnly,
    /// All files in the same directory.
    Siblings,
}

#[derive(Default)]
pub struct Locator {
    /// By the directory that holds `.git`. `None` for a checkout without an `origin` remote.
    checkouts: HashMap<PathBuf, Option<Repository>>,
}

impl Locator {
    /// Returns `None` if `file` is not a regular file, such as a pipe.
    pub fn locate_file(&mut self, file: &Path) -> Option<FileLocation> {
        let path = resolve_directory_links(file).filter(|path| path.is_file())?;
        let repository = self.find_repository(&path);
        let relative = path.strip_prefix(&repository.root).ok()?.to_str()?.to_owned();
        Some(FileLocation { repository: repository.id, path: relative })
    }

    /// A directory in `paths` is searched recursively. For a file, `file_scope` selects it alone or its siblings too.
    pub fn resolve_search_paths(&mut self, paths: &[PathBuf], file_scope: FileScope) -> Vec<SearchPath> {
        let resolved = paths.iter().filter_map(|path| {
            let (path, max_depth) = match file_scope {
                _ if path.is_dir() => (path.canonicalize().ok()?, usize::MAX),
                FileScope::Siblings => (resolve_directory_links(path)?.parent()?.to_owned(), 1),
                FileScope::FileOnly => (resolve_directory_links(path)?, 0),
            };
            Some(SearchPath { repository: self.find_repository(&path), path, max_depth })
        });
        resolved.collect()
    }

    fn find_repository(&mut self, path: &Path) -> Repository {
        let root = path.ancestors().find(|directory| directory.join(".git").exists());
        let checkout = root.and_then(|root| {
            let read_repository =
                || Some(Repository { id: compute_id("git", &read_origin(root)?), root: root.into() });
            self.checkouts.entry(root.into()).or_insert_with(read_repository).clone()
        });
        checkout.unwrap_or_else(|| {
            let hostname = nix::unistd::gethostname().unwrap_or_default();
            // With an empty root, paths stay absolute.
            Repository { id: compute_id("host", &hostname.to_string_lossy()), root: PathBuf::new() }
        })
    }
}

/// The locations of `workflows` that `search_paths` cover and where no file exists.
pub fn find_missing_files(workflows: &[WorkflowSource], search_paths: &[SearchPath]) -> Vec<FileLocation> {
    let is_missing = |location: &&FileLocation| {
        search_paths.iter().filter(|search| search.repository.id == location.repository).any(|search| {
            let file = search.repository.root.join(&location.path);
            file.strip_prefix(&search.path).is_ok_and(|rest| rest.iter().count() <= search.max_depth)
                && file.try_exists().is_ok_and(|exists| !exists)
        })
    };
    workflows.iter().filter_map(|workflow| workflow.location.as_ref()).filter(is_missing).cloned().collect()
}

/// Resolves symlinks in the directory of `file`. Its own name is kept: two links to one file define two workflows.
fn resolve_directory_links(file: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
}

fn compute_id(kind: &str, name: &str) -> String {
    Digest::of(format!("{kind}:{name}").as_bytes()).as_str()[..32].into()
}

fn read_origin(root: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.arg("--git-dir").arg(root.join(".git")).args(["config", "--local", "--get", "remote.origin.url"]);
    let output = git.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    Some(normalize_remote_url(str::from_utf8(&output.stdout).ok()?)).filter(|origin| !origin.is_empty())
}

/// `host/path`, which is the same for the SSH and HTTPS URLs of one repository.
fn normalize_remote_url(url: &str) -> String {
    let url = url.trim().trim_end_matches('/').trim_end_matches(".git");
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
        None if url.contains(':') => url.split_once(':').unwrap_or_default(),
        None => return url.into(),
    };
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();
    let host = host_and_port.split(':').next().unwrap_or_default();
    format!("{host}/{}", path.trim_start_matches('/')).to_lowercase()
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_urls_of_one_remote_normalize_alike() {
        for url in [
            "git@git.example:Team/flows.git\n",
            "ssh://git@git.example:2222/team/flows.git",
            "https://ci:token@git.example/team/flows/",
            "https://git.example/team/flows",
        ] {
            assert_eq!(super::normalize_remote_url(url), "git.example/team/flows");
        }
    }
}
