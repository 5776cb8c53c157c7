//! Images on this machine: what `docker save` writes, and OCI layouts as tars or folders.

use std::{
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use kimg_model::image::Blob;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    oci::{self, Config, Descriptor, Document, MAX_DOCUMENT_SIZE, Platform, Reference, Stored},
    rootfs::Tree,
    store::{self, Store},
};

const NAMELESS: &str = "an image in it has no name; write { path = \"FILE\", name = \"NAME:TAG\" }";

enum Archive {
    Folder(PathBuf),
    Tar(Tree),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<Reference>>,
    layers: Vec<String>,
}

/// Brings the images into the store. `name` replaces the name that the archive gives its only image.
pub fn import(path: &Path, name: Option<&Reference>, architecture: &str, store: &Store) -> Result<Vec<Stored>> {
    let archive = Archive::open(path, store)?;
    let layout = match archive.file("index.json") {
        Ok(_) => Some(archive.json::<Document>("index.json")?.manifests.unwrap_or_default()),
        Err(_) => None,
    };
    let is_docker = archive.file("manifest.json").is_ok();
    // Docker now writes both forms, and only the OCI one keeps the digests.
    let images = match layout {
        Some(entries) if !is_docker || entries.iter().any(|entry| name_of(entry).is_some()) => {
            archive.oci_images(&entries, architecture, store)?
        }
        _ if is_docker => archive.docker_images(architecture, store)?,
        _ => bail!("it holds neither index.json nor manifest.json; use `docker save`, not `docker export`"),
    };
    ensure!(!images.is_empty(), "it holds no image for linux/{architecture}");
    let is_single = images.iter().all(|(image, _)| image.manifest == images[0].0.manifest);
    ensure!(name.is_none() || is_single, "it holds several images; remove `name`, or save them one by one");
    let named = |(image, own): (Stored, Vec<Reference>)| {
        let names = name.map_or(own, |name| vec![name.clone()]);
        ensure!(!names.is_empty(), NAMELESS);
        if let Some(other) = names.iter().find(|name| name.digest.is_some_and(|digest| !image.has_digest(digest))) {
            bail!("its digest is not that in {other}; save it with `skopeo copy --preserve-digests --all`");
        }
        Ok(names.iter().fold(image, Stored::named))
    };
    images.into_iter().map(named).collect()
}

fn name_of(entry: &Descriptor) -> Option<Reference> {
    // Without one of these marks it is a bare tag.
    let own = entry.annotations.get("org.opencontainers.image.ref.name").filter(|name| name.contains(['/', ':']));
    entry.annotations.get("io.containerd.image.name").or(own)?.parse().ok()
}

impl Archive {
    fn open(path: &Path, store: &Store) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        let tree = Tree::open([path]).or_else(|_| {
            let plain = tempfile::NamedTempFile::new_in(store.scratch())?;
            store::copy(oci::decompress(fs::File::open(path)?)?, &plain)?;
            Tree::open([plain]).ok().context("it is not a whole tar; it may be plain, gzip or zstd")
        });
        tree.map(Self::Tar)
    }

    fn file(&self, name: &str) -> Result<Box<dyn Read>> {
        let is_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "it refers to {name}, which is outside it");
        Ok(match self {
            Self::Folder(folder) => Box::new(fs::File::open(folder.join(name))?),
            Self::Tar(tree) => Box::new(tree.content(name).ok().with_context(|| format!("it lacks {name}"))?),
        })
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(name)?.take(MAX_DOCUMENT_SIZE).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.read(name)?).with_context(|| format!("its {name} is not valid"))
    }

    fn oci_images(
        &self,
        entries: &[Descriptor],
        architecture: &str,
        store: &Store,
    ) -> Result<Vec<(Stored, Vec<Reference>)>> {
        let obtain = |blob: &Blob| {
            if !store.has(blob.digest) {
                let found = store.add(self.file(&format!("blobs/sha256/{}", blob.digest.hex()))?)?.digest;
                ensure!(found == blob.digest, "its blob {} is damaged", blob.digest);
            }
            Ok(())
        };
        let image = |entry: &Descriptor| {
            let image = oci::select(entry.blob(), architecture, store, |blob, _| obtain(blob))?;
            image.layers.iter().try_for_each(obtain)?;
            Ok((image, Vec::from_iter(name_of(entry))))
        };
        // A lone image of the wrong platform is better refused by name than left out.
        entries.iter().filter(|entry| entries.len() == 1 || entry.may_run_on(architecture)).map(image).collect()
    }

    fn docker_images(&self, architecture: &str, store: &Store) -> Result<Vec<(Stored, Vec<Reference>)>> {
        let image = |image: DockerImage| {
            self.json::<Platform>(&image.config)?.require(architecture)?;
            let diff_ids = self.json::<Config>(&image.config)?.rootfs.diff_ids;
            ensure!(diff_ids.len() == image.layers.len(), "its manifest.json and config differ in their layers");
            let mut layers = Vec::new();
            for (name, digest) in image.layers.iter().zip(diff_ids) {
                if !store.has(digest) {
                    ensure!(
                        store.add(oci::decompress(self.file(name)?)?)?.digest == digest,
                        "its layer {name} is damaged"
                    );
                }
                layers.push(Blob {
                    media_type: oci::LAYER.to_owned(),
                    digest,
                    size: store.file(digest)?.metadata()?.len(),
                });
            }
            Ok((Stored::assemble(&self.read(&image.config)?, layers, store)?, image.repo_tags.unwrap_or_default()))
        };
        self.json::<Vec<DockerImage>>("manifest.json")?.into_iter().map(image).collect()
    }
}
