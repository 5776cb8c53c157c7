//! The admission record: a Node's address, labels and taints, as a control plane set them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    formats::pki::{Grant, Holder, Statement},
    values::{cloud::UNINITIALIZED_TAINT, name::Name},
};

/// The record that a control plane stores in a Node's annotation. It is signed, because the kubelet can write any
/// annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdmissionRecord {
    pub(super) node: Name,
    labels: Value,
    taints: Vec<Value>,
    /// `None` in a record from kimg 0.1, which did not sign the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) address: Option<IpAddr>,
    /// Ties the record to one Node object, so that a kubelet cannot copy it to a Node that it registers itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) uid: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_pool: bool,
    /// Whether the Node was left for a cloud controller to set up, which is done only once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_cloud: bool,
}

impl Statement for AdmissionRecord {
    const PURPOSE: &'static str = "declared labels and taints";
}

impl AdmissionRecord {
    pub fn new(node: &Name, grant: &Grant, address: IpAddr) -> Self {
        let (labels, taints) = (grant.node_labels(), grant.node_taints());
        let is_of_pool = matches!(grant.holder, Holder::Pool { .. });
        Self { node: node.clone(), labels, taints, address: Some(address), uid: None, is_of_pool, is_for_cloud: false }
    }

    pub fn for_cloud(self, is_for_cloud: bool) -> Self {
        Self { is_for_cloud, ..self }
    }

    /// Returns this record tied to the Node object with this UID and address.
    pub fn bound_to(self, uid: &str, address: IpAddr) -> Self {
        Self { address: Some(address), uid: Some(uid.to_owned()), ..self }
    }

    pub(super) fn is_control_plane(&self) -> bool {
        self.labels.get("node-role.kubernetes.io/control-plane").is_some()
    }

    /// Returns the changes that replace the record `before` with this one: a merge patch for the Node's labels, and the
    /// full list of its taints.
    pub fn replacing(&self, before: Option<Self>, mut taints: Vec<Value>) -> (Value, Vec<Value>) {
        let mut labels = self.labels.clone();
        let before = before.filter(|before| before.node == self.node);
        if let (Some(labels), Some(old)) =
            (labels.as_object_mut(), before.as_ref().and_then(|old| old.labels.as_object()))
        {
            old.keys().for_each(|key| _ = labels.entry(key).or_insert(Value::Null));
        }
        for declared in before.iter().flat_map(|old| &old.taints).chain(&self.taints) {
            taints.retain(|taint| taint["key"] != declared["key"] || taint["effect"] != declared["effect"]);
        }
        taints.extend(self.taints.iter().cloned());
        // A kubelet can copy its record to a Node that it registers itself, so the UID counts too.
        let was_for_cloud = before.is_some_and(|before| before.is_for_cloud && before.uid == self.uid);
        if self.is_for_cloud != was_for_cloud {
            taints.retain(|taint| taint["key"] != UNINITIALIZED_TAINT);
            let taint = json!({ "key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule" });
            taints.extend(self.is_for_cloud.then_some(taint));
        }
        (labels, taints)
    }
}
