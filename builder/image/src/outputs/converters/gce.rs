//! What Compute Engine imports: a gzipped tar in the old GNU format, with the sparse file `disk.raw`.

use std::{
    io::{Read, Seek, SeekFrom, Write},
    path::Path,
};

use anyhow::{Context, Result};
use kimg_base::hashing;

use super::raw_disk::RawDisk;
use crate::{
    disk::{ESP_OFFSET, Layout, used_esp_size},
    outputs::oci_layout::gzip,
};

const MIB: u64 = 1 << 20;
/// Two empty blocks end an archive.
const END: [u8; 1024] = [0; 1024];

pub fn write(disk: RawDisk, path: &Path) -> Result<()> {
    let (raw, Layout { virtual_size, .. }) = (fs_err::File::open(disk.raw)?.into_file(), disk.layout);
    // These follow from the layout, whereas a file's holes depend on its file system. The last gives the size.
    let extents = [
        (0, ESP_OFFSET + used_esp_size(&raw)?),
        (Layout::ROOT_OFFSET, disk.root_size),
        (disk.layout.raw_size() - MIB, MIB),
        (virtual_size, 0),
    ];
    let mut header = tar::Header::new_gnu();
    header.set_path("disk.raw")?;
    header.set_entry_type(tar::EntryType::GNUSparse);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(extents.iter().map(|(_, length)| length).sum());
    let gnu = header.as_gnu_mut().context("the tar header has another format")?;
    gnu.set_real_size(virtual_size);
    for (entry, (offset, length)) in gnu.sparse.iter_mut().zip(extents) {
        entry.set_offset(offset);
        entry.set_length(length);
    }
    header.set_cksum();

    let mut archive = gzip(fs_err::File::create(path)?);
    archive.write_all(header.as_bytes())?;
    for (offset, length) in extents {
        (&raw).seek(SeekFrom::Start(offset))?;
        hashing::copy((&raw).take(length), &mut archive)?;
    }
    archive.write_all(&END)?;
    Ok(archive.try_finish()?)
}
