//! The snapshots on disk: a record for each, and folders that stay for as long as any record names them.
//!
//! A baked layer has no record. Its snapshot is known by the chain id in its name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Permissions,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_model::{formats::image::BakedImage, values::digest::Digest};

use super::{
    kept::Kept,
    layer::{copy_layer, disk_usage},
    snapshot::{IdMapping, Kind, Places, Snapshot, Stack},
};
use crate::{
    containerd::{
        grpc::Status,
        snapshot_api::{BAKED_KEY_PREFIX, Labels, Mount, Usage},
    },
    system::files::{self, delete_trees, entries},
};

/// The start of the key of a snapshot into which containerd unpacks a pulled layer.
const UNPACK_KEY_PREFIX: &str = "extract";

pub struct Store {
    records: PathBuf,
    trash: PathBuf,
    places: Places,
    kept: Kept,
    baked_layers: PathBuf,
    /// The folders of each baked layer and those below it, by chain id.
    baked: BTreeMap<String, Vec<String>>,
    /// Held while records change, and while unused folders are picked.
    changing: Mutex<()>,
    copying: Mutex<()>,
}

impl Store {
    pub fn new(folder: &Path, baked_layers: &Path, images: &[BakedImage]) -> Self {
        Self {
            records: folder.join("records"),
            trash: folder.join("trash"),
            places: Places::of(folder),
            kept: Kept::of(folder),
            baked_layers: baked_layers.to_owned(),
            baked: images.iter().flat_map(stacks).collect(),
            changing: Mutex::default(),
            copying: Mutex::default(),
        }
    }

    pub fn kind(&self, name: &str) -> Result<Kind> {
        match self.read(name)? {
            Some(snapshot) => Ok(snapshot.kind),
            None => self.baked_folders(name).map(|_| Kind::Committed),
        }
    }

    pub fn mount(&self, name: &str) -> Result<Mount> {
        Ok(self.get(name)?.mount(&self.places))
    }

    /// Returns the snapshots that have a record.
    pub fn list(&self) -> Result<Vec<Snapshot>> {
        let mut snapshots = Vec::new();
        for record in entries(&self.records)?.iter().filter(|path| path.extension().is_some()) {
            snapshots.extend(read_record(record)?);
        }
        Ok(snapshots)
    }

    /// Makes an active snapshot or a view. The draft of a baked snapshot has no files, and so no mount.
    pub fn create(&self, name: &str, kind: Kind, parent: Option<&str>, labels: &Labels) -> Result<Option<Mount>> {
        if client_key(name).starts_with(BAKED_KEY_PREFIX) {
            return Ok(None);
        }
        let changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(self.read(name)?.is_none(), Status::AlreadyExists);
        let (mut below, id_mapping) = (self.stack_on(parent)?, IdMapping::from_labels(labels));
        let folder = self.make_folder(&below, id_mapping.as_ref())?;
        // Commit would make the copies too, but containerd can write nothing else during that call.
        let needs_copies = below.is_baked && client_key(name).starts_with(UNPACK_KEY_PREFIX);
        below.is_baked &= !needs_copies;
        let snapshot = Snapshot { name: name.to_owned(), kind, folder, below, id_mapping };
        self.write(&snapshot)?;
        drop(changing);
        if needs_copies {
            self.copy_baked_layers(&snapshot)?;
        }
        Ok(Some(snapshot.mount(&self.places)))
    }

    pub fn commit(&self, name: &str, active: &str) -> Result<()> {
        if client_key(active).starts_with(BAKED_KEY_PREFIX) {
            return self.baked_folders(name).map(drop).or_else(|_| self.record_kept(name));
        }
        let changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut snapshot = self.get(active)?;
        ensure!(snapshot.kind == Kind::Active, "the snapshot {active} is not active");
        let needs_copies = std::mem::take(&mut snapshot.below.is_baked);
        snapshot = Snapshot { name: name.to_owned(), kind: Kind::Committed, id_mapping: None, ..snapshot };
        self.write(&snapshot)?;
        drop(changing);
        if needs_copies {
            self.copy_baked_layers(&snapshot)?;
        }
        self.remove(active)
    }

    /// Records the snapshot of a kept layer. From then on it is like a pulled one, and stays while anything needs it.
    fn record_kept(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut folders = self
            .kept
            .images()
            .iter()
            .flat_map(stacks)
            .find(|(id, _)| id == client_key(name))
            .unzip()
            .1
            .unwrap_or_default();
        let folder = folders.pop().ok_or(Status::NotFound).with_context(|| format!("snapshot {name}"))?;
        let below = Stack { is_baked: false, folders };
        self.write(&Snapshot { name: name.to_owned(), kind: Kind::Committed, folder, below, id_mapping: None })
    }

