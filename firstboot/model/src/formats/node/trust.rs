//! Which keys a node trusts, and which keys it may change to.

use super::config::NodeConfig;
use crate::{
    formats::pki::{AlsoTrusted, KeyVersion, ReplacedKeys, Trusted},
    values::problem::{Code, Problem},
};

impl NodeConfig {
    pub fn key_version(&self) -> KeyVersion {
        self.replaced_keys.as_ref().map(ReplacedKeys::version).unwrap_or_default()
    }

    pub fn also_trusted(&self, key: fn(&AlsoTrusted) -> &Option<String>) -> Option<&String> {
        key(&self.replaced_keys.as_ref()?.also_trusted).as_ref()
    }

    pub fn trusted_operator_cas(&self) -> Trusted {
        Trusted::new(&self.operator_ca, self.also_trusted(|it| &it.operator_ca))
    }

    pub fn trusted_kubernetes_cas(&self) -> Trusted {
        Trusted::new(&self.kubernetes_ca, self.also_trusted(|it| &it.kubernetes_ca))
    }

    pub fn trusted_etcd_cas(&self) -> Option<Trusted> {
        Some(Trusted::new(&self.etcd_ca.as_ref()?.certificate, self.also_trusted(|it| &it.etcd_ca)))
    }

    /// Returns what a server of Kubernetes shows after its own certificate. It may be empty.
    pub fn cross_certificate(&self) -> &str {
        self.replaced_keys.as_ref().map_or("", |replaced| &replaced.cross_certificate)
    }

    /// Fails if these settings would give a node with the settings `current` older keys, or those of another rotation.
    pub fn check_keys_follow(&self, current: &Self) -> Result<(), Problem> {
        let [new, old] = [self, current].map(|it| it.replaced_keys.as_ref().map_or(&[][..], |keys| &keys.rotations));
        if new.starts_with(old) && self.key_version() >= current.key_version() {
            return Ok(());
        }
        let cause = "the node has keys from a rotation that this cluster folder does not know";
        Err(Problem::new(Code::SettingsRefused, cause, "Use the copy of the folder that ran `kimg cluster rotate`"))
    }
}

/// Returns the problem of a server whose seed is from before a rotation.
pub fn keys_outdated() -> Problem {
    Problem::new(
        Code::KeysOutdated,
        "the cluster's keys were replaced after this node's seed was written",
        "Attach the node's current seed, or run `kimg cluster apply`",
    )
}
