//! Emulates the A/B slots and the boot loader for a container node, so that it can be updated like a real machine.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_base::{
    atomic, hashing,
    program::{self, Program},
};
use kimg_model::formats::{
    update::{BootChoice, Slot},
    volume::{ESP_OFFSET, FIRST_SLOT_OFFSET},
};

use crate::{
    host::programs::MOUNT,
    state::{image::Image, node::Node},
};

const UMOUNT: Program = Program { name: "umount", package: "mount" };
/// A marker file: start the node again when it exits. `container-init.sh` arranges for a reboot to create the file,
/// and for a power-off to remove it.
const RESTART: &str = "restart";

pub struct BootLoader {
    /// Serves as the node's EFI system partition, and contains a sparse file for each slot's partition.
    pub folder: PathBuf,
    mount_point: PathBuf,
}

/// A slot's root file system, mounted until this is dropped. A container created from it keeps its own mount.
pub struct Mounted(pub PathBuf);

impl BootLoader {
    pub fn of(node: Node) -> Self {
        Self { folder: node.disk().join("boot"), mount_point: node.file("root") }
    }

    /// Chooses a slot as `images/boot/grub.cfg` does, and mounts it.
    ///
    /// Returns `None` for a slot A that was never updated: the node then boots the image that all nodes share.
    pub fn choose_root(&self, image: &Image) -> Result<Option<Mounted>> {
        let environment = self.folder.join(BootChoice::FILE);
        let is_new = !environment.exists();
        if is_new {
            self.create_slots(image.description.disk.slot_size)?;
        }
        let BootChoice { default, trial } = BootChoice::parse(&fs::read(&environment)?);
        // The shared image may have changed. A lab that kimg 0.1 runs takes boot files as a sign that the slot is written.
        if self.is_shared(default)? && (is_new || !image.description.image.is_of_first_release()) {
            copy_boot_files(&image.raw()?, &self.folder.join(Slot::A.folder()))
                .context("cannot read the disk's ESP")?;
        }
        atomic::write(&environment, BootChoice::only(default).block(), atomic::PUBLIC)?;
        self.cancel_restart();
        if let Some(Ok(root)) = trial.map(|slot| self.boot(slot)) {
            // A real machine restarts if the trial boot fails, and so falls back to the default slot.
            fs::write(self.folder.join(RESTART), "")?;
            return Ok(root);
        }
        self.boot(default)
    }

    fn create_slots(&self, slot_size: u64) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        for slot in Slot::BOTH {
            fs::File::create(self.folder.join(slot.partition_label()))?.set_len(slot_size)?;
        }
        atomic::write(&self.folder.join(BootChoice::FILE), BootChoice::default().block(), atomic::PUBLIC)
    }

    fn boot(&self, slot: Slot) -> Result<Option<Mounted>> {
        fs::write(self.folder.join("running"), slot.to_string())?;
        (!self.is_shared(slot)?)
            .then(|| mount(&self.folder.join(slot.partition_label()), &self.mount_point))
            .transpose()
    }

    fn is_shared(&self, slot: Slot) -> Result<bool> {
        Ok(slot == Slot::A && fs::metadata(self.folder.join(slot.partition_label()))?.blocks() == 0)
    }

    pub fn wants_restart(&self) -> bool {
        self.folder.join(RESTART).exists()
    }

    pub fn cancel_restart(&self) {
        fs::remove_file(self.folder.join(RESTART)).ok();
    }
}

/// The node reads its kernel arguments from these files, and builds the next slot's from them.
fn copy_boot_files(raw: &Path, to: &Path) -> Result<()> {
    let esp = fscommon::StreamSlice::new(fs::File::open(raw)?, ESP_OFFSET, FIRST_SLOT_OFFSET)?;
    let esp = fatfs::FileSystem::new(esp, fatfs::FsOptions::new())?;
    fs::create_dir_all(to)?;
    for entry in esp.root_dir().open_dir(&Slot::A.folder())?.iter() {
        let entry = entry?;
        if let Some(name) = Path::new(&entry.file_name()).file_name().filter(|_| entry.is_file()) {
            hashing::copy(entry.to_file(), fs::File::create(to.join(name))?)?;
        }
    }
    Ok(())
}

fn mount(partition: &Path, at: &Path) -> Result<Mounted> {
    fs::create_dir_all(at)?;
    program::run(MOUNT.command()?.args(["-t", "erofs", "-o", "ro,loop"]).args([partition, at]))?;
    Ok(Mounted(at.to_owned()))
}

impl Drop for Mounted {
    fn drop(&mut self) {
        UMOUNT.command().and_then(|mut umount| program::run(umount.arg("--lazy").arg(&self.0))).ok();
    }
}
