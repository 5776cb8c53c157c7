//! The `kimg:` key of a seed: all that one node knows about its cluster.

mod roles;

use serde::{Deserialize, Serialize};

pub use self::roles::{Role, Roles};
use crate::name::{Host, Name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NodeConfig {
    pub format: u32,
}

/// A declared etcd or control-plane node, as the others find it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub name: Name,
    pub address: Host,
}
