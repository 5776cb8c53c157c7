//! The container images that a node has kept from an earlier OS image, because workloads still used them.
//!
//! The earlier OS image writes them into the next one's store, before the reboot. Releases must agree on this layout.

use std::{
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use fs_err as fs;
use kimg_model::formats::image::{BakedImage, Blob};

use super::{
    layer::{copy_layer, disk_usage},
    snapshot::Places,
};
use crate::system::files;

/// The kept images of one store.
pub struct Kept {
    folder: PathBuf,
    places: Places,
}

/// The folders with the running image's own layers and blobs.
pub struct Baked<'a> {
    pub layers: &'a Path,
    pub blobs: &'a Path,
}

impl Kept {
    pub fn of(store: &Path) -> Self {
        Self { folder: store.join("kept"), places: Places::of(store) }
    }

    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    /// Returns the images. A damaged list counts as empty.
    pub fn images(&self) -> Vec<BakedImage> {
        files::read_json(self.folder.join("images.json")).ok().flatten().unwrap_or_default()
    }

    pub fn set_images(&self, images: &[BakedImage]) -> Result<()> {
        files::write(self.folder.join("images.json"), serde_json::to_vec(images)?, files::PRIVATE).map(drop)
    }

    /// Returns each layer's folder name, and where its files are.
    fn layers(&self, images: &[BakedImage], baked: &Baked) -> Vec<(String, PathBuf)> {
        let folders = std::collections::BTreeSet::from_iter(images.iter().flat_map(BakedImage::layer_folders));
        let place = |folder: &String| either(baked.layers.join(folder), self.places.files(folder));
        folders.into_iter().map(|folder| (folder.clone(), place(&folder))).collect()
    }

    /// Returns the bytes that a copy of these baked or kept images takes.
    pub fn size(&self, images: &[BakedImage], baked: &Baked) -> u64 {
        self.layers(images, baked).into_iter().map(|(_, files)| disk_usage(files).bytes).sum()
    }

    /// Copies baked or kept images into an empty store. Its list is written last, so a listed image is whole.
    pub fn copy_to(&self, next: &Self, images: &[BakedImage], baked: &Baked) -> Result<()> {
        // Layers contain setuid programs, which must be out of reach of the node's users.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&next.places.stored)?;
        for (folder, files) in self.layers(images, baked) {
            fs::create_dir(next.places.stored.join(&folder))?;
            copy_layer(&files, &next.places.files(&folder))?;
        }
        fs::create_dir_all(next.blobs())?;
        for name in images.iter().flat_map(BakedImage::blobs).map(|blob: &Blob| blob.digest.hex()) {
            fs::write(next.blobs().join(&name), fs::read(either(baked.blobs.join(&name), self.blobs().join(&name)))?)?;
        }
        nix::unistd::syncfs(std::fs::File::open(&next.places.stored)?)?;
        next.set_images(images)
    }
}

fn either(first: PathBuf, second: PathBuf) -> PathBuf {
    if first.exists() { first } else { second }
}
