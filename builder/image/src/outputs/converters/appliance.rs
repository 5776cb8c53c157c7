//! What the appliances share: Vagrant's boxes and VMware's OVA. Each is a tar with the disk and a description of a VM.

use std::{
    fmt::Display,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kimg_base::output::appliance::{CPUS, MEMORY_MIB};

/// Fills a template's `@NAME@` placeholders, including those for CPUs and memory. No value here needs quoting.
pub fn fill(template: &str, values: &[(&str, &dyn Display)]) -> String {
    let size: [(&str, &dyn Display); 2] = [("CPUS", &CPUS), ("MEMORY_MIB", &MEMORY_MIB)];
    kimg_model::values::template::fill(template, &[&size, values].concat())
}

pub fn write_member(folder: &Path, name: &str, text: String) -> Result<PathBuf> {
    fs_err::write(folder.join(name), text)?;
    Ok(folder.join(name))
}

/// Writes a plain ustar archive with the files in the given order, as an OVA requires.
pub fn pack(members: &[PathBuf], path: &Path) -> Result<()> {
    let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, fs_err::File::create(path)?));
    for member in members {
        let file = fs_err::File::open(member)?;
        let mut header = tar::Header::new_ustar();
        header.set_metadata_in_mode(&file.metadata()?, tar::HeaderMode::Deterministic);
        tar.append_data(&mut header, member.file_name().context("a member has no name")?, file)?;
    }
    Ok(tar.into_inner()?.flush()?)
}
