//! The workloads that the node runs: those in its slot, or later ones that have come without a reboot.

pub mod record;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kimg_model::{
    formats::{
        image::{self, DESCRIPTION_PATH, Image, VOLUMES_PATH},
        volume::{LayerVolumes, placed},
    },
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};

use self::record::{Record, Set};
use crate::{
    state::{
        images::{self, ImageState},
        paths::{CATALOG_MOUNT, SLOT_CATALOG_MOUNT},
        versioned,
    },
    system::files,
    volumes::{self, Located, Place, booted},
};

/// A mount can fail for a passing reason, such as a lack of memory.
const MOUNT_ATTEMPTS: usize = 3;

/// Returns the running image's id and catalog.
fn identify(os: &Image) -> Result<(Digest, Option<Located>)> {
    let Some(Set { image, volumes }) = Record::load()?.current else {
        let slot = booted::contents()?;
        let at_start = |volume| Located { volume, place: Place::Slot(slot.os.stored_size()) };
        return Ok(slot.workloads.map_or((os.id, None), |own| (own.image, Some(at_start(own.catalog)))));
    };
    Ok((image, volumes.into_iter().next()))
}

/// Returns the OS under the id of the whole image. This reads no volume.
pub fn running_without_catalog() -> Result<Image> {
    let os = images::running_os()?;
    let id = identify(&os).map_or(Digest([0; 32]), |(id, _)| id);
    Ok(Image { id, os: Some(os.id).filter(|os| *os != id), ..os })
}

/// Mounts the catalog, and returns the running image. If the catalog is damaged, the image has only the container images
/// of the OS, and the problem comes with it.
pub fn load() -> Result<(Image, Option<Problem>)> {
    let (bare, at) = (running_without_catalog()?, Path::new(CATALOG_MOUNT));
    volumes::unmount(at);
    let whole = identify(&images::running_os()?).and_then(|(_, catalog)| {
        let Some(catalog) = catalog else { return Ok(bare.clone()) };
        (1..MOUNT_ATTEMPTS).fold(catalog.mount(at), |outcome, _| outcome.or_else(|_| catalog.mount(at)))?;
        read_all(at)?;
        versioned::read(inside(at, DESCRIPTION_PATH), image::FORMAT)?.context("it has no description")
    });
    Ok(whole
        .inspect_err(|_| volumes::unmount(at))
        .map_or_else(|error| (bare, Some(damage(&error))), |image| (image, None)))
}

/// Has dm-verity check the files that are read only later, so that damage shows now.
fn read_all(catalog: &Path) -> Result<()> {
    let mut pending = vec![catalog.to_owned()];
    while let Some(path) = pending.pop() {
        if path.is_dir() { pending.extend(files::entries(path)?) } else { drop(fs_err::read(path)?) }
    }
    Ok(())
}

fn damage(error: &anyhow::Error) -> Problem {
    let remedy = "Run `kimg cluster upgrade` with the node's update, which repairs them without a reboot";
    Problem::new(Code::WorkloadsDamaged, format!("the node cannot read its workloads: {error:#}"), remedy)
}

pub fn is_damaged(image: &Image) -> bool {
    image.os.is_some() && !Path::new(CATALOG_MOUNT).exists()
}

/// Returns where a file of the running workloads is, if they have it.
pub fn file(image: &Image, path: &str) -> Result<PathBuf> {
    anyhow::ensure!(!is_damaged(image), damage(&anyhow::anyhow!("their catalog is not mounted")));
    Ok(inside(Path::new(CATALOG_MOUNT), path))
}

pub fn inside(catalog: &Path, path: &str) -> PathBuf {
    catalog.join(path.trim_start_matches('/'))
}

fn layer_volumes(catalog: &Path) -> Result<LayerVolumes> {
    Ok(files::read_json(inside(catalog, VOLUMES_PATH))?.unwrap_or_default())
}

/// Returns the volume of each layer of the running workloads, by the layer's folder name.
pub fn layers() -> Result<BTreeMap<String, Located>> {
    let layers = layer_volumes(Path::new(CATALOG_MOUNT))?;
    let volumes = match Record::load()?.current {
        Some(set) => set.volumes,
        None => in_slot_with(&layers)?,
    };
    let volumes = BTreeMap::from_iter(volumes.into_iter().map(|located| (located.volume, located)));
    Ok(layers.into_iter().filter_map(|(folder, volume)| Some((folder, volumes.get(&volume)?.clone()))).collect())
}

fn in_slot_with(layers: &LayerVolumes) -> Result<Vec<Located>> {
    let volumes = booted::contents()?.volumes(layers);
    Ok(placed(&volumes).map(|(volume, offset)| Located { volume, place: Place::Slot(offset) }).collect())
}

/// Returns all volumes of the booted slot, or as many as can be found if its catalog is damaged.
pub fn in_slot() -> Result<Vec<Located>> {
    let (without_layers, at) = (in_slot_with(&LayerVolumes::new())?, Path::new(SLOT_CATALOG_MOUNT));
    let Some(catalog) = without_layers.get(1) else { return Ok(without_layers) };
    volumes::unmount(at);
    let layers = catalog.mount(at).and_then(|()| layer_volumes(at));
    volumes::unmount(at);
    in_slot_with(&layers.unwrap_or_default())
}

/// Deletes the volumes on the state partition that neither the record nor `served` names. Unfinished ones stay.
pub fn delete_unused_volumes<'a>(record: &'a Record, served: impl Iterator<Item = &'a Located>) -> Result<()> {
    let used = record.current.iter().chain(&record.staged).flat_map(|set| &set.volumes).chain(served);
    let used =
        BTreeSet::from_iter(used.filter_map(|it| if let Place::File(path) = &it.place { Some(path) } else { None }));
    let files = files::entries(ImageState::running()?.volumes())?;
    Ok(files
        .iter()
        .filter(|file| file.extension().is_none() && !used.contains(file))
        .try_for_each(fs_err::remove_file)?)
}
