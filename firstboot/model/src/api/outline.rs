//! Lists the settings of a seed, so that two seeds can be compared. Values may be secret, so only digests are kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    cloud_init::seed::{Seed, SeedFiles},
    formats::{
        manifest::ObjectName,
        node::{NodeConfig, components::runs},
    },
    values::{digest::Digest, problem::Problem, yaml},
};

/// Maps each setting's name to a short digest of its value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsOutline(BTreeMap<String, String>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Add,
    Change,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SettingChange {
    pub action: Action,
    pub setting: String,
}

const NETWORK: &str = "network";
const FILE: &str = "write_files ";
const USER_DATA: &str = "user-data ";
const KUBE_PROXY: &str = "components.kube-proxy";
const DNS: &str = "dns.";
const MANIFEST: &str = "manifest ";

impl SettingsOutline {
    pub fn of(files: &SeedFiles) -> Result<Self, Problem> {
        let (seed, mut outline) = (Seed::parse(files)?, Self::default());
        for (key, id) in files.user_data_entries()?.iter().filter(|(key, _)| key.replace('-', "_") != "write_files") {
            outline.add(format!("{USER_DATA}{key}"), json!(id));
        }
        for file in &seed.config.write_files {
            let value = json!([Digest::of(&file.content), file.mode, file.owner(), file.append]);
            outline.add(format!("{FILE}{}", file.path), value);
        }
        if !files.network_config.is_empty() {
            outline
                .add(NETWORK.to_owned(), json!(yaml::documents(&String::from_utf8_lossy(&files.network_config)).ok()));
        }
        seed.kimg.iter().try_for_each(|config| outline.add_cluster_settings(config))?;
        Ok(outline)
    }

    fn add_cluster_settings(&mut self, config: &NodeConfig) -> Result<(), Problem> {
        let (grant, cluster) = (config.grant()?, &config.cluster);
        let entries = |table: Value| table.as_object().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let labels = entries(json!(grant.labels)).into_iter().map(|(key, it)| format!("label {key}={}", text(&it)));
        let taints = grant.taints.iter().map(|taint| format!("taint {}", text(&json!(taint))));
        let names = cluster.api_names.iter().map(|name| format!("API name {name}"));
        let control_planes = cluster.control_planes.iter().map(|peer| format!("control plane {}", peer.name));
        let members = cluster.etcd_members.iter().map(|peer| format!("etcd member {}", peer.name));
        labels.chain(taints).chain(names).chain(control_planes).chain(members).for_each(|it| self.add(it, json!(true)));
        for (component, table) in entries(json!(config.components)).into_iter().filter(|(it, _)| runs(&grant.roles, it))
        {
            entries(table)
                .into_iter()
                .for_each(|(key, value)| self.add(format!("components.{component}.{key}"), value));
        }
        match config.addons.kube_proxy.fields() {
            Some(fields) => fields.iter().for_each(|(key, it)| self.add(format!("{KUBE_PROXY}.{key}"), it.clone())),
            None => self.add(format!("{KUBE_PROXY} = false"), json!(true)),
        }
        entries(json!(config.addons.dns)).into_iter().for_each(|(key, value)| self.add(format!("{DNS}{key}"), value));
        for (name, text) in &config.files {
            self.add(format!("control-plane-files {name}"), json!(text));
        }
        for object in config.objects()? {
            self.add(ObjectName::of(&object).to_string().replacen("the ", MANIFEST, 1), object);
        }
        let others = json!({
            "pod-encryption": config.pod_encryption.then_some(true), "profile": config.profile, "snapshots.s3": config.offsite,
            "roles": grant.roles, "vip": cluster.vip, "snapshots": cluster.snapshots, "proxy": config.proxy,
            "certificate-lifetime": cluster.certificate_lifetime, "the operator CA": config.operator_ca,
            "the etcd CA": config.trusted_etcd_cas().map(|cas| cas.pem()),
            "the keys of Kubernetes": config.key_version(),
        });
        entries(others).into_iter().filter(|(_, it)| !it.is_null()).for_each(|(key, value)| self.add(key, value));
        Ok(())
    }

    /// Adds a setting. A name that is added again, as for a file that is appended to, gets a digest of all its values.
    fn add(&mut self, setting: String, value: Value) {
        let digest = self.0.entry(setting).or_default();
        *digest = Digest::of(format!("{digest}{value}")).short();
    }

