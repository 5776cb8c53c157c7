//! An OVF package: a machine's description, a manifest of digests, and the disk.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kimg_base::{hashing::Pin, size::Size};
use kimg_model::values::digest::Digest;

use super::{
    appliance::{fill, pack, write_member},
    raw_disk::RawDisk,
    vmdk,
};

const TEMPLATE: &str = kimg_model::asset!("ovf/machine.ovf");
/// A ustar header has room for no larger size.
const MAX_DISK_FILE: Size = Size((8 << 30) - 1);

/// Devices that a hypervisor offers and that the cloud kernel has drivers for.
pub struct Hardware {
    system_type: &'static str,
    /// The disk controller's CIM resource type and model.
    controller: (u8, &'static str),
    card: &'static str,
    network: &'static str,
    more: &'static str,
}

const VMWARE: Hardware = Hardware {
    system_type: "vmx-15",
    controller: (6, "VirtualSCSI"),
    card: "VmxNet3",
    network: "VM Network",
    more: kimg_model::asset!("ovf/vmware-hardware.xml"),
};

pub const VIRTUALBOX: Hardware =
    Hardware { system_type: "virtualbox-2.2", controller: (20, "AHCI"), card: "virtio-net", network: "NAT", more: "" };

pub fn ova(input: RawDisk, folder: &Path, path: &Path) -> Result<()> {
    pack(&package(input, &VMWARE, input.image.name.as_str(), folder)?, path)
}

/// Writes files whose names start with `stem`, and returns them in the order that an importer reads them.
pub fn package(input: RawDisk, hardware: &Hardware, stem: &str, folder: &Path) -> Result<Vec<PathBuf>> {
    let (ovf_name, disk_name) = (format!("{stem}.ovf"), format!("{stem}-disk1.vmdk"));
    vmdk::write(input, &folder.join(&disk_name))?;
    let disk = Pin::of_file(&folder.join(&disk_name))?;
    ensure!(
        disk.size <= MAX_DISK_FILE.0,
        "the compressed disk takes {}, and the limit of an OVF package is {MAX_DISK_FILE}; bake less, or use another format",
        Size(disk.size)
    );
    let ovf = fill(
        TEMPLATE,
        &[
            ("NAME", &input.image.name),
            ("DISK_FILE", &disk_name),
            ("DISK_FILE_SIZE", &disk.size),
            ("DISK_CAPACITY", &input.layout.virtual_size),
            ("SYSTEM_TYPE", &hardware.system_type),
            ("CONTROLLER_CLASS", &hardware.controller.0),
            ("CONTROLLER", &hardware.controller.1),
            ("CARD", &hardware.card),
            ("NETWORK", &hardware.network),
            ("MORE_HARDWARE", &hardware.more.trim_end()),
        ],
    );
    let digests = [(&ovf_name, Digest::of(&ovf)), (&disk_name, disk.digest)];
    let manifest = digests.map(|(name, digest)| format!("SHA256({name})= {}\n", digest.hex())).concat();
    Ok(vec![
        write_member(folder, &ovf_name, ovf)?,
        write_member(folder, &format!("{stem}.mf"), manifest)?,
        folder.join(disk_name),
    ])
}
