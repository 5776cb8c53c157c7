//! Writes the image as an OCI layout, with one OCI layer for each layer of the build.

use std::{io::Write, path::Path};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use kimg_base::{
    hashing::{self, Pin},
    parallel,
    report::step,
    store::Store,
};
use kimg_model::values::digest::Digest;
use oci_spec::image::{ANNOTATION_REF_NAME, ANNOTATION_TITLE, ANNOTATION_VERSION, MediaType};
use serde_json::{Value, json};

use super::job::Job;
use crate::layers::Layer;

/// Layers use gzip, because not every tool reads zstd. Higher levels gain a few percent in twice the time.
const GZIP_LEVEL: u32 = 2;

pub fn write(job: &Job, dir: &Path) -> Result<()> {
    let blobs = dir.join("blobs/sha256");
    fs_err::create_dir_all(&blobs)?;
    let image = job.image;
    let all = Vec::from_iter(job.layers.all());
    let layers = parallel::map(&all, |layer| add_layer(layer, job.store, &blobs))?;

    let config = json!({
        "architecture": image.architecture,
        "os": "linux",
        "config": {
            "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"],
            "Cmd": ["/bin/sh"],
            "Labels": { ANNOTATION_TITLE: image.name, ANNOTATION_VERSION: image.kubernetes.version },
        },
        "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(all.iter().map(|layer| layer.digest)) },
        "history": Vec::from_iter(all.iter().map(|layer| json!({ "created_by": format!("kimg: {}", layer.name) }))),
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MediaType::ImageManifest,
        "config": add_json(&config, MediaType::ImageConfig, &blobs)?,
        "layers": layers,
    });
    let mut latest = add_json(&manifest, MediaType::ImageManifest, &blobs)?;
    latest["annotations"] = json!({ ANNOTATION_REF_NAME: "latest" });
    latest["platform"] = json!({ "architecture": image.architecture, "os": "linux" });
    let index = json!({ "schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": [latest] });
    fs_err::write(dir.join("index.json"), index.to_string())?;
    Ok(fs_err::write(dir.join("oci-layout"), json!({ "imageLayoutVersion": "1.0.0" }).to_string())?)
}

fn descriptor(media_type: MediaType, digest: Digest, size: u64) -> Value {
    json!({ "mediaType": media_type, "digest": digest, "size": size })
}

fn add_json(document: &Value, media_type: MediaType, blobs: &Path) -> Result<Value> {
    let text = document.to_string();
    let digest = Digest::of(&text);
    fs_err::write(blobs.join(digest.hex()), &text)?;
    Ok(descriptor(media_type, digest, text.len() as u64))
}

fn add_layer(layer: &Layer, store: &Store, blobs: &Path) -> Result<Value> {
    let compress = |out: &mut dyn Write| {
        let mut encoder = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
        hashing::copy(fs_err::File::open(&layer.tar)?, &mut encoder)?;
        Ok(encoder.try_finish()?)
    };
    // An uncached layer is not cached in compressed form either: it changes often, and may contain the user's files.
    if layer.tar.starts_with(store.scratch()) {
        let draft = blobs.join(layer.name);
        compress(&mut fs_err::File::create(&draft)?)?;
        let pin = Pin::of_file(&draft)?;
        fs_err::rename(draft, blobs.join(pin.digest.hex()))?;
        return Ok(descriptor(MediaType::ImageLayerGzip, pin.digest, pin.size));
    }
    let make = || step(&format!("compressing the {} layer", layer.name), || store.write(compress));
    let pin = store.cached("gzip", &(layer.digest, GZIP_LEVEL), |pin: &Pin| vec![pin.digest], make)?;
    fs_err::copy(store.path(pin.digest)?, blobs.join(pin.digest.hex()))?;
    Ok(descriptor(MediaType::ImageLayerGzip, pin.digest, pin.size))
}
