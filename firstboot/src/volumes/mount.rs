//! Mounts a volume under dm-verity. Its devices go by themselves once nothing has it mounted.

use std::{
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use kimg_model::{
    decisions::transfer::Stored,
    formats::volume::{Volume, verity::BLOCK},
};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::stat::{Mode, SFlag, makedev, mknod},
};
use serde::{Deserialize, Serialize};

use super::{
    booted,
    file::{OnDisk, stored},
};
use crate::system::{command::run, machine::is_container, random};

/// A container node shares the host's loop devices, and may be given any of them.
const LOOP_DEVICES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Located {
    pub volume: Volume,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// An offset in the booted slot, whose device may have another name at each boot.
    Slot(u64),
    File(PathBuf),
}

impl Located {
    pub fn stored(&self) -> Result<Stored<OnDisk>> {
        Ok(match &self.place {
            Place::Slot(offset) => {
                booted::partition().map(|(path, start)| stored(self.volume, path, start + offset))?
            }
            Place::File(path) => stored(self.volume, path.clone(), 0),
        })
    }

    pub fn mount(&self, at: &Path) -> Result<()> {
        // Layers contain setuid programs, which must be out of reach of the node's users.
        if let Some(parent) = at.parent() {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        }
        fs_err::create_dir_all(at)?;
        let mount_from = |device: &str| Ok(mount(Some(device), at, Some("erofs"), MsFlags::MS_RDONLY, None::<&str>)?);
        let device = self.attach()?;
        // A container node cannot count on its host for device-mapper, and its root is not verified either.
        let outcome = if is_container() { mount_from(&device) } else { self.verified(&device, mount_from) };
        let outcome = outcome.and(run(Command::new("losetup").args(["--detach", &device])).map(drop));
        outcome
            .inspect_err(|_| unmount(at))
            .with_context(|| format!("cannot mount the volume {}", self.volume.hash.short()))
    }

    /// Returns a new loop device.
    fn attach(&self) -> Result<String> {
        if is_container() && !Path::new("/dev/loop-control").exists() {
            let make = |name: String, kind, major, minor| {
                mknod(&*name, kind, Mode::S_IRUSR | Mode::S_IWUSR, makedev(major, minor))
            };
            (0..LOOP_DEVICES).for_each(|number| _ = make(format!("/dev/loop{number}"), SFlag::S_IFBLK, 7, number));
            make("/dev/loop-control".to_owned(), SFlag::S_IFCHR, 10, 237).ok();
        }
        let Stored { medium, offset, .. } = self.stored()?;
        let mut losetup = Command::new("losetup");
        // Without direct I/O, each block would be cached twice.
        losetup.args(["--find", "--show", "--read-only"]).args((!is_container()).then_some("--direct-io=on"));
        losetup.args([format!("--offset={offset}"), format!("--sizelimit={}", self.volume.stored_size())]);
        Ok(run(losetup.arg(medium.0))?.trim().to_owned())
    }

    fn verified(&self, device: &str, mount_from: impl Fn(&str) -> Result<()>) -> Result<()> {
        let (blocks, hash) = (self.volume.blocks(), self.volume.hash.hex());
        let name = format!("kimg-{}-{}", self.volume.hash.short(), hex::encode(random::bytes::<4>()?));
        // The hash tree starts one block in, after its superblock.
        let table = format!(
            "0 {} verity 1 {device} {device} {BLOCK} {BLOCK} {blocks} {} sha256 {hash} -",
            blocks * 8,
            blocks + 1
        );
        let dmsetup = |arguments: &[&str]| run(Command::new("dmsetup").args(arguments).args(["--noudevsync", &name]));
        dmsetup(&["create", "--readonly", "--table", &table])?;
        let own = dmsetup(&["info", "--columns", "--noheadings", "--options", "blkdevname"]);
        let outcome = own.and_then(|own| mount_from(&format!("/dev/{}", own.trim())));
        outcome.and(dmsetup(&["remove", "--deferred"]).map(drop))
    }
}

/// Removes a mount and its folder, if there are any. Containers that use the volume keep it.
pub fn unmount(at: &Path) {
    umount2(at, MntFlags::MNT_DETACH).ok();
    fs_err::remove_dir(at).ok();
}
