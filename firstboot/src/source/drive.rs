//! Reads seed drives, which are ISO or FAT file systems with a known label.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    cloud_init::seed::SeedFiles,
    formats::block_device::UdevRecord,
    values::problem::{Code, Problem},
};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::tree::Folder;
use crate::{state::paths::SEED_DRIVE_MOUNT, system, system::machine::Machine};

static MOUNT_POINT_IN_USE: Mutex<()> = Mutex::new(());

#[derive(Debug, PartialEq)]
pub struct Drive {
    pub device: PathBuf,
    pub file_system: String,
}

/// Reads the seed from the drives that have this label.
pub fn read(
    machine: &Machine,
    label: &str,
    read: impl Fn(&Folder) -> Result<Option<SeedFiles>>,
) -> Result<Option<SeedFiles>> {
    let read_drive = |drive: &Drive| {
        let missing = || format!("the drive {} is labelled `{label}`, but contains no seed", drive.device.display());
        drive.with_mounted(machine, &read)?.with_context(missing)
    };
    agreed(once_probed(machine, || labelled(machine, label)).iter().map(read_drive).collect())
}

/// Returns the drives that `find` gives. If there are none, it asks again once udev has seen all devices.
pub fn once_probed(machine: &Machine, find: impl Fn() -> Vec<Drive>) -> Vec<Drive> {
    let found = find();
    if found.is_empty() && machine.has_hardware && machine.root == Path::new("/") {
        system::machine::wait_for_devices();
        return find();
    }
    found
}

impl Drive {
    pub fn with_mounted<T>(&self, machine: &Machine, read: &dyn Fn(&Folder) -> Result<T>) -> Result<T> {
        let (path, origin) = (machine.path(SEED_DRIVE_MOUNT), format!("the drive {}", self.device.display()));
        let _lock = MOUNT_POINT_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        fs::create_dir_all(&path)?;
        // A killed run may have left the drive mounted.
        umount2(&path, MntFlags::MNT_DETACH).ok();
        let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some(&self.device), &path, Some(self.file_system.as_str()), flags, None::<&str>)
            .with_context(|| format!("cannot mount {origin}"))?;
        let outcome = read(&Folder { path: &path, origin: &origin });
        umount2(&path, MntFlags::MNT_DETACH)?;
        outcome
    }
}

/// Returns the seed on the readable drives, or fails if they differ. Equal seeds are fine: one medium can appear twice.
pub(super) fn agreed(outcomes: Vec<Result<SeedFiles>>) -> Result<Option<SeedFiles>> {
    let content = |files: &SeedFiles| SeedFiles { origin: String::new(), ..files.clone() };
    let mut seeds = outcomes.iter().flatten();
    if let Some(first) = seeds.next()
        && let Some(other) = seeds.find(|other| content(other) != content(first))
    {
        let cause = format!("{} and {} contain different seeds", other.origin, first.origin);
        Err(Problem::new(Code::SeedConflict, cause, "Detach the one that is not meant for this node"))?;
    }
    outcomes.into_iter().min_by_key(Result::is_err).transpose()
}

/// Returns the drives with this label, from udev's records. `/dev/disk/by-label` lists only one drive per label.
pub fn labelled(machine: &Machine, label: &str) -> Vec<Drive> {
    matching(machine, &|record, kind| ["iso9660", "vfat"].contains(&kind) && record.has_label(&[label]))
}

/// `is_wanted` gets udev's record of a drive, and the type of its file system.
pub fn matching(machine: &Machine, is_wanted: &dyn Fn(&UdevRecord, &str) -> bool) -> Vec<Drive> {
    let drive = |name: String| {
        let number = machine.hardware_fact(&format!("/sys/class/block/{name}/dev"));
        let record = UdevRecord(machine.hardware_fact(&format!("/run/udev/data/b{number}")));
        let file_system = record.value("ID_FS_TYPE").filter(|kind| is_wanted(&record, kind))?.to_owned();
        Some(Drive { device: machine.path("/dev").join(name), file_system })
    };
    let entries = machine.has_hardware.then(|| fs::read_dir(machine.path("/sys/class/block")).ok()).flatten();
    let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name().display().to_string());
    let mut drives: Vec<_> = names.filter_map(drive).collect();
    // Sort as cloud-init does.
    drives.sort_by(|a, b| b.device.cmp(&a.device));
    drives
}
