//! A fixed VHD, which is the raw disk with a footer. Azure needs the disk's size in whole MiB.

use std::{os::unix::fs::FileExt, path::Path};

use anyhow::{Result, ensure};

use super::raw_disk::RawDisk;

// Offsets in the footer.
const TIMESTAMP: usize = 24;
const CHECKSUM: usize = 64;
const UNIQUE_ID: usize = 68;

pub fn write(disk: RawDisk, path: &Path) -> Result<()> {
    // Without `force_size`, the size is rounded to cylinders.
    disk.convert("vpc", "subformat=fixed,force_size=on", path)?;
    let file = fs_err::File::options().read(true).write(true).open(path)?.into_file();
    let mut footer = [0; 512];
    file.read_exact_at(&mut footer, disk.layout.virtual_size)?;
    ensure!(footer.starts_with(b"conectix"), "qemu-img wrote a VHD that kimg does not understand");
    // These two would differ from build to build.
    footer[TIMESTAMP..][..4].fill(0);
    footer[UNIQUE_ID..][..16].copy_from_slice(&disk.image.id.0[..16]);
    footer[CHECKSUM..][..4].fill(0);
    let sum: u32 = footer.iter().copied().map(u32::from).sum();
    footer[CHECKSUM..][..4].copy_from_slice(&(!sum).to_be_bytes());
    Ok(file.write_all_at(&footer, disk.layout.virtual_size)?)
}
