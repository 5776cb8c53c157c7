//! Mounts the volumes of layers as containers need them, and shows them to pods with `hostUsers: false`.

use std::{
    collections::BTreeSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use fs_err as fs;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::{served::Index, snapshot::IdMapping};
use crate::{
    system::{command, files},
    volumes,
    volumes::Place,
};

/// The starts of the names of a snapshot's two folders with [views](Mounts::view).
const PLAIN: &str = "u-";
const MAPPED: &str = "m-";
/// The extension of the file beside a layer's mount that says what was mounted.
const SOURCE: &str = "source";

pub struct Mounts {
    /// A link to a folder in memory, beside the store's other places.
    folder: PathBuf,
    changing: Mutex<()>,
}

impl Mounts {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, changing: Mutex::default() }
    }

    /// Mounts those of these layers that are volumes.
    pub fn provide(&self, folders: &[String], served: &Index) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        for (at, volume) in
            folders.iter().filter_map(|folder| Some((self.folder.join(folder), served.volumes.get(folder)?)))
        {
            // An update replaces a damaged volume with a new file.
            let inode =
                if let Place::File(path) = &volume.place { path.metadata().ok().map(|it| it.ino()) } else { None };
            let (source, mark) = (format!("{volume:?} {inode:?}"), at.with_extension(SOURCE));
            if files::read_text(&mark)?.as_ref() != Some(&source) {
                volumes::unmount(&at);
                volume.mount(&at)?;
                fs::write(mark, source)?;
            }
        }
        Ok(())
    }

    /// Returns paths for layers on several file systems that work both with and without a user namespace's mapping.
    ///
    /// containerd up to 2.2 maps only the one file system with the layers' common folder, and leaves out the mounts
    /// below it. So each path leads through a mount point, under which lies a link to the layer, mapped already.
    pub fn view(&self, snapshot: &str, lower: &[PathBuf], mapping: &IdMapping) -> Result<Vec<PathBuf>> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut paths = Vec::new();
        for (height, layer) in lower.iter().enumerate() {
            let (parent, name) = (layer.parent().unwrap_or(layer), layer.file_name().unwrap_or_default());
            let [plain, mapped] = [PLAIN, MAPPED].map(|kind| self.folder.join(format!("{kind}{snapshot}/{height}")));
            let path = plain.join(name);
            if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                [&plain, &mapped].into_iter().try_for_each(fs::create_dir_all)?;
                command::run(
                    Command::new("mount").arg("--bind").args(mapping.mount_arguments()).args([parent, &mapped]),
                )?;
                files::if_present(fs::remove_file(&path))?;
                fs::os::unix::fs::symlink(mapped.join(name), &path)?;
                mount(Some(parent), &plain, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
            }
            paths.push(path);
        }
        Ok(paths)
    }

    /// Unmounts the layers that are no longer served, and the views of snapshots other than these.
    pub fn clean_up(&self, served: &Index, snapshots: &BTreeSet<String>) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        for path in files::entries(&self.folder)? {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            match name.strip_prefix(PLAIN).or_else(|| name.strip_prefix(MAPPED)) {
                Some(snapshot) if !snapshots.contains(snapshot) => remove_view(&path)?,
                None if !served.volumes.contains_key(&*name) => {
                    files::if_present(fs::remove_file(path.with_extension(SOURCE)))?;
                    volumes::unmount(&path);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn remove_view(folder: &Path) -> Result<()> {
    for layer in files::entries(folder)? {
        while umount2(&layer, MntFlags::MNT_DETACH).is_ok() {}
    }
    files::delete_trees(&[folder.to_owned()])
}
