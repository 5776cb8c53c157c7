//! How a worker learns from a control plane which nodes there are, and how to reach their pods.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::values::{name::Name, wireguard::Encryption};

/// The admitted Nodes, by name.
pub type MeshNodes = BTreeMap<String, MeshNode>;

/// What the pod network and the balancer need to know of a Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MeshNode {
    pub address: IpAddr,
    /// `None` if it has none yet, or one that must not be routed.
    pub pod_subnet: Option<Ipv4Net>,
    pub is_control_plane: bool,
    pub is_ready: bool,
    pub report: Option<LinkReport>,
}

/// The part of a node's report about itself that decides how others send to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LinkReport {
    pub mtu: u32,
    pub generation: u64,
    pub is_settled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Encryption>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeshRequest {
    pub node: Name,
    /// The version that the node has. The control plane waits a while for a newer one.
    pub known: Option<MeshVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeshVersion {
    /// A random number for one run of one control plane's agent.
    pub source: u64,
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MeshUpdate {
    pub version: MeshVersion,
    /// Whether `nodes` has all nodes, rather than those that have changed since the known version.
    pub is_whole: bool,
    /// `None` stands for a node that is gone.
    pub nodes: BTreeMap<String, Option<MeshNode>>,
}

impl MeshUpdate {
    pub fn apply_to(self, known: &mut MeshNodes) {
        if self.is_whole {
            known.clear();
        }
        for (name, node) in self.nodes {
            match node {
                Some(node) => known.insert(name, node),
                None => known.remove(&name),
            };
        }
    }
}
