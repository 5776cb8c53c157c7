//! Pushes and pulls updates as OCI artifacts, with the update file as the only layer.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    decisions::transfer::Medium,
    formats::{image::Blob, update::Manifest},
    values::digest::Digest,
};
use serde_json::json;

use super::{pull::Puller, push::push, ranges::Ranges};
use crate::{
    hashing::Pin,
    oci::{self, Document, Kind, Reference},
    output::update::UpdateFile,
    report::step,
    size::Size,
    store::Store,
    transfer::{Meter, Transfer},
};

/// The config's media type marks the artifact, because older registries do not know `artifactType`.
const CONFIG: &str = "application/vnd.kimg.update.config.v1+json";
const LAYER: &str = "application/vnd.kimg.update.v1.tar";

/// Returns the digest of the artifact's manifest.
pub fn push_update(update: &UpdateFile, target: &Reference) -> Result<Digest> {
    let Pin { digest, size } =
        step("checking the update", || update.verify().and_then(|()| Ok(Pin::of_file(&update.path)?)))?;
    let layout = tempfile::tempdir()?;
    let blobs = layout.path().join("blobs/sha256");
    fs::create_dir_all(&blobs)?;
    fs::os::unix::fs::symlink(std::path::absolute(&update.path)?, blobs.join(digest.hex()))?;
    let add = |kind: &str, text: &str| {
        let digest = Digest::of(text);
        fs::write(blobs.join(digest.hex()), text)
            .map(|()| json!({ "mediaType": kind, "digest": digest, "size": text.len() }))
    };
    let title = json!({ "org.opencontainers.image.title": format!("{}.update", update.manifest.release.name) });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": oci::MANIFEST,
        "config": add(CONFIG, &update.text)?,
        "layers": [{ "mediaType": LAYER, "digest": digest, "size": size, "annotations": title }],
    });
    let index = json!({ "schemaVersion": 2, "manifests": [add(oci::MANIFEST, &manifest.to_string())?] });
    fs::write(layout.path().join("index.json"), index.to_string())?;
    push(layout.path(), target)
}

/// Downloads an update, and returns its path in the cache.
pub fn pull_update(source: &Reference, store: &Store) -> Result<PathBuf> {
    let puller = Puller::new(source, store)?;
    let [_, layer] = blobs(&puller)?;
    if !store.has(layer.digest) {
        let size = Size(layer.size);
        puller.fetch(&layer, Kind::Blob, &Transfer::begin(&format!("downloading {source} ({size})"), size).meter())?;
    }
    store.path(layer.digest)
}

/// Returns the artifact's config, which is the text of `update.json`, and its layer.
fn blobs(puller: &Puller) -> Result<[Blob; 2]> {
    let manifest: Document = serde_json::from_slice(&puller.top()?).context("it has no valid manifest")?;
    let find = |kind| manifest.blobs().into_iter().find(|blob| blob.media_type == kind);
    let found = find(CONFIG).filter(|config| config.size <= Manifest::LARGEST).zip(find(LAYER));
    Ok(found.context("it is not an update; push one with `kimg push --format update`")?.into())
}

/// An update's file in a registry.
pub struct RemoteUpdate(Ranges);

impl RemoteUpdate {
    /// Also returns the text of `update.json`. Returns `None` if the file is in the cache, or must be downloaded whole.
    pub fn open(source: &Reference, store: &Store) -> Result<Option<(String, Self)>> {
        let puller = Puller::new(source, store)?;
        let [config, layer] = blobs(&puller)?;
        if store.has(layer.digest) {
            return Ok(None);
        }
        puller.fetch(&config, Kind::Blob, &Meter::default())?;
        let text = fs::read_to_string(store.path(config.digest)?)?;
        Ok(puller.into_ranges(layer.digest).map(|ranges| (text, Self(ranges))))
    }
}

impl Medium for RemoteUpdate {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.read(offset, buffer.len() as u64).map_err(|error| io::Error::other(format!("{error:#}")))?;
        buffer.copy_from_slice(&bytes);
        Ok(())
    }
}
