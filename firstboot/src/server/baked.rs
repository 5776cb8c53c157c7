//! Reports the baked images and objects, for `kimg cluster test`.

use anyhow::Result;
use kimg_model::{
    api::nodes::Baked,
    formats::{image::Image, manifest::ObjectName},
};

use crate::{containerd::Containerd, kubernetes::manifests};

pub fn look(image: &Image) -> Result<Baked> {
    let containerd = Containerd::connect()?;
    let mut missing_images = Vec::new();
    for name in image.containers.iter().flat_map(|baked| &baked.names) {
        if !containerd.offers(name)? {
            missing_images.push(name.clone());
        }
    }
    let objects = manifests::baked::read(image)?.lasting().map(ObjectName::of).collect();
    Ok(Baked { images: image.containers.len(), missing_images, objects })
}
