//! `kimg cluster logs`. It needs only the node's agent.

use std::{ops::ControlFlow, thread, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    api::{
        logs::{LogLine, LogRequest},
        routes,
    },
    values::{
        name::{Host, Name},
        peer::Peer,
        roles::Role,
    },
};

use crate::{
    client::{Agent, Client, Expected, retry},
    folder::{Folder, state::State},
};

const POLL: Duration = Duration::from_secs(1);
/// A follower outlasts the reboot of a large server.
const FOLLOWERS_PATIENCE: Duration = Duration::from_mins(30);

/// `show` gets each page, and can end the command.
pub fn run(
    folder: &Folder,
    node: &Name,
    mut request: LogRequest,
    follows: bool,
    mut show: impl FnMut(&[LogLine]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (client, state) = Client::open(folder)?;
    let agent = find(&client, &state, node)?;
    let mut page = agent.call::<routes::ReadLog>(&request).with_context(|| format!("cannot read the log of {node}"))?;
    while show(&page.lines)?.is_continue() && (page.has_more || follows) {
        if !page.has_more {
            thread::sleep(POLL);
        }
        request.cursor = page.cursor;
        let patience = if follows { FOLLOWERS_PATIENCE } else { retry::TIMEOUT };
        page = retry::within(patience, node, || agent.call::<routes::ReadLog>(&request))?;
    }
    Ok(())
}

/// An address does for a name, because no control plane may be able to name a pool's worker while the API is down.
fn find<'a>(client: &'a Client, state: &State, name: &Name) -> Result<Agent<'a>> {
    if let Some(node) = state.cluster.nodes.iter().chain(&state.withheld).find(|node| node.name == *name) {
        return Ok(client.node(&Peer { name: name.clone(), address: node.address.clone() }));
    }
    if let Ok(address) = name.as_str().parse() {
        return Ok(client.agent(&Host::Ip(address), Expected::AnyNode));
    }
    let listed =
        state.cluster.peers_with(Role::ControlPlane).into_iter().flat_map(|control_plane| {
            client.server(&control_plane).ask_quickly::<routes::ListNodes>().unwrap_or_default()
        });
    let found = listed.map(|known| known.peer).find(|peer| peer.name == *name);
    let unknown =
        || format!("neither the cluster file nor a control plane knows of {name}; give the node's address instead");
    Ok(client.node(&found.with_context(unknown)?))
}