    /// Removes a snapshot's record. [`Self::clean_up`] removes its files.
    pub fn remove(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        if files::if_present(fs::remove_file(self.record(name)))?.is_some() {
            // The record must be gone from the disk before its files are.
            fs::File::open(&self.records)?.sync_all()?;
        }
        Ok(())
    }

    /// Deletes the folders that no record and no kept image names.
    pub fn clean_up(&self) -> Result<()> {
        let changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut used = BTreeSet::from_iter(self.list()?.iter().flat_map(Snapshot::stored_folders).cloned());
        used.extend(self.kept.images().iter().flat_map(BakedImage::layer_folders));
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
        match self.read(name)? {
            Some(snapshot) => Ok(disk_usage(self.places.files(&snapshot.folder))),
            None => self.baked_folders(name).map(|_| Usage::default()),
        }
    }

    fn stack_on(&self, parent: Option<&str>) -> Result<Stack> {
        let Some(parent) = parent else { return Ok(Stack { is_baked: false, folders: Vec::new() }) };
        let Some(Snapshot { kind, folder, mut below, .. }) = self.read(parent)? else {
            return Ok(Stack { is_baked: true, folders: self.baked_folders(parent)?.to_vec() });
        };
        ensure!(kind == Kind::Committed, "the parent {parent} is not committed");
        below.folders.push(folder);
        Ok(below)
    }

    /// Makes a snapshot's folder, and returns its name. That is short, because a mount's options must fit in 4 KiB.
    fn make_folder(&self, below: &Stack, id_mapping: Option<&IdMapping>) -> Result<String> {
        // Layers contain setuid programs, which must be out of reach of the node's users.
        for folder in [&self.places.stored, &self.records, &self.trash] {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        if !self.places.baked.is_symlink() {
            fs::os::unix::fs::symlink(&self.baked_layers, &self.places.baked)?;
        }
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

    /// Copies the baked layers below a pulled one into the store, which keeps a [`Stack`] in one place.
    fn copy_baked_layers(&self, snapshot: &Snapshot) -> Result<()> {
        let _copying = self.copying.lock().unwrap_or_else(PoisonError::into_inner);
        let missing =
            Vec::from_iter(snapshot.below.folders.iter().filter(|folder| !self.places.files(folder).exists()));
        if missing.is_empty() {
            return Ok(());
        }
        let draft = |folder: &String| self.places.stored.join(folder).with_extension("partial");
        let copy_all = || {
            delete_trees(&Vec::from_iter(missing.iter().copied().map(draft)))?;
            for folder in &missing {
                fs::create_dir(draft(folder))?;
                copy_layer(&self.places.baked.join(folder), &draft(folder).join("fs"))?;
            }
            let stored = std::fs::File::open(&self.places.stored)?;
            nix::unistd::syncfs(&stored)?;
            missing.iter().try_for_each(|folder| fs::rename(draft(folder), self.places.stored.join(folder)))?;
            anyhow::Ok(stored.sync_all()?)
        };
        // containerd knows nothing of a snapshot that failed, and the unfinished copy may be what fills the disk.
        copy_all().inspect_err(|_| drop(self.remove(&snapshot.name).and_then(|()| self.clean_up())))
    }

    fn baked_folders(&self, name: &str) -> Result<&[String]> {
        let folders = self.baked.get(client_key(name)).ok_or(Status::NotFound);
        Ok(folders.with_context(|| format!("snapshot {name}"))?)
    }

    fn record(&self, name: &str) -> PathBuf {
        self.records.join(Digest::of(name).hex()).with_extension("json")
    }

    fn read(&self, name: &str) -> Result<Option<Snapshot>> {
        read_record(&self.record(name))
    }

    fn get(&self, name: &str) -> Result<Snapshot> {
        self.read(name)?.ok_or(Status::NotFound).with_context(|| format!("snapshot {name}"))
    }

    fn write(&self, snapshot: &Snapshot) -> Result<()> {
        files::write(self.record(&snapshot.name), serde_json::to_vec(snapshot)?, files::PRIVATE).map(drop)
    }
}

/// Returns the chain id of each of an image's layers, with the folders of that layer and those below it.
fn stacks(image: &BakedImage) -> impl Iterator<Item = (String, Vec<String>)> + use<> {
    let (chain_ids, folders) = (image.chain_ids().into_iter().enumerate(), image.layer_folders());
    chain_ids.map(move |(height, chain_id)| (chain_id.to_string(), folders[..=height].to_vec()))
}

/// Returns the key that containerd's client chose. containerd puts `NAMESPACE/NUMBER/` before it.
fn client_key(name: &str) -> &str {
    name.splitn(3, '/').last().unwrap_or(name)
}

/// A damaged record counts as none.
fn read_record(path: &Path) -> Result<Option<Snapshot>> {
    Ok(files::if_present(fs::read(path))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}
