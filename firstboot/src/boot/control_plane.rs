//! Starts a control plane. All control planes do the same steps, and none has to be first.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kimg_model::{
    api::{join::Request, status::Stage},
    decisions::join,
    formats::{
        node::keys_outdated,
        pki::{ControlPlaneKeys, renewal::is_fresh},
    },
};

use super::{context::Boot, head_start::HeadStart};
use crate::{
    admission::Admission,
    containerd::Containerd,
    etcd::{BalancedEtcd, Gateway},
    kubernetes::{api::Api, cluster_objects, control_plane, kubelet, manifests::Manifests},
    state::admitted,
    system::{supervisor, task::Task},
    tasks::{addons, dns, exclusions, manifests, vanished_nodes},
};

/// How long a new control plane waits for a running cluster to answer. When a cluster is founded, none does.
const LISTEN_FOR_CLUSTER: Duration = Duration::from_secs(3);

/// How long etcd may take to say which keys the cluster has. An alarm can keep it from answering.
const READ_KEY_VERSION: Duration = Duration::from_secs(15);

impl Boot<'_> {
    /// Starts the control plane, and returns once the cluster has its first objects. `start_kubelet` receives this
    /// node's own API server, for the health checks.
    pub fn start_control_plane(
        self,
        keys: &ControlPlaneKeys,
        etcd: &BalancedEtcd,
        containerd: &Containerd,
        start_kubelet: &dyn Fn(Api),
    ) {
        let Self { plan, agent, supervisor, machine, progress, .. } = self;
        progress.enter(Stage::Etcd);
        progress.retry(Task::ControlPlane, || control_plane::write_files(machine, plan, keys, containerd));
        // An API server that finds no etcd exits, and kubelet then waits longer and longer to start it again.
        progress.until(Task::EtcdClient, || {
            if agent.etcd.get().is_none() {
                let members: Vec<_> = plan.config.cluster.etcd_members.iter().map(|peer| peer.name.as_str()).collect();
                progress.waiting_for(&format!("etcd to have quorum on {}", members.join(", ")));
            }
            Ok(etcd.is_healthy().then_some(()))
        });

        progress.enter(Stage::ControlPlane);
        let mut admission = progress.retry(Task::Keys, || self.admission(keys));
        self.wait_for_current_keys(&admission.etcd);
        let (key, request) = progress.retry(Task::Keys, || crate::kubernetes::join::new_request(plan));
        if kubelet::certificates_expire(machine, plan).is_none() && plan.config.cluster.control_planes.len() > 1 {
            progress.retry(Task::Join, || self.check_name_and_version(&admission, &request));
        }
        let (now, lifetime) = (machine.clock.utc(), plan.certificate_lifetime());
        let keeps_certificates = admitted::as_planned(machine, plan)
            && kubelet::certificates_expire(machine, plan).is_some_and(|end| is_fresh(end, lifetime, now));
        if !keeps_certificates {
            progress.retry(Task::Keys, || {
                kubelet::install_certificates(
                    machine,
                    &key,
                    &join::certify(&keys.kubernetes_ca, &request, now, lifetime)?
                        .with_cross_certificate(plan.config.cross_certificate()),
                )
            });
        }
        // After a removal and a readmission, the API refuses this kubelet until its return is recorded.
        admission.note_return(&plan.name, &plan.grant).ok();
        let (any_server, own_server) = (admission.api.clone(), admission.api.local());
        start_kubelet(own_server.clone());

        // Bypass the balancer, which may need a moment to notice this server.
        admission.api = own_server.clone();
        let started = machine.clock.now();
        let mut head_start = HeadStart::new(self, &admission);
        head_start.register_early(&request);
        head_start.take_first_subnet();
        head_start.start_pod_network_alone();
        progress.until(Task::ApiServer, || Ok(self.is_api_ready(&own_server).then_some(())));
        progress.retry(Task::ControlPlane, || control_plane::start_controllers(plan, machine.clock.since(started)));
        progress.waiting_for("the cluster's first objects");
        // Block on the Node only after the controllers have started: a webhook that refuses it may need them.
        if !head_start.has_node {
            progress.until(Task::Join, || match admission.write_own_node(&plan.grant, &request) {
                // A full etcd refuses the write. The Node is up to date, so go on: a larger quota must pass its trial.
                Err(_) if admitted::as_planned(machine, plan) && admission.etcd.is_full() => Ok(Some(())),
                outcome => outcome,
            });
        }
        progress.retry(Task::Join, || admitted::record(machine, plan));
        progress.retry(Task::AddOns, || cluster_objects::ensure_addons(plan, &own_server, progress));
        if plan.config.cloud_provider.is_some() {
            progress.retry(Task::AddOns, || cluster_objects::guard_provider_ids(&own_server));
        }
        agent.admission.get_or_init(|| Admission { api: any_server, ..admission });
        progress.retry(Task::AddOns, || cluster_objects::ensure_the_rest(plan, &own_server));
        exclusions::start(plan.clone(), request, agent.clone());
        dns::start(own_server.clone(), supervisor);
        vanished_nodes::start(plan.clone(), own_server.clone(), supervisor);
        addons::start(plan.clone(), own_server.clone(), supervisor);
        let (api, nodes) = (own_server.clone(), agent.nodes.clone());
        let own = Arc::new(Manifests { plan: plan.clone(), api, nodes, progress: progress.clone() });
        manifests::start(agent.manifests.get_or_init(|| own).clone(), supervisor);
        addons::wait_for_tried_pods(plan, &own_server, supervisor);
    }

    /// Blocks for good if the cluster has replaced this node's keys. A new seed or new settings restart the agent.
    fn wait_for_current_keys(self, etcd: &Gateway) {
        let Self { plan, machine, progress, .. } = self;
        let started = machine.clock.now();
        let oldest = progress.until(Task::Keys, || match etcd.exclusions() {
            Ok(exclusions) => Ok(Some(exclusions.oldest_keys)),
            Err(_) => Ok((machine.clock.since(started) > READ_KEY_VERSION).then(Default::default)),
        });
        if oldest > plan.config.key_version() {
            progress.report(Task::Keys, Some(keys_outdated()));
            supervisor::idle();
        }
    }

    fn admission(&self, keys: &ControlPlaneKeys) -> Result<Admission> {
        let (ca, config) = (keys.kubernetes_ca.clone(), &self.plan.config);
        let identity = control_plane::own_identity(&ca, self.machine.clock.utc(), self.plan.certificate_lifetime())?;
        let api = Api::new(&config.trusted_kubernetes_cas().pem(), &identity.bundle())?;
        Ok(Admission {
            api,
            etcd: Gateway::new()?.through_balancer(),
            ca,
            sealing_key: keys.sealing_key()?,
            kubernetes_cas: config.trusted_kubernetes_cas(),
            cross_certificate: config.cross_certificate().to_owned(),
            operator_cas: config.trusted_operator_cas(),
            cluster: config.cluster.clone(),
            kubernetes: self.plan.image.kubernetes.version,
            cloud_provider: config.cloud_provider,
        })
    }

    /// Fails if a cluster is running already, and this node's name or version does not fit it.
    fn check_name_and_version(&self, admission: &Admission, request: &Request) -> Result<()> {
        match admission.api.version(LISTEN_FOR_CLUSTER) {
            Ok(running) => admission.check_own_place(&self.plan.grant, request, running),
            Err(_) => Ok(()),
        }
    }
}
