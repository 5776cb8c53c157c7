//! Starts the balancer, the control plane if the node has that role, and kubelet. Then waits for the Node to be Ready.

use kimg_model::{
    api::status::Stage,
    formats::{image::PodNetwork, pki::Identity},
};

use super::context::Boot;
use crate::{
    containerd::Containerd,
    etcd::BalancedEtcd,
    kubernetes::{api::Api, kubelet, nodes::Readiness},
    state::{membership, unit_config::stop_if_changed},
    system::{systemd, task::Task},
    tasks::{
        balancer, conditions, health::Health, network_policy, node_watch, pod_network, policy_source, rejoin,
        self_report, socks_relay, vip,
    },
};

impl Boot<'_> {
    pub fn start_kubernetes(self, containerd: &Containerd, etcd_identity: Option<Identity>) {
        let Self { plan, agent, peers, supervisor, machine, progress } = self;
        let start_kubelet = |api_server: Option<Api>| {
            progress.retry(Task::Membership, || membership::remember(machine, plan));
            self.start_network_policy(api_server.as_ref());
            let kubelet_started = progress.retry(Task::Kubelet, || kubelet::start(machine, plan));
            let (plan, nodes, supervisor) = (plan.clone(), agent.nodes.clone(), supervisor.clone());
            Health { plan, containerd: containerd.clone(), kubelet_started, api_server, nodes, supervisor }.start();
        };
        if let (Some(keys), Some(etcd_cas), Some(identity)) =
            (&plan.config.control_plane, plan.config.trusted_etcd_cas(), etcd_identity)
        {
            let etcd = progress.retry(Task::Keys, || BalancedEtcd::new(&etcd_cas.pem(), &identity));
            progress.retry(Task::Vip, || stop_if_changed(machine, systemd::VIP, &plan.config.cluster.vip));
            progress.retry(Task::Proxy, || socks_relay::start(plan, supervisor));
            balancer::start(plan, &agent.nodes, Some(etcd.clone()), supervisor);
            vip::start(plan, supervisor);
            self.start_control_plane(keys, &etcd, containerd, &|api_server| start_kubelet(Some(api_server)));
        } else {
            balancer::start(plan, &agent.nodes, None, supervisor);
            self.join_as_worker();
            start_kubelet(None);
            rejoin::start(plan.clone(), peers.clone(), agent.nodes.clone(), supervisor);
        }
        pod_network::start(plan.clone(), agent.nodes.clone(), supervisor);
    }

    /// Starts before kubelet, because no pod starts without it, and the rest of the boot may need a webhook's pod.
    fn start_network_policy(self, api_server: Option<&Api>) {
        let Self { plan, agent, peers, supervisor, .. } = self;
        if plan.image.kubernetes.network == PodNetwork::Builtin {
            if let Some(api) = api_server {
                agent.policy_source.get_or_init(|| policy_source::start(api.balanced(), supervisor));
            }
            network_policy::start(plan, peers.clone(), agent.nodes.clone(), supervisor);
        }
    }

    pub fn wait_until_ready(self) {
        let Self { plan, agent, peers, supervisor, machine, progress } = self;
        progress.enter(Stage::Kubelet);
        let boot_id = progress.retry(Task::BootId, || machine.boot_id());
        node_watch::start(plan.clone(), peers.clone(), agent.clone(), boot_id);
        self_report::start(plan.clone(), agent.nodes.clone(), supervisor);
        conditions::start(plan.clone(), agent.nodes.clone(), supervisor);
        progress.until(Task::Readiness, || {
            match &agent.nodes.view().own {
                Some(Readiness::Ready) => return Ok(Some(())),
                Some(Readiness::Not(why)) => progress.waiting_for(&format!("the node to be Ready: {why}")),
                None => progress.waiting_for("an API server to answer"),
            }
            Ok(None)
        });
    }
}
