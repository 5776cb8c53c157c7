//! `kimg cluster remove`. Every step is safe to repeat, so running it again finishes what was cut short.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{note, parallel, program, report, terminal::printable, wait, warning};
use kimg_model::{
    api::{nodes::KnownNode, recovery::Removal, routes},
    decisions::workload::drain::Purpose,
    formats::cluster_file::ClusterFile,
    values::{
        name::{Host, Name},
        problem::{Code, Problem},
        roles::Role,
    },
};

use super::{
    exclusions::{self, Enforcement},
    init, stale,
};
use crate::{
    client::{Client, Expected, NodeReport, Survey},
    folder::{Folder, state::State},
    kubernetes::{
        drain::{Drainer, NODE_DEATH},
        kubectl,
    },
};

const API_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Options {
    /// `None` skips the drain.
    pub drain_timeout: Option<Duration>,
    pub force: bool,
}

/// The node that is being removed.
struct LeavingNode {
    name: Name,
    /// `None` if neither the cluster file nor the cluster lists the node any more.
    address: Option<Host>,
    is_in_kubernetes: bool,
    /// The address at which a control plane has admitted an undeclared worker.
    in_pool: Option<IpAddr>,
}

pub fn run(folder: &Folder, node: &Name, options: &Options) -> Result<()> {
    let (locked, keys, mut state) = folder.lock()?;
    let client = Client::new(&keys, &state)?;
    stale::check_servers(folder, &client, &mut state, options.force)?;
    let leaving = find(&client, &state, node)?;
    let name = &leaving.name;
    check_others(&client, &state.cluster, name)?;
    let tombstone = state.issuance.generation + 1;
    let removal = Removal { name: name.clone(), address: leaving.address.clone(), tombstone, dry_run: true };
    report::step("checking etcd's quorum", || ask_etcd(&client, &state.cluster, &removal))?;

    let drainer = Drainer::new(folder, None, Purpose::Removal, options.drain_timeout.unwrap_or_default());
    let moves_pods = leaving.is_in_kubernetes && options.drain_timeout.is_some();
    if moves_pods && is_alive(folder, &client, &leaving)? {
        drain(&drainer, &client, &state.cluster, name).context("nothing was removed; --no-drain skips the drain")?;
    }
    let removal = Removal { dry_run: false, ..removal };
    report::step(&format!("removing {name}"), || ask_etcd(&client, &state.cluster, &removal))?;
    let is_declared = state.cluster.nodes.iter().any(|node| node.name == *name);
    state.shut_out(name, tombstone, leaving.in_pool);
    locked.save_state(&state).context("cannot update the cluster folder; fix that, and run this again")?;
    shut_out(folder, &client, &state, &leaving)?;
    folder.forget_pin(name)?;
    let state = init::refresh(&locked, state, &keys)?;
    if moves_pods && let Err(error) = drainer.spread_dns() {
        warning!("{error:#}");
    }
    note!("{name} is removed");
    if is_declared {
        note!("delete its [[node]] from the cluster file, or put its replacement there");
    } else if let Some(pool) = state.cluster.nodes_and_pools().find(|it| it.holder().covers(name)) {
        warning!("it still has its pool's seed; if you do not trust it, run `kimg cluster revoke {}`", pool.name);
    }
    Ok(())
}

fn drain(drainer: &Drainer, client: &Client, cluster: &ClusterFile, name: &Name) -> Result<()> {
    let blockers = drainer.check(&[name])?.blockers;
    let reasons: String = blockers.iter().map(|it| format!("\n  {}", printable(&it.to_string()))).collect();
    ensure!(blockers.is_empty(), "{name} cannot be drained:{reasons}");
    drainer.drain(name, &Survey::take(client, cluster).unreachable_names())
}

/// Removes a worker that the folder has already shut out. It is not drained, because it is not trusted.
pub(super) fn evict(folder: &Folder, client: &Client, state: &State, name: &Name) -> Result<()> {
    let address = state.withheld.iter().find(|node| node.name == *name).map(|node| node.address.clone());
    let tombstone = state.issuance.tombstones.get(name).copied().unwrap_or_default();
    ask_etcd(client, &state.cluster, &Removal { name: name.clone(), address: None, tombstone, dry_run: false })?;
    shut_out(folder, client, state, &LeavingNode { name: name.clone(), address, is_in_kubernetes: true, in_pool: None })
}

/// Tells a node that has a tombstone to leave, and has the control planes delete its Node.
fn shut_out(folder: &Folder, client: &Client, state: &State, leaving: &LeavingNode) -> Result<()> {
    let name = &leaving.name;
    let tell = |address| client.agent(address, Expected::Named(name.clone())).call::<routes::Leave>(name);
    if let Some(Err(error)) = leaving.address.as_ref().map(tell) {
        note!("{name} was not told ({error:#}); it will learn if it comes back");
    }
    // A node with only etcd has no kubelet, and can go while the API is down.
    if leaving.address.is_some() && !leaving.is_in_kubernetes {
        if let Err(error) = exclusions::send(client, state) {
            warning!("its stored settings stay until you run this again: {error:#}");
        }
        return Ok(());
    }
    let again = "run this again once the API answers";
    if exclusions::send_with_retries(client, state).context(again)? == Enforcement::JoinsOnly {
        wait::until("Kubernetes to delete the Node", API_TIMEOUT, || {
            kubectl(folder, &["delete", "node", name.as_str(), "--ignore-not-found", "--timeout=20s"])
        })
        .context(again)?;
        warning!("the control planes' image is too old to refuse its kubelet; `kimg cluster upgrade` fixes that");
    }
    Ok(())
}

