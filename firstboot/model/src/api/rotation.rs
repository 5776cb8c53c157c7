//! The requests and responses for replacing a cluster's keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::values::{key_name::KeyName, secret::Secret};

/// What on a node stands in the way of a rotation.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RotationOutlook {
    /// Whether the idle slot could boot, with an agent that cannot read replaced keys.
    pub has_old_slot: bool,
    /// See [`crate::formats::node::Components::overridden_keys`].
    pub overridden: BTreeMap<KeyName, String>,
}

/// A Secret as etcd stores it, in the form of etcd's JSON gateway. `key` and `value` are base64.
#[derive(Serialize, Deserialize)]
pub struct StoredSecret {
    pub key: String,
    pub value: Secret,
    pub mod_revision: String,
}
