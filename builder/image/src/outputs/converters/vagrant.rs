//! Vagrant's boxes. Their disk differs from the others only in its EFI system partition, which carries a seed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kimg_base::sparse;
use kimg_model::formats::image::BOX_LABEL;
use serde_json::{Value, json};

use super::{
    appliance::{fill, pack, write_member},
    ovf, qcow2,
    raw_disk::RawDisk,
};
use crate::disk::ESP_OFFSET;

const VAGRANTFILE: &str = kimg_model::asset!("vagrant/box.Vagrantfile");
const SEED: [(&str, &str); 2] =
    [("user-data", kimg_model::asset!("vagrant/user-data")), ("meta-data", kimg_model::asset!("vagrant/meta-data"))];
const DISK: &str = "box.raw";

fn disk_with_seed(input: RawDisk, folder: &Path) -> Result<PathBuf> {
    sparse::duplicate(input.raw, &folder.join(DISK))?;
    let esp = format!("{DISK}@@{ESP_OFFSET}");
    for (name, text) in SEED {
        write_member(folder, name, text.to_owned())?;
        input.mtools.run("mcopy", folder, &["-i", &esp, name, &format!("::{name}")])?;
    }
    input.mtools.run("mlabel", folder, &["-i", &esp, &format!("::{BOX_LABEL}")])?;
    Ok(folder.join(DISK))
}

pub fn libvirt(input: RawDisk, folder: &Path, path: &Path) -> Result<()> {
    let disk = folder.join("box.img");
    qcow2::write(RawDisk { raw: &disk_with_seed(input, folder)?, ..input }, &disk)?;
    let metadata = json!({ "provider": "libvirt", "format": "qcow2", "virtual_size": input.layout.virtual_size >> 30 });
    write_box(&metadata, vec![disk], folder, path)
}

pub fn virtualbox(input: RawDisk, folder: &Path, path: &Path) -> Result<()> {
    let seeded = RawDisk { raw: &disk_with_seed(input, folder)?, ..input };
    write_box(
        &json!({ "provider": "virtualbox" }),
        ovf::package(seeded, &ovf::VIRTUALBOX, "box", folder)?,
        folder,
        path,
    )
}

fn write_box(metadata: &Value, machine: Vec<PathBuf>, folder: &Path, path: &Path) -> Result<()> {
    let settings = vec![
        write_member(folder, "metadata.json", format!("{metadata:#}\n"))?,
        write_member(folder, "Vagrantfile", fill(VAGRANTFILE, &[]))?,
    ];
    pack(&[settings, machine].concat(), path)
}
