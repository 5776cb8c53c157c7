//! The checks before and after a change of the cluster file's objects, which the control planes apply.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kimg_base::warning;
use kimg_model::{api::manifests::ApplyState, decisions::manifests::Source, formats::cluster_file::ClusterFile};
use serde_json::Value;

use crate::{
    client::{Client, Survey},
    folder::Folder,
    kubernetes::api::Api,
    operations::manifests::{Action, Applier, compare},
};

/// Fails if the API server would refuse an object.
pub fn check(folder: &Folder, objects: &[Value]) -> Result<()> {
    let comparison = Api::with_retries(folder, |api| compare(api, &Source::ClusterFile, objects))
        .context("`manifests` and `load-balancer-addresses` can change only while the API works")?;
    let mut refused = String::new();
    for difference in comparison.differences {
        match difference.action {
            Action::Refused { .. } => refused += &format!("\n  {difference}"),
            Action::Unchecked { .. } => warning!("{difference}"),
            _ => {}
        }
    }
    ensure!(refused.is_empty(), "no node was changed, because:{refused}");
    Ok(())
}

pub fn wait_until_applied(client: &Client, cluster: &ClusterFile, limit: Duration) -> Result<()> {
    let appliers = Applier::all(client, &Survey::take(client, cluster).nodes);
    let applier = appliers.first().context("no control plane is ready");
    (applier.and_then(|it| it.wait_until_applied(limit, |status| status.of_cluster_file == ApplyState::Applied)))
        .context("the nodes have kept the settings, but the cluster file's objects are not all applied; see `kimg cluster manifests diff`")
}
