//! Reads and writes files so that a power cut leaves none half written.

use std::{
    fs::Permissions,
    io::{self, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use fs_err as fs;
use serde::de::DeserializeOwned;

use super::command;

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;

/// Replaces a file so that a power cut leaves the old or the new one. Returns whether the content changed.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<bool> {
    let (path, content) = (path.as_ref(), content.as_ref());
    let permissions = Permissions::from_mode(mode);
    if fs::read(path).is_ok_and(|old| old == content) {
        fs::set_permissions(path, permissions)?;
        return Ok(false);
    }
    let folder = path.parent().with_context(|| format!("{} is not a file's path", path.display()))?;
    fs::create_dir_all(folder)?;
    let replace = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.as_file().set_permissions(permissions)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        fs::File::open(folder)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the paths in a folder. A missing folder has none.
pub fn entries(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    if_present(fs::read_dir(folder.as_ref()))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

/// Like [`entries`], for a caller that goes on without a folder that cannot be read.
pub fn readable_entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    entries(folder).unwrap_or_default()
}

/// Deletes folders with rm, which copes with any depth that a container has made, and goes on after a failure.
pub fn delete_trees(folders: &[PathBuf]) -> Result<()> {
    if !folders.is_empty() {
        command::run_long(Command::new("rm").args(["--recursive", "--force", "--one-file-system"]).args(folders))?;
    }
    Ok(())
}

pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<Option<T>> {
    let path = path.as_ref();
    let parse =
        |bytes: Vec<u8>| serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()));
    if_present(fs::read(path))?.map(parse).transpose()
}

/// Reads a small marker file. Invalid UTF-8 is replaced, so a damaged file reads as changed instead of always failing.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<Option<String>> {
    Ok(if_present(fs::read(path.as_ref()))?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}
