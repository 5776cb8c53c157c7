//! Writes the `iso` and `netboot` outputs, which share one installer and one payload.

use std::path::Path;

use anyhow::Result;
use kimg_base::{output::format::Format, report::step};
use kimg_model::formats::image::DESCRIPTION_PATH;

use super::{iso, job::Job, netboot, staging::Staging};
use crate::{
    disk::{Disk, Installer, Tools, payload},
    rootfs::{Spool, Tree},
};

pub fn is_wanted(job: &Job) -> bool {
    wanted(job).contains(&true)
}

fn wanted(job: &Job) -> [bool; 2] {
    [Format::Iso, Format::Netboot].map(|format| job.formats.contains(&format))
}

pub fn write(job: &Job, disk: &Disk, raw: &Path, tree: &Tree, tools: &Tools, staging: &Staging) -> Result<()> {
    let [iso, netboot] = wanted(job);
    if !iso && !netboot {
        return Ok(());
    }
    let (scratch, image) = (staging.scratch(), staging.scratch().join("payload"));
    let path_of = |format: Format| staging.outputs().join(format.file_name(&job.image.name));
    let installer = step("making the installer", || {
        payload::write(raw, job.image.id, disk.layout, disk.root.size, &image)?;
        // The installer names the whole image, of which the root describes only the OS.
        let (mut tree, description) = (tree.clone(), serde_json::to_vec(job.image)?);
        tree.insert(DESCRIPTION_PATH.into(), Spool::new_in(&scratch)?.file(&*description, 0o644)?)?;
        Installer::of(disk, &tree, tools)
    })?;
    if iso {
        let boot_files = |folder: &Path| installer.write_for_iso(tools, &scratch, folder);
        iso::write(boot_files, &image, &scratch, &path_of(Format::Iso))?;
    }
    if netboot {
        netboot::write(&installer, &image, &path_of(Format::Netboot))?;
    }
    Ok(())
}
