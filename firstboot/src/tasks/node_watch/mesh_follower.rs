//! A worker's side of the mesh: it follows one control plane's agent for as long as that one answers.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc::Sender},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use kimg_model::{
    api::{
        mesh::{MeshNodes, MeshRequest, MeshVersion},
        routes::FetchMesh,
    },
    decisions::{join::NodeInventory, plan::Plan},
    values::problem::{Code, Problem},
};

use super::{records::Records, roster::News};
use crate::{
    kubernetes::{
        api::{Event, NODES},
        kubelet,
        nodes::Nodes,
        objects::Node,
    },
    peers::{self, Peers},
    state::learned_peers::LearnedPeers,
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// The pause after a change, for each node. It keeps all workers together at 500 requests a second.
const PAUSE_PER_NODE: Duration = Duration::from_millis(2);
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How long the API may answer while no agent does, before the worker watches all Nodes itself.
const UNANSWERED_GRACE: Duration = Duration::from_secs(10);
/// In a large cluster, those watches would overload control planes whose agents were only busy.
const GRACE_PER_NODE: Duration = Duration::from_millis(100);

struct Follower {
    plan: Arc<Plan>,
    machine: Machine,
    peers: Peers,
    news: Sender<News>,
    mesh: Arc<MeshNodes>,
    version: Option<MeshVersion>,
    /// Counts the failures, and so says which control plane to ask.
    turn: usize,
}

pub fn start(plan: Arc<Plan>, peers: Peers, nodes: Arc<Nodes>, news: Sender<News>, supervisor: &Supervisor) {
    let machine = supervisor.machine.clone();
    let mut follower = Follower { plan, machine, peers, news, mesh: Arc::default(), version: None, turn: 0 };
    let (mut retry, mut unanswered_since) = (SHORTEST_RETRY, None::<Instant>);
    supervisor.repeat(Task::Mesh, Duration::ZERO, move |Supervisor { machine, progress, .. }| {
        let error = match follower.ask() {
            Ok(pause) => {
                (retry, unanswered_since) = (SHORTEST_RETRY, None);
                return Next::After(pause);
            }
            Err(error) => error,
        };
        let is_old = error.downcast_ref::<Problem>().is_some_and(|problem| problem.code == Code::NotAllowed);
        unanswered_since = nodes.is_watching().then(|| unanswered_since.unwrap_or_else(|| machine.clock.now()));
        if unanswered_since.take_if(|since| is_old || machine.clock.since(*since) > grace(machine)).is_some() {
            progress.note(&format!("watching all Nodes for a while, because no control plane lists them ({error:#})"));
            // An API that is down is reported by the watch on this node's own Node.
            follower.watch_all_nodes().ok();
        }
        let longer = (retry * 5 / 4).min(LONGEST_RETRY);
        Next::After(std::mem::replace(&mut retry, longer))
    });
}

/// Uses the stored size of the cluster, since workers that boot together have no mesh yet.
fn grace(machine: &Machine) -> Duration {
    let nodes = u16::try_from(LearnedPeers::load(machine).cluster_size).unwrap_or(u16::MAX);
    UNANSWERED_GRACE + GRACE_PER_NODE * nodes.into()
}

impl Follower {
    /// Waits for the next change, or until the control plane says that there was none. Returns the pause to make.
    fn ask(&mut self) -> Result<Duration> {
        let all = peers::control_planes(&self.machine, &self.plan);
        let peer = all.get(self.turn % all.len().max(1)).context("the seed names no control plane")?;
        let request = MeshRequest { node: self.plan.name.clone(), known: self.version };
        let update = self.peers.call::<FetchMesh>(peer, &request).inspect_err(|_| self.turn += 1);
        let update = update.with_context(|| peer.name.clone())?;
        if self.version.replace(update.version) == Some(update.version) {
            return Ok(Duration::ZERO);
        }
        update.apply_to(Arc::make_mut(&mut self.mesh));
        self.news.send(News::Mesh { nodes: self.mesh.clone(), has_old_control_plane: false }).ok();
        Ok(PAUSE_PER_NODE * self.mesh.len() as u32)
    }

    /// Returns when the API server ends the watch.
    fn watch_all_nodes(&mut self) -> Result<()> {
        self.version = None;
        let (config, mut listed) = (&self.plan.config, BTreeMap::new());
        let mut records = Records::new(config.trusted_kubernetes_cas());
        kubelet::api(&self.machine, &self.plan)?.watch(NODES, "", |event: Event<Node>| {
            event.apply_to(&mut listed, |node| records.list(&node));
            let census = NodeInventory::of(listed.values(), config.cluster.pod_subnet);
            let (nodes, has_old_control_plane) = (Arc::new(census.mesh()), census.has_old_control_plane);
            self.news.send(News::Mesh { nodes, has_old_control_plane }).ok();
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestNode;

    #[test]
    fn a_worker_of_a_large_cluster_waits_longer_from_its_boot_on() {
        let node = TestNode::new();
        assert_eq!(grace(&node.machine), UNANSWERED_GRACE);
        LearnedPeers { cluster_size: 1000, ..LearnedPeers::default() }.save(&node.machine).unwrap();
        assert_eq!(grace(&node.machine), Duration::from_secs(110));
    }
}
