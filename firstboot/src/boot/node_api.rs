//! Opens the node API, once it is clear that the seed belongs to this disk.

use std::{net::Ipv4Addr, sync::Arc};

use kimg_model::formats::{image::Image, node::NodeConfig};

use super::identity;
use crate::{
    agent::Agent,
    server,
    state::membership,
    system::{
        supervisor::{self, Supervisor},
        task::Task,
    },
};

/// Opens the node API. Blocks, and serves only the status, until the seed is known to belong to this disk.
pub fn open(config: &NodeConfig, image: Image, address: Ipv4Addr, supervisor: &Supervisor) -> Arc<Agent> {
    let Supervisor { machine, progress, .. } = supervisor;
    let grant = progress.retry(Task::Seed, || Ok(config.grant()?));
    progress
        .update(|status| (status.name, status.roles) = (identity::declared_name(&grant).cloned(), grant.roles.clone()));
    let agent = Arc::new(Agent::new(config, grant, image, supervisor));
    let port = progress.retry(Task::NodeApi, || server::start(agent.clone(), address));
    if membership::check(machine, config).is_err() {
        progress.retry(Task::Seed, || membership::check(machine, config));
        // Restart to read the seed again: it was refused when it was first read, and so was not stored.
        supervisor.restart("the data on the disk no longer conflicts with the seed");
        supervisor::idle();
    }
    port.serve_all_routes();
    agent
}
