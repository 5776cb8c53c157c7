//! `kimg cluster restore`. One node becomes a new etcd cluster of one, and the others join it as wiped nodes would.

mod snapshot;
mod survey;

use std::{
    io::Seek,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{note, parallel, report, terminal::printable, wait, warning};
use kimg_model::{
    api::{founding::FoundingRecord, manifests::ApplyNow, routes},
    formats::pki::ClusterKeys,
    values::{etcd_ids::ClusterId, name::Name, peer::Peer, problem::Code, roles::Role},
};
use serde::Serialize;

use self::survey::Survey;
use super::{apply, etcd::defrag, exclusions, manifests::Applier, rotate, snapshots::Stored};
use crate::{
    client::{Client, NodeReport, retry},
    folder::{Folder, state::State},
};

/// The limit of each wait. A large database takes minutes to reach a member.
const TIMEOUT: Duration = Duration::from_secs(1800);
/// How long a node may take to put the prepared data in place.
const INSTALLING: Duration = Duration::from_secs(20);
/// How long the manifests may take to be applied, and then their workloads to be available.
const WORKLOADS: Duration = Duration::from_secs(120);

/// What the new etcd cluster starts with.
pub enum Data {
    Snapshot(PathBuf),
    Stored(Stored),
    /// The data of this etcd node, which has survived a loss of quorum.
    Member(Name),
    Empty,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct RestoreReport {
    cluster: Name,
    etcd_cluster: ClusterId,
    /// The etcd nodes that took no part.
    left_out: Vec<Name>,
}

impl Data {
    /// Takes `name` for a scheduled snapshot if it is written like one, and no file has that name.
    pub fn named(name: PathBuf) -> Self {
        let stored = name.to_str().filter(|_| !name.exists()).and_then(|text| text.parse().ok());
        stored.map_or(Self::Snapshot(name), Self::Stored)
    }
}

/// `without` names the etcd nodes that may be unreachable. `confirm` gets the cluster's name and a description of the
/// restore before anything changes, and can stop it with an error.
pub fn run(
    folder: &Folder,
    data: &Data,
    without: &[Name],
    confirm: impl FnOnce(&Name, &str) -> Result<()>,
) -> Result<RestoreReport> {
    let (_locked, keys, state) = folder.lock()?;

    let (snapshot, survivor) = match data {
        Data::Snapshot(file) => {
            (Some(report::step(&format!("checking {}", file.display()), || snapshot::open(file, &keys))?), None)
        }
        Data::Stored(stored) => {
            (Some(report::step(&format!("fetching {stored}"), || snapshot::fetch(folder, stored, &keys))?), None)
        }
        Data::Member(name) => (None, Some(name)),
        Data::Empty => (None, None),
    };
    let client = Client::new(&keys, &state)?;
    check_knows_the_keys(&client, &keys, &state)?;
    let survey = Survey::take(&client, &keys, &state)?;
    let restorer = survey.restorer(survivor)?;
    survey.check_unreachable(without)?;
    confirm(&state.cluster.name, &describe(data, &state.cluster.name, &survey))?;

    let prepare = || {
        let agent = client.server(restorer);
        // A small call first, so that a retry uploads the snapshot only once the node is back.
        agent.ask::<routes::GetEtcdInventory>()?;
        match (&snapshot, survivor) {
            (Some(file), _) => agent.upload::<routes::PrepareSnapshot>(|| {
                let mut file = file.try_clone()?;
                file.rewind()?;
                Ok(file.into())
            }),
            (None, Some(_)) => agent.ask::<routes::PrepareOwnData>(),
            (None, None) => agent.ask::<routes::PrepareEmpty>(),
        }
    };
    let successor =
        report::step(&format!("preparing the data on {}", restorer.name), || retry::call(&restorer.name, prepare))
            .with_context(|| {
                format!("the restore has not begun, and no data was changed; repair {} and run it again", restorer.name)
            })?;
    // The restorer switches last, so that the old cluster has stopped before the new one starts.
    let others: Vec<_> = survey.reachable.iter().map(|(peer, _)| peer).filter(|peer| *peer != restorer).collect();
    for peer @ Peer { name, .. } in others.iter().chain([&restorer]) {
        let switch = || retry::call(name, || client.server(peer).call::<routes::SwitchToRestored>(&successor));
        report::step(&format!("setting the data of {name} aside"), switch)
            .with_context(|| format!("the restore stopped at {name}; no data is lost, so run it again"))?;
    }
    await_restorer(&client, successor, restorer)?;
    follow_up(&client, &keys, &state, successor, restorer, &others).context(
        "the data is restored, but not all nodes have recovered; fix what `kimg cluster status` shows, and restore again",
    )?;
    if !keys.version().is_first() {
        rotate::objects::follow_all(folder, &keys).unwrap_or_else(|error| warning!("{error:#}"));
        // The stored settings are those of the backup, which no node can open any more.
        apply::publish_again(&client, &keys, &state)
            .unwrap_or_else(|error| warning!("{error:#}; run `kimg cluster apply`"));
    }
    check_workloads(&client, &state);
    for (name, _) in &survey.unreachable {
        warning!("{name} took no part. Wipe it before it starts again, or run `kimg cluster remove {name}`");
    }
    note!("{} is restored. Each etcd node keeps what it had in /var/lib/etcd/before-restore", state.cluster.name);
    let left_out = survey.unreachable.into_iter().map(|(name, _)| name).collect();
    Ok(RestoreReport { cluster: state.cluster.name, etcd_cluster: successor, left_out })
}

/// A folder from before a rotation would leave the backup's Secrets with a key that the control planes no longer have.
fn check_knows_the_keys(client: &Client, keys: &ClusterKeys, state: &State) -> Result<()> {
    let servers = [Role::ControlPlane, Role::Etcd].map(|role| state.cluster.peers_with(role)).concat();
    let reports = parallel::each(&servers, |server| ask(client, server));
    match reports.iter().find(|report| report.key_version() > Some(keys.version())) {
        Some(NodeReport { name, .. }) => {
            bail!("{name} has keys from a rotation that this folder does not know; use the newest copy of the folder")
        }
        None => Ok(()),
    }
}

fn describe(data: &Data, cluster: &Name, survey: &Survey) -> String {
    let data = match data {
        Data::Snapshot(file) => file.display().to_string(),
        Data::Stored(stored) => stored.to_string(),
        Data::Member(name) => format!("the data of {name}"),
        Data::Empty => "an empty database".to_owned(),
    };
    let mut lines = vec![format!(
        "This replaces all that {cluster} stores with {data}, and restarts its control planes and kubelets."
    )];
    lines.extend(survey.reachable.iter().map(|(peer, record)| format!("  {} {record}", peer.name)));
    lines.extend(survey.unreachable.iter().map(|(name, _)| format!("  {name} does not answer, and is left out")));
    lines.join("\n")
}

/// Waits until the restorer serves the new cluster. If it is wiped meanwhile, the others would wait for ever.
fn await_restorer(client: &Client, successor: ClusterId, restorer: &Peer) -> Result<()> {
    let name = &restorer.name;
    let mut empty_since = None;
    let has_data = wait::until(&format!("etcd on {name}"), TIMEOUT, || {
        let record =
            client.server(restorer).ask::<routes::GetEtcdInventory>().with_context(|| name.to_string())?.record;
        empty_since = matches!(record, FoundingRecord::Empty { .. } | FoundingRecord::Waiting)
            .then(|| empty_since.unwrap_or_else(Instant::now));
        if empty_since.is_some_and(|since| since.elapsed() > INSTALLING) {
            return Ok(false);
        }
        ensure!(record.serves() == Some(successor), "{name} {record}");
        Ok(true)
    });
    ensure!(
        has_data.context("the restore is unfinished; fix what `kimg cluster status` shows, and run it again")?,
        "{name} has lost the restored data, as a wiped node does. Run the restore again with a backup; the other etcd \
         nodes keep what they had in /var/lib/etcd/before-restore"
    );
    Ok(())
}

/// Brings the rest of the cluster to the restored data: the other members, the control planes, and then the workers.
fn follow_up(
    client: &Client,
    keys: &ClusterKeys,
    state: &State,
    successor: ClusterId,
    restorer: &Peer,
    others: &[&Peer],
) -> Result<()> {
    let serves = |peer: &Peer| {
        let record =
            client.server(peer).ask::<routes::GetEtcdInventory>().with_context(|| peer.name.to_string())?.record;
        ensure!(record.serves() == Some(successor), "{}: {}", peer.name, ask(client, peer).trouble());
        Ok(())
    };
    let others_joined =
        || wait::until("the other etcd nodes to join", TIMEOUT, || others.iter().copied().try_for_each(serves));
    // A snapshot of a full etcd contains its alarm, and the unused space that caused it.
    let status =
        retry::call(&restorer.name, || client.server(restorer).ask::<routes::GetEtcd>()).ok().and_then(|it| it.status);
    if status.is_some_and(|status| !status.alarms.is_empty() || status.usage.is_nearly_full()) {
        others_joined()?;
        defrag::all(client, state)?;
    }
    // The snapshot may be older than a removal or a revocation.
    let are_stored = wait::until("etcd to store the removals and revocations", TIMEOUT, || {
        serves(restorer)?;
        client.server(restorer).call::<routes::RaiseTombstones>(&state.issuance.tombstones)?;
        exclusions::store(&client.server(restorer), &exclusions::certain(state).0)
    })?;
    // The snapshot may be older than a rotation too.
    let servers = [Role::ControlPlane, Role::Etcd].map(|role| state.cluster.peers_with(role)).concat();
    rotate::secrets::reencrypt(&Vec::from_iter(servers.iter().map(|peer| client.server(peer))), keys)?;
    let restarted = restart(client, state.cluster.peers_with(Role::ControlPlane))?;
    others_joined()?;
    wait::until("the control planes", TIMEOUT, || all_ready(client, &restarted))?;
    let mut enforcement = None;
    // If no control plane runs now, later ones find the exclusions in etcd.
    if !restarted.is_empty() || !are_stored {
        let told = exclusions::send_with_retries(client, state);
        enforcement = Some(told.context("repeat the last `kimg cluster revoke` once a control plane is ready")?);
    }

    let is_worker = |report: &NodeReport| report.roles.runs_kubelet() && !report.roles.has(Role::ControlPlane);
    let workers = crate::client::Survey::take(client, &state.cluster).nodes.into_iter().filter(is_worker);
    let workers = restart(client, workers.map(|report| report.peer()).collect())?;
    // One broken worker must not make a restore look as if it had failed.
    if let Err(error) = wait::until("the workers", TIMEOUT / 15, || all_ready(client, &workers)) {
        warning!("{error:#}");
    }
    enforcement.map_or(Ok(()), |enforcement| enforcement.check_no_doubt())
}

/// Has the running image's manifests applied if the data has another image's, and names the images that pods then lack.
/// The data is restored either way, so a failure is only a warning.
fn check_workloads(client: &Client, state: &State) {
    let survey = || crate::client::Survey::take(client, &state.cluster).nodes;
    let nodes = survey();
    // In the middle of an upgrade, the control planes apply nothing until it ends.
    for applier in Applier::all(client, &nodes).iter().filter(|applier| applier.has_no_node_behind(&nodes)) {
        let outcome =
            applier.apply(ApplyNow::IfNotBegun, WORKLOADS).and_then(|()| applier.wait_until_available(WORKLOADS, &[]));
        outcome.unwrap_or_else(|error| warning!("{error:#}"));
    }
    for node in survey() {
        let missing = node.problems.iter().filter(|problem| problem.code == Code::ImageNotBaked);
        missing.for_each(|problem| warning!("{}: {}", node.name, printable(&problem.to_string())));
    }
}

/// Restarts Kubernetes on each node, and returns the nodes where that worked.
fn restart(client: &Client, nodes: Vec<Peer>) -> Result<Vec<Peer>> {
    let restart = |node: &Peer| {
        let report = ask(client, node);
        let rules_it_out =
            |code: &Code| [Code::Unreachable, Code::ForeignCa, Code::WrongPeer, Code::NodeRemoved].contains(code);
        let outcome = match report.problems.into_iter().find(|problem| rules_it_out(&problem.code)) {
            Some(problem) => Err(anyhow::Error::msg(problem.cause)),
            None => retry::call(&node.name, || client.node(node).ask::<routes::RestartKubernetes>()),
        };
        let name = &node.name;
        match &outcome {
            Ok(()) => note!("restarting Kubernetes on {name}"),
            Err(error) => warning!(
                "{name} was not restarted ({error:#}). Reboot it or, if it is gone, run `kimg cluster remove {name}`"
            ),
        }
        Ok(outcome.ok().map(|()| node.clone()))
    };
    Ok(parallel::map(&nodes, restart)?.into_iter().flatten().collect())
}

fn all_ready(client: &Client, nodes: &[Peer]) -> Result<()> {
    nodes.iter().map(|node| ask(client, node)).try_for_each(|report| {
        ensure!(report.is_ready(), "{} is at {}: {}", report.name, report.stage(), report.trouble());
        Ok(())
    })
}

fn ask(client: &Client, node: &Peer) -> NodeReport {
    NodeReport::ask(client, node.clone(), Default::default())
}
