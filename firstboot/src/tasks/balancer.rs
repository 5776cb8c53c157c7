//! Keeps haproxy and keepalived configured with the current control planes and etcd members.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use kimg_model::{
    decisions::plan::Plan,
    values::{
        name::Host,
        peer::Peer,
        problem::{Code, Problem},
        secret::Secret,
    },
};

use crate::{
    etcd::BalancedEtcd,
    kubernetes::nodes::{Nodes, View},
    state::{
        learned_peers::LearnedPeers,
        paths::{HAPROXY_CONFIG, KEEPALIVED_CONFIG},
        unit_config::{File, OnChange, UnitConfig},
    },
    system::{
        files, http,
        machine::Machine,
        supervisor::{Next, Supervisor},
        systemd,
        task::Task,
    },
};

const REFRESH: Duration = Duration::from_secs(5);

/// Starts the balancer and the task that updates it. Returns once the balancer runs.
pub fn start(plan: &Arc<Plan>, nodes: &Arc<Nodes>, etcd: Option<BalancedEtcd>, supervisor: &Supervisor) {
    let mut learned = LearnedPeers::load(&supervisor.machine);
    let mut balancer = Balancer::new(http::resolve);
    supervisor.progress.retry(Task::Balancer, || balancer.update(&supervisor.machine, plan, &learned));
    let (plan, nodes, mut view) = (plan.clone(), nodes.clone(), nodes.view());
    supervisor.repeat(Task::Balancer, Duration::ZERO, move |Supervisor { machine, progress, .. }| {
        view = nodes.next_view(&view, REFRESH);
        learn(&mut learned, &view, etcd.as_ref().and_then(BalancedEtcd::voters));
        progress.check(Task::Balancer, &balancer.update(machine, &plan, &learned).and_then(|()| learned.save(machine)));
        progress.report_all(Task::Names, balancer.unresolved());
        Next::NOW
    });
}

/// Stores the peers that the cluster lists. While the API or etcd does not answer, its last list is kept.
fn learn(learned: &mut LearnedPeers, view: &View, etcd_voters: Option<BTreeSet<Host>>) {
    if !view.mesh.is_empty() {
        let control_planes = view.mesh.values().filter(|node| node.is_control_plane);
        learned.control_planes = control_planes.map(|node| Host::Ip(node.address)).collect();
        learned.cluster_size = view.mesh.len().next_power_of_two();
    }
    if let Some(voters) = etcd_voters {
        learned.etcd_members = voters;
    }
}

struct Balancer {
    resolve: fn(&Host) -> Vec<IpAddr>,
    /// The configuration that haproxy last loaded.
    haproxy: String,
    /// The configuration that keepalived last loaded.
    keepalived: String,
    /// What each name last resolved to, so that the API stays reachable while DNS is down.
    resolved: BTreeMap<Host, Vec<IpAddr>>,
    /// What the name of each relayed proxy last resolved to.
    proxies: BTreeMap<Host, BTreeSet<IpAddr>>,
}

impl Balancer {
    fn new(resolve: fn(&Host) -> Vec<IpAddr>) -> Self {
        Self {
            resolve,
            haproxy: String::new(),
            keepalived: String::new(),
            resolved: BTreeMap::new(),
            proxies: BTreeMap::new(),
        }
    }

    fn addresses(&mut self, declared: &[Peer], learned: &BTreeSet<Host>) -> BTreeSet<IpAddr> {
        let hosts: BTreeSet<_> = declared.iter().map(|peer| &peer.address).chain(learned).collect();
        let address = |host: &Host| {
            let known = self.resolved.entry(host.clone()).or_default();
            // Debian's /etc/hosts gives a machine's own name as 127.0.1.1.
            let fresh: Vec<_> = (self.resolve)(host).into_iter().filter(|address| !address.is_loopback()).collect();
            if !fresh.is_empty() {
                *known = fresh;
            }
            known.clone()
        };
        hosts.into_iter().flat_map(address).collect()
    }

    fn relays(&mut self, plan: &Plan) -> String {
        let mut config = String::new();
        for relay in plan.proxy_relays() {
            let (known, fresh) = (self.proxies.entry(relay.host.clone()).or_default(), (self.resolve)(&relay.host));
            // Keep the known addresses if possible: DNS answers may vary, and each reload cuts connections.
            if !fresh.is_empty() && !fresh.iter().any(|address| known.contains(address)) {
                *known = fresh.into_iter().collect();
            }
            config.extend(relay.haproxy_config(known).as_ref().map(Secret::expose));
        }
        config
    }

