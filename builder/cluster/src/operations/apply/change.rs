//! What new settings change on one node.

use std::collections::BTreeSet;

use anyhow::Result;
use kimg_model::{
    api::{
        outline::{Action, SettingChange, SettingsOutline},
        routes,
        settings::Revision,
    },
    cloud_init::seed::{Seed, SeedFiles},
    decisions::{
        cluster::NodeOrPool,
        plan::file_effect::FileEffect,
        restarts::{Service, restarts},
    },
    values::yaml,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::target::Target;
use crate::{
    folder::Folder,
    rollout::{Change, Outcome, Plan},
    seeds::written::written_seed,
};

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct SettingsChange {
    changes: Vec<SettingChange>,
    /// Everything that the node runs, if its present settings are unknown.
    #[serde(serialize_with = "as_names")]
    restarts: BTreeSet<Service>,
    /// The changes that do not take effect at once, each with when it will.
    pub not_in_effect: BTreeSet<String>,
}

fn as_names<S: Serializer>(services: &BTreeSet<Service>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(services.iter().map(Service::to_string))
}

impl Change for SettingsChange {
    const ACTIVITY: &str = "changing";
    const AFTER_FAILURE: &str =
        "No further node was touched, and the folder's seeds are as they were. Fix the cause, and run this again";

    fn word(outcome: Outcome) -> &'static str {
        match outcome {
            Outcome::Planned => "pending",
            Outcome::Changed => "applied",
            Outcome::Unchanged | Outcome::LeftAlone => "unchanged",
            Outcome::Skipped => "skipped",
            Outcome::Failed => "failed",
        }
    }

    fn summary(&self) -> String {
        let names = Vec::from_iter(self.restarts.iter().map(Service::to_string)).join(", ");
        format!("restarts {}", if names.is_empty() { "nothing" } else { &names })
    }

    fn details(&self) -> Vec<String> {
        self.changes.iter().map(SettingChange::to_string).collect()
    }

    fn empty_fields() -> Value {
        json!(Self::default())
    }
}

/// Lists the settings that a node or pool has with `revision`.
pub fn outline(owner: &NodeOrPool, revision: &Revision) -> Result<SettingsOutline> {
    let network = owner.node.and_then(|node| node.network_config()).map(|network| yaml::to_string(&network));
    let (user_data, network_config) = (revision.user_data()?.into(), network.transpose()?.unwrap_or_default().into());
    Ok(SettingsOutline::of(&SeedFiles { user_data, network_config, ..SeedFiles::default() })?)
}

impl SettingsChange {
    /// Compares with what the node has. After `kimg cluster init` or a failed run, the folder's seed differs from that.
    pub fn plan(folder: &Folder, target: &Target, generation: u64, next: &SettingsOutline) -> Plan<Self> {
        let Some(status) = target.settings() else { return Plan::Leave(Outcome::Skipped, target.status.clone().err()) };
        if status.generation == generation && status.on_trial.is_none() {
            return Plan::Leave(Outcome::Unchanged, None);
        }
        // A node of kimg 0.1 cannot list its settings, but they may be those of the folder's seed.
        let written = || {
            let files = written_seed(folder, target.owner.name);
            Seed::parse(&files).ok()?.kimg.filter(|config| config.generation == status.generation)?;
            SettingsOutline::of(&files).ok()
        };
        let present = target.agent.ask::<routes::GetSettings>().ok().or_else(written);
        let changes = present.as_ref().map(|present| present.changes_to(next)).unwrap_or_default();
        let mut not_in_effect =
            BTreeSet::from_iter(changes.iter().filter_map(SettingChange::caveat).map(str::to_owned));
        if target.status.as_ref().is_ok_and(|status| status.understands.is_empty()) {
            not_in_effect.extend(changes.iter().filter_map(caveat_of_first_release));
        }
        let roles = target.owner.roles();
        let own = Vec::from_iter(changes.iter().filter(|change| !change.is_to_an_addon()).cloned());
        let mut restarts = restarts(&own, &roles, &target.owner.settings);
        if present.is_none() || status.on_trial.is_some() {
            restarts.extend(Service::all_on(&roles));
        }
        Plan::Change(Self { changes, restarts, not_in_effect })
    }

    pub fn changes_an_addon(&self) -> bool {
        self.changes.iter().any(SettingChange::is_to_an_addon)
    }

    pub fn changes_a_manifest(&self) -> bool {
        self.changes.iter().any(SettingChange::is_to_a_manifest)
    }

    pub fn restarts_etcd(&self) -> bool {
        self.restarts.contains(&Service::Etcd)
    }
}

fn caveat_of_first_release(change: &SettingChange) -> Option<String> {
    let path = change.file()?;
    match change.action {
        Action::Remove => Some(format!("{path} stays, because the node runs kimg 0.1; remove it there")),
        _ => FileEffect::of(path)
            .map(|_| format!("{path} takes effect at the next boot, because the node runs kimg 0.1")),
    }
}
