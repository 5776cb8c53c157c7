//! A disk as qcow2, with room to grow.

use std::{ffi::OsStr, ops::Range, path::Path};

use anyhow::{Context, Result};
use kimg_base::program::{self, QEMU_IMG};
use serde_json::json;

use super::raw_disk::RawDisk;
use crate::disk::{Disk, Layout};

pub fn write(disk: RawDisk, path: &Path) -> Result<()> {
    concatenate(&[disk.raw.as_os_str()], Path::new("."), disk.layout, path)
}

/// Joins the root and what [`Disk::write_frame`] wrote, which saves filling a raw disk. All paths must be absolute.
pub fn from_frame(disk: &Disk, frame: &Path, path: &Path) -> Result<()> {
    // Only the file's name goes into the JSON: its folder need not be UTF-8.
    let (folder, name) = frame.parent().zip(frame.file_name()).context("the frame is not a file")?;
    let part = |bytes: Range<u64>| {
        let file = json!({ "driver": "file", "filename": name.to_string_lossy() });
        format!("json:{}", json!({ "offset": bytes.start, "size": bytes.end - bytes.start, "file": file }))
    };
    let before = part(0..Layout::ROOT_OFFSET);
    let after = part(Layout::ROOT_OFFSET + disk.root.size..disk.layout.raw_size());
    concatenate(&[before.as_ref(), disk.root.path.as_ref(), after.as_ref()], folder, disk.layout, path)
}

fn concatenate(parts: &[&OsStr], folder: &Path, layout: Layout, path: &Path) -> Result<()> {
    // Create it at its full size, because a resize would wait for the whole file to reach the disk.
    let size = layout.virtual_size.to_string();
    program::run(QEMU_IMG.command()?.args(["create", "-f", "qcow2"]).arg(path).arg(size))?;
    let convert = ["convert", "-n", "--target-is-zero", "-f", "raw", "-O", "qcow2"];
    program::run(QEMU_IMG.command()?.current_dir(folder).args(convert).args(parts).arg(path)).map(drop)
}
