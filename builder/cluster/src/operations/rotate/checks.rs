//! What a rotation waits for, and what it refuses before it begins.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kimg_base::{note, parallel, terminal::printable, wait};
use kimg_model::{
    api::routes,
    formats::{cluster_file::ClusterFile, pki::ClusterKeys},
    values::key_name::KeyName,
};

use super::options::Options;
use crate::{
    client::{Client, NodeReport, Survey, is_unknown_route, retry},
    folder::{Folder, state::State},
    operations::{pin, stale},
};

/// A node that misses a phase could not talk to the others afterwards.
pub fn wait_for_all_nodes(client: &Client, cluster: &ClusterFile, options: &Options) -> Result<Vec<NodeReport>> {
    let survey = || {
        let Survey { mut nodes, has_node_list } = Survey::take(client, cluster);
        nodes.retain(|node| !options.shut_out.contains(&node.name));
        let absent = Vec::from_iter(nodes.iter().filter(|node| node.answer().is_err()).map(|node| node.name.as_str()));
        ensure!(
            absent.is_empty(),
            "not reached: {}. Switch them on or, to remove them, add --shut-out {}",
            absent.join(", "),
            absent.join(",")
        );
        ensure!(has_node_list, "no control plane can list the Nodes");
        let holders = Vec::from_iter(cluster.nodes_and_pools().map(|owner| owner.holder()));
        if let Some(NodeReport { name, .. }) = nodes.iter().find(|node| !holders.iter().any(|it| it.covers(&node.name)))
        {
            bail!(wait::Final(anyhow!("{name} has left the cluster file but not the cluster; add --shut-out {name}")));
        }
        Ok(nodes)
    };
    let limit = if options.rollout.dry_run { Duration::ZERO } else { options.rollout.trial_timeout };
    wait::until("every node to answer", limit, survey)
}

pub fn all_have_current_keys(
    client: &Client,
    cluster: &ClusterFile,
    keys: &ClusterKeys,
    options: &Options,
) -> Result<()> {
    let nodes = wait_for_all_nodes(client, cluster, options)?;
    let behind = nodes.iter().find(|node| node.key_version() != Some(keys.version()));
    behind.map_or(Ok(()), |node| bail!("{} has missed this phase", node.name))
}

pub fn before_beginning(
    folder: &Folder,
    keys: &ClusterKeys,
    state: &State,
    names: &BTreeSet<KeyName>,
    options: &Options,
) -> Result<()> {
    let client = Client::new(keys, state)?.with_longer_timeout();
    stale::check_servers(folder, &client, &mut state.clone(), options.rollout.force)?;
    let nodes = wait_for_all_nodes(&client, &state.cluster, options)?;
    pin::check_before_sending_keys(folder, &nodes)?;
    let has_old_slot = |node @ NodeReport { name, .. }: &NodeReport| {
        let outlook = match retry::call(name, || client.node(&node.peer()).ask::<routes::GetRotationOutlook>()) {
            Err(error) if is_unknown_route(&error) => bail!("{name} runs kimg 0.1; run `kimg cluster upgrade` first"),
            outlook => outlook.with_context(|| name.to_string())?,
        };
        let has_key = node.status.as_ref().is_some_and(|status| status.node_key.is_some());
        ensure!(has_key, "{name} shows no key of its own; `kimg cluster status` says why");
        if let Some((key, setting)) = outlook.overridden.iter().find(|(key, _)| names.contains(key)) {
            let setting = printable(setting);
            bail!(
                "`{setting}` gives {name} a file of your own in place of {key}; remove that setting, or rotate the other keys by name"
            );
        }
        Ok(outlook.has_old_slot)
    };
    let old =
        nodes.iter().zip(parallel::map(&nodes, has_old_slot)?).filter_map(|(node, is_old)| is_old.then_some(node));
    erase_old_slots(&client, &Vec::from_iter(old), options)
}

fn erase_old_slots(client: &Client, nodes: &[&NodeReport], options: &Options) -> Result<()> {
    let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str())).join(", ");
    ensure!(
        nodes.is_empty() || options.erase_old_slots,
        "these nodes could fall back to an image of kimg 0.1, which cannot read the new keys: {names}. To erase that \
         image from their other slot, add --erase-old-slots"
    );
    let erase = |node: &&NodeReport| {
        retry::call(&node.name, || client.node(&node.peer()).ask::<routes::EraseIdleSlot>())?;
        note!("{}: erased the slot with kimg 0.1", node.name);
        Ok(())
    };
    if options.rollout.dry_run { Ok(()) } else { parallel::map(nodes, erase).map(drop) }
}
