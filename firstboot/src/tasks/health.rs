//! Checks the services and containers that a node depends on, so that the status shows why it is not ready.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use kimg_model::{
    api::status::Stage,
    decisions::plan::Plan,
    values::{
        ports,
        problem::{Code, Problem},
    },
};
use reqwest::blocking::Client;

use super::{
    services::Services,
    workloads::{Workloads, quote},
};
use crate::{
    containerd::Containerd,
    host::kube_proxy_rules,
    kubernetes::{
        api::Api,
        kubelet,
        nodes::{Nodes, Readiness},
    },
    system::{
        http,
        machine::Machine,
        supervisor::{Next, Supervisor},
        systemd,
        task::Task,
    },
};

const INTERVAL: Duration = Duration::from_secs(3);

pub struct Health {
    pub plan: Arc<Plan>,
    pub containerd: Containerd,
    pub kubelet_started: SystemTime,
    /// A control plane's own API server.
    pub api_server: Option<Api>,
    pub nodes: Arc<Nodes>,
    pub supervisor: Supervisor,
}

impl Health {
    pub fn start(self) {
        let workloads = Workloads::watch(self.plan.clone(), self.nodes.clone(), &self.supervisor);
        self.supervisor.clone().spawn(Task::Health, move |supervisor| {
            let Supervisor { machine, progress, .. } = supervisor;
            let plain = progress.retry(Task::Health, || Ok(http::builder().timeout(INTERVAL * 3).build()?));
            let mut services = Services::of(&self.plan);
            supervisor.run_rounds(INTERVAL, &mut || {
                let started = machine.clock.now();
                progress.check(Task::Containers, &self.check_containers(&workloads));
                progress.check(Task::ServiceHealth, &services.check(supervisor));
                progress.check(Task::KubeletHealth, &self.check_kubelet(machine, &plain));
                // Until the node is ready, the boot itself says what it waits for.
                if progress.status().stage == Stage::Ready {
                    progress.check(Task::Readiness, &self.check_readiness());
                }
                // A machine on which the checks are slow needs its CPU for other things.
                Next::After((machine.clock.since(started) * 10).clamp(INTERVAL, INTERVAL * 10))
            });
        });
    }

    fn check_containers(&self, workloads: &Workloads) -> Result<()> {
        let restored = self.containerd.register(&self.plan.image.containers)?;
        if restored > 0 {
            self.supervisor.progress.note(&format!("registered {restored} baked images again, which had been removed"));
        }
        kube_proxy_rules::remove_if_left_out(&self.plan.config.addons.kube_proxy)?;
        workloads.report_crashes(&self.containerd, self.kubelet_started)
    }

    fn check_kubelet(&self, machine: &Machine, plain: &Client) -> Result<()> {
        kubelet::write_resolv_conf(machine, &self.plan)?;
        if plain.get(format!("http://127.0.0.1:{}/healthz", ports::KUBELET_HEALTH)).send().is_err()
            && machine.systemd.has_crashed(systemd::KUBELET)?
        {
            let log = machine.systemd.last_log_lines(systemd::KUBELET, 40)?;
            let last_error =
                log.lines().rfind(|line| line.starts_with(['E', 'F']) && line.contains("] ")).unwrap_or(&log);
            let cause = format!("kubelet keeps exiting: {}", quote(last_error));
            Err(Problem::new(Code::KubeletCrashing, cause, "Check its settings; `journalctl -u kubelet` has its log"))?;
        }
        Ok(())
    }

    fn check_readiness(&self) -> Result<()> {
        if let Some(why) = self.api_server.as_ref().and_then(Api::unreadiness) {
            let cause = format!("this node's API server is not ready: {why}");
            Err(Problem::new(
                Code::ApiServerUnready,
                cause,
                "Look at etcd first; the server's logs are under /var/log/pods",
            ))?;
        }
        if let Some(Readiness::Not(why)) = &self.nodes.view().own {
            Err(Problem::new(
                Code::NodeNotReady,
                format!("the node is no longer Ready: {why}"),
                "See `journalctl -u kubelet`",
            ))?;
        }
        Ok(())
    }
}
