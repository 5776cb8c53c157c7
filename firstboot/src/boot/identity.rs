//! Finds the node's name and address.

use std::{
    net::{IpAddr, UdpSocket},
    time::Duration,
};

use anyhow::Result;
use kimg_model::{
    cloud_init::seed::Seed,
    decisions::{
        join::{cloud_node_name, pool_node_name},
        plan::{Interface, Plan, declared_interface, routed_interface},
    },
    formats::{
        node::NodeConfig,
        pki::{Grant, Holder},
    },
    values::{name::Name, ports},
};

use crate::{
    agent::Agent,
    state::membership,
    system::{http::resolve, machine::Machine, network::local_interfaces, supervisor::Supervisor, task::Task},
};

/// How long a missing address is not reported as a problem, because the network may still be starting.
const NETWORK_GRACE: Duration = Duration::from_secs(5);

/// Returns the name that the cluster file gives this node. A pool's worker has none.
pub fn declared_name(grant: &Grant) -> Option<&Name> {
    if let Holder::Node { name, .. } = &grant.holder { Some(name) } else { None }
}

/// Waits for the node's name, and returns the plan for the node.
pub fn make_plan(config: NodeConfig, interface: Interface, seed: &Seed, agent: &Agent) -> Plan {
    let Supervisor { machine, progress, .. } = &agent.supervisor;
    let name = progress.retry(Task::Name, || name(&config, &agent.grant, seed, interface.address.addr(), machine));
    let (grant, image, instance) = (agent.grant.clone(), agent.image.clone(), seed.provider_id.clone());
    let plan =
        Plan { name, interface, grant, config, image, instance, in_container: !machine.has_hardware, is_slow: false };
    progress.update(|status| (status.name, status.address) = (Some(plan.name.clone()), Some(plan.address())));
    plan.component_faults().iter().for_each(|fault| progress.warn(fault));
    plan
}

/// Waits for the interface that has the node's address.
pub fn interface(agent: &Agent) -> Interface {
    let Agent { config, grant, supervisor: Supervisor { machine, progress, .. }, .. } = agent;
    let started = machine.clock.now();
    progress.until(Task::Address, || {
        let local = local_interfaces()?;
        let found = match grant.holder.address() {
            Some(declared) => declared_interface(declared, &resolve(declared), &local),
            None => routed_interface(&sources_towards_control_planes(config), &local),
        };
        if found.is_err() && machine.clock.since(started) < NETWORK_GRACE {
            progress.waiting_for("the node's address");
            return Ok(None);
        }
        Ok(Some(found?))
    })
}

fn name(config: &NodeConfig, grant: &Grant, seed: &Seed, address: IpAddr, machine: &Machine) -> Result<Name> {
    match (&grant.holder, membership::name(machine)?) {
        (_, Some(known)) => Ok(known),
        (Holder::Pool { name: pool }, None) if config.cloud_provider.is_some() => {
            Ok(cloud_node_name(pool, seed.hostname.as_ref(), seed.provider_id.as_ref())?)
        }
        (Holder::Pool { name: pool }, None) => {
            pool_node_name(pool, seed.hostname.as_ref(), address).map_err(anyhow::Error::msg)
        }
        (holder, None) => holder.name().parse().map_err(anyhow::Error::msg),
    }
}

/// Returns the local addresses that route to the control planes. Connecting a UDP socket sends no packet.
fn sources_towards_control_planes(config: &NodeConfig) -> Vec<IpAddr> {
    let source = |peer: IpAddr| {
        let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
        socket.connect((peer, ports::AGENT)).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    config.cluster.control_planes.iter().flat_map(|peer| resolve(&peer.address)).filter_map(source).collect()
}
