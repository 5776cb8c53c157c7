//! Deletes the Nodes of pools' workers whose machines are gone. Every control plane runs this.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kimg_model::decisions::{join::vanished, plan::Plan};
use serde_json::Value;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::{
    kubernetes::{
        api::{Api, NODES, Written},
        objects::Node,
    },
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// The first round waits too, so that workers which were off with the whole cluster can come back.
const INTERVAL: Duration = Duration::from_mins(10);
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub fn start(plan: Arc<Plan>, api: Api, supervisor: &Supervisor) {
    supervisor.repeat(Task::VanishedNodes, INTERVAL, move |supervisor| {
        // Other tasks report an API that is down.
        let outcome = if api.unreadiness().is_none() { delete_due(&plan, &api, supervisor) } else { Ok(()) };
        supervisor.progress.check_as_warning(Task::VanishedNodes, &outcome);
        Next::After(INTERVAL)
    });
}

fn delete_due(plan: &Plan, api: &Api, Supervisor { machine, progress, .. }: &Supervisor) -> Result<()> {
    let (nodes, mut silent) = (api.list::<Node>(NODES)?, Vec::new());
    for (node, unready_since) in nodes.iter().filter_map(|node| Some((node, node.unready_since()?))) {
        if node.listed(node.open_record(&plan.config.trusted_kubernetes_cas())).is_of_pool() {
            // A kubelet that runs renews its lease, even if its Node is not Ready.
            let lease = api.get::<Value>(&format!("{LEASES}/{}", node.metadata.name))?.unwrap_or_default();
            let renewed = lease["spec"]["renewTime"].as_str().and_then(|it| OffsetDateTime::parse(it, &Rfc3339).ok());
            silent.push((&node.metadata, machine.clock.utc() - unready_since.max(renewed.unwrap_or(unready_since))));
        }
    }
    for node in vanished::to_delete(silent, nodes.len(), plan.config.cluster.pod_subnet) {
        if api.delete_unchanged(&format!("{NODES}/{}", node.name), &node.resource_version)? == Written::Yes {
            progress.note(&format!("deleted the Node {}, whose machine is gone", node.name));
        }
    }
    Ok(())
}
