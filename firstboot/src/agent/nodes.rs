//! Follows the cluster's Node objects, for the parts of the agent that depend on them.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use ipnet::Ipv4Net;
use kimg_model::{name::Host, node::Peer, plan::Plan, problem::Problem};

use super::pod_network;
use crate::{
    kubernetes::{kubelet, objects::Node},
    progress::Progress,
};

/// Only what the agent acts on, so that heartbeats wake nobody.
#[derive(Clone, Default, PartialEq)]
pub struct View {
    pub nodes: BTreeMap<String, Entry>,
    /// How this node stands in this boot: `None` until the API has said.
    pub own: Option<Readiness>,
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub address: IpAddr,
    pub pod_subnet: Option<Ipv4Net>,
    pub is_control_plane: bool,
    pub is_ready: bool,
    /// False for a Node that kubelet made by itself, which lacks its labels and taints.
    pub was_admitted: bool,
}

#[derive(Clone, PartialEq)]
pub enum Readiness {
    Ready,
    Not(String),
}

#[derive(Default)]
pub struct Nodes {
    view: Mutex<Arc<View>>,
    changed: Condvar,
}

impl Nodes {
    pub fn view(&self) -> Arc<View> {
        self.view.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits until the view is no longer `known`, or the time is up.
    pub fn next_view(&self, known: &Arc<View>, timeout: Duration) -> Arc<View> {
        let view = self.view.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(view, timeout, |view| Arc::ptr_eq(view, known));
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    pub fn peers(&self) -> Vec<Peer> {
        let peer = |(name, entry): (&String, &Entry)| {
            Some(Peer { name: name.parse().ok()?, address: Host::Ip(entry.address) })
        };
        self.view().nodes.iter().filter_map(peer).collect()
    }

    /// Starts to follow the API, and to keep the pod network in step with it.
    pub fn follow(self: &Arc<Self>, plan: &Arc<Plan>, boot_id: String, progress: &Progress) {
        pod_network::start(plan.clone(), self.clone(), progress.clone());
        let (nodes, plan, progress) = (self.clone(), plan.clone(), progress.clone());
        thread::spawn(move || {
            progress.until::<()>("api", || {
                // Read each time, because kubelet renews the certificate.
                let watched = kubelet::api(&plan)?.watch("/api/v1/nodes", "", |objects| {
                    progress.report("api", None);
                    nodes.publish(view_of(objects, &plan, &boot_id));
                });
                watched.map(|()| None).map_err(|error| {
                    let cause = format!("no API server answers this node: {}", error.root_cause());
                    Problem::new("api-unreachable", cause, "Look at the control planes with `kimg cluster status`")
                        .into()
                })
            })
        });
    }

    fn publish(&self, new: View) {
        let mut view = self.view.lock().unwrap_or_else(PoisonError::into_inner);
        if **view != new {
            *view = Arc::new(new);
            self.changed.notify_all();
        }
    }
}

fn view_of(objects: &BTreeMap<String, Node>, plan: &Plan, boot_id: &str) -> View {
    let entry = |node: &Node| {
        Some(Entry {
            address: node.address()?,
            pod_subnet: node.spec.pod_subnet,
            is_control_plane: node.is_control_plane(),
            is_ready: node.unreadiness().is_none(),
            was_admitted: node.was_admitted(),
        })
    };
    let why_not = match objects.get(plan.name.as_str()) {
        None => Some("the cluster has no Node of this name"),
        Some(own) if own.boot_id() != boot_id => Some("kubelet has not reported yet"),
        Some(own) => own.unreadiness(),
    };
    View {
        nodes: objects.iter().filter_map(|(name, node)| Some((name.clone(), entry(node)?))).collect(),
        own: Some(why_not.map_or(Readiness::Ready, |why| Readiness::Not(why.to_owned()))),
    }
}
