//! A containerDisk: a container image with nothing but the disk, in `/disk`.

use std::{io, path::Path};

use anyhow::Result;
use kimg_base::hashing::Hashing;
use serde_json::json;

use super::{qcow2, raw_disk::RawDisk};
use crate::outputs::oci_layout::{OciLayout, gzip};

/// The user and group that KubeVirt runs QEMU as.
const QEMU: u64 = 107;

pub fn write(disk: RawDisk, folder: &Path, path: &Path) -> Result<()> {
    let (file, draft) = (folder.join("disk"), folder.join("layer"));
    qcow2::write(disk, &file)?;
    let header = |kind, mode, size| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(QEMU);
        header.set_gid(QEMU);
        header.set_size(size);
        header
    };
    let mut compressed = gzip(fs_err::File::create(&draft)?);
    let mut tar = tar::Builder::new(Hashing::new(&mut compressed));
    tar.append_data(&mut header(tar::EntryType::Directory, 0o755, 0), "disk/", io::empty())?;
    let mut header = header(tar::EntryType::Regular, 0o440, fs_err::metadata(&file)?.len());
    tar.append_data(&mut header, format!("disk/{}.qcow2", disk.image.name), fs_err::File::open(&file)?)?;
    let diff_id = tar.into_inner()?.pin().digest;
    compressed.try_finish()?;

    let layout = OciLayout::create(path)?;
    let layer = layout.adopt_layer(&draft)?;
    layout.finish(disk.image, json!({ "rootfs": { "type": "layers", "diff_ids": [diff_id] } }), &[layer])
}
