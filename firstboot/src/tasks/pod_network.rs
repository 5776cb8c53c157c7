//! Keeps the routes and rules of the built-in pod network up to date with the cluster's nodes.

use std::{
    collections::BTreeSet,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use kimg_model::{
    api::mesh::MeshNodes,
    decisions::plan::{Mesh, Plan, VXLAN_DEVICE, pod_subnet_full},
    formats::image::PodNetwork,
    values::{
        problem::{Code, Problem},
        wireguard::Encryption,
    },
};

use super::{grace::GracePeriod, self_report};
use crate::{
    containerd::Containerd,
    host::wireguard::{self, WireGuard},
    kubernetes::{leases, nodes::Nodes},
    state::paths::{CNI_CONFIG, TUNNEL_COMMANDS},
    system::{
        command, files,
        network::{self, Applied},
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// How often all routes and rules are set again. A link that goes down loses its routes, and `nft flush` deletes rules.
const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
/// How long after this node's switch to `pod-encryption` another may still send it plain traffic.
const OTHERS_SWITCHING: Duration = Duration::from_secs(60);
/// How long a Ready node may be out of reach, as while it reports its key and shakes hands.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(60);

/// What keeps the pod network from being as the settings say.
#[derive(Default)]
struct Faults {
    plain_traffic: Option<Problem>,
    unreachable_nodes: Option<Problem>,
}

struct Network {
    plan: Arc<Plan>,
    wireguard: Option<WireGuard>,
    applied: Applied,
    /// When the node was last switching to `pod-encryption`.
    last_switching: Option<Instant>,
}

pub fn start(plan: Arc<Plan>, nodes: Arc<Nodes>, supervisor: &Supervisor) {
    let (mut view, mut network) = (nodes.view(), Network::new(plan));
    let mut grace = GracePeriod::new(UNREACHABLE_GRACE, supervisor.machine.clock.now());
    let mut refreshed = supervisor.machine.clock.now();
    supervisor.repeat(Task::PodNetwork, Duration::ZERO, move |supervisor| {
        let (name, clock) = (network.plan.name.as_str(), &supervisor.machine.clock);
        // The mesh says whether the subnet is routed, but it may lag behind a Node that was made again.
        let is_routed = |subnet: &Ipv4Net| view.mesh.get(name).is_some_and(|own| own.pod_subnet == Some(*subnet));
        let outcome = match view.census.admitted.get(name).map(|own| own.pod_subnet) {
            Some(None) => network.wait_for_subnet(&view.mesh, supervisor),
            own => network.configure(own.flatten().filter(is_routed), &view.mesh, supervisor),
        };
        let has_failed = outcome.is_err();
        supervisor.progress.check(Task::PodNetwork, &outcome);
        let is_steady = outcome.as_ref().is_ok_and(|it| it.plain_traffic.is_none() && it.unreachable_nodes.is_none());
        if let Ok(Faults { plain_traffic, unreachable_nodes }) = outcome {
            let lasting = grace.filter(unreachable_nodes, supervisor.machine.clock.now());
            supervisor.progress.report_all(Task::PodEncryption, plain_traffic.into_iter().chain(lasting).collect());
        }
        view = nodes.next_view(&view, if is_steady { REFRESH.saturating_sub(clock.since(refreshed)) } else { RETRY });
        if has_failed || clock.since(refreshed) >= REFRESH {
            (network.applied, refreshed) = (Applied::default(), clock.now());
        }
        Next::NOW
    });
}

/// Sets up the network for a cluster's only node, until [`start`] takes over.
pub fn start_alone(plan: &Arc<Plan>, own: Ipv4Net, supervisor: &Supervisor) -> Result<()> {
    Network::new(plan.clone()).configure(Some(own), &MeshNodes::new(), supervisor).map(drop)
}

impl Network {
    fn new(plan: Arc<Plan>) -> Self {
        Self { plan, wireguard: None, applied: Applied::default(), last_switching: None }
    }

    fn wait_for_subnet(&mut self, nodes: &MeshNodes, supervisor: &Supervisor) -> Result<Faults> {
        let faults = self.configure(None, nodes, supervisor)?;
        let is_builtin = self.plan.image.kubernetes.network == PodNetwork::Builtin;
        let full = pod_subnet_full(nodes, self.plan.config.cluster.pod_subnet).filter(|_| is_builtin);
        full.map_or(Ok(faults), |problem| Err(problem.into()))
    }

    fn configure(&mut self, own: Option<Ipv4Net>, nodes: &MeshNodes, supervisor: &Supervisor) -> Result<Faults> {
        let (plan, clock) = (&*self.plan, &supervisor.machine.clock);
        let is_builtin = plan.image.kubernetes.network == PodNetwork::Builtin;
        let blackhole = if is_builtin { plan.blackhole_command() } else { String::new() };
        self.applied.batch("own routes", "ip", &(blackhole + &plan.service_route_command()))?;
        ensure!(is_builtin || !plan.config.pod_encryption, needs_builtin_network());
        let Some(own) = own.filter(|_| is_builtin) else { return Ok(Faults::default()) };

        let (mut report, mut greeted) = (self_report::current(plan, supervisor)?, BTreeSet::new());
        if plan.config.pod_encryption {
            let wireguard = self.wireguard.take().map_or_else(WireGuard::open, Ok)?;
            let wireguard = self.wireguard.insert(wireguard);
            if wireguard.make_device(own)? {
                self.applied.forget_commands();
            }
            greeted = wireguard.greeted()?;
            // Only a node that has had plain traffic in this boot has any to keep going.
            let is_switching = report.encryption.map_or(network::has_device(VXLAN_DEVICE), |it| it.is_switching);
            let mut state = Encryption { key: wireguard.public_key, is_switching };
            report.encryption = Some(state);
            let mesh = Mesh::of(&report, own, nodes, &greeted);
            wireguard.set_peers(&mesh)?;
            wireguard::save_state(state)?;
            state.is_switching &= !mesh.can_end_switch();
            report.encryption = Some(state);
            self.last_switching = is_switching.then(|| clock.now()).or(self.last_switching);
        } else {
            report.encryption = None;
            wireguard::remove()?;
        }

        let mesh = Mesh::of(&report, own, nodes, &greeted);
        let has_just_switched = self.last_switching.is_some_and(|then| clock.since(then) < OTHERS_SWITCHING);
        self.applied.load_rules(plan.pod_network_rules(&mesh, has_just_switched))?;
        if network::make_device(VXLAN_DEVICE, &plan.tunnel_commands(own), TUNNEL_COMMANDS)? {
            self.applied.forget_commands();
        }
        self.applied.batch("forwarding", "bridge", &mesh.forwarding_commands())?;
        let present = command::run(Command::new("ip").args(["-4", "route", "show"]))?;
        self.applied.batch("routes", "ip", &plan.route_commands(&mesh, &present))?;
        // Other nodes close VXLAN once they hear that the switch has ended, so the routes must have moved by then.
        report.encryption.into_iter().try_for_each(wireguard::save_state)?;

        // Write the CNI configuration last, because it makes the node Ready.
        let present = files::read_text(CNI_CONFIG)?.unwrap_or_default();
        let wanted = plan.cni_config(own, mesh.pod_mtu(), &present);
        if wanted != present {
            files::write(CNI_CONFIG, wanted, files::PUBLIC)?;
        }
        readdress_pods(own)?;
        Ok(Faults { plain_traffic: mesh.plain_traffic(), unreachable_nodes: mesh.unreachable_nodes() })
    }
}

fn needs_builtin_network() -> Problem {
    let cause = "`pod-encryption` is for the built-in pod network, which this image lacks";
    Problem::new(Code::SettingsRefused, cause, "Remove the setting, and use your own pod network's encryption")
}

/// Restarts the pods whose address is outside the node's subnet. A recreated or restored Node can get a new subnet.
fn readdress_pods(own: Ipv4Net) -> Result<()> {
    for lease in leases::all()?.iter().filter(|lease| !own.contains(&lease.address)) {
        lease.sandbox_id()?.as_deref().map_or(Ok(()), Containerd::stop_sandbox)?;
    }
    Ok(())
}
