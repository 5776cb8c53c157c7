//! Lists every layer, package, program, container image and file of a build.

use std::path::Path;

use anyhow::{Context, Result};
use kimg_base::hashing::{self, Hashing};
use kimg_model::values::{digest::Digest, versioned};
use serde::{Deserialize, Serialize};

use crate::{
    layers::Baked,
    lock::{Download, Lock, Repository},
    recipe::Recipe,
    rootfs::{self, Tree},
};

const FORMAT: u32 = 1;

/// The `contents.json` of an output folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Contents {
    format: u32,
    /// The items, sorted by kind.
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub kind: Kind,
    pub name: String,
    /// The version, or a setting's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// The size in bytes. For a package, program or container image, it is the size of the download.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Repository>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Layer,
    Program,
    Image,
    Chart,
    Manifest,
    File,
    Setting,
    Package,
    ImagePart,
    Tool,
    Renderer,
}

impl Kind {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Layer => "layers",
            Self::Program => "programs",
            Self::Image => "container images",
            Self::Chart => "charts",
            Self::Manifest => "manifests",
            Self::File => "files",
            Self::Setting => "settings",
            Self::Package => "OS packages",
            Self::ImagePart => "packages that kimg's own container images draw on",
            Self::Tool => "packages that the disk and its boot files were made with",
            Self::Renderer => "the program that rendered the charts",
        }
    }
}

impl Item {
    fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), version: None, digest: None, size: None, repository: None }
    }

    fn of_download(kind: Kind, download: &Download) -> Self {
        let Download { name, version, repository, digest, size, .. } = download.clone();
        Self {
            kind,
            name,
            version: Some(version),
            digest: Some(digest),
            size: Some(size),
            repository: Some(repository),
        }
    }

    /// Returns the version, or else the start of the digest.
    pub fn state(&self) -> String {
        self.version.clone().or_else(|| self.digest.map(|digest| digest.short())).unwrap_or_default()
    }
}

impl Contents {
    pub const FILE: &str = "contents.json";

    pub fn of(recipe: &Recipe, lock: &Lock, baked: &Baked) -> Result<Self> {
        let mut items = Vec::new();
        for layer in baked.layers.all() {
            let size = Some(fs_err::metadata(&layer.tar)?.len());
            items.push(Item { digest: Some(layer.digest), size, ..Item::new(Kind::Layer, layer.name) });
            if layer.name == "files" {
                items.extend(files(&Tree::open([&layer.tar])?)?);
            }
        }
        items.push(Item {
            version: Some(baked.image.kimg_version.clone()),
            ..Item::new(Kind::Program, "kimg-firstboot")
        });
        for (kind, part) in [
            (Kind::Program, &lock.kubernetes),
            (Kind::Program, &lock.runtime),
            (Kind::Package, &lock.os),
            (Kind::Tool, &lock.tools),
            (Kind::ImagePart, &lock.container_parts),
            (Kind::Tool, &lock.drivers),
            (Kind::Renderer, &lock.helm),
        ] {
            items.extend(part.downloads.iter().map(|download| Item::of_download(kind, download)));
        }
        for image in &baked.containers {
            let size = Some(image.layers.iter().map(|layer| layer.size).sum());
            // Skip further names by digest, which only repeat a tagged name.
            let tagged = image.names.iter().skip(1).filter(|name| !name.contains('@'));
            for name in image.names.iter().take(1).chain(tagged) {
                items.push(Item { digest: Some(image.target().digest), size, ..Item::new(Kind::Image, name) });
            }
        }
        for chart in &lock.charts.pinned {
            let (version, digest, size) = (Some(chart.version.clone()), Some(chart.digest), Some(chart.size));
            items.push(Item { version, digest, size, ..Item::new(Kind::Chart, chart.full_name()) });
        }
        for object in recipe.manifests.all_objects() {
            let namespace = object.json["metadata"]["namespace"].as_str().map(|name| format!(" in {name}"));
            let name = object.title() + &namespace.unwrap_or_default();
            items.push(Item { digest: Some(hashing::key(&object.json)?), ..Item::new(Kind::Manifest, name) });
        }
        items.extend(
            recipe
                .settings()?
                .into_iter()
                .map(|(name, value)| Item { version: Some(value), ..Item::new(Kind::Setting, name) }),
        );
        items.sort_by_key(|item| item.kind);
        Ok(Self { format: FORMAT, items })
    }

    pub fn load(dir: &Path) -> Result<Self> {
        let path = dir.join(Self::FILE);
        let bytes =
            fs_err::read(&path).with_context(|| format!("{} is not an output of `kimg build`", dir.display()))?;
        Ok(versioned::read_json(path.display(), FORMAT, &bytes)
            .map_err(|error| error.with_remedy("build the image again"))?)
    }
}

fn files(layer: &Tree) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for (path, entry) in layer.list("/") {
        let item = Item::new(Kind::File, path.to_string_lossy());
        match &entry.kind {
            rootfs::Kind::File(content) => {
                let mut hashing = Hashing::new(std::io::sink());
                hashing::copy(content.clone(), &mut hashing)?;
                items.push(Item { digest: Some(hashing.pin().digest), size: Some(content.size), ..item });
            }
            rootfs::Kind::Symlink(target) => {
                items.push(Item { version: Some(format!("link to {}", target.display())), ..item })
            }
            _ => {}
        }
    }
    Ok(items)
}
