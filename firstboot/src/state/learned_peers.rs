//! The peers that the cluster has listed. With them, a node can reconnect even if all peers in its seed were replaced.

use std::collections::BTreeSet;

use anyhow::Result;
use kimg_model::values::name::Host;
use serde::{Deserialize, Serialize};

use super::paths::LEARNED_PEERS;
use crate::system::{files, machine::Machine};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct LearnedPeers {
    pub control_planes: BTreeSet<Host>,
    pub etcd_members: BTreeSet<Host>,
    /// How many nodes the cluster has, rounded up to a power of two so that this file seldom changes.
    pub cluster_size: usize,
}

impl LearnedPeers {
    /// A damaged file counts as empty, because the cluster will list its peers again.
    pub fn load(machine: &Machine) -> Self {
        files::read_json(machine.path(LEARNED_PEERS)).ok().flatten().unwrap_or_default()
    }

    pub fn save(&self, machine: &Machine) -> Result<()> {
        files::write(machine.path(LEARNED_PEERS), serde_json::to_vec(self)?, files::PUBLIC).map(drop)
    }
}
