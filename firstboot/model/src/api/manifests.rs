//! The requests and responses about a control plane's manifests: its image's, and the cluster file's.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    formats::manifest::ObjectName,
    values::{digest::Digest, name::Name},
};

/// The objects that a control plane applies, without hooks. It has no `Debug`, because they include Secrets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ManifestObjects {
    pub recipe: Name,
    pub of_image: Vec<Value>,
    pub of_cluster_file: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApplyState {
    Applied,
    Applying,
    /// The cluster has other manifests.
    NotBegun,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ManifestStatus {
    pub image: Digest,
    pub of_image: ApplyState,
    pub of_cluster_file: ApplyState,
    /// The nodes that the image's manifests wait for.
    pub nodes_behind: Vec<String>,
    /// The objects that were applied, and that the cluster no longer has.
    pub missing: Vec<ObjectName>,
    /// Each object that is not available, with a phrase that says why.
    pub unavailable: Vec<(ObjectName, String)>,
    /// The Services of the type `LoadBalancer` that have no address.
    pub without_address: Vec<ObjectName>,
}

/// Which manifests to apply now, whatever the other nodes run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApplyNow {
    IfNotBegun,
    /// Also those that are applied, which undoes changes that were made by hand.
    Again,
}
