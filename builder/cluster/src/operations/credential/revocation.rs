//! Makes the nodes refuse a delegate. This needs neither etcd nor the API.

use std::fmt;

use anyhow::{Context, Result, ensure};
use kimg_base::{parallel, warning};
use kimg_model::{
    api::routes,
    values::{credential_role::CredentialRole, name::Name, roles::Role},
};
use serde::Serialize;
use time::OffsetDateTime;

use crate::{
    client::{Client, NodeReport, Survey, is_unknown_route, retry},
    folder::{Folder, state::State},
    operations::init,
};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Revocation {
    name: Name,
    not_reached: Vec<String>,
}

impl fmt::Display for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.not_reached.join(", ").as_str() {
            "" => writeln!(f, "every node refuses {}", self.name),
            missed => writeln!(f, "not reached: {missed}"),
        }
    }
}

/// `show` gets the report once the nodes were told, also if some were not reached.
pub fn run(
    folder: &Folder,
    name: &Name,
    force: bool,
    allow_skipped: bool,
    show: impl FnOnce(&Revocation) -> Result<()>,
) -> Result<()> {
    let (locked, keys, mut state) = folder.lock()?;
    let role = state.issuance.delegates.get(name).map(|record| record.role);
    ensure!(
        role.is_some() || force,
        "this folder has issued no credential to {name}; `kimg cluster credential --list` shows the names. If another \
         copy of the folder issued it, add --force"
    );
    state.issuance.revoke_delegate(name, OffsetDateTime::now_utc());
    locked.save_state(&state)?;
    let client = Client::new(&keys, &state)?.with_longer_timeout();
    let survey = Survey::take(&client, &state.cluster);
    let mut not_reached = tell(&client, &state, &survey.nodes);
    let can_spread =
        state.cluster.nodes_with(Role::ControlPlane).any(|node| !not_reached.contains(&node.name.to_string()));
    not_reached
        .extend((!survey.has_node_list && !state.cluster.pools.is_empty()).then(|| "the pools' workers".to_owned()));
    let is_complete = not_reached.is_empty();
    show(&Revocation { name: name.clone(), not_reached })?;
    init::refresh(&locked, state, &keys).context("the nodes that answered were told")?;
    if role.is_none_or(|role| role == CredentialRole::Operator) {
        warning!(
            "an operator had root on every node; if you do not trust {name}, see \"After a leak\" in docs/security.md"
        );
    }
    ensure!(can_spread, "no control plane was told, so {name} still has access; run this again once one answers");
    ensure!(
        is_complete || allow_skipped,
        "some nodes learn of the revocation only from a control plane, once they are back. With --allow-skipped, this \
         is no error"
    );
    Ok(())
}

/// Sends all revocations to the nodes at once, and returns those that it missed.
pub fn tell(client: &Client, state: &State, nodes: &[NodeReport]) -> Vec<String> {
    let revoked = &state.issuance.revoked_delegates;
    let is_told = |node: &NodeReport| {
        let call = || retry::call(&node.name, || client.node(&node.peer()).call::<routes::RevokeDelegates>(revoked));
        // kimg 0.1 refuses every delegate, and `upgrade` tells its successor.
        revoked.is_empty() || node.answer().is_ok() && call().err().is_none_or(|error| is_unknown_route(&error))
    };
    nodes
        .iter()
        .zip(parallel::each(nodes, is_told))
        .filter(|(_, is_told)| !is_told)
        .map(|(node, _)| node.name.to_string())
        .collect()
}
