//! `kimg cluster rotate`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use clap::Args;
use kimg_cluster::{
    Folder,
    operations::rotate::{self, Options},
};
use kimg_model::values::{key_name::KeyName, name::Name};

use super::apply::SettingsRollout;
use crate::{stdout, target};

#[derive(Args)]
pub struct Rotate {
    /// `all`, or some of kubernetes-ca, front-proxy-ca, etcd-ca, service-account-key, secrets-key, operator-ca and
    /// snapshot-key
    #[arg(value_name = "KEY", default_value = "operator-ca", value_parser = parse_keys)]
    keys: Vec<BTreeSet<KeyName>>,
    /// Remove these nodes from the cluster without a drain, instead of waiting for them
    #[arg(long, value_name = "NODE,...", value_delimiter = ',', conflicts_with = "dry_run")]
    shut_out: Vec<Name>,
    /// Erase a node's other slot if it has an image of kimg 0.1, which could not read the new keys
    #[arg(long)]
    erase_old_slots: bool,
    /// Stop while the old keys are still trusted, to hand out new kubeconfigs and tokens first
    #[arg(long)]
    keep_old: bool,
    #[command(flatten)]
    rollout: SettingsRollout,
}

fn parse_keys(text: &str) -> Result<BTreeSet<KeyName>, String> {
    if text.eq_ignore_ascii_case("all") { Ok(KeyName::ALL.into()) } else { text.split(',').map(str::parse).collect() }
}

impl Rotate {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let Self { keys, shut_out, erase_old_slots, keep_old, rollout } = self;
        let (names, (rollout, json)) = (BTreeSet::from_iter(keys.into_iter().flatten()), rollout.options());
        let options = Options { rollout, shut_out, erase_old_slots, keep_old };
        if names.iter().any(|name| name.is_on_nodes()) {
            ensure!(
                !options.rollout.skip_unreachable && !options.rollout.allow_skipped,
                "no node may miss a phase of this rotation; to go on without one, give --shut-out NODE"
            );
            return rotate::in_phases(folder, &names, &options, |report| stdout::report(report, json));
        }
        ensure!(!options.keep_old, "these keys are replaced in one step, so --keep-old cannot keep them");
        rotate::in_one_step(folder, &names, &options, |report| stdout::report(report, json))
    }
}
