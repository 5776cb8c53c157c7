//! A stream-optimised VMDK, which is the kind that an OVF refers to.

use std::{os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result};

use super::raw_disk::RawDisk;

/// qemu-img puts the text that describes the disk in the second sector, with room to spare.
const DESCRIPTOR_OFFSET: u64 = 512;
const DESCRIPTOR_ROOM: usize = 2048;

pub fn write(input: RawDisk, path: &Path) -> Result<()> {
    input.convert("vmdk", "subformat=streamOptimized,adapter_type=lsilogic", path)?;
    fix_content_id(path)
}

/// Replaces the content id, which qemu-img picks at random. It only ties a snapshot to its parent, and changes at the
/// first write.
fn fix_content_id(path: &Path) -> Result<()> {
    let file = fs_err::File::options().read(true).write(true).open(path)?.into_file();
    let mut bytes = vec![0; DESCRIPTOR_ROOM];
    file.read_exact_at(&mut bytes, DESCRIPTOR_OFFSET)?;
    let text = String::from_utf8_lossy(&bytes).replace('\0', "");
    let parts = text.split_once("\nCID=").and_then(|(before, rest)| Some((before, rest.split_once('\n')?.1)));
    let (before, after) = parts.context("qemu-img wrote a VMDK that kimg does not understand")?;
    let mut bytes = format!("{before}\nCID=6b696d67\n{after}").into_bytes();
    bytes.resize(DESCRIPTOR_ROOM, 0);
    Ok(file.write_all_at(&bytes, DESCRIPTOR_OFFSET)?)
}
