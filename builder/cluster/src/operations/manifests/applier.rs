//! The control planes that apply manifests, as the operator sees them.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use kimg_base::{terminal::printable, wait};
use kimg_model::{
    api::{
        manifests::{ApplyNow, ApplyState, ManifestStatus},
        routes,
        status::NodeStatus,
    },
    decisions::workload::short_list,
    formats::manifest::ObjectName,
    values::{peer::Peer, problem::Code, roles::Role},
};

use crate::client::{Agent, Client, NodeReport, retry};

/// One control plane that speaks for all with its image.
pub struct Applier<'a> {
    pub peer: Peer,
    /// The label of its image.
    pub image: String,
    pub agent: Agent<'a>,
}

impl<'a> Applier<'a> {
    /// Returns one for each image that a serving control plane runs. kimg 0.1 has none, and applies at each new boot.
    pub fn all<'b>(client: &'a Client, nodes: impl IntoIterator<Item = &'b NodeReport>) -> Vec<Self> {
        let serving = nodes.into_iter().filter(|node| node.roles.has(Role::ControlPlane) && node.is_serving());
        let mut serving = Vec::from_iter(serving.filter_map(|node| Some((node, node.status.as_ref()?))));
        serving.sort_by_key(|(_, status)| std::cmp::Reverse(status.settings.as_ref().map(|it| it.generation)));
        let mut seen = BTreeSet::new();
        serving.retain(|(_, status)| status.understands.contains("manifests") && seen.insert(&status.image));
        let applier = |(node, status): (&NodeReport, &NodeStatus)| Self {
            peer: node.peer(),
            image: status.image.clone(),
            agent: client.node(&node.peer()),
        };
        serving.into_iter().map(applier).collect()
    }

    pub fn recipe(&self) -> &str {
        recipe_of(&self.image)
    }

    /// Whether every reachable Kubernetes node of its recipe runs its image.
    pub fn has_no_node_behind<'b>(&self, nodes: impl IntoIterator<Item = &'b NodeReport>) -> bool {
        let statuses =
            nodes.into_iter().filter(|node| node.roles.runs_kubelet()).filter_map(|node| node.status.as_ref());
        statuses.map(|status| &status.image).all(|image| *image == self.image || recipe_of(image) != self.recipe())
    }

    pub fn status(&self) -> Result<ManifestStatus> {
        self.agent.ask::<routes::GetManifestStatus>()
    }

    /// Has the manifests applied whatever the other nodes run, and waits until they are.
    pub fn apply(&self, which: ApplyNow, limit: Duration) -> Result<()> {
        retry::call(&self.peer.name, || self.agent.call::<routes::ApplyManifests>(&which))?;
        self.wait_until_applied(limit, |status| {
            status.of_image == ApplyState::Applied && status.of_cluster_file == ApplyState::Applied
        })
    }

    pub fn wait_until_applied(&self, limit: Duration, is_applied: impl Fn(&ManifestStatus) -> bool) -> Result<()> {
        wait::until("the manifests to be applied", limit, || {
            if is_applied(&self.status()?) {
                return Ok(());
            }
            let own = self.agent.ask::<routes::Status>()?;
            let refusal = own.problems.iter().find(|it| it.code == Code::ManifestRefused).map(ToString::to_string);
            let wait = own.waiting_for.map(|what| format!("{} waits for {what}", self.peer.name));
            bail!(printable(&refusal.or(wait).unwrap_or_else(|| format!("{} has not finished", self.peer.name))))
        })
    }

    /// Waits until every object is available, except the `excused` ones.
    pub fn wait_until_available(&self, limit: Duration, excused: &[ObjectName]) -> Result<()> {
        wait::until("the workloads to be available", limit, || {
            let unavailable = self.status()?.unavailable.into_iter().filter(|(name, _)| !excused.contains(name));
            let faults = Vec::from_iter(unavailable.map(|(name, why)| format!("{name} {why}")));
            ensure!(faults.is_empty(), printable(&short_list(&faults)));
            Ok(())
        })
    }
}

fn recipe_of(label: &str) -> &str {
    label.split('@').next().unwrap_or_default()
}