    /// Returns a warning for each name that has never resolved. A node that reaches no peer at all has an error too.
    fn unresolved(&self) -> Vec<Problem> {
        let problem = |(host, _): (&Host, _)| {
            let remedy = "Add the name to DNS, or declare the node by its address";
            let problem = Problem::new(Code::NameUnresolved, format!("this node cannot resolve {host}"), remedy);
            problem.about(host.to_string()).into_warning()
        };
        self.resolved.iter().filter(|(_, known)| known.is_empty()).map(problem).collect()
    }

    fn update(&mut self, machine: &Machine, plan: &Plan, learned: &LearnedPeers) -> Result<()> {
        let cluster = &plan.config.cluster;
        let declared = cluster.control_planes.iter().chain(&cluster.etcd_members).map(|peer| &peer.address);
        let peers: BTreeSet<_> = declared.chain(&learned.control_planes).chain(&learned.etcd_members).collect();
        self.resolved.retain(|host, _| peers.contains(host));
        let control_planes = self.addresses(&cluster.control_planes, &learned.control_planes);
        let etcd_members = self.addresses(&cluster.etcd_members, &learned.etcd_members);
        let haproxy = plan.haproxy_config(&control_planes, &etcd_members) + &self.relays(plan);
        load(machine, systemd::BALANCER, HAPROXY_CONFIG, haproxy, &mut self.haproxy)?;
        match plan.keepalived_config(&control_planes) {
            Some(config) => load(machine, systemd::VIP, KEEPALIVED_CONFIG, config, &mut self.keepalived),
            None => Ok(()),
        }
    }
}

fn load(machine: &Machine, unit: &str, path: &str, config: String, running: &mut String) -> Result<()> {
    if config != *running {
        let files = vec![File { path, content: config.clone(), mode: files::PRIVATE }];
        // Clear it first, so that after a failure even the previous configuration is loaded again.
        running.clear();
        UnitConfig { unit, on_change: OnChange::Reload, files, other_inputs: Vec::new() }.apply(machine)?;
        *running = config;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kimg_model::api::mesh::MeshNode;

    use super::*;
    use crate::testing::{self, TestNode};

    #[test]
    fn the_balancer_reloads_only_for_changed_backends_and_survives_a_dns_outage() {
        let (node, plan) = (TestNode::new(), testing::plan("w1"));
        let mut learned =
            LearnedPeers { control_planes: ["cp2.test".parse().unwrap()].into(), ..LearnedPeers::default() };
        let no_dns: fn(&Host) -> Vec<IpAddr> = |host| Vec::from_iter(host.ip());
        let dns: fn(&Host) -> Vec<IpAddr> = |host| vec![host.ip().unwrap_or([10, 0, 0, 9].into())];
        let mut balancer = Balancer::new(no_dns);
        let mut update = |resolve, learned: &LearnedPeers| {
            balancer.resolve = resolve;
            balancer.update(&node.machine, &plan, learned).unwrap();
            let is_listed = node.read(HAPROXY_CONFIG).contains("10.0.0.9:");
            (node.systemd.actions() == "reload-or-restart kimg-balancer", is_listed, balancer.unresolved().len())
        };
        assert_eq!(update(no_dns, &learned), (true, false, 1));
        assert_eq!(update(dns, &learned), (true, true, 0));
        assert_eq!(update(no_dns, &learned), (false, true, 0));
        learned.control_planes.clear();
        assert_eq!(update(dns, &learned), (true, false, 0));
    }

    #[test]
    fn learned_peers_stay_while_the_cluster_does_not_answer() {
        let old = BTreeSet::from(["10.0.0.8".parse().unwrap()]);
        let mut learned = LearnedPeers { control_planes: old.clone(), etcd_members: old.clone(), cluster_size: 8 };
        learn(&mut learned, &View::default(), None);
        assert_eq!([&learned.control_planes, &learned.etcd_members], [&old; 2]);
        assert_eq!(learned.cluster_size, 8);
        let mut view = View::default();
        for (name, host, is_control_plane) in [("cp2", 9, true), ("w1", 2, false)] {
            let node = MeshNode {
                report: None,
                address: [10, 0, 0, host].into(),
                pod_subnet: None,
                is_control_plane,
                is_ready: true,
            };
            Arc::make_mut(&mut view.mesh).insert(name.to_owned(), node);
        }
        let new = BTreeSet::from(["10.0.0.9".parse().unwrap()]);
        learn(&mut learned, &view, Some(new.clone()));
        assert_eq!([&learned.control_planes, &learned.etcd_members], [&new; 2]);
        assert_eq!(learned.cluster_size, 2);
    }
}
