//! Mounts a disk for containerd. Its data is in one folder there, beside those that kimg 0.1 made for each image.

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
    state::paths::{CONTAINERD_DATA, CONTAINERD_DISK, CONTAINERD_IS_ON_DISK, CONTAINERD_STATE, IMAGE_STATES},
    system::{
        command::run,
        files,
        systemd::{self, Systemctl, Systemd},
    },
};

pub const FOLDER: &str = CONTAINERD_DATA;
const ON_DISK: &str = "kimg-containerd";
/// A file in the state folder of an image of kimg 0.1, which marks the image's folder on the disk as in use.
const IN_USE: &str = "containerd-on-disk";
/// The folder in which such an image has containerd's data, if there is no disk.
const ON_SYSTEM_DISK: &str = "containerd";
const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";

/// Moves containerd to the disk. Pulled images and stopped containers are not carried over.
pub fn attach(mount: &Mount) -> Result<Outcome> {
    fs::create_dir_all(CONTAINERD_DISK)?;
    if !is_mount_point(Path::new(CONTAINERD_DISK))? {
        mount_on(mount, CONTAINERD_DISK)?;
    }
    let own = Path::new(CONTAINERD_DISK).join(ON_DISK);
    let outcome = Outcome::listed(mount, CONTAINERD_DISK);
    if own.exists() && is_same(&own, Path::new(FOLDER))? {
        return Ok(outcome);
    }
    if has_tasks() {
        let cause = format!("{FOLDER} stays on the system disk while containers run from it");
        return Ok(Outcome { problem: Some(data_under_mount(cause, "Reboot the node".to_owned())), ..outcome });
    }
    unused(Path::new(CONTAINERD_DISK), Path::new(IMAGE_STATES))?.into_iter().try_for_each(fs::remove_dir_all)?;
    // An enabled kubelet may already have started containerd. A later boot step starts it again.
    Systemctl.stop(systemd::CONTAINERD)?;
    // Without the mark, the data on the disk is from before a reset.
    let stale = Some(own.clone()).filter(|_| !Path::new(CONTAINERD_IS_ON_DISK).exists());
    files::delete_trees(&Vec::from_iter(files::entries(CONTAINERD_STATE)?.into_iter().chain(stale)))?;
    files::write(CONTAINERD_IS_ON_DISK, "", files::PRIVATE)?;
    fs::create_dir_all(&own)?;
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
    Path::new(CONTAINERD_IS_ON_DISK).exists()
        || !files::readable_entries(CONTAINERD_STATE).is_empty()
        || files::readable_entries(IMAGE_STATES).iter().any(|state| state.join(IN_USE).exists() || has_data(state))
}

/// Returns the two places where an image of kimg 0.1 can have its containerd data.
pub fn containerd_folders(image: Digest) -> [PathBuf; 2] {
    [Path::new(CONTAINERD_DISK).join(image.hex()), Path::new(IMAGE_STATES).join(image.hex()).join(ON_SYSTEM_DISK)]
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
