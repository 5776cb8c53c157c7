//! The settings that were added after kimg 0.1. An agent ignores settings that it does not know, so each is sent only
//! to nodes that report support for it.

use std::collections::BTreeSet;

use super::settings::Revision;
use crate::formats::node::FIRST_FORMAT;

/// A setting that kimg 0.1 does not know.
pub struct NewerSetting {
    /// The name under which a node reports support for the setting.
    name: &'static str,
    /// How messages describe the setting to a user.
    pub description: &'static str,
    /// The format number of a seed that uses the setting.
    format: u32,
    is_used: fn(&Revision) -> bool,
}

/// Add a row for each new key of the cluster file or of user-data, with a format number that no release reads yet.
const NEWER_SETTINGS: &[NewerSetting] = &[
    NewerSetting {
        name: "repeated-flags",
        description: "a list as a flag's value",
        format: 2,
        is_used: |revision| revision.config.components.repeats_a_flag(),
    },
    NewerSetting {
        name: "timezone",
        description: "`timezone` in user-data",
        format: 2,
        is_used: |revision| revision.cloud_config.get("timezone").is_some_and(|zone| !zone.is_null()),
    },
    NewerSetting {
        name: "kube-proxy",
        description: "`components.kube-proxy`",
        format: 2,
        is_used: |revision| !revision.config.addons.kube_proxy.is_default(),
    },
    NewerSetting {
        name: "dns",
        description: "`dns`",
        format: 2,
        is_used: |revision| !revision.config.addons.dns.is_default(),
    },
    NewerSetting {
        name: "manifests",
        description: "`manifests` or `load-balancer-addresses`",
        format: 2,
        is_used: |revision| revision.config.manifests.is_some(),
    },
    NewerSetting {
        name: "pod-encryption",
        description: "`pod-encryption`",
        format: 2,
        is_used: |revision| revision.config.pod_encryption,
    },
    NewerSetting {
        name: "profile",
        description: "`profile`",
        format: 2,
        is_used: |revision| revision.config.profile.is_some(),
    },
    NewerSetting {
        name: "cloud-provider",
        description: "`cloud-provider`",
        format: 2,
        is_used: |revision| revision.config.cloud_provider.is_some(),
    },
    NewerSetting {
        name: "kubelet-flags",
        description: "`components.kubelet-flags`",
        format: 2,
        is_used: |revision| !revision.config.components.kubelet_flags.is_empty(),
    },
    NewerSetting {
        name: "replaced-keys",
        description: "keys that `kimg cluster rotate` has replaced",
        format: 2,
        is_used: |revision| revision.config.replaced_keys.is_some(),
    },
    NewerSetting {
        name: "snapshots-s3",
        description: "`snapshots.s3`",
        format: 2,
        is_used: |revision| revision.config.offsite.is_some(),
    },
];

/// Returns the names of the newer settings that this release supports.
pub fn supported_settings() -> BTreeSet<String> {
    NEWER_SETTINGS.iter().map(|setting| setting.name.to_owned()).collect()
}

impl Revision {
    fn newer_settings(&self) -> impl Iterator<Item = &'static NewerSetting> {
        NEWER_SETTINGS.iter().filter(|setting| (setting.is_used)(self))
    }

    /// Returns the lowest format that can express this revision, so that older images accept it whenever they can.
    pub(super) fn needed_format(&self) -> u32 {
        self.newer_settings().map(|setting| setting.format).max().unwrap_or(FIRST_FORMAT)
    }

    /// Returns a setting of this revision that is not in `understood`, and that the node would therefore ignore.
    pub fn unsupported_setting(&self, understood: &BTreeSet<String>) -> Option<&'static NewerSetting> {
        self.newer_settings().find(|setting| !understood.contains(setting.name))
    }
}

#[cfg(test)]
mod tests {

    use serde_json::{Value, json};

    use super::*;
    use crate::{decisions::cluster::tests::Example, formats::node::FORMAT};

    fn revision(example: &Example, name: &str, cloud_config: Value) -> Revision {
        Revision::new(serde_json::from_value(cloud_config).unwrap(), example.config(name))
    }

    #[test]
    fn only_a_seed_with_a_newer_setting_has_the_higher_format_and_needs_a_newer_node() {
        let example = Example::new(json!({ "components": { "api-server": { "service-account-issuer": ["b", "a"] } } }));
        let zone = json!({ "timezone": "UTC" });
        for (name, cloud_config, format) in [("cp1", json!({}), 2), ("w1", json!({}), 1), ("w1", zone, 2)] {
            let revision = revision(&example, name, cloud_config);
            assert_eq!(revision.config.format, format);
            assert_eq!(revision.unsupported_setting(&BTreeSet::new()).is_some(), format > 1);
            assert!(revision.unsupported_setting(&supported_settings()).is_none());
        }
        assert_eq!(NEWER_SETTINGS.iter().map(|setting| setting.format).max(), Some(FORMAT));
    }

    #[test]
    fn every_new_key_of_the_cluster_file_is_listed_as_a_newer_setting() {
        const FIRST_RELEASE: &str = "api-names ca-certs certificate-lifetime components control-plane-files dns-domain \
            endpoint found install-disk join-lifetime labels name node pod-subnet pool proxy service-subnet snapshots \
            ssh-keys taints user-data vip";
        // The addresses reach a node as `manifests`.
        const NEVER_ON_A_NODE: &str = "netboot-ca-keys load-balancer-addresses";
        let schema = json!(schemars::schema_for!(crate::formats::cluster_file::ClusterFile));
        for key in schema["properties"].as_object().unwrap().keys() {
            let mut known = FIRST_RELEASE.split(' ').chain(NEVER_ON_A_NODE.split(' '));
            assert!(known.any(|it| it == key) || supported_settings().contains(key), "add `{key}` to NEWER_SETTINGS");
        }
    }
}
