//! The wait after `pod-encryption` has been switched on.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kimg_base::{terminal::printable, wait};
use kimg_model::{formats::cluster_file::ClusterFile, values::problem::Code};

use crate::client::{Client, Survey};

/// Waits until no reachable node sends plain pod traffic.
pub fn wait_until_in_effect(client: &Client, cluster: &ClusterFile, limit: Duration) -> Result<()> {
    let check = || {
        for node in Survey::take(client, cluster).nodes {
            if let Some(problem) = node.problems.iter().find(|problem| problem.code == Code::PodTrafficPlain) {
                bail!("{}: {}", node.name, printable(&problem.to_string()));
            }
        }
        Ok(())
    };
    wait::until("pod traffic to be encrypted", limit, check).context("the nodes have kept the settings")
}