    pub fn changes_to(&self, next: &Self) -> Vec<SettingChange> {
        let change = |setting: &String| {
            let action = match (self.0.get(setting), next.0.get(setting)) {
                (old, new) if old == new => return None,
                (None, _) => Action::Add,
                // The platform may have supplied the network configuration, and `apply` leaves that alone.
                (_, None) if setting == NETWORK => return None,
                (_, None) => Action::Remove,
                _ => Action::Change,
            };
            Some(SettingChange { action, setting: setting.clone() })
        };
        BTreeSet::from_iter(self.0.keys().chain(next.0.keys())).into_iter().filter_map(change).collect()
    }
}

impl SettingChange {
    /// Returns the path, if the change is to an entry of `write_files`.
    pub fn file(&self) -> Option<&str> {
        self.setting.strip_prefix(FILE)
    }

    /// Returns the top-level key, spelt with `_`, if the change is to other user-data.
    pub fn user_data_key(&self) -> Option<String> {
        Some(self.setting.strip_prefix(USER_DATA)?.split('.').next()?.replace('-', "_"))
    }

    /// Whether the change is to kube-proxy or DNS, and so to the cluster's objects rather than to the node.
    pub fn is_to_an_addon(&self) -> bool {
        [KUBE_PROXY, DNS].iter().any(|start| self.setting.starts_with(start))
    }

    pub fn is_to_a_manifest(&self) -> bool {
        self.setting.starts_with(MANIFEST)
    }

    /// Says when the change takes effect, if a running node cannot apply it.
    pub fn caveat(&self) -> Option<&'static str> {
        if self.setting == NETWORK {
            return Some("`network` and `mac` take effect when the node boots with its new seed attached");
        }
        match (&*self.user_data_key()?, self.action) {
            ("install_disk", _) => Some("`install-disk` takes effect when the machine is next installed"),
            (_, Action::Add) => None,
            ("runcmd", Action::Change) => {
                Some("`runcmd` has run, and runs again only on a blank disk; a changed `bootcmd` runs at once")
            }
            ("disk_setup" | "fs_setup", _) => Some("a disk that has been partitioned or formatted stays as it is"),
            ("mounts", _) => {
                Some("file systems that are already mounted keep their place and options until the next boot")
            }
            _ => None,
        }
    }
}

impl fmt::Display for SettingChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.action.serialize(&mut *f)?;
        write!(f, " {}", self.setting)
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::{api::settings::Revision, decisions::cluster::tests::Example};

    fn outline(example: &Example, name: &str, cloud_config: Value) -> SettingsOutline {
        let revision = Revision::new(serde_json::from_value(cloud_config).unwrap(), example.config(name));
        SettingsOutline::of(&SeedFiles { user_data: revision.user_data().unwrap().into(), ..SeedFiles::default() })
            .unwrap()
    }

    #[test]
    fn changes_are_named_without_their_values_and_only_for_what_the_node_runs() {
        let old = Example::new(json!({ "labels": { "rack": "7" }, "taints": ["a:NoSchedule"] }));
        let settings = json!({ "labels": { "rack": "8" }, "components": { "etcd": { "log-level": "hush" } } });
        let mut new = Example { cluster: Example::new(settings).cluster, ..old.clone() };
        new.renew(time::Duration::ZERO);
        let before = json!({ "runcmd": ["a"], "write_files": [{ "path": "/etc/a" }, { "path": "/etc/b" }] });
        let after = json!({ "runcmd": ["a", "hush"], "write_files": [{ "path": "/etc/b" }] });
        assert!(!json!(outline(&new, "e1", after.clone())).to_string().contains("hush"));

        let changes = |name| outline(&old, name, before.clone()).changes_to(&outline(&new, name, after.clone()));
        assert_eq!(
            Vec::from_iter(changes("w1").iter().map(ToString::to_string)).join(", "),
            "remove label rack=7, add label rack=8, remove taint a:NoSchedule, change user-data runcmd, \
             remove write_files /etc/a"
        );
        assert!(changes("e1").iter().any(|change| change.setting == "components.etcd.log-level"));
        let caveats = Vec::from_iter(changes("w1").iter().filter_map(SettingChange::caveat));
        assert!(matches!(caveats[..], [one] if one.starts_with("`runcmd` has run")));
    }
}
