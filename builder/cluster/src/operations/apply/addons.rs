//! The checks before and after new settings of kube-proxy and DNS, which the control planes give to the cluster.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{terminal::printable, wait};
use kimg_model::{
    decisions::workload::{
        addons::{self, Addon, AddonRecord, Part},
        objects::{Node, Pod},
    },
    formats::node::AddonSettings,
};

use crate::{
    folder::Folder,
    kubernetes::api::{Api, CALL, NODES},
};

/// Returns the parts in which the cluster differs from `wanted`. Unless `drops_edits` is set, it fails if one of them
/// would replace a configuration that somebody has edited in the cluster.
pub fn plan(folder: &Folder, wanted: &AddonSettings, drops_edits: bool) -> Result<BTreeSet<Part>> {
    let read = |api: &Api| {
        let changes = record(api)?.settings.changes_to(wanted);
        let replaced = changes.iter().filter(|part| part.is_config()).map(|part| part.addon());
        let replaced = replaced.map(|addon| Ok((addon, api.config_map(addon.name())?))).collect::<Result<Vec<_>>>()?;
        Ok((changes, replaced))
    };
    let (changes, replaced) =
        Api::with_retries(folder, read).context("kube-proxy and DNS can change only while the API works")?;
    for (addon, config_map) in replaced.iter().filter(|_| !drops_edits) {
        if let Some(editor) = addons::editor(*addon, config_map) {
            bail!(
                "{} has edited `{}` in the ConfigMap kube-system/{}, and the new settings would replace it; move the \
                 edits into the cluster file, and add --drop-edits. No node was changed",
                printable(editor),
                addon.config_key(),
                addon.name()
            );
        }
    }
    Ok(changes)
}

/// Waits until the changed add-ons run with `wanted` on every node that is Ready.
pub fn wait_until_in_effect(
    folder: &Folder,
    wanted: &AddonSettings,
    changes: &BTreeSet<Part>,
    limit: Duration,
) -> Result<()> {
    let check = || {
        let api = Api::connect(folder, CALL)?;
        let record = record(&api)?;
        ensure!(record.settings == *wanted && record.unfinished.is_empty(), "no control plane has written them yet");
        let nodes: Vec<Node> = api.list(NODES)?;
        let ready = BTreeSet::from_iter(nodes.iter().filter(|node| node.is_ready()).map(Node::name));
        for addon in BTreeSet::from_iter(changes.iter().map(|part| part.addon())) {
            let mut pods: Vec<Pod> = api.list(addon.pods_path())?;
            pods.retain(|pod| !pod.has_finished() && (pod.node().is_empty() || ready.contains(pod.node())));
            check_pods(addon, wanted, &pods)?;
        }
        Ok(())
    };
    wait::until("kube-proxy and DNS to take the settings", limit, check)
        .context("the nodes have kept the settings, but they are not in effect everywhere; see `kimg cluster status`")
}

fn check_pods(addon: Addon, wanted: &AddonSettings, pods: &[Pod]) -> Result<()> {
    for pod in pods {
        ensure!(wanted.are_in(addon, pod), "{} on {} still has the old settings", pod.name(), pod.node());
        ensure!(pod.is_ready(), printable(&pod.unreadiness()));
    }
    match (addon, wanted.dns.replicas.map(usize::from)) {
        (Addon::CoreDns, Some(count)) => ensure!(pods.len() == count, "DNS has {} of {count} pods", pods.len()),
        _ => ensure!(!pods.is_empty() || !wanted.has(addon), "{} has no pod yet", addon.name()),
    }
    Ok(())
}

fn record(api: &Api) -> Result<AddonRecord> {
    let [name, key] = addons::RECORD;
    let stored = api.config_map(name)?;
    Ok(stored["data"][key].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
}
