//! The list of the baked layers that the snapshotter serves. The agent writes it, and the snapshotter follows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use kimg_model::formats::image::Layers;
use serde::{Deserialize, Serialize};

use crate::{system::files, volumes::Located};

/// The layers of the running image, and those of earlier workloads on this OS that containerd still knows.
#[derive(Default, Serialize, Deserialize)]
pub struct Served {
    pub stacks: BTreeSet<Layers>,
    /// By folder name. The other layers are in the root.
    pub volumes: BTreeMap<String, Located>,
}

impl Served {
    /// A damaged list counts as empty. The agent's next start adds the running image's layers again.
    pub fn load(file: &Path) -> Self {
        files::read_json(file).ok().flatten().unwrap_or_default()
    }

    /// Saves the list, without the volumes that no stack has.
    pub fn save(&mut self, file: &Path) -> Result<()> {
        let folders = BTreeSet::from_iter(self.stacks.iter().flat_map(Layers::folders));
        self.volumes.retain(|folder, _| folders.contains(folder));
        files::write(file, serde_json::to_vec(self)?, files::PRIVATE).map(drop)
    }
}

#[derive(Default)]
pub struct Index {
    /// The folders of each layer and those below it, by chain id.
    pub stacks: BTreeMap<String, Vec<String>>,
    pub volumes: BTreeMap<String, Located>,
    /// Tells one version of the file from the next.
    stamp: Option<(u64, i64, i64)>,
}

pub struct Follower {
    file: PathBuf,
    last: Mutex<Arc<Index>>,
}

impl Follower {
    pub fn new(file: PathBuf) -> Self {
        Self { file, last: Mutex::default() }
    }

    pub fn index(&self) -> Arc<Index> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = self.file.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
        if stamp != last.stamp {
            let Served { stacks, volumes } = Served::load(&self.file);
            *last = Arc::new(Index { stacks: stacks.iter().flat_map(by_chain_id).collect(), volumes, stamp });
        }
        last.clone()
    }
}

fn by_chain_id(layers: &Layers) -> impl Iterator<Item = (String, Vec<String>)> + use<> {
    let (chain_ids, folders) = (layers.chain_ids().into_iter().enumerate(), layers.folders());
    chain_ids.map(move |(height, chain_id)| (chain_id.to_string(), folders[..=height].to_vec()))
}
