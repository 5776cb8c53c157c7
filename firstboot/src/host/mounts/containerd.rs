//! Mounts a disk for containerd. Its state refers to one OS image's files, so each OS image gets its own folder.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use fs_err as fs;
use kimg_model::{cloud_init::seed::cloud_config::Mount, values::digest::Digest};

use super::{
    choice::Side,
    options::mount_on,
    outcome::{Outcome, data_under_mount},
    place::{is_mount_point, is_same},
    record::Record,
};
use crate::{
    state::{
        images,
        paths::{CONTAINERD_DATA, CONTAINERD_DISK, IMAGE_STATES},
    },
    system::{
        command::run,
        files,
        systemd::{self, Systemctl, Systemd},
    },
};

pub const FOLDER: &str = CONTAINERD_DATA;
/// A file in an image's state folder, which marks the image's folder on the disk as in use.
const IN_USE: &str = "containerd-on-disk";
/// The folder in an image's state folder that `early-boot` mounts for containerd.
const ON_SYSTEM_DISK: &str = "containerd";
const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";

/// Moves containerd to the disk. As in an upgrade, pulled images and stopped containers are not carried over.
pub fn attach(mount: &Mount) -> Result<Outcome> {
    fs::create_dir_all(CONTAINERD_DISK)?;
    if !is_mount_point(Path::new(CONTAINERD_DISK))? {
        mount_on(mount, CONTAINERD_DISK)?;
    }
    let image = images::running()?;
    let (own, state) = (Path::new(CONTAINERD_DISK).join(image.id.hex()), Path::new(IMAGE_STATES).join(image.id.hex()));
    let outcome = Outcome::listed(mount, CONTAINERD_DISK);
    if own.exists() && is_same(&own, Path::new(FOLDER))? {
        return Ok(outcome);
    }
    if has_tasks() {
        let cause = format!("{FOLDER} stays on the system disk while containers run from it");
        return Ok(Outcome { problem: Some(data_under_mount(cause, "Reboot the node".to_owned())), ..outcome });
    }
    unused(Path::new(CONTAINERD_DISK), Path::new(IMAGE_STATES))?.into_iter().try_for_each(fs::remove_dir_all)?;
    files::write(state.join(IN_USE), "", files::PRIVATE)?;
    fs::create_dir_all(&own)?;
    // An enabled kubelet may already have started containerd. A later boot step starts it again.
    Systemctl.stop(systemd::CONTAINERD)?;
    run(Command::new("mount").arg("--bind").arg(&own).arg(FOLDER))?;
    Record::of(FOLDER).store(Side::Disk)?;
    Ok(outcome)
}

/// Returns the containerd folders of images that were removed or reinstalled. Anything else on the disk is the user's.
fn unused(disk: &Path, states: &Path) -> Result<Vec<PathBuf>> {
    let is_id = |name: &str| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut folders = Vec::new();
    for entry in fs::read_dir(disk)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let is_containerds = name.to_str().is_some_and(is_id) && path.join("io.containerd.metadata.v1.bolt").exists();
        if is_containerds && !states.join(name).join(IN_USE).exists() {
            folders.push(path);
        }
    }
    Ok(folders)
}

pub fn has_tasks() -> bool {
    files::readable_entries(TASKS).iter().flat_map(files::readable_entries).next().is_some()
}

/// Whether containerd has ever run on this node, under any OS image.
pub fn has_run() -> bool {
    let has_data = |state: &PathBuf| !files::readable_entries(state.join(ON_SYSTEM_DISK)).is_empty();
    files::readable_entries(IMAGE_STATES).iter().any(|state| state.join(IN_USE).exists() || has_data(state))
}

/// Returns the two places where an OS image's containerd data can be, first the one that its next boot uses.
pub fn containerd_folders(image: Digest) -> [PathBuf; 2] {
    let disk = Path::new(CONTAINERD_DISK);
    let (on_disk, on_system) = (disk.join(image.hex()), Path::new(IMAGE_STATES).join(image.hex()).join(ON_SYSTEM_DISK));
    if is_mount_point(disk).unwrap_or(false) { [on_disk, on_system] } else { [on_system, on_disk] }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_the_folders_of_removed_images_are_unused() {
        let root = tempfile::TempDir::new().unwrap();
        let [used, gone, users] = ["a", "b", "c"].map(|digit| digit.repeat(64));
        for path in [
            format!("disk/{used}/io.containerd.metadata.v1.bolt/meta.db"),
            format!("disk/{gone}/io.containerd.metadata.v1.bolt/meta.db"),
            format!("disk/{users}/blob"),
            "disk/backup/io.containerd.metadata.v1.bolt/meta.db".to_owned(),
            format!("states/{used}/{IN_USE}"),
        ] {
            files::write(root.path().join(path), "", files::PUBLIC).unwrap();
        }
        let (disk, states) = (root.path().join("disk"), root.path().join("states"));
        assert_eq!(unused(&disk, &states).unwrap(), [disk.join(gone)]);
    }
}