/// Looks the node up in the cluster file, then among the Nodes, and then among etcd's members.
fn find(client: &Client, state: &State, name: &Name) -> Result<LeavingNode> {
    let leaving =
        |address, is_in_kubernetes| Ok(LeavingNode { name: name.clone(), address, is_in_kubernetes, in_pool: None });
    if let Some(node) = state.cluster.nodes.iter().find(|node| node.name == *name) {
        return leaving(Some(node.address.clone()), node.roles.runs_kubelet());
    }
    let [control_planes, members] = [Role::ControlPlane, Role::Etcd].map(|role| state.cluster.peers_with(role));
    let nodes = parallel::map(&control_planes, |peer| {
        Ok(client.server(peer).ask_quickly::<routes::ListNodes>().unwrap_or_default())
    })?;
    if let Some(KnownNode { peer, is_unadmitted }) = nodes.into_iter().flatten().find(|node| node.peer.name == *name) {
        let in_pool = peer.address.ip().filter(|_| !is_unadmitted);
        return Ok(LeavingNode { in_pool, ..leaving(Some(peer.address), true)? });
    }
    let listed = parallel::map(&members, |peer| {
        Ok(client.server(peer).ask::<routes::GetEtcdInventory>().map_or(Vec::new(), |it| it.members))
    })?;
    let address = listed.into_iter().flatten().find(|peer| peer.name == *name).map(|peer| peer.address);
    ensure!(
        address.is_some() || state.issuance.tombstones.contains_key(name),
        "neither the cluster file nor any node that answers knows of {name}; `kimg cluster status` lists the nodes"
    );
    leaving(address, false)
}

/// Refuses to remove the last etcd node, or the last control plane that works.
fn check_others(client: &Client, cluster: &ClusterFile, name: &Name) -> Result<()> {
    let others = |role| {
        let (own, others): (Vec<_>, Vec<_>) = cluster.peers_with(role).into_iter().partition(|peer| peer.name == *name);
        Some(others).filter(|_| !own.is_empty())
    };
    ensure!(
        others(Role::Etcd).is_none_or(|others| !others.is_empty()),
        "{name} is the only etcd node; add two more to the cluster file, and boot them first"
    );
    let Some(others) = others(Role::ControlPlane) else { return Ok(()) };
    let ask = || parallel::each(&others, |peer| NodeReport::ask(client, peer.clone(), Default::default()));
    let any_serves = |reports: Vec<NodeReport>| {
        let troubles: Vec<_> = reports.iter().map(|it| format!("{}: {}", it.name, it.trouble())).collect();
        ensure!(reports.iter().any(NodeReport::is_serving), "{}", printable(&troubles.join(" ")));
        Ok(())
    };
    let reports = ask();
    ensure!(
        reports.iter().any(NodeReport::is_ready),
        "no control plane but {name} is ready; add or repair another first"
    );
    // If the node has just died, the other API servers may be unready for a moment.
    any_serves(reports).or_else(|_| wait::until("another API server to be ready", NODE_DEATH, || any_serves(ask())))
}

/// Has any member with quorum make the removal. The node itself is asked last, because it may stop before it answers.
fn ask_etcd(client: &Client, cluster: &ClusterFile, removal: &Removal) -> Result<()> {
    let mut members = cluster.peers_with(Role::Etcd);
    members.sort_by_key(|member| member.name == removal.name);
    let mut failures = Vec::new();
    for member in members {
        match client.server(&member).call::<routes::Remove>(removal) {
            Err(error) if error.downcast_ref::<Problem>().is_none_or(|it| it.code != Code::RemovalBreaksQuorum) => {
                failures.push(format!("{}: {error:#}", member.name));
            }
            outcome => return outcome,
        }
    }
    bail!(
        "no etcd member could do it ({}). If quorum is lost for good, run `kimg cluster restore` first",
        failures.join("; ")
    )
}

/// Whether the node's kubelet can stop pods. An unreachable agent does not prove it dead: its port may be blocked.
fn is_alive(folder: &Folder, client: &Client, leaving: &LeavingNode) -> Result<bool> {
    let name = &leaving.name;
    let is_ready = || -> Result<bool> {
        let condition = r#"--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}"#;
        Ok(kubectl(folder, &["get", "node", name.as_str(), "--ignore-not-found", condition])? == "True")
    };
    let has_died = || {
        let notice = || if is_ready()? { bail!("it is still Ready") } else { Ok(()) };
        leaving.address.as_ref().is_none_or(|address| client.status(address).is_err())
            && wait::until(&format!("Kubernetes to notice that {name} is down"), NODE_DEATH, notice).is_ok()
    };
    let is_alive = wait::until("the API", API_TIMEOUT, is_ready)? && !has_died();
    if !is_alive {
        note!("{name} is not Ready, so it is not drained; Kubernetes will start its pods elsewhere");
    }
    Ok(is_alive)
}

fn kubectl(folder: &Folder, arguments: &[&str]) -> Result<String> {
    program::run(kubectl::command(folder, None)?.args(arguments).arg("--request-timeout=20s"))
}
