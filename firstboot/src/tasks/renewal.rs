//! Watches when the node's certificates expire. A node that has a CA's key renews them by restarting its agent: the
//! boot issues the certificates that are due, and no client in memory is left with an old one.

use std::{sync::Arc, time::Duration};

use fs_err as fs;
use kimg_model::{
    api::status::Stage,
    decisions::plan::Plan,
    formats::pki::renewal::{Expiry, Turn, is_due},
    values::roles::Role,
};

use crate::{
    state::paths,
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const INTERVAL: Duration = Duration::from_secs(2);

/// Starts the task. The etcd certificate must be written first.
pub fn start(plan: Arc<Plan>, supervisor: &Supervisor) {
    let long_lived = long_lived_certificates(&plan);
    supervisor.repeat(Task::Certificates, Duration::ZERO, move |supervisor| {
        check(&plan, &long_lived, supervisor);
        Next::After(INTERVAL)
    });
}

/// Reports expiry, and restarts the agent if a renewal is due. Only the operator can replace the `long_lived` ones.
fn check(plan: &Plan, long_lived: &[Expiry], supervisor: &Supervisor) {
    let Supervisor { machine, progress, .. } = supervisor;
    let (stage, now, lifetime) = (progress.status().stage, machine.clock.utc(), plan.certificate_lifetime());
    let [issued_here, fetched] = renewable(machine, plan, stage);
    let own = || issued_here.iter().chain(&fetched);
    let nearest = own().chain(long_lived).min_by_key(|expiry| expiry.at).cloned();
    progress.update(|status| status.nearest_expiry = nearest);
    progress.report_all(Task::Certificates, own().filter_map(|expiry| expiry.overdue(lifetime, now)).collect());
    progress.report_all(Task::Authorities, long_lived.iter().filter_map(|expiry| expiry.near(now)).collect());
    if issued_here.iter().any(|expiry| is_due(expiry.at, lifetime, turn(plan), now)) {
        supervisor.restart("renewing the node's certificates");
    }
}

/// Returns the certificates that the node issues itself, and those that it asks a control plane for. Each counts only
/// once the boot has passed the step that renews it, because a restart would not help before that.
fn renewable(machine: &Machine, plan: &Plan, stage: Stage) -> [Vec<Expiry>; 2] {
    let read = |name, path, is_in_use: bool| {
        Expiry::of(name, &is_in_use.then(|| fs::read_to_string(machine.path(path)))?.ok()?)
    };
    let is_control_plane = plan.has(Role::ControlPlane);
    let etcd = read("etcd", paths::ETCD_CERTIFICATE, plan.config.etcd_ca.is_some());
    // kubeadm makes the control plane's other certificates together with this one.
    let api_server =
        read("api-server", paths::API_SERVER_CERTIFICATE, is_control_plane && stage >= Stage::ControlPlane);
    let kubelet = read("kubelet", paths::KUBELET_SERVING, plan.grant.roles.runs_kubelet() && stage >= Stage::Kubelet);
    let (own_kubelet, fetched) = if is_control_plane { (kubelet, None) } else { (None, kubelet) };
    [[etcd, api_server, own_kubelet].into_iter().flatten().collect(), Vec::from_iter(fetched)]
}

fn long_lived_certificates(plan: &Plan) -> Vec<Expiry> {
    let config = &plan.config;
    let certificates = [
        ("kubernetes-ca", Some(&config.kubernetes_ca)),
        ("etcd-ca", config.etcd_ca.as_ref().map(|ca| &ca.certificate)),
        ("front-proxy-ca", config.control_plane.as_ref().map(|keys| &keys.front_proxy_ca.certificate)),
        ("operator-ca", Some(&config.operator_ca)),
        ("credential", Some(&config.credential.certificate)),
    ];
    certificates.into_iter().filter_map(|(name, pem)| Expiry::of(name, pem?)).collect()
}

fn turn(plan: &Plan) -> Turn {
    let all = &plan.config.cluster.control_planes;
    all.iter().position(|peer| peer.name == plan.name).map_or(Turn::ALONE, |place| Turn { place, of: all.len() })
}

#[cfg(test)]
mod tests {
    use kimg_model::formats::pki::Subject;

    use super::*;
    use crate::{
        system::clock::Clock,
        testing::{self, TestNode},
    };

    /// Returns whether the agent restarts, and its problems, when a certificate has reached a share of its lifetime.
    fn at_age(name: &str, path: &str, stage: Stage, share: f64) -> (bool, String) {
        let (node, plan) = (TestNode::new(), testing::plan(name));
        let (ca, lifetime) = (testing::config("cp1").etcd_ca.unwrap(), plan.certificate_lifetime());
        node.write(path, ca.issue(&Subject::client(name, "any"), node.clock.utc(), lifetime).unwrap().certificate);
        node.progress.enter(stage);
        node.clock.sleep(lifetime.unsigned_abs().mul_f64(share));
        check(&plan, &long_lived_certificates(&plan), &node);
        (node.is_restarting(), node.problems())
    }

    #[test]
    fn a_control_plane_restarts_after_half_the_lifetime_but_not_before_the_boot_could_renew() {
        let restarts = |path, stage, share| at_age("cp1", path, stage, share).0;
        assert_eq!([0.4, 0.6].map(|share| restarts(paths::ETCD_CERTIFICATE, Stage::Images, share)), [false, true]);
        assert_eq!(
            [Stage::Etcd, Stage::ControlPlane].map(|stage| restarts(paths::API_SERVER_CERTIFICATE, stage, 0.6)),
            [false, true]
        );
    }

    #[test]
    fn a_worker_never_restarts_and_reports_a_certificate_that_is_overdue() {
        let [due, overdue] = [0.6, 0.9].map(|share| at_age("w1", paths::KUBELET_SERVING, Stage::Ready, share));
        assert_eq!([due, overdue], [(false, String::new()), (false, "certificate-expiring".to_owned())]);
    }
}
