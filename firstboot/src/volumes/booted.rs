//! The slot that the node has booted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::formats::{
    update::Slot,
    volume::{FIRST_SLOT_OFFSET, SlotContents},
};

use crate::{state::paths::SLOT_ARGUMENTS, system::machine::is_container};

/// A container node's ESP. It also contains a file for each slot, and the file `running`, which names the active slot.
pub const LAB_DISK: &str = "/dev/kimg-disk";
/// The disk whose slot A a container node runs from until its first upgrade. All nodes of a lab share it.
const LAB_IMAGE: &str = "/dev/kimg-image";

pub fn contents() -> Result<SlotContents> {
    SlotContents::parse(&fs::read_to_string(SLOT_ARGUMENTS)?).context("the kernel's command line names no slot")
}

/// Returns the device or file that has the slot, and the slot's offset in it.
pub fn partition() -> Result<(PathBuf, u64)> {
    Ok(if !is_container() {
        (Path::new("/dev").join(in_sysfs()?.file_name().unwrap_or_default()), 0)
    } else if Path::new(LAB_IMAGE).exists() {
        (LAB_IMAGE.into(), FIRST_SLOT_OFFSET)
    } else {
        (Path::new(LAB_DISK).join(slot_in_lab()?.partition_label()), 0)
    })
}

pub fn slot_in_lab() -> Result<Slot> {
    Slot::named(&fs::read_to_string(Path::new(LAB_DISK).join("running"))?).context("`running` names no slot")
}

/// Returns the sysfs folder of the partition that backs the dm-verity root.
pub fn in_sysfs() -> Result<PathBuf> {
    let is_root = |device: &PathBuf| fs::read_to_string(device.join("dm/name")).is_ok_and(|name| name == "kimg-root\n");
    let mut devices = fs::read_dir("/sys/block")?.flatten().map(|entry| entry.path());
    let root = devices.find(is_root).context("the node did not boot from a kimg disk")?;
    let partition = fs::read_dir(root.join("slaves"))?.next().context("the root file system has no backing device")?;
    Ok(fs::canonicalize(partition?.path())?)
}
