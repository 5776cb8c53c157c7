//! The limits of the sizes under `[disk]`.

use anyhow::{Result, ensure};
use kimg_base::hint::Hinted;
use kimg_model::formats::volume::FIRST_SLOT_OFFSET;

pub const GIB: u64 = 1 << 30;
pub const DEFAULT_SLOT_SIZE: u64 = 4 * GIB;
/// Must match `SMALLEST_STATE` in `state-partition.sh`.
const SMALLEST_STATE_SIZE: u64 = 2 * GIB;
/// The most that a VHD can describe.
const MAX_DISK_SIZE: u64 = 2040 * GIB;

/// The root file system of the smallest recipe is about twice as large.
const MIN_SLOT_SIZE: u64 = 256 << 20;
const MAX_SLOT_SIZE: u64 = 1024 << 30;

/// Rejects a size in bytes that cannot work for any image.
pub fn check_slot_size(size: u64) -> Result<()> {
    let too_large = format!("`slot-size` may be at most {}GiB", MAX_SLOT_SIZE >> 30);
    ensure!(size <= MAX_SLOT_SIZE, Hinted::new(too_large, "choose a smaller one"));
    ensure!(size >= MIN_SLOT_SIZE, Hinted::new("no image fits in so small a slot", "the usual size is \"4GiB\""));
    Ok(())
}

/// Returns the smallest disk that a node can use: two slots, the smallest state partition, and the backup table.
pub fn smallest_disk(slot_size: u64) -> u64 {
    FIRST_SLOT_OFFSET + 2 * slot_size + SMALLEST_STATE_SIZE + (1 << 20)
}

pub fn check_disk_size(size: u64, slot_size: u64) -> Result<()> {
    let least = smallest_disk(slot_size).div_ceil(GIB);
    let too_small = format!("two slots of {} MiB and the node's state need a `size` of {least}GiB", slot_size >> 20);
    ensure!(size >= least * GIB, Hinted::new(too_small, "raise it, or lower `slot-size`"));
    let whole = format!("write \"{}GiB\"", size / GIB);
    ensure!(size.is_multiple_of(GIB), Hinted::new("clouds take only disks of whole GiB", whole));
    let too_large = format!("`size` may be at most {}GiB", MAX_DISK_SIZE / GIB);
    ensure!(
        size <= MAX_DISK_SIZE,
        Hinted::new(too_large, "enlarge the disk on the platform, and the node grows into it")
    );
    Ok(())
}
