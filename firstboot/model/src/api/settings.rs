//! A generation of a node's settings, as `kimg cluster apply` sends it to a running node.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use time::OffsetDateTime;

use super::join::{self, Revocations};
use crate::{
    cloud_init::seed::{Entries, EntryId},
    formats::{
        node::{FORMAT, NodeConfig, edition::Edition, keys_outdated},
        pki::{Grant, KeyVersion, Statement},
    },
    values::{
        problem::{Code, Problem},
        roles::Role,
        versioned::check_format,
        yaml,
    },
};

/// One generation of a node's user-data. It has no `Debug`, because users put secrets into cloud-config.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Revision {
    /// The cloud-config without its `kimg:` key.
    pub cloud_config: Map<String, Value>,
    pub config: NodeConfig,
    /// The user-data entries that the cluster folder has added or removed for this node over its generations. The node
    /// may drop these without asking.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub changed_entries: BTreeSet<EntryId>,
    /// Whether the node may also drop entries that did not come from the cluster folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drops_other_entries: bool,
}

impl Statement for Revision {
    const PURPOSE: &'static str = "settings";
}

/// The fields that a revision has in every format, including formats newer than this kimg.
#[derive(Serialize, Deserialize)]
pub struct AnyRevision {
    config: AnyConfig,
}

#[derive(Serialize, Deserialize)]
struct AnyConfig {
    format: u32,
    generation: u64,
}

impl Statement for AnyRevision {
    const PURPOSE: &'static str = Revision::PURPOSE;
}

impl AnyRevision {
    pub fn generation(&self) -> u64 {
        self.config.generation
    }

    pub fn check_format(&self) -> Result<(), Problem> {
        check_format(format!("generation {} of the settings", self.generation()), self.config.format, FORMAT).map_err(
            |cause| Problem::new(Code::ImageTooOld, cause.to_string(), "Run `kimg cluster upgrade` for this node"),
        )
    }
}

/// The request that gives a node new settings.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Offer {
    pub revision: Revision,
    /// How long the node has to become healthy with the new settings.
    pub trial_seconds: u32,
}

/// Which settings a node has, and the state of any trial of new ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SettingsStatus {
    /// The generation that the node has accepted and would boot with.
    pub generation: u64,
    pub edition: Option<Edition>,
    #[serde(skip_serializing_if = "KeyVersion::is_first")]
    pub key_version: KeyVersion,
    pub on_trial: Option<u64>,
    pub reverted: Option<Reverted>,
}

impl SettingsStatus {
    /// Returns the status of a node that runs with `config` and has no trial.
    pub fn from_config(config: &NodeConfig) -> Self {
        Self {
            generation: config.generation,
            edition: config.edition.clone(),
            key_version: config.key_version(),
            ..Self::default()
        }
    }
}

/// A generation of settings that failed its trial, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reverted {
    pub generation: u64,
    pub cause: String,
}

impl Revision {
    pub fn new(cloud_config: Map<String, Value>, config: NodeConfig) -> Self {
        let mut revision = Self { cloud_config, config, changed_entries: BTreeSet::new(), drops_other_entries: false };
        revision.config.format = revision.needed_format();
        revision
    }

    /// Fails if this revision would drop entries of `current` that did not come from the cluster folder, such as a
    /// mount that was added to the seed by hand.
    pub fn check_nothing_is_lost(&self, current: &Entries) -> Result<(), Problem> {
        let own = Entries::of_config(&self.cloud_config);
        let lost = current.keys_of(|id| !own.contains(id) && !self.changed_entries.contains(id));
        if lost.is_empty() || self.drops_other_entries {
            return Ok(());
        }
        Err(Problem::new(
            Code::SettingsDropUserData,
            format!("the node's user-data has entries that the cluster file lacks, and they would be lost: {lost}"),
            "Copy them into a file that `user-data` in the cluster file names, or give `kimg cluster apply` \
             --drop-user-data",
        ))
    }

    /// Renders the revision as a `#cloud-config` file.
    pub fn user_data(&self) -> yaml::Result<String> {
        let mut document = self.cloud_config.clone();
        document.insert("kimg".to_owned(), json!(self.config));
        Ok(format!("#cloud-config\n{}", yaml::to_string(&document)?))
    }

