//! Watches the cluster's Node objects, and updates the agent's view of them.

use std::{collections::BTreeMap, sync::Arc};

use kimg_model::{
    decisions::{
        join::{AdmissionRecord, NodeInventory},
        plan::Plan,
    },
    values::problem::{Code, Problem},
};

use crate::{
    kubernetes::{
        kubelet,
        nodes::{Nodes, Readiness, View},
        objects::Node,
    },
    system::{supervisor::Supervisor, task::Task},
};

pub fn start(plan: Arc<Plan>, nodes: Arc<Nodes>, boot_id: String, supervisor: &Supervisor) {
    supervisor.spawn(Task::NodeWatch, move |Supervisor { machine, progress, .. }| {
        let mut records = OpenedRecords::new();
        progress.until::<()>(Task::NodeWatch, || {
            // The client is made for each watch, because its certificate gets renewed.
            let watched = kubelet::api(machine, &plan)?.watch("/api/v1/nodes", "", |objects| {
                progress.report(Task::NodeWatch, None);
                nodes.publish(view_of(objects, &mut records, &plan, &boot_id));
                nodes.set_watching(true);
            });
            nodes.set_watching(false);
            watched.map(|()| None).map_err(|error| {
                let cause = format!("no API server answers this node: {}", error.root_cause());
                Problem::new(Code::ApiUnreachable, cause, "Look at the control planes with `kimg cluster status`")
                    .into()
            })
        });
    });
}

/// Each Node's signed record and its verified content, so that signatures are not checked at every heartbeat.
type OpenedRecords = BTreeMap<String, (String, Option<AdmissionRecord>)>;

fn view_of(objects: &BTreeMap<String, Node>, records: &mut OpenedRecords, plan: &Plan, boot_id: &str) -> View {
    records.retain(|name, (signed, _)| objects.get(name).is_some_and(|node| node.signed_record() == signed));
    let listed = |(name, node): (&String, &Node)| {
        let open = || (node.signed_record().to_owned(), node.open_record(&plan.config.trusted_kubernetes_cas()));
        node.listed(records.entry(name.clone()).or_insert_with(open).1.clone())
    };
    let census = NodeInventory::of(objects.iter().map(listed).collect(), plan.config.cluster.pod_subnet);
    let why_not = match objects.get(plan.name.as_str()) {
        None => Some("the cluster has no Node of this name"),
        Some(own) if own.boot_id() != boot_id => Some("kubelet has not reported yet"),
        Some(_) if census.unadmitted.contains_key(plan.name.as_str()) => Some("no control plane has admitted its Node"),
        Some(own) => own.unreadiness(),
    };
    View { census, own: Some(why_not.map_or(Readiness::Ready, |why| Readiness::Not(why.to_owned()))) }
}
