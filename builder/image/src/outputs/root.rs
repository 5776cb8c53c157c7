//! Makes the root slot of an image. The OS starts from a cached base with its lower layers.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kimg_base::report::step;

use super::{job::Job, workloads};
use crate::{
    disk::{Root, Tools, erofs},
    layers::Layer,
    rootfs::Tree,
};

/// Builds the root. `os` is the layers of the OS, merged.
pub fn build(job: &Job, os: &Tree, tools: &Tools, scratch: &Path) -> Result<Root> {
    let base = base(job, tools)?;
    let rest = os.within(&Layer::merge(&job.layers.os[job.layers.base..])?);
    let write = || Root::of_os(erofs::extend(&base, &rest, job.image.os(), tools, scratch)?);
    let mut root = step("writing the root file system", write)?;
    if !job.layers.workloads.is_empty() {
        step("writing the workloads", || workloads::append(job, tools, &mut root))?;
    }
    Ok(root)
}

fn base(job: &Job, tools: &Tools) -> Result<PathBuf> {
    let (store, layers) = (job.store, &job.layers.os[..job.layers.base]);
    let make = || {
        let (tree, scratch) = (Layer::merge(layers)?, tempfile::tempdir_in(store.scratch())?);
        let file = step("compressing the OS and Kubernetes", || erofs::make(&tree, erofs::OS, tools, scratch.path()))?;
        Ok(store.take(&file)?.digest)
    };
    let inputs = (Vec::from_iter(layers.iter().map(|layer| layer.digest)), job.tools.file_name(), erofs::OS);
    store.path(store.cached("base", &inputs, |digest| vec![*digest], make)?)
}