    /// Removes the CA keys before the revision is sent. A node gets them only from its seed, or in a rotation.
    pub fn without_shared_keys(self) -> Self {
        Self { config: NodeConfig { etcd_ca: None, control_plane: None, ..self.config }, ..self }
    }

    /// Checks that a node with the settings `current` can switch to this revision, and adds the node's CA keys to it
    /// unless it replaces them.
    pub fn as_successor_of(mut self, current: &NodeConfig) -> Result<Self, Problem> {
        if self.config.key_version() == current.key_version() {
            (self.config.etcd_ca, self.config.control_plane) = (current.etcd_ca.clone(), current.control_plane.clone());
        }
        let refuse = |cause: String, remedy| Err(Problem::new(Code::SettingsRefused, cause, remedy));
        let (old, new) = (current.grant()?, Grant::from_pem(&self.config.credential.certificate));
        if self.config.cluster_id() != current.cluster_id() || !new.is_some_and(|new| old.is_same_machine(&new)) {
            let cause = format!("the settings give {} another cluster, name, address or roles", old.holder.name());
            return refuse(cause, "Undo that, or boot the machine from a blank disk with its new seed");
        }
        if !self.config.cluster.has_networks_of(&current.cluster) {
            return refuse(
                "the subnets and the DNS domain cannot change".to_owned(),
                "Restore the previous values in the cluster file",
            );
        }
        if old.roles.has(Role::ControlPlane) {
            self.config.components.check_etcd_prefix_unchanged(&current.components)?;
        }
        if self.config.generation < current.generation {
            let cause = format!("the node already has newer settings, of generation {}", current.generation);
            return refuse(cause, "Use the newest copy of the cluster folder");
        }
        self.config.check_keys_follow(current)?;
        if old.roles.is_server() && self.config.etcd_ca.is_none() {
            return Err(keys_outdated());
        }
        self.config.grant()?;
        Ok(self)
    }

    /// Whether this revision differs from `user_data` in more than its generation, edition and date. `current` is the
    /// `kimg:` key of `user_data`.
    pub fn changes(&self, user_data: &[u8], current: &NodeConfig) -> bool {
        let NodeConfig { generation, edition, issued, .. } = current.clone();
        let config = NodeConfig { generation, edition, issued, ..self.config.clone() };
        !Self { config, ..self.clone() }.user_data().is_ok_and(|text| text.as_bytes() == user_data)
    }

    /// Whether the cluster may give this revision to the node with the grant `holder`. A revision contains a new
    /// credential, so a worker whose credential is revoked or expired must not get it.
    pub fn may_be_sent_to(&self, holder: &Grant, revocations: &Revocations, now: OffsetDateTime) -> bool {
        let joins = !holder.roles.is_server();
        Grant::from_pem(&self.config.credential.certificate).is_some_and(|own| own.is_same_machine(holder))
            && (!joins || join::check_credential(holder, revocations, now).is_ok())
    }
}

impl Grant {
    /// Whether both grants are for the same machine. Labels, taints and a control plane's `worker` role may differ,
    /// because they only change the Node object.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.holder == other.holder && self.roles.runs_the_same_as(&other.roles)
    }
}

#[cfg(test)]
mod tests {

    use time::Duration;

    use super::*;
    use crate::{
        cloud_init::seed::{Seed, SeedFiles},
        decisions::cluster::tests::{Example, now},
        formats::pki::Signed,
    };

    fn revision(example: &Example, name: &str) -> Revision {
        Revision::new(Map::new(), example.config(name))
    }

    fn changed(example: &Example, settings: Value) -> Example {
        let mut later = Example { cluster: Example::new(settings).cluster, ..example.clone() };
        later.renew(Duration::ZERO);
        later
    }

    #[test]
    fn a_node_ends_up_with_the_seed_that_the_folder_has() {
        let old = Example::new(json!({}));
        let new = changed(&old, json!({ "labels": { "rack": "7" } }));
        let sent = revision(&new, "cp1").without_shared_keys();
        assert_eq!(serde_json::to_string(&sent).unwrap().matches("BEGIN PRIVATE KEY").count(), 1);
        let user_data = sent.as_successor_of(&old.config("cp1")).unwrap().user_data().unwrap().into_bytes();
        let seed = Seed::parse(&SeedFiles { user_data, ..SeedFiles::default() }).unwrap();
        assert_eq!(seed.kimg, Some(new.config("cp1")));
    }

