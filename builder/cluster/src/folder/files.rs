//! The paths in a cluster folder, its lock, and its two JSON files.

use std::{
    fs::{File, Permissions},
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::atomic;
use kimg_model::{
    formats::pki::ClusterKeys,
    values::{
        endpoint::Endpoint,
        name::Name,
        versioned::{self, Versioned},
    },
};
use serde::{Serialize, de::DeserializeOwned};

use super::state::State;

const FIRST_FORMAT: u32 = 1;
/// Only for keys and delegates, which kimg 0.1 does not know and would drop when it writes the file again.
const FORMAT: u32 = 2;
pub const KEYS: &str = "keys.json";
pub const STATE: &str = "state.json";
/// Takes the place of those two in a credential folder.
pub const CREDENTIAL: &str = "credential.json";
pub const IGNORE: &str = ".gitignore";

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    lab: Option<LabAccess>,
}

/// How to reach a cluster whose nodes are a local lab.
#[derive(Clone)]
pub struct LabAccess {
    /// Where the lab forwards its API, on loopback.
    pub api: Endpoint,
    /// The output folder that the lab was started from.
    pub image: PathBuf,
}

/// The name of the cluster that `kimg up` makes when it is given no file.
pub const LAB_CLUSTER_NAME: &str = "lab";

/// The folder while its lock keeps other writers out. Only this type can save, so no stale read is ever written back.
pub struct Locked<'a> {
    folder: &'a Folder,
    _lock: File,
}

/// Reads one of the folder's JSON files, if it is there.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read_up_to_format(path, FIRST_FORMAT)
}

fn read_up_to_format<T: DeserializeOwned>(path: &Path, format: u32) -> Result<Option<T>> {
    if !path.try_exists().with_context(|| format!("cannot look at {}", path.display()))? {
        return Ok(None);
    }
    let content = versioned::read_json(path.display(), format, &fs::read(path)?);
    Ok(Some(content.map_err(|error| error.with_remedy("put back a copy of it"))?))
}

pub fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    write_in_format(path, FIRST_FORMAT, content)
}

fn write_in_format(path: &Path, format: u32, content: &impl Serialize) -> Result<()> {
    atomic::write(path, serde_json::to_vec_pretty(&Versioned { format, content })?, atomic::PRIVATE)
}

impl From<PathBuf> for Folder {
    fn from(path: PathBuf) -> Self {
        Self { path, lab: None }
    }
}

impl Folder {
    pub fn with_lab(self, lab: Option<LabAccess>) -> Self {
        Self { lab, ..self }
    }

    pub fn lab(&self) -> Option<&LabAccess> {
        self.lab.as_ref()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.path.join("kubeconfig")
    }

    pub fn seeds(&self) -> PathBuf {
        self.path.join("seeds")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.path.join("snapshots")
    }

    pub fn seed(&self, name: &Name) -> PathBuf {
        self.seeds().join(name.as_str())
    }

    /// Takes the lock, and then reads the keys and the state.
    pub fn lock(&self) -> Result<(Locked<'_>, ClusterKeys, State)> {
        // This comes first, because locking would create a missing folder.
        self.cluster()?;
        let locked = self.open_for_writing()?;
        let (keys, state) = self.cluster()?;
        Ok((locked, keys, state))
    }

    /// Records that these nodes have run, if it can. It is for commands that only read, so it gives up if the folder is
    /// locked or read-only.
    pub fn note_running(&self, nodes: &[Name]) {
        let Some(lock) = File::open(&self.path).ok().filter(|lock| lock.try_lock().is_ok()) else { return };
        if let Ok(Some(mut state)) = self.stored_state()
            && state.note_running(nodes)
        {
            Locked { folder: self, _lock: lock }.save_state(&state).ok();
        }
    }

    /// Takes the lock, and creates the folder if it is missing.
    pub fn open_for_writing(&self) -> Result<Locked<'_>> {
        fs::create_dir_all(&self.path)?;
        let lock = File::open(&self.path)?;
        kimg_base::wait::for_lock(&lock, &format!("another kimg that is writing to {}", self.path.display()))?;
        if !self.path.join(KEYS).exists() && !self.is_delegated() {
            let is_foreign = |entry: fs::DirEntry| {
                !entry.file_name().as_encoded_bytes().starts_with(b".tmp") && entry.file_name() != IGNORE
            };
            let message = format!("{} contains other files and no {KEYS}", self.path.display());
            ensure!(
                !fs::read_dir(&self.path)?.flatten().any(is_foreign),
                "{message}; put that file back, or give --dir a new folder"
            );
        }
        fs::set_permissions(&self.path, Permissions::from_mode(0o700))?;
        atomic::write(&self.path.join(IGNORE), "*\n", atomic::PUBLIC)?;
        Ok(Locked { folder: self, _lock: lock })
    }

    /// Whether this is a credential folder.
    pub fn is_delegated(&self) -> bool {
        self.path.join(CREDENTIAL).exists()
    }

    pub fn stored_keys(&self) -> Result<Option<ClusterKeys>> {
        ensure!(
            !self.is_delegated(),
            "{} contains only a credential, and this command needs the cluster folder itself",
            self.path.display()
        );
        read_up_to_format(&self.path.join(KEYS), FORMAT)
    }

    pub fn stored_state(&self) -> Result<Option<State>> {
        read_up_to_format(&self.path.join(STATE), FORMAT)
    }

    pub fn cluster(&self) -> Result<(ClusterKeys, State)> {
        self.stored_keys()?.zip(self.stored_state()?).with_context(|| {
            format!(
                "{} contains no cluster; run `kimg cluster init` or `kimg up`, or name its folder with --dir",
                self.path.display()
            )
        })
    }
}

impl Locked<'_> {
    pub fn save_keys(&self, keys: &ClusterKeys) -> Result<()> {
        let has_newer_keys = !keys.snapshot_keys.is_empty() || !keys.version().is_first();
        write_in_format(&self.path.join(KEYS), if has_newer_keys { FORMAT } else { FIRST_FORMAT }, keys)
    }

    pub fn save_state(&self, state: &State) -> Result<()> {
        let has_delegates = !state.issuance.delegates.is_empty() || !state.issuance.revoked_delegates.is_empty();
        write_in_format(&self.path.join(STATE), if has_delegates { FORMAT } else { FIRST_FORMAT }, state)
    }
}

impl Deref for Locked<'_> {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        self.folder
    }
}
