//! Tells the etcd nodes whether this node has run in the cluster, so that wiped ones do not found a new one.

use std::{sync::Arc, time::Duration};

use kimg_model::{api::routes, decisions::plan::Plan, values::roles::Role};

use crate::{
    kubernetes::nodes::Nodes,
    peers::Peers,
    state::admitted,
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// Both pauses are much shorter than the time that an empty etcd node waits for reports.
const AFTER_FAILURE: Duration = Duration::from_millis(250);
const AFTER_ANSWER: Duration = Duration::from_secs(2);

/// Starts a task for each founder. A worker reports only while it has no API, so a healthy cluster gets no requests
/// from workers. A control plane always reports, because its API server keeps running when etcd is gone.
pub fn start(plan: &Plan, peers: &Peers, nodes: &Arc<Nodes>, supervisor: &Supervisor) {
    for founder in plan.config.cluster.etcd_founders.clone() {
        let (peers, nodes, always) = (peers.clone(), nodes.clone(), plan.has(Role::ControlPlane));
        supervisor.repeat(Task::History, Duration::ZERO, move |Supervisor { machine, .. }| {
            if !always && nodes.is_watching() {
                nodes.wait_while_watching();
                // Most often the next watch is open by then.
                return Next::After(AFTER_FAILURE);
            }
            let is_heard = peers.call::<routes::ReportHistory>(&founder, &admitted::ever(machine)).is_ok();
            Next::After(if is_heard { AFTER_ANSWER } else { AFTER_FAILURE })
        });
    }
}