    #[test]
    fn what_cannot_change_on_a_running_node_is_refused() {
        let old = Example::new(json!({}));
        let cause = |new: &Example, name, current: &Example| {
            revision(new, name).as_successor_of(&current.config("cp1")).err().unwrap().cause
        };
        assert!(cause(&old, "cp2", &old).contains("another cluster, name"));
        assert!(cause(&Example::new(json!({})), "cp1", &old).contains("another cluster, name"));
        assert!(cause(&changed(&old, json!({ "dns-domain": "corp" })), "cp1", &old).contains("DNS domain"));
        assert!(cause(&old, "cp1", &changed(&old, json!({ "found": "all" }))).contains("generation 2"));
    }

    #[test]
    fn user_data_from_outside_the_cluster_file_is_dropped_only_on_request() {
        let example = Example::new(json!({}));
        let entries =
            |text: &str| SeedFiles { user_data: text.into(), ..SeedFiles::default() }.user_data_entries().unwrap();
        let given = "#cloud-config\nssh_authorized_keys: [old]\nntp: {enabled: true}\n";
        let mut revision = revision(&example, "w1");
        revision.cloud_config.insert("ntp".to_owned(), json!({ "enabled": true }));
        revision.changed_entries = entries(given).differences(&Entries::of_config(&revision.cloud_config));
        let lost =
            |revision: &Revision, text: &str| revision.check_nothing_is_lost(&entries(text)).err().map(|it| it.cause);

        assert_eq!(lost(&revision, given), None);
        let mount = format!("{given}mounts: [[/dev/vdb, /secret-path]]\n");
        assert!(lost(&revision, &mount).unwrap().ends_with("lost: `mounts`"));
        assert!(lost(&revision, &given.replace("[old]", "[old, other]")).unwrap().ends_with("`ssh_authorized_keys`"));
        let with_script = json!([{ "content": given }, { "content": "#!/bin/sh\ntrue" }]);
        assert!(lost(&revision, &format!("#cloud-config-archive\n{with_script}")).is_some());
        assert_eq!(lost(&Revision { drops_other_entries: true, ..revision.clone() }, &mount), None);
        revision.cloud_config.insert("mounts".to_owned(), json!([["/dev/vdb", "/secret-path"]]));
        assert_eq!(lost(&revision, &mount), None);
    }

    #[test]
    fn a_new_generation_number_alone_is_no_change() {
        let old = Example::new(json!({}));
        let new = changed(&old, json!({ "pool": [{ "name": "spot", "labels": { "a": "b" } }] }));
        let changes = |name| {
            revision(&new, name).changes(revision(&old, name).user_data().unwrap().as_bytes(), &old.config(name))
        };
        assert_eq!(["cp1", "spot"].map(changes), [false, true]);
    }

    #[test]
    fn a_credential_that_could_not_join_gets_no_newer_one() {
        let example = Example::new(json!({}));
        let gets = |whose, holder, everyone, days| {
            let revocations = Revocations { everyone, ..Revocations::default() };
            revision(&example, whose).may_be_sent_to(&example.grant(holder), &revocations, now() + Duration::days(days))
        };
        assert!(gets("w1", "w1", 0, 0) && gets("cp1", "cp1", 2, 400));
        assert!(!gets("w1", "w1", 2, 0) && !gets("w1", "w1", 0, 400) && !gets("cp1", "w1", 0, 0));
    }

    #[test]
    fn only_the_operators_signature_is_accepted() {
        let example = Example::new(json!({}));
        let (ours, theirs) = (&example.keys.operator_ca, &example.keys.etcd_ca);
        let opens = |signed: &Signed| signed.open::<Revision>(&ours.certificate).is_some();
        let signed = Signed::new(&revision(&example, "w1"), ours).unwrap();
        let altered = serde_json::to_string(&signed).unwrap().replace("10.0.0.11", "10.0.0.66");
        assert!(opens(&signed) && !opens(&serde_json::from_str(&altered).unwrap()));
        assert!(!opens(&Signed::new(&revision(&example, "w1"), theirs).unwrap()));
    }
}
