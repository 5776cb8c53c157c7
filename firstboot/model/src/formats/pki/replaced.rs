//! What a seed says about the rotations of its cluster's keys.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::values::digest::Digest;

/// A node in one phase works with nodes in the phase before or after it, so each phase must reach all nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The old keys sign, and the new ones are trusted too.
    Trust = 1,
    /// The new keys sign, and the old ones are trusted too.
    Move,
    /// Only the new keys are trusted. Seeds stay in this phase until the next rotation.
    Drop,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Counts the phases of all rotations so far. The first keys have version 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyVersion(usize);

impl KeyVersion {
    pub(super) fn of(rotations: usize, phase: Phase) -> Self {
        Self((rotations * 3 + phase as usize).saturating_sub(3))
    }

    pub fn is_first(&self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for KeyVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// This contains no private key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ReplacedKeys {
    /// The digest of the first Kubernetes CA, which the nodes' disks have recorded.
    pub cluster_id: Digest,
    /// An id for each rotation. Two copies of a cluster folder that each begin one get different ids.
    pub rotations: Vec<String>,
    pub phase: Phase,
    #[serde(default)]
    pub also_trusted: AlsoTrusted,
    /// The Kubernetes CA, signed by the one before it. Servers show it, for pods that read their CA only at the start.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cross_certificate: String,
}

/// Certificates and a public key, all as PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct AlsoTrusted {
    pub operator_ca: Option<String>,
    pub kubernetes_ca: Option<String>,
    pub etcd_ca: Option<String>,
    pub front_proxy_ca: Option<String>,
    pub service_account_key: Option<String>,
}

impl ReplacedKeys {
    pub fn version(&self) -> KeyVersion {
        KeyVersion::of(self.rotations.len(), self.phase)
    }
}
