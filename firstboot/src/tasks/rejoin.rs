//! Asks a control plane to admit a worker again: when its certificates are due for renewal, when its labels or taints
//! have changed, or when the cluster has no admitted Node of its name.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kimg_model::{
    api::status::Stage,
    decisions::plan::Plan,
    formats::pki::renewal::{self, Turn},
};

use crate::{
    kubernetes::{
        join, kubelet,
        nodes::{Nodes, View},
    },
    peers::Peers,
    state::admitted,
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const RECHECK: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The control planes may delete the Node of a pool's worker that has been silent for twice this long.
const LONG_OUTAGE: Duration = Duration::from_mins(30);

#[derive(Debug, PartialEq)]
enum Need {
    Admission,
    /// The node works until its certificates expire, so a failure is only a warning.
    Renewal,
}

pub fn start(plan: Arc<Plan>, peers: Peers, nodes: Arc<Nodes>, supervisor: &Supervisor) {
    let (mut view, mut pause) = (nodes.view(), RECHECK);
    let (mut last_listed, mut was_cut_off) = (supervisor.machine.clock.now(), false);
    let longest_pause = (plan.certificate_lifetime().unsigned_abs() / 32).min(LONGEST_PAUSE);
    supervisor.repeat(Task::Join, Duration::ZERO, move |supervisor| {
        view = nodes.next_view(&view, RECHECK);
        let now = supervisor.machine.clock.now();
        match (nodes.is_watching(), nodes.view().census.lists(plan.name.as_str())) {
            (true, true) => (last_listed, was_cut_off) = (now, false),
            (false, true) => was_cut_off = now - last_listed > LONG_OUTAGE,
            (_, false) => {}
        }
        match need(&plan, &view, was_cut_off, supervisor) {
            Some(Need::Admission) => supervisor.progress.check(Task::Join, &rejoin(&plan, &peers, supervisor)),
            Some(Need::Renewal) => supervisor.progress.check_as_warning(Task::Join, &rejoin(&plan, &peers, supervisor)),
            None => {
                supervisor.progress.report(Task::Join, None);
                pause = RECHECK;
                return Next::NOW;
            }
        }
        let longer = (pause * 2).min(longest_pause);
        Next::After(std::mem::replace(&mut pause, longer))
    });
}

fn need(
    plan: &Plan,
    view: &View,
    was_cut_off: bool,
    Supervisor { machine, progress, .. }: &Supervisor,
) -> Option<Need> {
    // A Node that is deleted while its machine runs stays deleted until the next boot, as with kubeadm, unless the
    // machine only seemed to be gone.
    let is_missing = view.own.is_some() && !view.census.lists(plan.name.as_str());
    let lacks_node =
        view.is_unadmitted(&plan.name) || is_missing && (was_cut_off || progress.status().stage != Stage::Ready);
    if lacks_node || !admitted::as_planned(machine, plan) {
        return Some(Need::Admission);
    }
    let lifetime = kubelet::identity(machine).and_then(|identity| renewal::lifetime_of(&identity.certificate));
    let term = kubelet::certificates_expire(machine, plan).zip(lifetime);
    term.is_none_or(|(end, lifetime)| renewal::is_due(end, lifetime, Turn::ALONE, machine.clock.utc()))
        .then_some(Need::Renewal)
}

/// Joins again. Unreachable control planes are not an error here, because the watch on Nodes reports them.
fn rejoin(plan: &Plan, peers: &Peers, Supervisor { machine, progress, .. }: &Supervisor) -> Result<()> {
    if join::ask_control_planes(machine, plan, peers)?.is_ok() {
        progress.note("renewed kubelet's certificates");
    }
    // kubelet reads its client certificate only when it starts. Its pods keep running.
    progress.retry(Task::Kubelet, || kubelet::start(machine, plan));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        kubernetes::nodes::Readiness,
        system::clock::Clock,
        testing::{self, TestNode},
    };

    fn certify(node: &TestNode, plan: &Plan) {
        let (ca, (key, request)) =
            (testing::config("cp1").control_plane.unwrap().kubernetes_ca, join::new_request(plan).unwrap());
        let signed = kimg_model::decisions::join::certify(&ca, &request, node.clock.utc(), plan.certificate_lifetime());
        kubelet::install_certificates(&node.machine, &key, &signed.unwrap()).unwrap();
    }

    #[test]
    fn a_worker_asks_again_for_a_missing_node_during_its_boot_and_for_old_certificates() {
        let (node, plan) = (TestNode::new(), testing::plan("w1"));
        let (unknown, no_node) =
            (View::default(), View { own: Some(Readiness::Not(String::new())), ..View::default() });
        certify(&node, &plan);
        assert_eq!(need(&plan, &unknown, false, &node), Some(Need::Admission));
        admitted::record(&node.machine, &plan).unwrap();
        assert_eq!([&unknown, &no_node].map(|view| need(&plan, view, false, &node)), [None, Some(Need::Admission)]);
        node.progress.enter(Stage::Ready);
        assert_eq!(need(&plan, &no_node, false, &node), None);
        assert_eq!(need(&plan, &no_node, true, &node), Some(Need::Admission));
        node.clock.sleep(plan.certificate_lifetime().unsigned_abs().mul_f64(0.6));
        assert_eq!(need(&plan, &no_node, false, &node), Some(Need::Renewal));
    }

    #[test]
    fn kubelet_restarts_for_new_certificates_only() {
        let (node, plan) = (TestNode::new(), testing::plan("w1"));
        let actions = [true, false, true].map(|is_renewed| {
            if is_renewed {
                certify(&node, &plan);
            }
            assert_eq!(kubelet::runs_as_planned(&node.machine, &plan), !is_renewed);
            kubelet::start(&node.machine, &plan).unwrap();
            node.systemd.actions()
        });
        assert_eq!(actions, ["restart kubelet", "", "restart kubelet"]);
    }
}
