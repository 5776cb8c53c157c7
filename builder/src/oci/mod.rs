//! Container images: their names and documents.

use anyhow::{Context, Result, ensure};
use kimg_model::{
    digest::Digest,
    image::{BakedImage, Blob},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::store::Store;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// An image for one platform, with every blob pinned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// In full. There is at least one.
    pub names: Vec<String>,
    /// The indexes that lead to the manifest, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Blob>,
    pub manifest: Blob,
    pub config: Blob,
    pub layers: Vec<Blob>,
}

#[derive(Deserialize)]
struct Config {
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Vec<Digest>,
}

impl Stored {
    /// Gives a config and its layers a manifest.
    pub fn assemble(names: Vec<String>, config: &[u8], layers: Vec<Blob>, store: &Store) -> Result<Self> {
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
        Ok(Self { names, indexes: Vec::new(), manifest, config, layers })
    }

    /// Everything but the layers.
    pub fn documents(&self) -> impl Iterator<Item = &Blob> {
        self.indexes.iter().chain([&self.manifest, &self.config])
    }

    pub fn digests(&self) -> Vec<Digest> {
        self.documents().chain(&self.layers).map(|blob| blob.digest).collect()
    }

    /// How the node is told of it.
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
            target: self.indexes.first().unwrap_or(&self.manifest).clone(),
            manifest: self.manifest.clone(),
            config: self.config.clone(),
            layers,
        })
    }
}
