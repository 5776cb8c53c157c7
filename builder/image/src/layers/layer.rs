//! One layer of the root file system, as an uncompressed tar.

use std::path::PathBuf;

use anyhow::Result;
use kimg_base::{hashing::Hashing, store::Store};
use kimg_model::values::digest::Digest;
use serde::Serialize;

use crate::rootfs::Tree;

pub struct Layer {
    pub name: &'static str,
    pub tar: PathBuf,
    /// The digest of the tar.
    pub digest: Digest,
}

/// The layers of an image, lowest first.
pub struct Layers {
    pub os: Vec<Layer>,
    /// How many of the lowest layers change so rarely that their file system is worth caching.
    pub base: usize,
    pub workloads: Vec<Layer>,
}

impl Layers {
    pub fn all(&self) -> impl Iterator<Item = &Layer> {
        self.os.iter().chain(&self.workloads)
    }
}

impl Layer {
    pub fn merge(layers: &[Self]) -> Result<Tree> {
        Tree::open(layers.iter().map(|layer| &layer.tar))
    }

    /// Returns a layer whose tar is in the store already.
    pub(super) fn stored(name: &'static str, digest: Digest, store: &Store) -> Result<Self> {
        Ok(Self { name, tar: store.path(digest)?, digest })
    }

    /// Returns the cached layer for these inputs. If there is none, `make` writes its tar to the store.
    pub(super) fn cached(
        name: &'static str,
        inputs: &impl Serialize,
        store: &Store,
        make: impl FnOnce() -> Result<Digest>,
    ) -> Result<Self> {
        Self::stored(name, store.cached(name, inputs, |digest| vec![*digest], make)?, store)
    }

    /// Writes a layer for this build only. One that is quick to make and changes often would only fill the cache.
    pub(super) fn uncached(name: &'static str, tree: &Tree, store: &Store) -> Result<Self> {
        let tar = store.scratch().join(name).with_extension("tar");
        let mut out = Hashing::new(fs_err::File::create(&tar)?);
        tree.write_tar(&mut out)?;
        Ok(Self { name, tar, digest: out.pin().digest })
    }
}
