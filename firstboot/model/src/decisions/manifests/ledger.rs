//! The cluster's record of which manifests it has. All control planes work from it, so any can finish what one began.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    decisions::join::{AdmittedNode, NodeInventory},
    formats::manifest::{Inventory, Run, Secret},
    values::{digest::Digest, name::Name},
};

/// The ConfigMap in `kube-system` that stores the [`Ledger`].
pub const LEDGER: &str = "kimg-manifests";
/// The field manager under which an image's objects are applied.
pub const IMAGE_MANAGER: &str = "kimg";
const CLUSTER_FILE_KEY: &str = "cluster-file";
const RECIPE_KEY_PREFIX: &str = "recipe.";
/// The key in which kimg 0.1 names the image that it applied last.
const FIRST_RELEASES_KEY: &str = "last";

/// Where a set of manifests comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ClusterFile,
    /// The image of the control planes with this recipe.
    Recipe(Name),
}

impl Source {
    /// Returns the field manager under which its objects are applied.
    pub fn manager(&self) -> &'static str {
        if *self == Self::ClusterFile { "kimg-cluster-file" } else { IMAGE_MANAGER }
    }

    /// Returns the query of a server-side apply that takes over conflicting fields, and refuses unknown ones.
    pub fn apply_query(&self) -> String {
        format!("fieldManager={}&force=true&fieldValidation=Strict", self.manager())
    }

    /// Whether the `live` Secret keeps its values. A baked one is public, so it never replaces what someone has put there.
    pub fn spares(&self, secret: &Secret, live: &Value) -> bool {
        *self != Self::ClusterFile && secret.would_overwrite(live, self.manager())
    }

    fn key(&self) -> String {
        match self {
            Self::ClusterFile => CLUSTER_FILE_KEY.to_owned(),
            Self::Recipe(name) => format!("{RECIPE_KEY_PREFIX}{name}"),
        }
    }

    fn from_key(key: &str) -> Option<Self> {
        let recipe = || Some(Self::Recipe(key.strip_prefix(RECIPE_KEY_PREFIX)?.parse().ok()?));
        (key == CLUSTER_FILE_KEY).then_some(Self::ClusterFile).or_else(recipe)
    }
}

/// One application of a source's manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Pass {
    /// The image's id, or a digest of the cluster file's objects. It is `None` once kimg 0.1 has applied others.
    pub id: Option<Digest>,
    /// The generation of the settings of the control plane that began it.
    pub generation: u64,
    /// Counts the passes of this source.
    pub number: u32,
    /// The objects that kimg has created, and so may prune. Until the pass has finished, it includes the dropped ones.
    pub owned: Inventory,
    /// The objects outside charts that were refused, once all have been tried.
    pub refused: Option<Inventory>,
    pub charts: BTreeMap<String, Run>,
    pub is_finished: bool,
}

impl Pass {
    /// Makes an unfinished pass apply the accepted objects again too. No hook that has run is repeated.
    pub fn try_all_again(&mut self) {
        self.refused = None;
        for run in self.charts.values_mut() {
            if run.has_ended() { *run = run.successor() } else { run.refused = None }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub passes: BTreeMap<Source, Pass>,
    /// The keys that kimg 0.1 wrote. While they stay, a control plane of that release applies nothing at a reboot.
    pub(super) first_releases_keys: BTreeSet<String>,
    /// The keys that the next write removes.
    obsolete_keys: BTreeSet<String>,
}

impl Ledger {
    /// Reads the ConfigMap's `data`. A damaged pass counts as none.
    pub fn read(data: &BTreeMap<String, String>) -> Self {
        let mut ledger = Self::default();
        for (key, text) in data {
            match Source::from_key(key) {
                Some(source) => ledger.passes.extend(serde_json::from_slice(text.as_bytes()).map(|it| (source, it))),
                None if key == FIRST_RELEASES_KEY || Digest::from_hex(key).is_ok() => {
                    ledger.first_releases_keys.insert(key.clone());
                }
                None => {}
            }
        }
        if data.contains_key(FIRST_RELEASES_KEY) {
            let of_images = ledger.passes.iter_mut().filter(|(source, _)| **source != Source::ClusterFile);
            of_images.for_each(|(_, pass)| pass.id = None);
        }
        ledger
    }

    /// Returns the merge patch for the ConfigMap's `data`.
    pub fn patch(&self) -> Value {
        let mut data = Map::new();
        for key in &self.obsolete_keys {
            data.insert(key.clone(), Value::Null);
        }
        for (source, pass) in &self.passes {
            data.insert(source.key(), json!(pass).to_string().into());
        }
        data.into()
    }

    /// Returns the source's pass, if it is for the manifests `id`.
    pub fn pass(&self, source: &Source, id: Digest) -> Option<&Pass> {
        self.passes.get(source).filter(|pass| pass.id == Some(id))
    }

    /// Whether no image's manifests were ever applied.
    pub fn is_blank(&self) -> bool {
        self.first_releases_keys.is_empty() && self.passes.keys().all(|source| *source == Source::ClusterFile)
    }

    /// Whether a control plane with this image must begin a pass, in a cluster that is not being founded.
    pub fn is_image_due(&self, recipe: &Name, image: Digest, nodes: &NodeInventory) -> bool {
        self.pass(&Source::Recipe(recipe.clone()), image).is_none()
            && !nodes.admitted.is_empty()
            && !nodes.has_old_control_plane
            && nodes_behind(recipe, image, nodes).is_empty()
    }

    /// Whether a control plane must begin a pass for the cluster file's objects `id`, which it has from `generation`.
    pub fn is_cluster_file_due(&self, id: Digest, generation: u64, has_objects: bool) -> bool {
        let pass = self.passes.get(&Source::ClusterFile);
        pass.map_or(has_objects, |pass| pass.id != Some(id) && generation > pass.generation)
    }

    /// Begins a pass. It inherits the objects and charts of the source's last one.
    pub fn begin(&mut self, source: &Source, id: Digest, generation: u64, mut owned: Inventory) {
        let last = self.passes.remove(source).unwrap_or_default();
        last.owned.names().for_each(|name| owned.insert(&name));
        let charts = last.charts.iter().map(|(release, run)| (release.clone(), run.successor())).collect();
        let pass =
            Pass { id: Some(id), generation, number: last.number.wrapping_add(1), owned, charts, ..Pass::default() };
        if *source != Source::ClusterFile {
            // Without these, kimg 0.1 applies its own manifests again if the cluster goes back to it.
            self.obsolete_keys.append(&mut self.first_releases_keys);
        }
        self.passes.insert(source.clone(), pass);
    }
}

/// Returns the nodes that hold back an image's manifests: those of its recipe that do not run it for good, and those
/// that do not say what they run.
pub fn nodes_behind<'a>(recipe: &Name, image: Digest, nodes: &'a NodeInventory) -> Vec<&'a String> {
    let is_behind = |node: &AdmittedNode| {
        node.report.as_ref().is_none_or(|it| it.recipe == *recipe && !(it.image == image && it.is_settled))
    };
    nodes.admitted.iter().filter(|(_, node)| is_behind(node)).map(|(name, _)| name).collect()
}
