//! Makes the agent's view from what it hears of the Nodes.

use std::{collections::BTreeMap, sync::Arc};

use kimg_model::{
    api::mesh::MeshNodes,
    decisions::{
        join::{ListedNode, NodeInventory},
        plan::Plan,
    },
    formats::image::PodNetwork,
    values::roles::Role,
};

use super::records::Records;
use crate::kubernetes::{
    api::Event,
    nodes::{Readiness, View},
    objects::Node,
};

pub enum News {
    Watched(Box<Event<Node>>),
    WatchEnded {
        has_failed: bool,
    },
    /// What a worker has learned of the other nodes.
    Mesh {
        nodes: Arc<MeshNodes>,
        has_old_control_plane: bool,
    },
}

pub struct Roster {
    plan: Arc<Plan>,
    boot_id: String,
    records: Records,
    /// The watched Nodes, or `None` until the API has answered.
    watched: Option<BTreeMap<String, Entry>>,
    /// On a worker, the last mesh that it has learned.
    mesh: Option<Arc<MeshNodes>>,
    /// A worker assumes so until it knows, or it would take a Node that kimg 0.1 admitted for an unadmitted one.
    has_old_control_plane: bool,
    pub is_watching: bool,
    /// Unlike `is_watching`, this holds between two watches.
    pub is_current: bool,
}

struct Entry {
    listed: ListedNode,
    /// Why the Node is not Ready in this boot. It is kept only for this node.
    unreadiness: Option<String>,
}

impl Roster {
    pub fn new(plan: Arc<Plan>, boot_id: String) -> Self {
        let (records, watched, mesh) = (Records::new(plan.config.trusted_kubernetes_cas()), None, None);
        Self {
            plan,
            boot_id,
            records,
            watched,
            mesh,
            has_old_control_plane: true,
            is_watching: false,
            is_current: false,
        }
    }

    pub fn take(&mut self, news: News) {
        match news {
            News::Watched(event) => {
                let watched = self.watched.get_or_insert_default();
                event.apply_to(watched, |node| {
                    let why = if node.boot_id() == self.boot_id {
                        node.unreadiness()
                    } else {
                        Some("kubelet has not reported yet")
                    };
                    let unreadiness = why.filter(|_| node.metadata.name == self.plan.name.as_str()).map(str::to_owned);
                    Entry { listed: self.records.list(&node), unreadiness }
                });
                self.records.forget_all_but(watched);
                (self.is_watching, self.is_current) = (true, true);
            }
            News::WatchEnded { has_failed } => {
                (self.is_watching, self.is_current) = (false, self.is_current && !has_failed)
            }
            News::Mesh { nodes, has_old_control_plane } => {
                (self.mesh, self.has_old_control_plane) = (Some(nodes), has_old_control_plane)
            }
        }
    }

    pub fn view(&self) -> View {
        let Some(watched) = &self.watched else { return View::default() };
        let (name, pod_subnet) = (self.plan.name.as_str(), self.plan.config.cluster.pod_subnet);
        let nodes = watched.values().map(|entry| &entry.listed);
        let (mesh, census) = if self.plan.has(Role::ControlPlane) {
            let census = NodeInventory::of(nodes, pod_subnet);
            (Some(Arc::new(census.mesh())), census)
        } else {
            (self.mesh.clone(), NodeInventory::of_some(nodes.collect(), pod_subnet, self.has_old_control_plane))
        };
        let why_not = match watched.get(name) {
            None => Some("the cluster has no Node of this name".to_owned()),
            Some(_) if census.unadmitted.contains_key(name) => {
                Some("no control plane has admitted its Node".to_owned())
            }
            // After a reboot, kubelet finds the CNI configuration and reports Ready before the routes are back.
            Some(_) if mesh.is_none() && self.plan.image.kubernetes.network == PodNetwork::Builtin => {
                Some("no control plane has listed the other nodes".to_owned())
            }
            Some(own) => own.unreadiness.clone(),
        };
        View { census, mesh: mesh.unwrap_or_default(), own: Some(why_not.map_or(Readiness::Ready, Readiness::Not)) }
    }
}

#[cfg(test)]
mod tests {
    use kimg_model::decisions::join::AdmissionRecord;
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_worker_is_ready_only_once_it_knows_the_other_nodes() {
        let plan = Arc::new(testing::plan("w1"));
        let node: Node = serde_json::from_value(json!({ "metadata": { "name": "w1", "uid": "1" } })).unwrap();
        let record = AdmissionRecord::new(&plan.name, &plan.grant, plan.address());
        let listed = node.listed(Some(record.bound_to("1", plan.address())));
        let mut roster = Roster::new(plan, String::new());
        roster.watched = Some([("w1".to_owned(), Entry { listed, unreadiness: None })].into());
        assert!(matches!(roster.view().own, Some(Readiness::Not(why)) if why.contains("the other nodes")));
        roster.take(News::Mesh { nodes: Arc::default(), has_old_control_plane: false });
        assert!(roster.view().own == Some(Readiness::Ready));
    }
}
