//! Writes the image as an OCI layout, with one OCI layer for each layer of the build.

use std::{io::Write, path::Path};

use anyhow::Result;
use kimg_base::{
    hashing::{self, Pin},
    parallel,
    report::step,
    store::Store,
};
use serde_json::json;

use super::{
    job::Job,
    oci_layout::{GZIP_LEVEL, OciLayout, gzip},
};
use crate::layers::Layer;

pub fn write(job: &Job, dir: &Path) -> Result<()> {
    let (layout, all) = (OciLayout::create(dir)?, Vec::from_iter(job.layers.all()));
    let layers = parallel::map(&all, |layer| add_layer(layer, job.store, &layout, &dir.join(layer.name)))?;
    let config = json!({
        "config": { "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"], "Cmd": ["/bin/sh"] },
        "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(all.iter().map(|layer| layer.digest)) },
        "history": Vec::from_iter(all.iter().map(|layer| json!({ "created_by": format!("kimg: {}", layer.name) }))),
    });
    layout.finish(job.image, config, &layers)
}

fn add_layer(layer: &Layer, store: &Store, layout: &OciLayout, draft: &Path) -> Result<Pin> {
    let compress = |out: &mut dyn Write| {
        let mut encoder = gzip(out);
        hashing::copy(fs_err::File::open(&layer.tar)?, &mut encoder)?;
        Ok(encoder.try_finish()?)
    };
    // An uncached layer is not cached in compressed form either: it changes often, and may contain the user's files.
    if layer.tar.starts_with(store.scratch()) {
        compress(&mut fs_err::File::create(draft)?)?;
        return layout.adopt_layer(draft);
    }
    let make = || step(&format!("compressing the {} layer", layer.name), || store.write(compress));
    let pin = store.cached("gzip", &(layer.digest, GZIP_LEVEL), |pin: &Pin| vec![pin.digest], make)?;
    fs_err::copy(store.path(pin.digest)?, layout.blob(pin.digest))?;
    Ok(pin)
}
