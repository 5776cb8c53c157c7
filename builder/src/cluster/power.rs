//! `kimg cluster reboot`, `shutdown` and `reset`.

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use kimg_cluster::{
    Folder,
    operations::power::{self, Options},
};
use kimg_model::{
    api::power::{Consent, PowerAction},
    values::{lifetime::Lifetime, name::Name},
};

use super::confirm;
use crate::{stdout, target};

#[derive(Args)]
pub struct OfSomeOrAll {
    #[arg(value_name = "NODE", required_unless_present = "all")]
    nodes: Vec<Name>,
    /// Take every node of the cluster
    #[arg(long, conflicts_with = "nodes")]
    all: bool,
    #[command(flatten)]
    rollout: PowerRollout,
}

#[derive(Args)]
pub struct Reset {
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<Name>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
    /// Also erase the data that restores have set aside, and the snapshots of earlier etcd clusters
    #[arg(long)]
    erase_old_data: bool,
    #[command(flatten)]
    rollout: PowerRollout,
}

#[derive(Args)]
struct PowerRollout {
    /// How long a node's drain may take
    #[arg(long, value_name = "SPAN", default_value = "10m")]
    drain_timeout: Lifetime,
    /// Leave the pods on each node, whatever their disruption budgets say. This needs no API
    #[arg(long, conflicts_with = "drain_timeout")]
    no_drain: bool,
    /// How long a node may take to go down and, if it restarts, to be ready again
    #[arg(long, value_name = "SPAN", default_value = "20m")]
    timeout: Lifetime,
    /// How many workers go down at once [default: a tenth of them, and all for `shutdown --all`]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Go on although etcd may lose its quorum or its only copy of some data, or a trial is under way
    #[arg(long)]
    force: bool,
    /// Succeed although some nodes do not answer
    #[arg(long)]
    allow_skipped: bool,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl OfSomeOrAll {
    pub fn run(self, folder: &Folder, action: PowerAction) -> Result<()> {
        self.rollout.run(folder, action, self.nodes, false, false)
    }
}

impl Reset {
    pub fn run(self, folder: &Folder) -> Result<()> {
        self.rollout.run(folder, PowerAction::Reset, self.nodes, self.yes, self.erase_old_data)
    }
}

impl PowerRollout {
    fn run(
        self,
        folder: &Folder,
        action: PowerAction,
        nodes: Vec<Name>,
        yes: bool,
        erase_old_data: bool,
    ) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let Self { batch, force, allow_skipped, dry_run, json, .. } = self;
        let (timeout, drain_timeout) =
            (self.timeout.0.unsigned_abs(), (!self.no_drain).then(|| self.drain_timeout.0.unsigned_abs()));
        let options = Options {
            action,
            nodes,
            drain_timeout,
            timeout,
            batch,
            consent: Consent { force, erase_old_data },
            allow_skipped,
            dry_run,
        };
        power::run(folder, &options, |cluster, what| confirm::ask(cluster, what, yes), |it| stdout::report(it, json))
    }
}
