//! File-backed blob and secret stores. Files are readable only by their owner, and are replaced atomically.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use spyhop_ports::{Blobs, Secrets};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::{collections::BTreeMap, io, io::Write, iter::repeat};
use tokio::task::spawn_blocking;

/// Creates `path` and its missing ancestors durably, with mode 0700.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).map_or(Ok(()), create_directory)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        sync_parent_directory(path)?;
    }
    Ok(())
}

pub(crate) fn sync_parent_directory(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// Opens `path`, and creates it with mode 0600 if it does not exist.
pub(crate) fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// After a crash, `path` has either its old content or all of `content`.
pub(crate) fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let directory = path.parent().unwrap_or(Path::new("."));
        create_directory(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        sync_parent_directory(path)
    };
    write().with_context(|| format!("writing {}", path.display()))
}

pub(crate) fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        content => content.map(Some).with_context(|| format!("reading {}", path.display())),
    }
}

pub(crate) struct FileBlobStore(pub PathBuf);

impl FileBlobStore {
    fn resolve_path(&self, key: &str) -> Result<PathBuf> {
        let is_valid = Path::new(key).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_valid, "`{key}` is not a valid blob key");
        Ok(self.0.join(key))
    }
}

#[async_trait]
impl Blobs for FileBlobStore {
    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        let path = self.resolve_path(key)?;
        spawn_blocking(move || write_atomically(&path, &content)).await?
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let path = self.resolve_path(key)?;
        Ok(spawn_blocking(move || read_if_exists(&path)).await??.map(Bytes::from))
    }
}

/// Values by scope and name.
type SecretMap = BTreeMap<String, BTreeMap<String, String>>;

pub(crate) struct SecretsFile(pub PathBuf);

impl SecretsFile {
    fn load(&self) -> Result<SecretMap> {
        let Some(json) = read_if_exists(&self.0)? else { return Ok(SecretMap::new()) };
        // The parser's error message is omitted, because it could quote a secret.
        serde_json::from_slice(&json)
            .map_err(|error| anyhow::anyhow!("{} is corrupt at line {}", self.0.display(), error.line()))
    }

    fn update<T>(&self, change: impl FnOnce(&mut SecretMap) -> T) -> Result<T> {
        let lock = open_or_create(&self.0.with_extension("lock"))?;
        lock.lock()?;
        let mut scopes = self.load()?;
        let result = change(&mut scopes);
        write_atomically(&self.0, &serde_json::to_vec_pretty(&scopes)?).map(|()| result)
    }
}

#[async_trait]
impl Secrets for SecretsFile {
    async fn get(&self, scope: &str, name: &str) -> Result<Option<String>> {
        Ok(self.load()?.get_mut(scope).and_then(|secrets| secrets.remove(name)))
    }

    async fn set(&self, scope: &str, name: &str, value: &str) -> Result<()> {
        self.update(|scopes| drop(scopes.entry(scope.into()).or_default().insert(name.into(), value.into())))
    }

    async fn delete(&self, scope: &str, name: &str) -> Result<bool> {
        self.update(|scopes| scopes.get_mut(scope).and_then(|secrets| secrets.remove(name)).is_some())
    }

    async fn list(&self) -> Result<Vec<(String, String)>> {
        let scopes = self.load()?.into_iter();
        Ok(scopes.flat_map(|(scope, secrets)| repeat(scope).zip(secrets.into_keys())).collect())
    }
}
