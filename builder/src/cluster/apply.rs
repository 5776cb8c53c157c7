//! `kimg cluster apply`, and the options that it shares with `kimg cluster rotate`.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use clap::Args;
use kimg_cluster::{
    Folder, cluster_file,
    operations::apply::{self, Options, Request},
};
use kimg_model::values::lifetime::Lifetime;

use crate::{stdout, target};

#[derive(Args)]
pub struct Apply {
    /// [default: the cluster file as it was last read]
    #[arg(value_name = "CLUSTER.toml")]
    file: Option<PathBuf>,
    #[command(flatten)]
    rollout: SettingsRollout,
}

#[derive(Args)]
pub struct SettingsRollout {
    /// How long a node may take to be healthy again, before it reverts
    #[arg(long, value_name = "SPAN", default_value = "5m")]
    timeout: Lifetime,
    /// How many workers are changed at once [default: a tenth of them]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Go on although a control plane or etcd node is down. The API may be interrupted, but etcd keeps its quorum
    #[arg(long)]
    skip_unreachable: bool,
    /// Succeed although unreachable workers keep their old settings for now
    #[arg(long)]
    allow_skipped: bool,
    /// Go on although a node loses user-data that it did not get from the cluster file
    #[arg(long)]
    drop_user_data: bool,
    /// Go on although new settings of kube-proxy or DNS replace a configuration that was edited in the cluster
    #[arg(long)]
    drop_edits: bool,
    /// Go on although another copy of the cluster folder has changed the cluster, and replace that copy's settings
    #[arg(long)]
    force: bool,
    /// List what would change and restart on each node, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Apply {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let cluster = self.file.as_deref().map(cluster_file::load).transpose()?;
        let (options, json) = self.rollout.options();
        apply::run(folder, Request::Apply(cluster.map(Box::new)), &options, |report| stdout::report(report, json))
    }
}

impl SettingsRollout {
    /// Returns the options, and whether the report is JSON.
    pub fn options(self) -> (Options, bool) {
        let Self { timeout, batch, skip_unreachable, allow_skipped, drop_user_data, drop_edits, force, dry_run, json } =
            self;
        let trial_timeout = timeout.0.unsigned_abs();
        let options = Options {
            trial_timeout,
            batch,
            skip_unreachable,
            allow_skipped,
            drop_user_data,
            drop_edits,
            force,
            dry_run,
        };
        (options, json)
    }
}
