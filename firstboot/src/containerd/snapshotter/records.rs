//! The snapshots' records, each in a file that is named by the digest of the snapshot's name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::values::digest::Digest;

use super::snapshot::Snapshot;
use crate::{containerd::grpc::Status, system::files};

pub struct Records(pub PathBuf);

impl Records {
    pub fn list(&self) -> Result<Vec<Snapshot>> {
        let mut snapshots = Vec::new();
        for record in files::entries(&self.0)?.iter().filter(|path| path.extension().is_some()) {
            snapshots.extend(read(record)?);
        }
        Ok(snapshots)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn read(&self, name: &str) -> Result<Option<Snapshot>> {
        read(&self.path(name))
    }

    pub fn get(&self, name: &str) -> Result<Snapshot> {
        self.read(name)?.ok_or(Status::NotFound).with_context(|| format!("snapshot {name}"))
    }

    pub fn write(&self, snapshot: &Snapshot) -> Result<()> {
        files::write(self.path(&snapshot.name), serde_json::to_vec(snapshot)?, files::PRIVATE).map(drop)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        if files::if_present(fs::remove_file(self.path(name)))?.is_some() {
            // The record must be gone from the disk before its files are.
            fs::File::open(&self.0)?.sync_all()?;
        }
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(Digest::of(name).hex()).with_extension("json")
    }
}

/// A damaged record counts as none.
fn read(path: &Path) -> Result<Option<Snapshot>> {
    Ok(files::if_present(fs::read(path))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}
