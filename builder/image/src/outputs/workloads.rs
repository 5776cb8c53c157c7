//! Makes the volumes of the workloads: one for each layer of their container images, and a catalog with all the rest.

use std::{collections::BTreeMap, io, path::Path};

use anyhow::Result;
use kimg_base::{hashing::Hashing, parallel};
use kimg_model::{
    formats::{
        image::{LAYER_FILES, LAYERS_DIR, VOLUMES_PATH},
        volume::{LayerVolumes, Volume, Workloads},
    },
    values::digest::Digest,
};

use super::job::Job;
use crate::{
    disk::{Root, Tools, erofs, seal},
    layers::Layer,
    rootfs::{Spool, Tree},
};

pub fn append(job: &Job, tools: &Tools, root: &mut Root) -> Result<()> {
    let (mut catalog, mut layers) = (Tree::empty(), BTreeMap::new());
    for (path, entry) in Layer::merge(&job.layers.workloads)?.list("/") {
        let mut inside = path.strip_prefix(LAYERS_DIR).into_iter().flatten();
        match inside.next() {
            Some(folder) => (layers.entry(folder.to_string_lossy().into_owned()).or_insert_with(Tree::empty))
                .insert(Path::new("/").join(LAYER_FILES).iter().chain(inside).collect(), entry.clone())?,
            None => catalog.insert(path.to_owned(), entry.clone())?,
        }
    }
    let made = parallel::map(&Vec::from_iter(layers.values()), |layer| volume(layer, job, tools))?;
    let volumes = LayerVolumes::from_iter(layers.into_keys().zip(made.iter().map(|(volume, _)| *volume)));
    let list = Spool::new_in(job.store.scratch())?.file(&*serde_json::to_vec(&volumes)?, 0o644)?;
    catalog.insert(VOLUMES_PATH.into(), list)?;

    let scratch = tempfile::tempdir_in(job.store.scratch())?;
    let file = erofs::make(&catalog, erofs::CATALOG, tools, scratch.path())?;
    let catalog = seal(&file)?;
    root.contents.workloads = Some(Workloads { image: job.image.id, catalog });
    root.append(catalog, &file)?;
    // A slot has them in this order, so that the catalog need not say where each is.
    BTreeMap::from_iter(made).into_iter().try_for_each(|(volume, blob)| root.append(volume, &job.store.path(blob)?))
}

/// Returns a layer's volume, and its blob in the cache.
fn volume(layer: &Tree, job: &Job, tools: &Tools) -> Result<(Volume, Digest)> {
    let mut tar = Hashing::new(io::sink());
    layer.write_tar(&mut tar)?;
    let inputs = (tar.pin().digest, job.tools.file_name(), erofs::LAYER);
    job.store.cached(
        "volume",
        &inputs,
        |(_, blob)| vec![*blob],
        || {
            let scratch = tempfile::tempdir_in(job.store.scratch())?;
            let file = erofs::make(layer, erofs::LAYER, tools, scratch.path())?;
            Ok((seal(&file)?, job.store.take(&file)?.digest))
        },
    )
}
