//! The image as an OCI layout, with one layer for each of the build's.

use std::{
    io::{self, BufReader, Seek},
    path::Path,
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use kimg_model::digest::Digest;
use oci_spec::image::{ANNOTATION_REF_NAME, ANNOTATION_TITLE, ANNOTATION_VERSION, MediaType};
use serde_json::{Value, json};

use super::{Job, Layer, checksums};
use crate::{atomic, progress::step};

/// gzip, because not every tool reads zstd. Higher levels gain a few percent in twice the time.
const GZIP_LEVEL: u32 = 2;

pub fn write(job: &Job, dir: &Path) -> Result<()> {
    let blobs = dir.join("blobs/sha256");
    fs_err::create_dir_all(&blobs)?;
    let image = job.image;
    let layers = job.layers.iter().map(|layer| add_layer(layer, &job.cache.join("oci-layers"), &blobs));
    let layers = layers.collect::<Result<Vec<_>>>()?;

    let config = json!({
        "architecture": image.architecture,
        "os": "linux",
        "config": {
            "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"],
            "Cmd": ["/bin/sh"],
            "Labels": { ANNOTATION_TITLE: image.name, ANNOTATION_VERSION: image.kubernetes.version },
        },
        "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(job.layers.iter().map(|layer| layer.digest)) },
        "history": Vec::from_iter(job.layers.iter().map(|layer| json!({ "created_by": format!("kimg: {}", layer.name) }))),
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

/// The cache holds each compressed layer and its digest. An entry whose two halves disagree is made again.
fn add_layer(layer: &Layer, cache: &Path, blobs: &Path) -> Result<Value> {
    let cached = cache.join(format!("{}.tar.gz", layer.digest.hex()));
    let record = cached.with_extension("sha256");
    let recorded = fs_err::read_to_string(&record).ok().and_then(|text| text.parse::<Digest>().ok());
    let digest = match recorded {
        Some(digest) if checksums::of_file(&cached).is_ok_and(|found| found == digest) => digest,
        _ => {
            fs_err::create_dir_all(cache)?;
            step(&format!("compressing the {} layer", layer.name), || compress(&layer.tar, cache, &cached))?;
            let digest = checksums::of_file(&cached)?;
            atomic::write(&record, digest.to_string(), atomic::PUBLIC)?;
            digest
        }
    };
    let mut blob = fs_err::File::create(blobs.join(digest.hex()))?.into_file();
    let size = io::copy(&mut fs_err::File::open(&cached)?.into_file(), &mut blob)?;
    Ok(descriptor(MediaType::ImageLayerGzip, digest, size))
}

fn compress(tar: &Path, cache: &Path, to: &Path) -> Result<()> {
    // The slow part goes into a file with no name, of which a killed build leaves nothing.
    let mut encoder = GzEncoder::new(tempfile::tempfile_in(cache)?, Compression::new(GZIP_LEVEL));
    io::copy(&mut BufReader::with_capacity(1 << 20, fs_err::File::open(tar)?), &mut encoder)?;
    let mut compressed = encoder.finish()?;
    compressed.rewind()?;
    let mut named = tempfile::NamedTempFile::new_in(cache)?;
    io::copy(&mut compressed, named.as_file_mut())?;
    named.persist(to)?;
    Ok(())
}
