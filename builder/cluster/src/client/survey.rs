//! Asks every node for its status at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

use kimg_model::{
    api::{nodes::KnownNode, routes},
    formats::cluster_file::ClusterFile,
    values::{
        name::Name,
        peer::Peer,
        roles::{Role, Roles},
    },
};

use super::{calls::Client, report::NodeReport};
use crate::folder::addresses::reach;

pub struct Survey {
    /// The declared nodes in their order, and then the others by name.
    pub nodes: Vec<NodeReport>,
    /// Whether a control plane has listed the cluster's Nodes. If not, the workers of pools are missing.
    pub has_node_list: bool,
}

impl Survey {
    /// Undeclared workers are asked as soon as any control plane names them, so an unreachable one delays nothing.
    pub fn take(client: &Client, cluster: &ClusterFile) -> Self {
        let asked = Mutex::new(cluster.nodes.iter().map(|node| node.name.clone()).collect::<BTreeSet<_>>());
        let is_new = |node: &KnownNode| asked.lock().is_ok_and(|mut asked| asked.insert(node.peer.name.clone()));
        let ((sender, reports), has_node_list) = (mpsc::channel(), AtomicBool::new(false));
        thread::scope(|scope| {
            let (sender, is_new, has_node_list) = (&sender, &is_new, &has_node_list);
            let ask = move |KnownNode { peer, is_unadmitted }, roles| {
                scope.spawn(move || {
                    sender.send(NodeReport { is_unadmitted, ..NodeReport::ask(client, peer, roles) }).ok()
                });
            };
            for node in &cluster.nodes {
                let peer = Peer { name: node.name.clone(), address: reach(node) };
                ask(KnownNode { peer, is_unadmitted: false }, node.roles.clone());
            }
            for control_plane in cluster.peers_with(Role::ControlPlane) {
                scope.spawn(move || {
                    let listed = client.server(&control_plane).ask_quickly::<routes::ListNodes>().unwrap_or_default();
                    has_node_list.fetch_or(!listed.is_empty(), Ordering::Relaxed);
                    listed.into_iter().filter(is_new).for_each(|node| ask(node, Roles::from_iter([Role::Worker])));
                });
            }
        });
        let mut nodes: Vec<_> = reports.try_iter().collect();
        let places = BTreeMap::from_iter(cluster.nodes.iter().map(|node| &node.name).zip(0..));
        let place = |name: &Name| places.get(name).copied().unwrap_or(usize::MAX);
        nodes.sort_by_cached_key(|report| (place(&report.name), report.name.clone()));
        Self { nodes, has_node_list: has_node_list.into_inner() }
    }

    pub fn ready_names(&self) -> Vec<Name> {
        self.nodes.iter().filter(|report| report.is_ready()).map(|report| report.name.clone()).collect()
    }

    pub fn unreachable_names(&self) -> Vec<String> {
        self.nodes.iter().filter(|report| !report.reachable).map(|report| report.name.to_string()).collect()
    }
}
