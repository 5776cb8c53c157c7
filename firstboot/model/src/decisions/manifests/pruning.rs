//! Which objects are kimg's own, and which of those it may delete.

use serde_json::Value;

use super::ledger::{Ledger, Source};
use crate::formats::manifest::{Inventory, ObjectName};

/// Deleting one of these would delete data.
const NEVER_PRUNED: [&str; 4] = ["Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"];
/// The names of the objects that the agent applies for kube-proxy and DNS, under the same manager as an image's.
const ADD_ON_NAMES: [&str; 5] = ["coredns", "system:coredns", "kube-dns", "kube-proxy", "kubeadm:node-proxier"];

/// Returns who has written to the object itself, rather than to its status or scale.
fn managers(live: &Value) -> impl Iterator<Item = &str> {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter(|entry| entry["subresource"].is_null()).filter_map(|entry| entry["manager"].as_str())
}

/// Whether an image's object gives way to one of the cluster file's. A Namespace or CRD takes the fields of both.
pub fn is_replaced(baked: &Value, of_cluster_file: &[ObjectName]) -> bool {
    let name = ObjectName::of(baked);
    !name.is_definition() && of_cluster_file.iter().any(|other| other.is_same(&name))
}

impl Ledger {
    /// Whether an object that exists before a pass applies it was created by kimg. A manifest may also change an object
    /// of someone else's, which must stay when that manifest is dropped.
    pub fn has_created(&self, live: &Value, source: &Source) -> bool {
        // kimg 0.1 kept no inventory, so there only the object's managers tell.
        let has_inventory = self.first_releases_keys.is_empty() && !self.is_blank();
        let is_by_kimg_alone = managers(live).any(|manager| manager == source.manager())
            && managers(live).all(|manager| [source.manager(), "kube-controller-manager"].contains(&manager))
            && ADD_ON_NAMES.iter().all(|name| live["metadata"]["name"] != *name);
        self.passes.values().any(|pass| pass.owned.covers(live)) || !has_inventory && is_by_kimg_alone
    }

    /// Returns the source's own objects that are not `wanted`. Custom resources come first, while their controller runs.
    pub fn dropped(&self, source: &Source, wanted: &Inventory) -> Vec<ObjectName> {
        let owned = self.passes.get(source).into_iter().flat_map(|pass| pass.owned.names());
        let (custom, others): (Vec<_>, _) =
            owned.filter(|name| !wanted.contains(name)).partition(ObjectName::is_custom);
        [custom, others].concat()
    }

    /// Whether the `live` object of a [dropped](Self::dropped) name is to be deleted.
    pub fn may_prune(&self, live: &Value, source: &Source, wanted: &Inventory) -> bool {
        let is_kept = NEVER_PRUNED.iter().any(|kind| live["kind"] == *kind)
            || live["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
            // The value that someone else has put into a Secret may exist nowhere else.
            || live["kind"] == "Secret" && managers(live).any(|manager| !manager.starts_with("kimg"));
        let is_still_wanted =
            wanted.covers(live) || self.passes.iter().any(|(other, pass)| other != source && pass.owned.covers(live));
        // An object with no field of its own has no manager at all. One that was made again by hand has only others.
        let is_still_kimgs = managers(live).next().is_none() || managers(live).any(|it| it.starts_with("kimg"));
        !is_kept && !is_still_wanted && is_still_kimgs
    }
}
