//! `kimg cluster upgrade`.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use clap::Args;
use kimg_cluster::{
    Folder,
    operations::upgrade::{self, Options, Refused},
};
use kimg_model::{
    decisions::upgrade::Choices,
    values::{lifetime::Lifetime, name::Name},
};

use crate::{stdout, target, update_source};

#[derive(Args)]
pub struct Upgrade {
    /// One update for each recipe: a file, a delta, a build's output folder, or REGISTRY/NAME:TAG
    #[arg(value_name = "UPDATE", required = true)]
    updates: Vec<PathBuf>,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Only send the updates. A later run without this option then has nothing to send
    #[arg(long, conflicts_with = "dry_run")]
    stage: bool,
    /// Upgrade only these nodes [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    nodes: Vec<Name>,
    /// How many workers are upgraded at once [default: a tenth of them]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// How long a node's pods may take to leave
    #[arg(long, value_name = "SPAN", default_value = "10m")]
    drain_timeout: Lifetime,
    /// How long a node that has booted the update may take to be healthy, before it rolls back
    #[arg(long, value_name = "SPAN", default_value = "10m")]
    trial_timeout: Lifetime,
    /// How long the new manifests may take to be applied, and then their workloads to be available
    #[arg(long, value_name = "SPAN", default_value = "10m")]
    workload_timeout: Lifetime,
    /// Restart nodes with their pods on them
    #[arg(long)]
    no_drain: bool,
    /// Do not back up etcd first
    #[arg(long)]
    no_snapshot: bool,
    /// Keep no baked image that is in use and that an update lacks. Nodes will have to pull it
    #[arg(long)]
    allow_dropped_images: bool,
    /// Go on although the API refuses an object of the new manifests now
    #[arg(long)]
    allow_refused_objects: bool,
    /// Succeed although unreachable workers stay on their old image
    #[arg(long)]
    allow_skipped: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Upgrade {
    pub fn run(self, folder: &Folder) -> Result<()> {
        let Self { nodes, no_drain, allow_dropped_images, batch, no_snapshot, allow_skipped, dry_run, json, .. } = self;
        // A wrong folder is reported before any download.
        folder.known_state()?;
        let updates = update_source::open_all(folder, &self.updates)?;
        target::enter_lab_if_any(folder)?;
        let choices = Choices { nodes, no_drain: no_drain || self.stage, allow_dropped_images };
        let [drain_timeout, trial_timeout, workload_timeout] =
            [self.drain_timeout, self.trial_timeout, self.workload_timeout].map(|span| span.0.unsigned_abs());
        let options = Options {
            choices,
            batch,
            drain_timeout,
            trial_timeout,
            workload_timeout,
            allow_refused_objects: self.allow_refused_objects,
            no_snapshot,
            allow_skipped,
            dry_run,
            only_stage: self.stage,
        };
        let outcome = upgrade::run(folder, &updates, &options, |report| stdout::report(report, json));
        if let Some(refused) = outcome.as_ref().err().filter(|_| json).and_then(|it| it.downcast_ref::<Refused>()) {
            stdout::json(refused)?;
        }
        outcome
    }
}
