//! Walks from an index or manifest down to the image for one platform.

use anyhow::{Context, Result, bail, ensure};
use kimg_model::{
    formats::image::Blob,
    values::{architecture::Architecture, digest::Digest},
};
use serde::Deserialize;

use super::stored::{INDEX, MANIFEST, Stored};

/// Registries allow 4 MiB for a manifest. A config with a long history can be larger.
pub const MAX_DOCUMENT_SIZE: u64 = 16 << 20;
const MAX_NESTING: usize = 8;

/// An image index or manifest, in Docker's format or OCI's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    schema_version: u32,
    media_type: Option<String>,
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
    #[serde(default)]
    pub annotations: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Document {
    /// Returns a manifest's layers and config.
    pub fn blobs(&self) -> Vec<Blob> {
        self.layers.iter().flatten().chain(&self.config).map(Descriptor::blob).collect()
    }

    pub fn config(&self) -> Option<Blob> {
        self.config.as_ref().map(Descriptor::blob)
    }
}

impl Descriptor {
    pub fn blob(&self) -> Blob {
        Blob { media_type: self.media_type.clone(), digest: self.digest, size: self.size }
    }

    pub fn platform(&self) -> Option<&Platform> {
        self.platform.as_ref().filter(|platform| platform.is_real())
    }

    pub fn may_run_on(&self, architecture: Architecture) -> bool {
        self.platform.as_ref().is_none_or(|platform| platform.is(architecture))
    }
}

impl Platform {
    /// Whether this is Linux on `architecture`. Only the base variant counts, because the node's processor is unknown.
    pub fn is(&self, architecture: Architecture) -> bool {
        self.os == "linux"
            && self.architecture.parse() == Ok(architecture)
            && matches!(self.variant.as_str(), "" | "v1" | "v8")
    }

    /// Whether this is a platform at all. `unknown/unknown` marks an attestation.
    pub fn is_real(&self) -> bool {
        !matches!(self.os.as_str(), "" | "unknown")
    }

    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.os, self.architecture, self.variant).trim_end_matches('/').to_owned()
    }

    fn require(&self, architecture: Architecture) -> Result<()> {
        ensure!(self.is(architecture), "it is for {} only, not for linux/{architecture}", self.name());
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// An index or a manifest.
    Manifest,
    /// A config or a layer.
    Blob,
}

/// Finds the image for `architecture` below `top`, reading documents with `obtain`. It reads no layer and sets no name.
pub fn select(
    top: Blob,
    architecture: Architecture,
    obtain: impl Fn(&Blob, Kind) -> Result<Vec<u8>>,
) -> Result<Stored> {
    let read = |blob: &Blob, kind| {
        ensure!(
            blob.size <= MAX_DOCUMENT_SIZE,
            "its document {} is larger than {MAX_DOCUMENT_SIZE} bytes",
            blob.digest
        );
        obtain(blob, kind)
    };
    let (mut indexes, mut current) = (Vec::new(), top);
    while indexes.len() <= MAX_NESTING {
        let document: Document =
            serde_json::from_slice(&read(&current, Kind::Manifest)?).context("it has no valid manifest")?;
        ensure!(document.schema_version == 2, "it has a schema 1 manifest, which containerd no longer runs");
        let plain_type = if document.manifests.is_some() { INDEX } else { MANIFEST };
        current.media_type = document.media_type.unwrap_or_else(|| plain_type.to_owned());
        if let Some(choices) = document.manifests {
            indexes.push(std::mem::replace(&mut current, choose(&choices, architecture)?.blob()));
            continue;
        }
        let config = document.config.context("its manifest has no config")?.blob();
        let is_image = config.media_type.contains(".image.");
        ensure!(is_image, "it is not a container image, but of type {}", config.media_type);
        let platform: Platform =
            serde_json::from_slice(&read(&config, Kind::Blob)?).context("it has no valid config")?;
        platform.require(architecture)?;
        let layers = document.layers.iter().flatten().map(Descriptor::blob).collect();
        return Ok(Stored { names: Vec::new(), indexes, manifest: current, config, layers });
    }
    bail!("its indexes are nested more than {MAX_NESTING} deep")
}

fn choose(choices: &[Descriptor], architecture: Architecture) -> Result<&Descriptor> {
    let fitting = choices.iter().filter(|choice| choice.may_run_on(architecture));
    fitting.min_by_key(|choice| choice.platform.is_none()).with_context(|| {
        let names: Vec<_> = choices.iter().filter_map(Descriptor::platform).map(Platform::name).collect();
        format!("it has no image for linux/{architecture}, only for: {}", names.join(", "))
    })
}
