//! The routes for Prometheus. The agent passes on the metrics of etcd and the control plane, so those need no open port.

use std::{
    cell::LazyCell,
    io::{Cursor, Read},
};

use anyhow::{Context, Result, ensure};
use kimg_model::{
    api::{
        metrics::{EtcdMetrics, MetricsSource, NodeMetrics, ScrapeTarget},
        status::NodeStatus,
    },
    formats::pki::{Grant, Holder},
    values::{name::Host, peer::Peer, ports},
};

use crate::{
    agent::Agent,
    diagnostics::{redaction, usage},
    etcd::{Gateway, LocalMember},
    kubernetes::control_plane,
    state::history,
    system::http,
};

impl Agent {
    /// Returns the status, with the figures that change too often to be kept in it.
    pub fn measured_status(&self) -> NodeStatus {
        let machine = &self.supervisor.machine;
        let mut status = self.supervisor.progress.status();
        // A cause may quote a log, and readers see it.
        let redactor = LazyCell::new(|| redaction::redactor(machine));
        status.problems.iter_mut().for_each(|problem| problem.cause = redactor.clean(&problem.cause));
        NodeStatus { disk: usage::disk(machine), memory: usage::memory(machine), ..status }
    }

    pub fn metrics(&self, source: MetricsSource, caller: &Grant) -> Result<Box<dyn Read + Send>> {
        ensure!(source.role().is_none_or(|role| self.grant.roles.has(role)), "it does not run {source}");
        let port = match source {
            MetricsSource::Agent => return Ok(Box::new(Cursor::new(self.own_metrics(caller).exposition()))),
            MetricsSource::Etcd => return Ok(Box::new(Gateway::new()?.metrics()?)),
            MetricsSource::ApiServer => ports::API_SERVER,
            MetricsSource::ControllerManager => ports::CONTROLLER_MANAGER,
            MetricsSource::Scheduler => ports::SCHEDULER,
        };
        let ca = &self.config.control_plane.as_ref().context("it is no control plane")?.kubernetes_ca;
        let identity = control_plane::own_identity(ca, self.supervisor.machine.clock.utc(), time::Duration::HOUR)?;
        // The two controllers sign their own certificates. The request stays on loopback, and carries no secret.
        let client =
            http::builder().identity(http::identity(&identity.bundle())?).tls_danger_accept_invalid_certs(true);
        let response = client.http1_only().build()?.get(format!("https://127.0.0.1:{port}/metrics")).send()?;
        Ok(Box::new(response.error_for_status()?))
    }

    fn own_metrics(&self, caller: &Grant) -> NodeMetrics {
        let machine = &self.supervisor.machine;
        let of_member = |member: &LocalMember| EtcdMetrics {
            has_quorum: member.is_serving(),
            usage: member.report().ok().and_then(|report| Some(report.status?.usage)),
            schedule: self.config.cluster.snapshots,
            newest_snapshot: history::snapshots_until_now(machine).ok().and_then(|mut all| all.pop_last()),
        };
        NodeMetrics {
            status: self.measured_status(),
            etcd: self.etcd.get().map(of_member),
            caller_expires: matches!(caller.holder, Holder::Delegate { .. }).then_some(caller.join_until),
            now: machine.clock.utc(),
        }
    }

    /// Lists the workers. It fails until the Nodes are known, so that Prometheus keeps its last list.
    pub fn scrape_targets(&self) -> Result<Vec<ScrapeTarget>> {
        let (view, members) = (self.nodes.view(), &self.config.cluster.etcd_members);
        ensure!(view.own.is_some(), "it has not listed the Nodes yet");
        let workers = view.census.admitted.iter().filter(|(_, node)| !node.is_control_plane);
        let workers =
            workers.filter_map(|(name, node)| Some(Peer { name: name.parse().ok()?, address: Host::Ip(node.address) }));
        Ok(workers
            .filter(|it| members.iter().all(|member| member.name != it.name))
            .map(|it| ScrapeTarget::of(&it))
            .collect())
    }
}
