//! Responses that list a cluster's Nodes and the contents of a node's image.

use serde::{Deserialize, Serialize};

use crate::{formats::manifest::ObjectName, values::peer::Peer};

/// A Kubernetes Node, as a control plane reports it to the operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct KnownNode {
    #[serde(flatten)]
    pub peer: Peer,
    /// Whether the Node registered without being admitted by a control plane. If so, its address is unverified.
    #[serde(default, rename = "is-stranger")]
    pub is_unadmitted: bool,
}

/// A node's report of the container images and Kubernetes objects baked into its image.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Baked {
    pub images: usize,
    /// The baked image names that kubelet would not find in containerd.
    pub missing_images: Vec<String>,
    pub objects: Vec<ObjectName>,
}
