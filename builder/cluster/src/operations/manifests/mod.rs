//! `kimg cluster manifests`: compares the cluster with its image's and its cluster file's manifests, and mends it.

mod applier;
mod compare;

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use kimg_base::terminal::printable;
use kimg_model::{
    api::{manifests::ApplyNow, routes},
    decisions::manifests::Source,
    values::roles::Role,
};
use serde::Serialize;

pub(super) use self::{
    applier::Applier,
    compare::{Action, Difference, compare, ledger},
};
use crate::{
    client::{Client, Survey},
    folder::Folder,
    kubernetes::api::Api,
};

#[derive(Serialize)]
pub struct Differences {
    differences: Vec<Difference>,
}

impl Differences {
    /// Fails if the cluster differs from its manifests.
    pub fn verdict(&self) -> Result<()> {
        let count = self.differences.len();
        ensure!(count == 0, "{count} objects differ from their manifests; `kimg cluster manifests apply` mends that");
        Ok(())
    }
}

impl fmt::Display for Differences {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for difference in &self.differences {
            writeln!(f, "{difference}")?;
            if let Action::Change { fields } = &difference.action {
                fields.iter().try_for_each(|field| writeln!(f, "  {}", printable(field)))?;
            }
        }
        Ok(())
    }
}

/// Returns one control plane for each recipe.
fn appliers<'a>(client: &'a Client, survey: &Survey) -> Result<Vec<Applier<'a>>> {
    let appliers = Applier::all(client, &survey.nodes);
    ensure!(!appliers.is_empty(), "no control plane is ready, or all run kimg 0.1; see `kimg cluster status`");
    let control_planes = || survey.nodes.iter().filter(|node| node.roles.has(Role::ControlPlane));
    let are_alike = appliers.iter().all(|applier| applier.has_no_node_behind(control_planes()));
    ensure!(are_alike, "the control planes run two images of one recipe; finish that upgrade first");
    Ok(appliers)
}

fn differences(folder: &Folder, appliers: &[Applier]) -> Result<Differences> {
    let mut differences = Vec::new();
    for (index, applier) in appliers.iter().enumerate() {
        let objects = applier.agent.ask::<routes::ListManifests>()?;
        let of_cluster_file = (index == 0).then_some((Source::ClusterFile, objects.of_cluster_file));
        for (source, objects) in of_cluster_file.into_iter().chain([(Source::Recipe(objects.recipe), objects.of_image)])
        {
            differences.extend(Api::with_retries(folder, |api| compare(api, &source, &objects))?.differences);
        }
    }
    Ok(Differences { differences })
}

pub fn diff(folder: &Folder) -> Result<Differences> {
    let (client, state) = Client::open(folder)?;
    differences(folder, &appliers(&client, &Survey::take(&client, &state.cluster))?)
}

/// `show` gets what is about to change. `limit` is for each wait.
pub fn apply(folder: &Folder, limit: Duration, show: impl FnOnce(&Differences) -> Result<()>) -> Result<()> {
    let (client, state) = Client::open(folder)?;
    let appliers = appliers(&client, &Survey::take(&client, &state.cluster))?;
    show(&differences(folder, &appliers)?)?;
    appliers.iter().try_for_each(|applier| applier.apply(ApplyNow::Again, limit))?;
    appliers.iter().try_for_each(|applier| applier.wait_until_available(limit, &[]))
}
