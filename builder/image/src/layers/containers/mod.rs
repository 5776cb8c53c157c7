//! Container images, unpacked where containerd will use them.

mod compose;
mod gather;
mod unpack;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result};
use kimg_base::{oci::Stored, parallel, report, store::Store};
use kimg_model::{
    formats::image::{BLOBS_DIR, BakedImage, LAYERS_DIR, TEST_IMAGE},
    values::digest::Digest,
};

pub use self::gather::check_composed_names;
use super::layer::Layer;
use crate::{
    lock::Lock,
    rootfs::{Entry, Kind, Spool, Tree},
    sources::{Sources, kubernetes::RequiredImages},
};

pub struct Containers {
    pub stored: Vec<Stored>,
    /// The images of Kubernetes and kimg, and their layer.
    pub of_os: Vec<BakedImage>,
    pub own: Layer,
    pub workloads: Option<WorkloadImages>,
}

/// The recipe's images.
pub struct WorkloadImages {
    pub baked: Vec<BakedImage>,
    pub layer: Layer,
}

impl Containers {
    pub fn bake(sources: &Sources, lock: &Lock, required: &RequiredImages, etcd_version: &str) -> Result<Self> {
        let stored = gather::images(sources, lock, required, etcd_version)?;
        sources.pull(lock, |image| image.documents().collect())?;
        let is_own = |name: &String| required.0.contains(name) || name == TEST_IMAGE;
        let (own, others): (Vec<_>, Vec<_>) = stored.iter().cloned().partition(|image| image.names.iter().any(is_own));
        let workloads = (!others.is_empty()).then(|| {
            let (layer, baked) = (layer("workloads", sources, lock, &others, &own)?, describe(&others, sources.store)?);
            anyhow::Ok(WorkloadImages { baked, layer })
        });
        Ok(Self {
            workloads: workloads.transpose()?,
            own: layer("containers", sources, lock, &own, &[])?,
            of_os: describe(&own, sources.store)?,
            stored,
        })
    }
}

fn describe(images: &[Stored], store: &Store) -> Result<Vec<BakedImage>> {
    images.iter().map(|image| image.baked(store)).collect()
}

/// Makes a layer of `images`, without the image layers that the images `below` have supplied already.
fn layer(name: &'static str, sources: &Sources, lock: &Lock, images: &[Stored], below: &[Stored]) -> Result<Layer> {
    let store = sources.store;
    let present = BTreeSet::from_iter(describe(below, store)?.iter().flat_map(|image| image.layers.folders()));
    let baked = describe(images, store)?;
    let folders = Vec::from_iter(baked.iter().map(|image| image.layers.folders()));
    let inputs = (Vec::from_iter(images.iter().map(Stored::digests)), folders, &present);
    Layer::cached(name, &inputs, store, || {
        let wanted = BTreeSet::from_iter(images.iter().flat_map(Stored::digests));
        sources.pull(lock, |image| image.layers.iter().filter(|blob| wanted.contains(&blob.digest)).collect())?;
        report::step(&format!("baking {} container images", images.len()), || {
            let tree = tree(images, &baked, &present, store)?;
            Ok(store.write(|out| tree.write_tar(out))?.digest)
        })
    })
}

fn tree(images: &[Stored], baked: &[BakedImage], present: &BTreeSet<String>, store: &Store) -> Result<Tree> {
    let (mut tree, mut spool) = (Tree::empty(), Spool::new_in(store.scratch())?);
    for digest in images.iter().flat_map(Stored::documents).map(|blob| blob.digest).collect::<BTreeSet<_>>() {
        tree.insert(Path::new(BLOBS_DIR).join(digest.hex()), spool.file(store.file(digest)?, 0o644)?)?;
    }
    // Images contain setuid programs, which must be out of reach of the node's users.
    tree.insert(LAYERS_DIR.into(), Entry::new(Kind::Directory, 0o700))?;
    let layers = unpack_layers(images, baked, store)?;
    let folders: BTreeMap<_, _> =
        baked.iter().flat_map(|image| image.layers.folders().into_iter().zip(&image.layers.0)).collect();
    for (folder, diff_id) in folders.into_iter().filter(|(folder, _)| !present.contains(folder)) {
        let folder = Path::new(LAYERS_DIR).join(folder);
        for (path, entry) in layers[diff_id].list("/") {
            tree.insert(folder.iter().chain(path.iter().skip(1)).collect(), entry.clone())?;
        }
    }
    Ok(tree)
}

/// Unpacks each image layer once, however many images share it. The result is keyed by diff id.
fn unpack_layers(images: &[Stored], baked: &[BakedImage], store: &Store) -> Result<BTreeMap<Digest, Tree>> {
    let failed = |blob: Digest, image: &Stored| format!("cannot bake the layer {blob} of {}", image.names[0]);
    let mut blobs = BTreeMap::new();
    for (image, baked) in images.iter().zip(baked) {
        blobs.extend(baked.layers.0.iter().zip(&image.layers).map(|(diff_id, blob)| (*diff_id, (blob.digest, image))));
    }
    let folder = tempfile::TempDir::new_in(store.scratch())?;
    let tars = parallel::map(&Vec::from_iter(blobs), |&(diff_id, (blob, image))| {
        Ok((diff_id, unpack::plain_tar(blob, diff_id, folder.path(), store).with_context(|| failed(blob, image))?))
    })?;

    let (mut tars, mut layers) = (BTreeMap::from_iter(tars), BTreeMap::new());
    for (image, baked) in images.iter().zip(baked) {
        for (height, diff_id) in baked.layers.0.iter().enumerate() {
            if let Some(tar) = tars.remove(diff_id) {
                let below: Vec<_> = baked.layers.0[..height].iter().map(|lower| &layers[lower]).collect();
                let layer =
                    unpack::overlay_form(&tar, &below).with_context(|| failed(image.layers[height].digest, image))?;
                layers.insert(*diff_id, layer);
            }
        }
    }
    Ok(layers)
}
