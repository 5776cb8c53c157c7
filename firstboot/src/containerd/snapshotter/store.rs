//! The snapshots on disk: a record for each, and folders that stay for as long as any record names them.
//!
//! A baked layer has no record. Its snapshot is known by the chain id in its name.

use std::{
    collections::BTreeSet,
    fs::Permissions,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use super::{
    layer::{copy_layer, disk_usage},
    mounts::Mounts,
    records::Records,
    served::Follower,
    snapshot::{IdMapping, Kind, Places, Snapshot, Stack},
};
use crate::{
    containerd::{
        grpc::Status,
        snapshot_api::{BAKED_KEY_PREFIX, COPY_KEY_PREFIX, Labels, Mount, Usage},
    },
    system::{
        files::{self, delete_trees, entries},
        room,
    },
};

/// The start of the key of a snapshot into which containerd unpacks a pulled layer.
const UNPACK_KEY_PREFIX: &str = "extract";

/// Where the baked layers come from.
pub struct Sources {
    /// The folder with the root's own layers.
    pub root_layers: PathBuf,
    /// The folder in memory where volumes are mounted.
    pub mounts: PathBuf,
    /// The file that lists them all.
    pub served: PathBuf,
}

pub struct Store {
    records: Records,
    trash: PathBuf,
    /// A file that names the OS which has made copies for the next one, by the path of its list of served layers.
    copier: PathBuf,
    places: Places,
    sources: Sources,
    served: Follower,
    mounts: Mounts,
    /// Held while records change, and while unused folders are picked.
    changing: Mutex<()>,
    copying: Mutex<()>,
}

impl Store {
    pub fn new(folder: &Path, sources: Sources) -> Self {
        let places = Places::of(folder);
        Self {
            records: Records(folder.join("records")),
            trash: folder.join("trash"),
            copier: folder.join("copier"),
            served: Follower::new(sources.served.clone()),
            mounts: Mounts::new(places.volumes.clone()),
            places,
            sources,
            changing: Mutex::default(),
            copying: Mutex::default(),
        }
    }

    pub fn kind(&self, name: &str) -> Result<Kind> {
        match self.records.read(name)? {
            Some(snapshot) => Ok(snapshot.kind),
            None => self.stack_of(name).map(|_| Kind::Committed),
        }
    }

    pub fn mount(&self, name: &str) -> Result<Mount> {
        self.mount_of(&self.records.get(name)?)
    }

    fn mount_of(&self, snapshot: &Snapshot) -> Result<Mount> {
        self.provide(&snapshot.below)?;
        let mut lower = self.places.lower(&snapshot.below);
        let spans_volumes = lower.len() > 1 && lower.iter().any(|layer| layer.starts_with(&self.places.volumes));
        if let Some(mapping) = snapshot.id_mapping.as_ref().filter(|_| spans_volumes) {
            lower = self.mounts.view(&snapshot.folder, &lower, mapping)?;
        }
        Ok(snapshot.mount(&self.places, &lower))
    }

    /// Makes sure that the paths of these layers lead to their files.
    fn provide(&self, stack: &Stack) -> Result<()> {
        // Layers contain setuid programs, which must be out of reach of the node's users.
        for folder in [&self.places.stored, &self.records.0, &self.trash, &self.sources.mounts] {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        for (link, target) in
            [(&self.places.baked, &self.sources.root_layers), (&self.places.volumes, &self.sources.mounts)]
        {
            fs::os::unix::fs::symlink(target, link)
                .or_else(|error| if link.is_symlink() { Ok(()) } else { Err(error) })?;
        }
        if stack.is_baked { self.mounts.provide(&stack.folders, &self.served.index()) } else { Ok(()) }
    }

    /// Returns the snapshots that have a record. containerd removes those that it does not know.
    pub fn list(&self) -> Result<Vec<Snapshot>> {
        self.records.list()
    }

    /// Makes an active snapshot or a view. The draft of a baked snapshot has no files, and so no mount.
    pub fn create(&self, name: &str, kind: Kind, parent: Option<&str>, labels: &Labels) -> Result<Option<Mount>> {
        if client_key(name).starts_with(BAKED_KEY_PREFIX) {
            return Ok(None);
        }
        if let Some(parent) = parent.filter(|_| client_key(name).starts_with(COPY_KEY_PREFIX)) {
            return self.adopt(parent, name).map(|()| None);
        }
        let mut below = parent.map_or(Ok(Stack { is_baked: false, folders: Vec::new() }), |it| self.stack_of(it))?;
        self.provide(&below)?;
        let changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(self.records.read(name)?.is_none(), Status::AlreadyExists);
        let id_mapping = IdMapping::from_labels(labels);
        let folder = self.make_folder(&below, id_mapping.as_ref())?;
        let baked_parent = parent.filter(|it| below.is_baked || !self.records.has(it)).map(str::to_owned);
        // Commit would make the copies too, but containerd can write nothing else during that call.
        let needs_copies = below.is_baked && client_key(name).starts_with(UNPACK_KEY_PREFIX);
        below.is_baked &= !needs_copies;
        let snapshot = Snapshot { name: name.to_owned(), kind, folder, below, id_mapping, baked_parent };
        self.records.write(&snapshot)?;
        drop(changing);
        if needs_copies {
            self.copy_baked_layers(name, &snapshot.below.folders)?;
        }
        self.mount_of(&snapshot).map(Some)
    }

    /// Copies a baked snapshot into the store, for the next OS, which lacks it. From then on it is like a pulled one.
    fn adopt(&self, name: &str, draft: &str) -> Result<()> {
        let stack = self.stack_of(name)?;
        let Some((folder, below)) = stack.folders.split_last().filter(|_| stack.is_baked) else { return Ok(()) };
        self.provide(&stack)?;
        let missing = stack.folders.iter().filter(|folder| !self.places.files(folder).exists());
        let needed = missing.map(|folder| disk_usage(self.places.baked_files(folder)).bytes).sum();
        room::check(&self.places.stored, needed).context(Status::ResourceExhausted)?;
        files::write(&self.copier, self.sources.served.as_os_str().as_encoded_bytes(), files::PRIVATE)?;
        // The record of a draft keeps the copies until they are whole.
        let record = |name, kind| {
            let (folder, below) = (folder.clone(), Stack { is_baked: false, folders: below.to_vec() });
            let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
            self.records.write(&Snapshot { name, kind, folder, below, id_mapping: None, baked_parent: None })
        };
        record(draft.to_owned(), Kind::View)?;
        self.copy_baked_layers(draft, &stack.folders)?;
        record(name.to_owned(), Kind::Committed)?;
        self.remove(draft)
    }

    pub fn commit(&self, name: &str, active: &str) -> Result<()> {
        if client_key(active).starts_with(BAKED_KEY_PREFIX) {
            return self.stack_of(name).map(drop);
        }
        let changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut snapshot = self.records.get(active)?;
        ensure!(snapshot.kind == Kind::Active, "the snapshot {active} is not active");
        let needs_copies = std::mem::take(&mut snapshot.below.is_baked);
        snapshot = Snapshot { name: name.to_owned(), kind: Kind::Committed, id_mapping: None, ..snapshot };
        self.records.write(&snapshot)?;
        drop(changing);
        if needs_copies {
            self.copy_baked_layers(name, &snapshot.below.folders)?;
        }
        self.remove(active)
    }

    /// Removes a snapshot's record. [`Self::clean_up`] removes its files.
    pub fn remove(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        self.records.remove(name)
    }

    /// Deletes the folders that no record names, and the mounts that nothing needs.
    pub fn clean_up(&self) -> Result<()> {
        let (changing, served) = (self.changing.lock().unwrap_or_else(PoisonError::into_inner), self.served.index());
        let mut snapshots = self.list()?;
        let awaits_upgrade =
            files::read_text(&self.copier)?.is_some_and(|copier| self.sources.served == Path::new(&copier));
        if !awaits_upgrade {
            files::if_present(fs::remove_file(&self.copier))?;
        }
        // A copy that was made for an earlier upgrade is needless once its layers are baked again.
        let is_baked_again =
            |it: &mut Snapshot| served.stacks.get(client_key(&it.name)).and_then(|all| all.last()) == Some(&it.folder);
        for copy in snapshots.extract_if(.., |it| is_baked_again(it) && !awaits_upgrade) {
            self.records.remove(&copy.name)?;
        }
        let used = BTreeSet::from_iter(snapshots.iter().flat_map(Snapshot::stored_folders).cloned());
        self.mounts.clean_up(&served, &used)?;
        let is_used = |path: &PathBuf| path.file_stem().and_then(|it| it.to_str()).is_some_and(|it| used.contains(it));
        let unused = Vec::from_iter(entries(&self.places.stored)?.into_iter().filter(|folder| !is_used(folder)));
        // A copy's name may be needed again at once, so folders are moved away first. On a full disk that can fail.
        let move_away = |folder: &PathBuf| fs::rename(folder, self.trash.join(fs::metadata(folder)?.ino().to_string()));
        let in_place = delete_trees(&Vec::from_iter(unused.into_iter().filter(|folder| move_away(folder).is_err())));
        drop(changing);
        delete_trees(&entries(&self.trash)?).and(in_place)
    }

    /// Measures a snapshot's own files. A baked layer takes no room on the state partition.
    pub fn usage(&self, name: &str) -> Result<Usage> {
        match self.records.read(name)? {
            Some(snapshot) => Ok(disk_usage(self.places.files(&snapshot.folder))),
            None => self.stack_of(name).map(|_| Usage::default()),
        }
    }

    /// Returns the layers of a committed snapshot, its own included.
    fn stack_of(&self, name: &str) -> Result<Stack> {
        let (record, served) = (self.records.read(name)?, self.served.index());
        if let Some(folders) = served.stacks.get(client_key(name)) {
            return Ok(Stack { is_baked: true, folders: folders.clone() });
        }
        if let Some(Snapshot { kind, folder, mut below, .. }) = record {
            ensure!(kind == Kind::Committed, "the parent {name} is not committed");
            below.folders.push(folder);
            return Ok(below);
        }
        // A layer that is no longer baked lives on in the copies that a pull has made.
        let has_copies = |it: &Snapshot| it.kind == Kind::Committed && it.baked_parent.as_deref() == Some(name);
        let child = self.list()?.into_iter().find(has_copies).ok_or(Status::NotFound);
        Ok(child.with_context(|| format!("snapshot {name}"))?.below)
    }

    /// Makes a snapshot's folder, and returns its name. That is short, because a mount's options must fit in 4 KiB.
    fn make_folder(&self, below: &Stack, id_mapping: Option<&IdMapping>) -> Result<String> {
        let folder = tempfile::Builder::new().prefix("").tempdir_in(&self.places.stored)?.keep();
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let files = self.places.files(&name);
        fs::create_dir(self.places.work(&name))?;
        fs::create_dir(&files)?;
        // This folder becomes the container's `/`.
        fs::set_permissions(&files, Permissions::from_mode(0o755))?;
        let owner = match id_mapping {
            Some(mapping) => Some(mapping.root().context("the pod's user namespace has no root")?),
            None => self.places.lower(below).first().map(fs::metadata).transpose()?.map(|top| (top.uid(), top.gid())),
        };
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(&files, Some(user), Some(group))?;
        }
        Ok(name)
    }

    /// Copies baked layers into the store, for the snapshot `name`, whose record names them already.
    fn copy_baked_layers(&self, name: &str, folders: &[String]) -> Result<()> {
        let _copying = self.copying.lock().unwrap_or_else(PoisonError::into_inner);
        let missing = Vec::from_iter(folders.iter().filter(|folder| !self.places.files(folder).exists()));
        if missing.is_empty() {
            return Ok(());
        }
        let draft = |folder: &String| self.places.stored.join(folder).with_extension("partial");
        let copy_all = || {
            delete_trees(&Vec::from_iter(missing.iter().copied().map(draft)))?;
            for folder in &missing {
                fs::create_dir(draft(folder))?;
                copy_layer(&self.places.baked_files(folder), &draft(folder).join("fs"))?;
            }
            let stored = std::fs::File::open(&self.places.stored)?;
            nix::unistd::syncfs(&stored)?;
            missing.iter().try_for_each(|folder| fs::rename(draft(folder), self.places.stored.join(folder)))?;
            anyhow::Ok(stored.sync_all()?)
        };
        // containerd knows nothing of a snapshot that failed, and the unfinished copy may be what fills the disk.
        copy_all().inspect_err(|_| drop(self.remove(name).and_then(|()| self.clean_up())))
    }
}

/// Returns the key that containerd's client chose. containerd puts `NAMESPACE/NUMBER/` before it.
fn client_key(name: &str) -> &str {
    name.splitn(3, '/').last().unwrap_or(name)
}
