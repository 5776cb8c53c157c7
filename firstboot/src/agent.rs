//! The state that the boot, the tasks and the node API share.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use kimg_model::formats::{image::Image, node::NodeConfig, pki::Grant};

use crate::{
    admission::Admission,
    etcd,
    kubernetes::{manifests::Manifests, mesh_source::MeshSource, nodes::Nodes},
    network_policy::Source,
    state::revoked_delegates::Revoked,
    system::supervisor::Supervisor,
    update::Updates,
};

/// The node API opens early in a boot. Each `OnceLock` is set as soon as that part of the node can answer.
pub struct Agent {
    /// This node's own grant.
    pub grant: Grant,
    /// The settings that this run of the agent started with.
    pub config: NodeConfig,
    pub image: Image,
    pub supervisor: Supervisor,
    pub nodes: Arc<Nodes>,
    pub updates: Updates,
    pub revoked_delegates: Revoked,
    pub etcd: OnceLock<etcd::LocalMember>,
    pub etcd_callers: etcd::Callers,
    pub evidence: etcd::Evidence,
    pub admission: OnceLock<Admission>,
    pub manifests: OnceLock<Arc<Manifests>>,
    pub mesh_source: OnceLock<MeshSource>,
    pub policy_source: OnceLock<Arc<Source>>,
}

impl Agent {
    pub fn new(config: &NodeConfig, grant: Grant, image: Image, supervisor: &Supervisor) -> Self {
        let machine = &supervisor.machine;
        Self {
            grant,
            config: config.clone(),
            revoked_delegates: Revoked::load(machine, &config.revoked_delegates),
            updates: Updates::new(&image, config, supervisor),
            image,
            supervisor: supervisor.clone(),
            nodes: Arc::default(),
            etcd: OnceLock::new(),
            etcd_callers: etcd::Callers::default(),
            evidence: etcd::Evidence::new(machine.clone(), config.expected_callers(machine.clock.utc())),
            admission: OnceLock::new(),
            manifests: OnceLock::new(),
            mesh_source: OnceLock::new(),
            policy_source: OnceLock::new(),
        }
    }

    pub fn admission(&self) -> Result<&Admission> {
        self.admission.get().context("its API server is not up yet")
    }

    pub fn manifests(&self) -> Result<&Manifests> {
        Ok(self.manifests.get().context("its API server is not up yet")?)
    }

    pub fn member(&self) -> Result<&etcd::LocalMember> {
        self.etcd.get().context("it has not started etcd yet, or has no etcd role")
    }

    /// Returns a client for an etcd member with quorum: this node's own, or else one behind a control plane's balancer.
    pub fn etcd_gateway(&self) -> Result<etcd::Gateway> {
        match self.etcd.get().filter(|member| member.is_serving()) {
            None if self.admission.get().is_some() => Ok(self.admission()?.etcd.clone()),
            _ => self.member()?.gateway_with_quorum(),
        }
    }
}
