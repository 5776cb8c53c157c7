//! A container image for one platform, described by the digests of its blobs.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use kimg_model::{
    formats::image::{BakedImage, Blob, Layers},
    values::digest::Digest,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reference::Reference;
use crate::store::Store;

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const MANIFEST_TYPES: [&str; 4] = [
    INDEX,
    MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// An image for one platform, with every blob pinned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// The full names of the image.
    pub names: Vec<String>,
    /// The indexes that lead to the manifest, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Blob>,
    pub manifest: Blob,
    pub config: Blob,
    pub layers: Vec<Blob>,
}

#[derive(Deserialize)]
pub struct Config {
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
pub struct RootFs {
    #[serde(default)]
    pub diff_ids: Vec<Digest>,
}

impl Stored {
    /// Makes an image from a config and layers. It writes the config and a new manifest to the store.
    pub fn assemble(config: &[u8], layers: Vec<Blob>, store: &Store) -> Result<Self> {
        let add = |media_type: &str, bytes: &[u8]| {
            store.add(bytes).map(|pin| Blob { media_type: media_type.to_owned(), digest: pin.digest, size: pin.size })
        };
        let descriptor =
            |blob: &Blob| json!({ "mediaType": blob.media_type, "digest": blob.digest, "size": blob.size });
        let config = add(CONFIG, config)?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": descriptor(&config),
            "layers": Vec::from_iter(layers.iter().map(descriptor)),
        });
        let manifest = add(MANIFEST, &serde_json::to_vec(&manifest)?)?;
        Ok(Self { names: Vec::new(), indexes: Vec::new(), manifest, config, layers })
    }

    /// Adds every name under which a pod may ask for it in the repository of `reference`.
    pub fn named(mut self, reference: &Reference) -> Self {
        let by_digest = self.indexes.iter().chain([&self.manifest]).map(|blob| reference.by_digest(blob.digest));
        let names: Vec<_> =
            reference.by_tag().into_iter().chain(by_digest).filter(|name| !self.names.contains(name)).collect();
        self.names.extend(names);
        self
    }

    /// Returns the index or manifest that the image's names point at.
    pub fn target(&self) -> &Blob {
        self.indexes.first().unwrap_or(&self.manifest)
    }

    pub fn has_digest(&self, digest: Digest) -> bool {
        self.indexes.iter().chain([&self.manifest]).any(|blob| blob.digest == digest)
    }

    /// Returns every blob except the layers.
    pub fn documents(&self) -> impl Iterator<Item = &Blob> {
        self.indexes.iter().chain([&self.manifest, &self.config])
    }

    pub fn digests(&self) -> Vec<Digest> {
        self.documents().chain(&self.layers).map(|blob| blob.digest).collect()
    }

    /// Returns the description of the image that nodes read.
    pub fn baked(&self, store: &Store) -> Result<BakedImage> {
        let config: Config = serde_json::from_slice(&fs_err::read(store.path(self.config.digest)?)?)
            .with_context(|| format!("the config of {} is not that of a container image", self.names[0]))?;
        let layers = config.rootfs.diff_ids;
        ensure!(
            layers.len() == self.layers.len(),
            "the manifest and config of {} differ in their layers",
            self.names[0]
        );
        Ok(BakedImage {
            names: self.names.clone(),
            target: self.target().clone(),
            inner_indexes: self.indexes.iter().skip(1).cloned().collect(),
            manifest: self.manifest.clone(),
            config: self.config.clone(),
            layers: Layers(layers),
        })
    }
}

/// Decompresses gzip or zstd, and passes anything else on. Like containerd, it ignores media types, which are often
/// wrong.
pub fn decompress<'a>(bytes: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut bytes = BufReader::with_capacity(256 << 10, bytes);
    Ok(match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(bytes)?)
        }
        _ => Box::new(bytes),
    })
}
