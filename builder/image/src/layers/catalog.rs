//! The workloads: the recipe's own container images and manifests. No layer of the OS depends on them.

use anyhow::Result;
use kimg_base::{hashing, store::Store};
use kimg_model::formats::image::{DESCRIPTION_PATH, Image};

use super::{containers::WorkloadImages, edit::Editor, layer::Layer, manifests};
use crate::{recipe::Recipe, rootfs::Tree};

/// Extends the description of the OS by the workloads, and returns their layers.
pub fn add_workloads(
    image: &mut Image,
    images: Option<WorkloadImages>,
    recipe: &Recipe,
    store: &Store,
) -> Result<Vec<Layer>> {
    let (files, mut layers) = (manifests::files(recipe)?, Vec::new());
    if let Some(WorkloadImages { layer, baked }) = images {
        image.containers.extend(baked);
        layers.push(layer);
    } else if files.is_empty() {
        return Ok(layers);
    }
    image.os = Some(image.id);
    image.id = hashing::key(&(&image, layers.first().map(|layer| layer.digest), &files))?;

    let nothing = Tree::empty();
    let mut catalog = Editor::new(&nothing, store)?;
    catalog.write(DESCRIPTION_PATH, serde_json::to_vec_pretty(image)?, 0o644)?;
    files.iter().try_for_each(|(path, json)| catalog.write(path, json, 0o600))?;
    layers.push(Layer::uncached("catalog", &catalog.tree, store)?);
    Ok(layers)
}
