//! The checks and routes that concern delegates, who have no key of the cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kimg_model::{
    api::{login::KubernetesLogin, status::WorkloadHealth},
    decisions::workload::{Objects, health::ClusterHealth},
    formats::{
        node::KubeProxy,
        pki::{Grant, Holder},
    },
    values::problem::{Code, Problem},
};

use crate::agent::Agent;

impl Agent {
    /// Runs for each request, because a connection may outlast its credential.
    pub fn check_delegate(&self, caller: &Grant) -> Result<()> {
        let Holder::Delegate { name, .. } = &caller.holder else { return Ok(()) };
        let refusal =
            |why| Problem::new(Code::CredentialRevoked, format!("the credential of {name} {why}"), "Ask for a new one");
        ensure!(!self.revoked_delegates.list().revokes(&caller.holder), refusal("was revoked"));
        ensure!(self.supervisor.machine.clock.utc() <= caller.join_until, refusal("has expired"));
        Ok(())
    }

    pub fn log_in(&self, caller: &Grant, public_key: &str) -> Result<KubernetesLogin> {
        let keys = self.config.control_plane.as_ref().context("it is no control plane")?;
        let (subject, now) = (KubernetesLogin::subject(caller.holder.name()), self.supervisor.machine.clock.utc());
        let certificate = keys.kubernetes_ca.certify(public_key, &subject, now, KubernetesLogin::LIFETIME)?;
        Ok(KubernetesLogin { certificate, ca: self.config.trusted_kubernetes_cas().pem() })
    }

    /// Reads the objects on the caller's behalf, because pods and DaemonSets may contain secrets.
    pub fn check_workloads(&self, unhealthy: &BTreeSet<String>) -> Result<WorkloadHealth> {
        let objects = &Objects::for_health(&self.admission()?.api)?;
        let (wants_kube_proxy, now) =
            (self.config.addons.kube_proxy != KubeProxy::LeftOut, self.supervisor.machine.clock.utc());
        let problems = ClusterHealth { objects, unhealthy, wants_kube_proxy, now }.problems();
        Ok(WorkloadHealth { problems, has_ready_dns_pod: objects.has_ready_dns_pod() })
    }
}
