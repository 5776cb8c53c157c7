//! The routes on which nodes follow the mesh, and what NetworkPolicy allows their pods.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kimg_model::{
    api::{
        mesh::{MeshRequest, MeshUpdate},
        network_policy::{PolicyRequest, PolicyUpdate},
    },
    values::problem::{Code, Problem},
};
use tokio::time::timeout;

use crate::{
    admission::{Caller, stored_exclusions},
    agent::Agent,
};

/// How long a request is held while there is nothing new. Nodes wait 30 s for an answer.
const LONG_POLL: Duration = Duration::from_secs(15);

impl Agent {
    /// Holds a request until there is something to answer. Every node has one open, so it must not take a thread.
    pub async fn wait_for_newer_policy(&self, request: &[u8]) {
        if let (Some(source), Ok(request)) = (self.policy_source.get(), serde_json::from_slice(request)) {
            timeout(LONG_POLL, source.wait_for_newer(&request)).await.ok();
        }
    }

    /// Gives a node its own policy. A refusal is no `not-allowed`, which nodes take for a release without this route.
    pub fn fetch_policy(&self, caller: &Caller, request: &PolicyRequest) -> Result<Option<PolicyUpdate>> {
        let (node, view) = (&request.node, self.nodes.view());
        ensure!(caller.grant.holder.covers(node), "the credential is not for {node}");
        // Early in a boot the Nodes are not known yet, and the boot may be waiting for a webhook's pod.
        let is_admitted = view.census.admitted.get(node.as_str()).is_some_and(|it| it.address == caller.source);
        ensure!(is_admitted || view.own.is_none(), "no Node {node} has been admitted at {}", caller.source);
        let is_removed = || stored_exclusions().refuses(&caller.grant, node, caller.source);
        ensure!(is_admitted || !is_removed(), "{node} was removed");
        self.policy_source.get().context("it has not started its control plane yet")?.answer(request)
    }

    pub async fn wait_for_newer_mesh(&self, request: &[u8]) {
        if let (Some(source), Ok(MeshRequest { known, .. })) = (self.mesh_source.get(), serde_json::from_slice(request))
        {
            timeout(LONG_POLL, source.wait_for_newer(known)).await.ok();
        }
    }

    pub fn fetch_mesh(&self, caller: &Caller, MeshRequest { node, known }: &MeshRequest) -> Result<MeshUpdate> {
        let (source, view) =
            (self.mesh_source.get().context("it has not started its control plane yet")?, self.nodes.view());
        // A worker needs the control planes' Nodes then, to tell whether its own is admitted.
        let is_mixed = || Problem::new(Code::NotAllowed, "a control plane runs kimg 0.1", "Upgrade it");
        ensure!(!view.census.has_old_control_plane, is_mixed());
        let is_admitted = view.census.admitted.get(node.as_str()).is_some_and(|it| it.address == caller.source);
        ensure!(is_admitted && caller.grant.holder.covers(node), "the caller is not the admitted Node {node}");
        source.since(*known)
    }
}
