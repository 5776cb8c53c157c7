//! Three shortcuts that a control plane takes while its API server answers but is not ready yet. They only save time:
//! the boot works without any of them. Each does nothing unless the one before it has run.

use std::time::Duration;

use ipnet::Ipv4Net;
use kimg_model::api::join::Request;

use super::context::Boot;
use crate::{
    admission::Admission,
    kubernetes::{control_plane, first_subnet, objects::Node},
    system::{systemd, task::Task},
    tasks::pod_network,
};

/// How long kubelet gets to register its Node, before the boot goes on and writes one itself.
const REGISTRATION: Duration = Duration::from_secs(20);

pub struct HeadStart<'a> {
    boot: Boot<'a>,
    admission: &'a Admission,
    has_restarted_kubelet: bool,
    /// Whether this node's Node has been admitted already.
    pub has_node: bool,
    pod_subnet: Option<Ipv4Net>,
}

impl<'a> HeadStart<'a> {
    pub fn new(boot: Boot<'a>, admission: &'a Admission) -> Self {
        Self { boot, admission, has_restarted_kubelet: false, has_node: false, pod_subnet: None }
    }

    /// Makes kubelet register as soon as the API server answers, and admits that Node.
    pub fn register_early(&mut self, request: &Request) {
        let (boot @ Boot { plan, machine, progress, .. }, api) = (self.boot, &self.admission.api);
        let (started, was_ready) = (machine.clock.now(), boot.is_api_ready(api));
        let own_node = || api.get::<Node>(&format!("/api/v1/nodes/{}", plan.name));
        progress.until(Task::ApiServer, || Ok((boot.is_api_ready(api) || own_node().is_ok()).then_some(())));
        // Skip the restart on a slow machine, where it gains nothing, and if the Node has no capacity yet: kubelet
        // would evict the API server.
        let has_no_capacity = |node: Node| node.boot_id().is_empty();
        if was_ready
            || machine.clock.since(started) > control_plane::SLOW_START
            || !own_node().is_ok_and(|node| !node.is_some_and(has_no_capacity))
        {
            return;
        }
        // kubelet is backing off; restart it so that it registers at once.
        progress.retry(Task::Kubelet, || machine.systemd.restart(systemd::KUBELET));
        let restarted = machine.clock.now();
        self.has_restarted_kubelet = true;
        self.has_node = progress.until(Task::ApiServer, || {
            let is_written = matches!(own_node(), Ok(Some(_)))
                && matches!(self.admission.write_own_node(&plan.grant, request), Ok(Some(())));
            let has_timed_out = || boot.is_api_ready(api) && machine.clock.since(restarted) > REGISTRATION;
            Ok((is_written || has_timed_out()).then_some(is_written))
        });
    }

    /// Gives a new cluster's only Node its pod subnet. If this fails, the controller manager does it a little later.
    pub fn take_first_subnet(&mut self) {
        if self.has_restarted_kubelet {
            self.pod_subnet = first_subnet::take(self.boot.plan, &self.admission.api).ok().flatten();
        }
    }

    /// Sets up the pod network for that subnet, before the task that keeps it up to date has started.
    pub fn start_pod_network_alone(&self) {
        if let Some(subnet) = self.pod_subnet {
            pod_network::start_alone(self.boot.plan, subnet, self.boot.supervisor).ok();
        }
    }
}
