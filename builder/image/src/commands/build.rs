//! Builds an image from a recipe or a bundle.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::Result;
use kimg_base::{
    disk_full, note,
    output::{catalog, description::Description, format::Format},
    store::Store,
    warning,
};
use kimg_model::values::architecture::Architecture;

use super::{
    check,
    lock::{Limits, current_lock},
};
use crate::{
    api, bundle,
    contents::{self, Contents},
    disk::Tools,
    host,
    layers::{self, Firstboot},
    lock::{self, Lock},
    outputs,
    recipe::Recipe,
    resolve,
    sources::Sources,
    up_to_date::{Receipt, UserFiles},
};

pub struct Options {
    /// The path of a recipe or a bundle.
    pub recipe: PathBuf,
    /// The output folder. The default is `out/NAME`.
    pub out: Option<PathBuf>,
    /// Replaces the recipe's formats, unless it is empty.
    pub formats: Vec<Format>,
    /// Fail instead of changing the lock.
    pub locked: bool,
    /// Fail instead of downloading anything.
    pub offline: bool,
}

/// Returns the output folder.
pub fn run(options: &Options) -> Result<PathBuf> {
    build(options).map_err(|error| match disk_full::caused(&error) {
        true => error.context("a disk is full; make room for the output folder, the cache (KIMG_CACHE) and TMPDIR"),
        false => error,
    })
}

fn build(options: &Options) -> Result<PathBuf> {
    let started = Instant::now();
    let store = Store::open_default()?;
    let (mut recipe, lock_path, offline) = if bundle::is_bundle(&options.recipe) {
        let bundle = bundle::open(&options.recipe, &store)?;
        (bundle.recipe()?, bundle.lock_path(), true)
    } else {
        let (recipe, mut lock_path) = (Recipe::load(&options.recipe)?, lock::path_beside(&options.recipe));
        let beside = options.recipe.with_extension(bundle::EXTENSION);
        if options.offline && beside.exists() {
            let bundle = bundle::open(&beside, &store)?;
            lock_path = if lock_path.exists() { lock_path } else { bundle.lock_path() };
        }
        (recipe, lock_path, options.offline)
    };
    let user_files = UserFiles::of(&recipe);
    host::check_can_run(recipe.architecture())?;
    let firstboot = Firstboot::locate(recipe.architecture())?;
    let out = options.out.clone().unwrap_or_else(|| Path::new("out").join(recipe.name.as_str()));
    let is_own_folder = options.out.is_none() || !out.exists();
    let formats = &if options.formats.is_empty() { recipe.formats().to_vec() } else { options.formats.clone() };
    outputs::check(&recipe, formats, &out)?;

    // Check this machine first, because making a lock downloads Kubernetes long before any package is installed.
    if !lock_path.exists() && !offline {
        host::check_mmdebstrap().and_then(|()| host::check_namespaces())?;
    }
    let lock = current_lock(&mut recipe, &store, &lock_path, Limits { locked: options.locked || offline, offline })?;
    let sources = Sources { recipe: &recipe, store: &store, offline };
    let lock = resolve::for_formats(&sources, lock, &options.formats, options.locked || offline)?;
    if let missed @ [_, ..] = &resolve::missed_additions(&recipe, &lock)[..] {
        warning!("the lock is from an earlier kimg, so the image lacks {}; `kimg lock` adds them", missed.join(", "));
    }
    let receipt = Receipt::new(&sources, user_files, &lock, &firstboot, formats, &out)?;
    if receipt.is_current() {
        note!("{} is up to date", out.display());
    } else {
        write_outputs(&sources, &lock, &firstboot, formats, &out, &receipt)?;
    }
    if is_own_folder {
        outputs::ignore_in_git(&out)?;
    }
    catalog::refresh(&out)?;
    note!("built {} in {} s", Description::load(&out)?.image.label(), started.elapsed().as_secs());
    Ok(out)
}

fn write_outputs(
    sources: &Sources,
    lock: &Lock,
    firstboot: &Firstboot,
    formats: &[Format],
    out: &Path,
    receipt: &Receipt,
) -> Result<()> {
    let Sources { recipe, store, .. } = *sources;
    check::warn(&api::check_objects(sources, &lock.kubernetes)?);
    let baked = layers::bake(sources, lock, firstboot)?;
    if recipe.architecture() != Architecture::HOST {
        firstboot.check_version(Tools::open(&baked.tools, recipe.architecture())?.loading(&firstboot.path)?)?;
    }
    let kernel_args = recipe.kernel_args();
    let attachments = contents::attachments(&Contents::of(recipe, lock, &baked)?, &baked.image)?;
    let job = outputs::Job {
        image: &baked.image,
        layers: &baked.layers,
        tools: &baked.tools,
        slot_size: recipe.slot_size().map(|size| size.0),
        disk_size: recipe.disk_size().map(|size| size.0),
        kernel_args: &kernel_args,
        formats,
        objects: &layers::lasting_objects(recipe),
        attachments: &attachments,
        store,
    };
    outputs::write(&job, out, || receipt.save(recipe))
}
