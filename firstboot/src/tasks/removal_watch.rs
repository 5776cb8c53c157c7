//! Detects that this node was removed from its cluster, and keeps it out from then on.

use std::{sync::Arc, time::Duration};

use kimg_model::{
    api::{recovery, routes},
    decisions::plan::Plan,
    values::roles::Role,
};

use crate::{
    containerd::Containerd,
    kubernetes::nodes::{Nodes, View},
    peers::{self, Peers},
    state::removed,
    system::{
        machine::Machine,
        supervisor::{self, Next, Supervisor},
        systemd,
        task::Task,
    },
};

const UNITS: [&str; 4] = [systemd::KUBELET, systemd::VIP, systemd::BALANCER, systemd::ETCD];
const INTERVAL: Duration = Duration::from_secs(10);

/// On a removed node, stops everything and never returns. On any other node, starts the watch for a removal.
pub fn stay_out_or_start(plan: &Arc<Plan>, peers: &Peers, nodes: &Arc<Nodes>, supervisor: &Supervisor) {
    let Supervisor { machine, progress, .. } = supervisor;
    progress.retry(Task::Removal, || removed::clear_if_readmitted(machine, plan));
    if removed::is_marked(machine) {
        progress.retry(Task::Removal, || {
            UNITS.into_iter().try_for_each(|unit| machine.systemd.stop(unit))?;
            Containerd::stop_containers(machine, |_, _| true)
        });
        progress.report(Task::Removal, Some(recovery::removed(&plan.name)));
        // kubelet may have registered before the removal was known. Asking makes a control plane delete that Node.
        ask_if_removed(machine, plan, peers);
        supervisor::idle();
    }
    let (plan, peers, nodes) = (plan.clone(), peers.clone(), nodes.clone());
    supervisor.repeat(Task::Removal, Duration::ZERO, move |supervisor| {
        round(&plan, &nodes.view(), &|| ask_if_removed(&supervisor.machine, &plan, &peers), supervisor)
    });
}

/// Asks whether the node was removed, but only while it is unhealthy, so that a healthy cluster gets no requests.
fn round(plan: &Plan, view: &View, ask: &dyn Fn() -> Option<bool>, supervisor: &Supervisor) -> Next {
    let Supervisor { machine, progress, .. } = supervisor;
    if (!progress.status().is_healthy() || view.is_unadmitted(&plan.name)) && ask() == Some(true) {
        progress.retry(Task::Removal, || removed::mark(machine, &plan.grant));
        supervisor.restart(removed::REASON);
    }
    Next::After(INTERVAL)
}

/// Returns the first answer from the peers that can read the tombstones, and whose port this node's roles may reach.
fn ask_if_removed(machine: &Machine, plan: &Plan, peers: &Peers) -> Option<bool> {
    let control_planes = peers::control_planes(machine, plan);
    let control_planes = control_planes.iter().filter(|_| plan.grant.roles.runs_kubelet());
    let mut to_ask = control_planes.chain(plan.config.cluster.etcd_members.iter().filter(|_| plan.has(Role::Etcd)));
    to_ask.find_map(|peer| peers.call::<routes::CheckRemoval>(peer, &plan.name).ok())
}

#[cfg(test)]
mod tests {
    use kimg_model::api::status::Stage;

    use super::*;
    use crate::testing::{self, TestNode};

    #[test]
    fn a_node_leaves_only_if_something_is_wrong_and_a_peer_says_that_it_was_removed() {
        for (stage, is_unadmitted, answer, leaves) in [
            (Stage::Ready, false, Some(true), false),
            (Stage::Ready, true, Some(true), true),
            (Stage::Kubelet, false, Some(true), true),
            (Stage::Kubelet, true, Some(false), false),
            (Stage::Kubelet, true, None, false),
        ] {
            let (node, mut view) = (TestNode::new(), View::default());
            node.progress.enter(stage);
            view.census.unadmitted.extend(is_unadmitted.then(|| ("w1".to_owned(), None)));
            round(&testing::plan("w1"), &view, &|| answer, &node);
            assert_eq!([removed::is_marked(&node.machine), node.is_restarting()], [leaves; 2], "{stage} {answer:?}");
            assert!(!leaves || !node.progress.status().is_healthy());
        }
    }
}
