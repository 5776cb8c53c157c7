//! Stores the settings in the cluster, for nodes that are off and for those that will be wiped and boot an old seed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kimg_base::{parallel, wait};
use kimg_model::{
    api::{routes, settings::Revision},
    formats::pki::{ClusterKeys, Phase, Signed},
    values::roles::Role,
};

use crate::{
    client::{Agent, Client},
    folder::state::State,
    operations::init,
    seeds::{self, Included},
};

/// How long the API gets to store the settings. It may have just lost a server.
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn publish<'a>(
    control_planes: &[Agent],
    revisions: impl IntoIterator<Item = &'a Revision>,
    keys: &ClusterKeys,
) -> Result<()> {
    // While the old keys are trusted, whoever has them could fetch new credentials from the cluster.
    if keys.rotation.as_ref().is_some_and(|rotation| rotation.phase < Phase::Drop) {
        return Ok(());
    }
    let sign = |revision: &Revision| Signed::new(&revision.clone().without_shared_keys(), &keys.operator_ca);
    let signed = revisions.into_iter().map(sign).collect::<Result<Vec<_>, _>>()?;
    wait::until("a control plane to store the settings", TIMEOUT, || {
        let post_all = |agent: &Agent| signed.iter().try_for_each(|it| agent.call::<routes::PublishSettings>(it));
        let mut outcome = Err(anyhow!("none answers"));
        for agent in control_planes {
            outcome = outcome.or_else(|_| post_all(agent));
        }
        outcome.context("no control plane stored the settings for the nodes that come later; run this again")
    })
}

/// Stores the settings that the nodes have already. Fails if the folder has others by now.
pub fn publish_again(client: &Client, keys: &ClusterKeys, state: &State) -> Result<()> {
    let included = Included::read(&state.cluster)?;
    let renewed = state.issuance.clone().renewed(&state.cluster, included.digest()?, keys, init::now())?;
    let servers = state.cluster.peers_with(Role::ControlPlane);
    let generation = |peer: &_| Some(client.server(peer).ask::<routes::Status>().ok()?.settings?.generation);
    ensure!(
        servers.iter().any(|peer| generation(peer) == Some(renewed.generation)),
        "the cluster does not have this folder's latest settings"
    );
    let owners = Vec::from_iter(state.cluster.nodes_and_pools());
    let revisions = parallel::map(&owners, |owner| seeds::revision(owner, state, keys, &included))?;
    publish(&Vec::from_iter(servers.iter().map(|peer| client.server(peer))), &revisions, keys)
}
