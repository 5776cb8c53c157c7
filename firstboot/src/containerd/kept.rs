//! Keeps baked images through an upgrade that drops them, until the workloads have moved on to others.

use std::path::Path;

use anyhow::{Result, ensure};
use kimg_model::{
    api::update::ImageNames,
    formats::image::{BLOBS_DIR, BakedImage, Image, LAYERS_DIR},
    values::problem::{Code, Problem},
};
use nix::sys::statvfs::statvfs;

use super::{
    grpc::Containerd,
    snapshotter::{
        self,
        kept::{Baked, Kept},
    },
};
use crate::state::paths::CONTAINERD_DATA;

/// The part of the disk that must stay free. Below 15%, kubelet evicts pods.
const FREE_PERCENT: u64 = 20;
/// A disk that is fuller than that still takes a copy of up to this fraction of its free room.
const NEGLIGIBLE: u64 = 20;

fn own() -> Kept {
    Kept::of(&snapshotter::store_in(CONTAINERD_DATA))
}

pub fn names() -> ImageNames {
    own().images().into_iter().flat_map(|image| image.names).collect()
}

/// Copies the baked or kept images with these names into the empty containerd folder of the next OS image.
pub fn copy(running: &Image, names: &ImageNames, next: &Path) -> Result<()> {
    let (kept, baked) = (own(), Baked { layers: Path::new(LAYERS_DIR), blobs: Path::new(BLOBS_DIR) });
    let mut images = [running.containers.clone(), kept.images()].concat();
    images.iter_mut().for_each(|image| image.names.retain(|name| names.contains(name)));
    images.retain(|image| !image.names.is_empty());

    fs_err::create_dir_all(next)?;
    let (space, needed) = (statvfs(next)?, kept.size(&images, &baked));
    let free = space.blocks_available();
    let spare = free.saturating_sub(space.blocks() * FREE_PERCENT / 100).max(free / NEGLIGIBLE) * space.fragment_size();
    let cause = format!("the images that are in use need {} MiB, and the disk can spare {}", needed >> 20, spare >> 20);
    let remedy = "Make room, keep them in the recipe for one more upgrade, or give --allow-dropped-images";
    ensure!(needed <= spare, Problem::new(Code::DiskFull, cause, remedy));
    kept.copy_to(&Kept::of(&snapshotter::store_in(next)), &images, &baked)
}

pub fn register(containerd: &Containerd) -> Result<()> {
    let kept = own();
    let images = kept.images();
    if !images.is_empty() {
        containerd.register_from(&images, &kept.blobs())?;
        containerd.register_lower_layers(&images)?;
    }
    Ok(())
}

/// Deletes the kept images that have none of the `needed` names. containerd frees their layers once no container has them.
pub fn release(running: &Image, needed: &ImageNames) -> Result<()> {
    let kept = own();
    let is_needed = |image: &BakedImage| image.names.iter().any(|name| needed.contains(name));
    let (staying, leaving): (Vec<_>, Vec<_>) = kept.images().into_iter().partition(is_needed);
    if leaving.is_empty() {
        return Ok(());
    }
    Containerd::connect()?.unregister(&leaving, &[running.containers.as_slice(), &staying].concat())?;
    // Until here a failure can be repeated, because the list keeps the layers.
    kept.set_images(&staying)?;
    snapshotter::ask_to_clean_up()
}
