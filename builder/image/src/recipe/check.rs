//! The checks of a recipe that involve several values, or the files that it names.

use std::{collections::BTreeSet, io::Read, path::Path};

use anyhow::{Result, bail};
use kimg_base::output::format::Format;
use kimg_model::{
    decisions::cluster::components::Scope,
    values::roles::{Role, Roles},
};

use super::{
    disk_sizes::{DEFAULT_SLOT_SIZE, check_disk_size, check_slot_size},
    kernel_args::KernelArgs,
    schema::{RELATIVE, Recipe},
    versions,
};
use crate::user_files;

const BUILD_FILES: [&str; 3] = ["dkms.conf", "Kbuild", "Makefile"];
const DEB_START: &[u8] = b"!<arch>\ndebian-binary";
const UNIT_KINDS: [&str; 9] = ["automount", "mount", "path", "service", "slice", "socket", "swap", "target", "timer"];

impl Recipe {
    /// Returns the warnings about the recipe's text, versions and manifests.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.texts.warnings.iter().chain(&self.manifests.warnings).cloned().chain(versions::warnings(self))
    }
}

pub fn check(recipe: &Recipe) -> Result<()> {
    versions::check(recipe)?;
    if let Some(formats) = recipe.output.formats.as_ref().filter(|formats| formats.get_ref().is_empty()) {
        return Err(recipe.mistake(formats, "no output format is chosen", "name one, as in [\"qcow2\"]"));
    }
    check_kernel_args(recipe)?;
    if let Some(size) = &recipe.disk.slot_size {
        check_slot_size(size.get_ref().0).map_err(|error| recipe.blame(size, error))?;
    }
    if let Some(size) = &recipe.disk.size {
        let slot_size = recipe.slot_size().map_or(DEFAULT_SLOT_SIZE, |size| size.0);
        check_disk_size(size.get_ref().0, slot_size).map_err(|error| recipe.blame(size, error))?;
    }
    if let Some(formats) = &recipe.output.formats {
        let check = |format: &Format| format.check_is_for(recipe.architecture());
        formats.get_ref().iter().try_for_each(check).map_err(|error| recipe.blame(formats, error))?;
    }
    if let Some(fault) = recipe.components.plugin_fault() {
        bail!("in the recipe's [components.api-server]: {fault}");
    }
    let roles = Roles::from_iter([Role::Etcd, Role::ControlPlane, Role::Worker]);
    let scope = Scope { cluster: None, kubernetes: Some(recipe.version().minor().patch(0)), roles: &roles };
    if let Some(fault) = scope.faults(&recipe.components).first() {
        bail!("the recipe has a mistake {fault}");
    }
    for unit in &recipe.os.units {
        if !is_unit(unit.get_ref()) {
            let hint = "a unit's name ends in its kind, such as .service; put drop-ins under [[files]]";
            return Err(recipe.mistake(unit, "this is not a systemd unit", hint));
        }
    }
    if let Some(unit) =
        recipe.os.enable.iter().chain(&recipe.os.mask).find(|unit| !is_unit(unit.get_ref().as_str().as_ref()))
    {
        let hint = format!("write its whole name, as in \"{}.service\"", unit.get_ref());
        return Err(recipe.mistake(unit, format!("the image has no unit {}", unit.get_ref()), hint));
    }
    let mut names = BTreeSet::new();
    if let Some(twin) = recipe.os.repositories.iter().find(|repository| !names.insert(&repository.name)) {
        return Err(recipe.mistake(&twin.key, format!("two repositories are named {}", twin.name), "rename one"));
    }
    for path in &Vec::from_iter(recipe.named_files()) {
        let found = recipe.locate(path);
        if let Err(error) = found.metadata() {
            return Err(recipe.mistake(path, format!("cannot read {}: {error}", found.display()), RELATIVE));
        }
    }
    check_kinds_of_files(recipe)?;
    check_private_files(recipe)?;
    let is_buildable = |folder: &Path| BUILD_FILES.iter().any(|name| folder.join(name).is_file());
    if let Some(source) = recipe.drivers.sources.iter().find(|source| !is_buildable(&recipe.locate(source))) {
        let hint = format!("name a folder that contains one of {}", BUILD_FILES.join(", "));
        return Err(recipe.mistake(source, "this is not the source of a kernel module", hint));
    }
    Ok(())
}

fn is_unit(name: &Path) -> bool {
    name.extension().is_some_and(|ending| UNIT_KINDS.iter().any(|kind| ending == *kind))
}

fn check_kernel_args(recipe: &Recipe) -> Result<()> {
    for argument in &recipe.os.kernel_args {
        if let Err(hint) = KernelArgs::check(argument.get_ref()) {
            return Err(recipe.mistake(argument, "this is not one kernel argument that a recipe may give", hint));
        }
        if recipe.formats().contains(&Format::Netboot) {
            KernelArgs::check_for_ipxe(argument.get_ref()).map_err(|error| recipe.blame(argument, error))?;
        }
    }
    match (KernelArgs::new(&recipe.kernel_args()), recipe.os.kernel_args.last()) {
        (Err(error), Some(last)) => Err(recipe.blame(last, error)),
        _ => Ok(()),
    }
}

fn check_kinds_of_files(recipe: &Recipe) -> Result<()> {
    let keys = recipe.os.repositories.iter().map(|repository| &repository.key);
    if let Some(path) = keys.chain(&recipe.os.debs).chain(&recipe.os.units).find(|it| !recipe.locate(it).is_file()) {
        return Err(recipe.mistake(path, "this is not a plain file", "name each file by itself"));
    }
    for path in &recipe.os.debs {
        let mut start = Vec::new();
        fs_err::File::open(recipe.locate(path))?.take(DEB_START.len() as u64).read_to_end(&mut start)?;
        if start != DEB_START {
            return Err(recipe.mistake(path, "this is not a Debian package", "download the .deb file again"));
        }
    }
    Ok(())
}

/// Requires a `mode` for private files if the recipe is private too, which suggests a strict umask.
///
/// kimg cannot then tell which files are meant to be private. A guess could expose a file or hide one from the programs
/// that need it, and the same files would give a different image on another machine.
fn check_private_files(recipe: &Recipe) -> Result<()> {
    let is_private = |path: &Path| path.metadata().is_ok_and(|found| user_files::is_private(&found));
    for file in recipe.files.iter().filter(|file| file.mode.is_none() && recipe.texts.paths().any(is_private)) {
        if let Some(path) = user_files::find_private(&fs_err::canonicalize(recipe.locate(&file.from))?)? {
            let message = format!("{} is private, but so is the recipe, as under a strict umask", path.display());
            let hint = "give it a `mode`, such as \"0600\" or \"0644\"; or `chmod a+rX` the recipe and all that is not private";
            return Err(recipe.mistake(&file.from, message, hint));
        }
    }
    Ok(())
}
