//! Container images, unpacked where containerd will use them.

mod compose;
mod gather;
mod unpack;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result};
pub use gather::images;
use kimg_model::{
    digest::Digest,
    image::{BLOBS_DIR, BakedImage, LAYERS_DIR},
};

use crate::{
    lock::Lock,
    oci::Stored,
    outputs::Layer,
    parallel, progress,
    rootfs::{Entry, Kind, Spool, Tree},
    sources::Sources,
    store::Store,
};

pub fn layer(sources: &Sources, lock: &Lock, images: &[Stored]) -> Result<(Layer, Vec<BakedImage>)> {
    let store = sources.store;
    sources.pull(lock, |image| image.documents().collect())?;
    let baked = images.iter().map(|image| image.baked(store)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = images.iter().map(Stored::digests).collect();
    let layer = super::cached_layer("containers", &inputs, store, || {
        sources.pull(lock, |image| image.layers.iter().collect())?;
        progress::step(&format!("baking {} container images", images.len()), || {
            let tree = tree(images, &baked, store)?;
            Ok(store.write(|out| tree.write_tar(out))?.digest)
        })
    })?;
    Ok((layer, baked))
}

fn tree(images: &[Stored], baked: &[BakedImage], store: &Store) -> Result<Tree> {
    let (mut tree, mut spool) = (Tree::empty(), Spool::new_in(store.scratch())?);
    for digest in images.iter().flat_map(Stored::documents).map(|blob| blob.digest).collect::<BTreeSet<_>>() {
        tree.insert(Path::new(BLOBS_DIR).join(digest.hex()), spool.file(store.file(digest)?, 0o644)?)?;
    }
    // Images hold setuid programs, which no user of the node may reach.
    tree.insert(LAYERS_DIR.into(), Entry::new(Kind::Directory, 0o700))?;
    let layers = unpack_layers(images, baked, store)?;
    let folders: BTreeMap<_, _> =
        baked.iter().flat_map(|image| image.layer_folders().into_iter().zip(&image.layers)).collect();
    for (folder, diff_id) in folders {
        let folder = Path::new(LAYERS_DIR).join(folder);
        for (path, entry) in layers[diff_id].list("/") {
            tree.insert(folder.iter().chain(path.iter().skip(1)).collect(), entry.clone())?;
        }
    }
    Ok(tree)
}

/// Each layer once, however many images share it.
fn unpack_layers(images: &[Stored], baked: &[BakedImage], store: &Store) -> Result<BTreeMap<Digest, Tree>> {
    let failed = |blob: Digest, image: &Stored| format!("cannot bake the layer {blob} of {}", image.names[0]);
    let mut blobs = BTreeMap::new();
    for (image, baked) in images.iter().zip(baked) {
        blobs.extend(baked.layers.iter().zip(&image.layers).map(|(diff_id, blob)| (*diff_id, (blob.digest, image))));
    }
    let folder = tempfile::TempDir::new_in(store.scratch())?;
    let tars = parallel::map(&Vec::from_iter(blobs), |&(diff_id, (blob, image))| {
        Ok((diff_id, unpack::plain_tar(blob, diff_id, folder.path(), store).with_context(|| failed(blob, image))?))
    })?;

    let (mut tars, mut layers) = (BTreeMap::from_iter(tars), BTreeMap::new());
    for (image, baked) in images.iter().zip(baked) {
        for (height, diff_id) in baked.layers.iter().enumerate() {
            if let Some(tar) = tars.remove(diff_id) {
                let below: Vec<_> = baked.layers[..height].iter().map(|lower| &layers[lower]).collect();
                let layer =
                    unpack::overlay_form(&tar, &below).with_context(|| failed(image.layers[height].digest, image))?;
                layers.insert(*diff_id, layer);
            }
        }
    }
    Ok(layers)
}
