//! Writes an OCI layout with one image, which is named `latest`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use kimg_base::hashing::Pin;
use kimg_model::{formats::image::Image, values::digest::Digest};
use oci_spec::image::{ANNOTATION_REF_NAME, ANNOTATION_TITLE, ANNOTATION_VERSION, MediaType};
use serde_json::{Value, json};

/// Layers use gzip, because not every tool reads zstd. Higher levels gain a few percent in twice the time.
pub const GZIP_LEVEL: u32 = 2;

pub fn gzip<W: Write>(out: W) -> GzEncoder<W> {
    GzEncoder::new(out, Compression::new(GZIP_LEVEL))
}

pub struct OciLayout<'a>(&'a Path);

impl<'a> OciLayout<'a> {
    pub fn create(dir: &'a Path) -> Result<Self> {
        fs_err::create_dir_all(dir.join("blobs/sha256"))?;
        Ok(Self(dir))
    }

    pub fn blob(&self, digest: Digest) -> PathBuf {
        self.0.join("blobs/sha256").join(digest.hex())
    }

    /// Moves a gzipped layer in, from the same file system.
    pub fn adopt_layer(&self, draft: &Path) -> Result<Pin> {
        let pin = Pin::of_file(draft)?;
        fs_err::rename(draft, self.blob(pin.digest))?;
        Ok(pin)
    }

    /// Writes the documents. `config` gets the image's platform and labels.
    pub fn finish(self, image: &Image, mut config: Value, layers: &[Pin]) -> Result<()> {
        let platform = json!({ "architecture": image.architecture, "os": "linux" });
        kimg_model::values::json::merge_json(&mut config, &platform);
        config["config"]["Labels"] =
            json!({ ANNOTATION_TITLE: image.name, ANNOTATION_VERSION: image.kubernetes.version });
        let layers = layers.iter().map(|pin| descriptor(MediaType::ImageLayerGzip, pin.digest, pin.size));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MediaType::ImageManifest,
            "config": self.add_json(&config, MediaType::ImageConfig)?,
            "layers": Vec::from_iter(layers),
        });
        let mut latest = self.add_json(&manifest, MediaType::ImageManifest)?;
        latest["annotations"] = json!({ ANNOTATION_REF_NAME: "latest" });
        latest["platform"] = platform;
        let index = json!({ "schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": [latest] });
        fs_err::write(self.0.join("index.json"), index.to_string())?;
        Ok(fs_err::write(self.0.join("oci-layout"), json!({ "imageLayoutVersion": "1.0.0" }).to_string())?)
    }

    fn add_json(&self, document: &Value, media_type: MediaType) -> Result<Value> {
        let text = document.to_string();
        let digest = Digest::of(&text);
        fs_err::write(self.blob(digest), &text)?;
        Ok(descriptor(media_type, digest, text.len() as u64))
    }
}

fn descriptor(media_type: MediaType, digest: Digest, size: u64) -> Value {
    json!({ "mediaType": media_type, "digest": digest, "size": size })
}
