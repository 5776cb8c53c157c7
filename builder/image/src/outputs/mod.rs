//! The output folder of a build: disks, the OCI image, and the files that describe them.

pub mod converters;
mod earlier;
mod installers;
pub mod iso;
mod job;
mod netboot;
mod oci;
mod oci_layout;
mod root;
mod staging;
pub mod update;
mod workloads;
mod written;

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;
use kimg_base::{
    atomic, hashing,
    output::{
        checksums,
        description::{Description, Geometry},
        format::Format,
    },
    parallel,
    report::step,
};

use self::{
    converters::{Converter, RawDisk, qcow2},
    written::KUBECTL,
};
pub use self::{job::Job, staging::Staging, written::CERTIFICATE};
use crate::{
    disk::{Boot, Disk, Layout, Mtools, Tools},
    layers::Layer,
    recipe::{KernelArgs, Recipe},
    rootfs::Tree,
};

/// Fails if [`write`] would lack a program or overwrite a user's file, so that the user hears before the layers are
/// made.
pub fn check(recipe: &Recipe, formats: &[Format], out_dir: &Path) -> Result<()> {
    formats.iter().try_for_each(|format| format.check_is_for(recipe.architecture()))?;
    converters::check(formats)?;
    if formats.contains(&Format::Iso) {
        iso::XORRISO.locate()?;
    }
    if formats.contains(&Format::Netboot) {
        netboot::script(&recipe.kernel_args())?;
    }
    let files = formats.iter().filter(|format| !format.is_folder()).map(|format| format.file_name(&recipe.name));
    let names = files.chain([KUBECTL, Description::FILE].map(String::from));
    Staging::new(out_dir)?.check_no_conflicts(names)
}

/// Adds a `.gitignore`. Call it only for a folder that kimg created or named, since a user's folder may have files for
/// Git.
pub fn ignore_in_git(out_dir: &Path) -> Result<()> {
    let path = out_dir.join(".gitignore");
    if path.symlink_metadata().is_ok() { Ok(()) } else { atomic::write(&path, "*\n", atomic::PUBLIC) }
}

/// Makes all outputs and publishes them in `out_dir`. `then` runs before another build may publish there.
pub fn write(job: &Job, out_dir: &Path, then: impl FnOnce() -> Result<()>) -> Result<()> {
    stage(job, out_dir)?.publish(then)
}

/// Makes everything in a hidden folder.
fn stage(job: &Job, out_dir: &Path) -> Result<Staging> {
    let wants = |format| job.formats.contains(&format);
    let kernel_args = KernelArgs::new(job.kernel_args)?;
    let tools = Tools::open(job.tools, job.image.architecture)?;
    let tree = Layer::merge(&job.layers.os)?;

    let staging = Staging::new(out_dir)?;
    let (scratch, staged) = (staging.scratch(), staging.outputs());
    let path_of = |format: Format| staged.join(format.file_name(&job.image.name));

    let (boot, root) = parallel::both(|| Boot::of(&tree, &tools), || root::build(job, &tree, &tools, &scratch))?;
    let layout = Layout::new(root.size, job.slot_size, job.disk_size)?;

    let disk = Disk { root: &root, boot: &boot, layout, kernel_args: &kernel_args };
    let raw = if wants(Format::Raw) { path_of(Format::Raw) } else { scratch.join("disk.raw") };
    let is_converted = |format: &Format| *format != Format::Qcow2 && Converter::of(format).is_some();
    let needs_raw = wants(Format::Raw) || installers::is_wanted(job) || job.formats.iter().any(is_converted);
    if needs_raw || wants(Format::Qcow2) {
        let what = format!("writing the disk: {} MiB in a slot of {} MiB", root.size >> 20, layout.slot_size >> 20);
        step(&what, || disk.write_frame(&tools, &scratch, &raw))?;
    }
    if needs_raw {
        step("filling the raw disk", || disk.fill_slot(&raw))?;
        installers::write(job, &disk, &raw, &tree, &tools, &staging)?;
        let finished =
            RawDisk { image: job.image, raw: &raw, layout, root_size: root.size, mtools: Mtools::Locked(&tools) };
        converters::write(job.formats, finished, &scratch, &staged)?;
    } else if wants(Format::Qcow2) {
        step("converting the disk to qcow2", || qcow2::from_frame(&disk, &raw, &path_of(Format::Qcow2)))?;
    }
    if wants(Format::Update) {
        let boot_files = boot.slot_files(&root, &kernel_args, &tools)?;
        step("writing the update", || update::write(job, &root, boot_files.into(), &path_of(Format::Update)))?;
    }
    if wants(Format::Oci) {
        oci::write(job, &path_of(Format::Oci))?;
    }
    copy_kubectl(&tree, &staged.join(KUBECTL))?;
    let disk = Geometry {
        slot_size: layout.slot_size,
        virtual_size: Some(layout.virtual_size),
        root_offset: Layout::ROOT_OFFSET,
        root_size: root.size,
        hash_offset: root.contents.os.size,
        root_hash: root.contents.os.hash,
    };
    Description { image: job.image.clone(), disk }.save(&staged)?;

    job.attachments.iter().try_for_each(|(name, text)| fs_err::write(staged.join(name), text))?;

    // Deleting the root's file takes half as long as hashing a disk.
    parallel::both(|| step("taking checksums", || checksums::write(&staged)), || Ok(fs_err::remove_file(&root.path)?))?;
    Ok(staging)
}

fn copy_kubectl(tree: &Tree, path: &Path) -> Result<()> {
    let mut file = fs_err::File::create(path)?;
    hashing::copy(tree.content("/usr/bin/kubectl")?, &mut file)?;
    Ok(file.set_permissions(Permissions::from_mode(0o755))?)
}
