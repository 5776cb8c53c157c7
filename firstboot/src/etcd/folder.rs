//! etcd's data folder, and the two files that kimg keeps in it.

use std::{
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use fs_err as fs;
use kimg_model::founding::{Attempt, Log, Memory};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::wal;
use crate::system::files::{self, if_present};

/// All of etcd's own files.
const MEMBER: &str = "member";
/// Among etcd's files, so that one rename or removal takes both.
const ATTEMPT: &str = "member/kimg-attempt.json";
/// Outside them, because a veto must outlast a failed attempt.
const MEMORY: &str = "kimg-peers.json";
const SET_ASIDE: &str = "set-aside";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn log(&self, etcd_runs: bool) -> Result<Log> {
        let log = wal::read(&self.0.join("member/wal"), etcd_runs)?;
        // etcd makes its database a moment before its log. Outside an attempt, a database alone is somebody's data.
        let is_orphan = log == Log::None && self.0.join("member/snap/db").exists() && !self.0.join(ATTEMPT).exists();
        Ok(if is_orphan { Log::Damaged } else { log })
    }

    /// The size of the database, and of any snapshot that is arriving.
    pub fn received(&self) -> u64 {
        let files = fs::read_dir(self.0.join("member/snap")).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    pub fn attempt(&self) -> Result<Option<Attempt>> {
        load(&self.0.join(ATTEMPT))
    }

    pub fn begin(&self, attempt: &Attempt) -> Result<()> {
        for folder in [self.0.clone(), self.0.join(MEMBER)] {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        sync(&self.0)?;
        store(&self.0.join(ATTEMPT), attempt)
    }

    pub fn finish(&self) -> Result<()> {
        if_present(fs::remove_file(self.0.join(ATTEMPT)))?;
        sync(&self.0.join(MEMBER))
    }

    pub fn memory(&self) -> Result<Memory> {
        Ok(load(&self.0.join(MEMORY))?.unwrap_or_default())
    }

    pub fn remember(&self, memory: &Memory) -> Result<()> {
        store(&self.0.join(MEMORY), memory)
    }

    /// Moves the files of a stopped etcd out of the way, if its log is still the one that was `judged`.
    pub fn set_aside(&self, judged: Log) -> Result<PathBuf> {
        ensure!(self.log(false)? == judged, "etcd's log has changed since it was last read");
        let parent = self.0.join(SET_ASIDE);
        fs::create_dir_all(&parent)?;
        let target = match judged {
            Log::Data(identity) => parent.join(identity.member.to_string()),
            _ => {
                // Each takes 128 MB, and a node may try many times.
                if_present(fs::remove_dir_all(parent.join("blank")))?;
                parent.join("blank")
            }
        };
        fs::rename(self.0.join(MEMBER), &target)?;
        sync(&parent)?;
        sync(&self.0)?;
        Ok(target)
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(Stored { format, content: () }) = files::read_json(path)? else { return Ok(None) };
    ensure!(format <= FORMAT, "{} has format {format}, which only a newer kimg reads", path.display());
    Ok(files::read_json(path)?.map(|stored: Stored<T>| stored.content))
}

fn store(path: &Path, content: &impl Serialize) -> Result<()> {
    files::write(path, serde_json::to_vec_pretty(&Stored { format: FORMAT, content })?, files::PRIVATE).map(drop)
}

fn sync(folder: &Path) -> Result<()> {
    Ok(fs::File::open(folder)?.sync_all()?)
}

#[cfg(test)]
mod tests {
    use kimg_model::founding::{ClusterId, Identity, MemberId};

    use super::*;

    const JOINING: Attempt = Attempt::Joining(Identity { cluster: ClusterId(0xc1), member: MemberId(0x1d) });

    #[test]
    fn a_failed_attempt_goes_and_the_veto_stays() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path().join("etcd"));
        let memory = Memory { witnesses: ["cp1".parse().unwrap()].into(), ..Memory::default() };
        folder.remember(&memory).unwrap();
        for _ in 0..2 {
            folder.begin(&JOINING).unwrap();
            assert_eq!(folder.attempt().unwrap(), Some(JOINING));
            assert!(folder.set_aside(Log::None).unwrap().join("kimg-attempt.json").exists());
            assert_eq!(folder.attempt().unwrap(), None);
        }
        assert_eq!(folder.memory().unwrap(), memory);
    }

    #[test]
    fn a_database_without_a_log_is_left_alone() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path());
        folder.begin(&JOINING).unwrap();
        files::write(root.path().join("member/snap/db"), "data", files::PRIVATE).unwrap();
        assert_eq!(folder.log(false).unwrap(), Log::None);
        folder.finish().unwrap();
        assert_eq!(folder.log(false).unwrap(), Log::Damaged);
        assert!(folder.set_aside(Log::None).is_err());
        assert_eq!(folder.received(), 4);
    }

    #[test]
    fn format_1_is_read_and_a_newer_one_refused() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path());
        let write = |text| files::write(root.path().join(ATTEMPT), text, files::PRIVATE).unwrap();
        write(r#"{"format": 1, "joining": {"cluster": "c1", "member": "1d"}}"#);
        assert_eq!(folder.attempt().unwrap(), Some(JOINING));
        write(r#"{"format": 2, "restoring": {}}"#);
        assert!(folder.attempt().unwrap_err().to_string().contains("only a newer kimg"));
    }
}
