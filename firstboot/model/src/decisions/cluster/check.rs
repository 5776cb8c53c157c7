//! Finds the mistakes in a cluster file that involve more than one value.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::{IpNet, Ipv4Net};
use time::Duration;

use super::{
    components::{Fault, Scope, kube_proxy},
    dns,
};
use crate::{
    cloud_init::seed::ssh_key,
    decisions::founding,
    formats::{
        cluster_file::{ClusterFile, Node, Settings},
        pki::Holder,
    },
    values::{
        file_name::FileName,
        name::Host,
        networks::{NAT_ADDRESS, NODE_PREFIX},
        paths,
        roles::{Role, Roles},
    },
};

/// The allowed prefix lengths of the pod subnet. The controller manager splits it among at most 2^16 nodes.
const POD_PREFIXES: (u8, u8) = (8, NODE_PREFIX);
/// The allowed prefix lengths of the service subnet: from the API server's limit to the smallest subnet that has a
/// tenth address for the DNS Service.
const SERVICE_PREFIXES: (u8, u8) = (12, 28);
/// A control plane restarts at each renewal, and must be back well before the next.
const SHORTEST_CERTIFICATE_LIFETIME: Duration = Duration::minutes(2);
/// The limit on reported mistakes in `components`, because finding a suggestion for a misspelt field is slow.
const MAX_COMPONENT_MISTAKES: usize = 20;

/// One step of the path from the top of the file to a value.
#[derive(Clone, Debug, PartialEq)]
pub enum PathSegment {
    Key(&'static str),
    /// A key that the user chose, such as a flag.
    Name(String),
    Index(usize),
}

/// An error in the cluster file, with the path of the value concerned.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    pub place: Vec<PathSegment>,
    pub message: String,
}

impl Mistake {
    /// Places a fault that was found under `key` of `table`.
    fn of(Fault { keys, message }: Fault, table: &[PathSegment], key: &'static str) -> Self {
        let steps = [PathSegment::Key(key)].into_iter().chain(keys.into_iter().map(PathSegment::Name));
        Self { place: table.iter().cloned().chain(steps).collect(), message }
    }
}

#[derive(Default)]
struct Mistakes(Vec<Mistake>);

impl Mistakes {
    fn add(&mut self, table: &[PathSegment], key: &'static str, message: String) {
        self.0.push(Mistake { place: [table, &[PathSegment::Key(key)]].concat(), message });
    }
}

fn entry(list: &'static str, index: usize) -> [PathSegment; 2] {
    [PathSegment::Key(list), PathSegment::Index(index)]
}

impl ClusterFile {
    pub fn mistakes(&self) -> Vec<Mistake> {
        let mut found = Mistakes::default();
        self.check_subnets(&mut found);
        self.check_roles(&mut found);
        self.check_repeats(&mut found);
        self.check_pools(&mut found);
        self.check_files(&mut found);
        self.check_components(&mut found);
        self.check_addons(&mut found);
        self.check_s3(&mut found);
        if self.certificate_lifetime.0 < SHORTEST_CERTIFICATE_LIFETIME {
            found.add(&[], "certificate-lifetime", "nodes cannot renew this often; give at least \"2m\"".to_owned());
        }
        check_settings(&self.settings(), &[], &mut found);
        if let Some(fault) = self.vip.and_then(|vip| self.address_fault(vip.into())) {
            found.add(&[], "vip", fault);
        }
        for (index, node) in self.nodes.iter().enumerate() {
            self.check_node(node, &entry("node", index), &mut found);
        }
        found.0
    }

    fn subnets(&self) -> [(&'static str, Ipv4Net, (u8, u8)); 2] {
        [("pod-subnet", self.pod_subnet, POD_PREFIXES), ("service-subnet", self.service_subnet, SERVICE_PREFIXES)]
    }

    fn check_subnets(&self, found: &mut Mistakes) {
        for (key, subnet, (widest, narrowest)) in self.subnets() {
            if subnet != subnet.trunc() {
                found.add(&[], key, format!("{subnet} is not the start of a subnet; did you mean {}?", subnet.trunc()));
            } else if !(widest..=narrowest).contains(&subnet.prefix_len()) {
                found.add(&[], key, format!("{key} must be between a /{widest} and a /{narrowest}"));
            }
        }
        let (pods, services) = (self.pod_subnet, self.service_subnet);
        if pods.contains(&services) || services.contains(&pods) {
            let changed = if pods == crate::formats::cluster_file::default_pod_subnet() {
                "service-subnet"
            } else {
                "pod-subnet"
            };
            found.add(&[], changed, format!("pod-subnet {pods} overlaps service-subnet {services}; move one of them"));
        }
        let room = 1usize << NODE_PREFIX.saturating_sub(pods.prefix_len());
        let count = self.nodes.iter().filter(|node| node.roles.runs_kubelet()).count();
        if count > room {
            let message = format!("pod-subnet {pods} has a /24 for {room} of the {count} nodes; make it wider");
            found.add(&[], "pod-subnet", message);
        }
    }

    fn check_roles(&self, found: &mut Mistakes) {
        let count = self.nodes_with(Role::Etcd).count();
        if ![1, 3, 5].contains(&count) {
            let why = if count > 0 && count.is_multiple_of(2) {
                ": an even number tolerates no more failures than the odd number below it"
            } else {
                ""
            };
            let last = self.nodes.iter().rposition(|node| node.roles.has(Role::Etcd)).unwrap_or(0);
            found.add(
                &entry("node", last),
                "roles",
                format!("{count} nodes have the role `etcd`; give it to 1, 3 or 5{why}"),
            );
        }
        if self.nodes_with(Role::ControlPlane).next().is_none() {
            found.add(
                &entry("node", 0),
                "roles",
                "no [[node]] has the role `control-plane`; give it to at least one".to_owned(),
            );
        }
    }

    fn check_repeats(&self, found: &mut Mistakes) {
        let mut owners = BTreeMap::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let address = node.ip().map_or_else(|| node.address.to_string(), |ip| ip.to_string());
            let values = [
                ("name", Some(node.name.to_string())),
                ("address", Some(address)),
                ("mac", node.mac.map(|mac| mac.to_string())),
            ];
            for (key, value) in values.into_iter().filter_map(|(key, value)| Some((key, value?))) {
                if let Some(first) = owners.insert((key, value.clone()), index) {
                    let message =
                        format!("the {key} {value} is also that of node number {}; each node needs its own", first + 1);
                    found.add(&entry("node", index), key, message);
                }
            }
        }
    }

    fn check_pools(&self, found: &mut Mistakes) {
        for (index, pool) in self.pools.iter().enumerate() {
            let table = entry("pool", index);
            check_settings(&pool.settings(), &table, found);
            // A pool worker's name is the pool's name plus its address or EC2 instance id, and must fit in 63 characters.
            let longest = if self.cloud_provider.is_some() { 43 } else { 47 };
            if pool.name.as_str().contains('.') || pool.name.as_str().len() > longest {
                found.add(&table, "name", format!("a pool's name must have at most {longest} characters and no `.`"));
            }
            let holder = Holder::Pool { name: pool.name.clone() };
            let prefix = format!("{}-", pool.name);
            let other_pools =
                self.pools.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, pool)| &pool.name);
            let mut names = self.nodes.iter().map(|node| &node.name).chain(other_pools);
            if let Some(name) =
                names.find(|name| **name == pool.name || name.as_str().starts_with(&prefix) || holder.covers(name))
            {
                let message =
                    format!("this pool's workers are named {prefix}*, which could be taken for {name}; rename one");
                found.add(&table, "name", message);
            }
        }
    }

    fn check_files(&self, found: &mut Mistakes) {
        const KEY: &str = "control-plane-files";
        let mut names = BTreeSet::new();
        for name in self.control_plane_files.iter().map(|path| FileName::of(path)) {
            match name {
                Ok(name) if names.insert(name.to_string()) => {}
                Ok(name) => found.add(&[], KEY, format!("two files are named {name}; rename one")),
                Err(fault) => found.add(&[], KEY, fault),
            }
        }
        let nodes = self.nodes.iter().enumerate().map(|(index, node)| (entry("node", index).to_vec(), node.settings()));
        for (table, settings) in [(Vec::new(), self.settings())].into_iter().chain(nodes) {
            let flags = settings.components.of_control_plane().into_iter().flat_map(|flags| &flags.0);
            let values = flags.flat_map(|(flag, values)| values.iter().map(move |value| (flag, value)));
            for (flag, value) in values.flat_map(|(flag, value)| value.split([',', ':']).map(move |it| (flag, it))) {
                let name = value.strip_prefix(paths::FILES).and_then(|rest| rest.strip_prefix('/'));
                if name.is_some_and(|name| !names.contains(name)) {
                    let message = format!("`{flag}` names {value}, which no node will have; add the file to `{KEY}`");
                    found.add(&table, "components", message);
                }
            }
        }
    }

    fn check_components(&self, found: &mut Mistakes) {
        let everyone = Roles::from_iter([Role::Etcd, Role::ControlPlane, Role::Worker]);
        let worker = Roles::from_iter([Role::Worker]);
        let nodes =
            self.nodes.iter().enumerate().map(|(at, it)| (entry("node", at).to_vec(), &it.roles, it.settings()));
        let pools = self.pools.iter().enumerate().map(|(at, it)| (entry("pool", at).to_vec(), &worker, it.settings()));
        let tables = [(Vec::new(), &everyone, self.settings())].into_iter().chain(nodes).chain(pools);
        let mistakes =
            tables.filter(|(.., settings)| !settings.components.is_empty()).flat_map(|(table, roles, own)| {
                let scope = Scope { cluster: Some(self), kubernetes: None, roles };
                let faults = scope.idle_tables(&own.components).into_iter().chain(scope.faults(&own.components));
                let against_profile = self.profile.map(|it| it.faults(&own.components)).unwrap_or_default();
                let is_shared = !matches!(table.first(), Some(PathSegment::Key("node")));
                let shared_id = (self
                    .cloud_provider
                    .filter(|_| is_shared)
                    .and(own.components.kubelet.get("providerID")))
                .map(|_| Fault {
                    keys: ["kubelet", "providerID"].map(String::from).into(),
                    message: "each machine has a provider id of its own; set this on a [[node]], or leave it out"
                        .to_owned(),
                });
                faults
                    .chain(against_profile)
                    .chain(shared_id)
                    .map(move |fault| Mistake::of(fault, &table, "components"))
            });
        found.0.extend(mistakes.take(MAX_COMPONENT_MISTAKES));
    }

    fn check_addons(&self, found: &mut Mistakes) {
        let of_kube_proxy = self.addons().kube_proxy.fields().map(kube_proxy::faults).unwrap_or_default();
        found.0.extend(of_kube_proxy.into_iter().map(|fault| Mistake::of(fault, &[], "components")));
        found.0.extend(dns::faults(self).into_iter().map(|fault| Mistake::of(fault, &[], "dns")));
        for index in 0..self.load_balancer_addresses.len() {
            let place = || entry("load-balancer-addresses", index).to_vec();
            found.0.extend(self.load_balancer_fault(index).map(|message| Mistake { place: place(), message }));
        }
    }

    fn check_s3(&self, found: &mut Mistakes) {
        let (Some(s3), table) = (&self.snapshots.s3, ["snapshots", "s3"].map(PathSegment::Key)) else { return };
        s3.faults().for_each(|(key, fault)| found.add(&table, key, fault.to_owned()));
        if self.snapshots.schedule().keep == 0 {
            found.add(
                &table[..1],
                "keep",
                "with 0, no snapshot is taken, so none reaches S3; keep at least 1".to_owned(),
            );
        }
    }

    fn check_node(&self, node: &Node, table: &[PathSegment], found: &mut Mistakes) {
        check_settings(&node.settings(), table, found);
        if node.roles.is_empty() {
            found.add(table, "roles", "give the node at least one of `etcd`, `control-plane` and `worker`".to_owned());
        }
        if node.address == Host::Dns("localhost".to_owned()) {
            found.add(table, "address", "other nodes cannot reach localhost; give the node's own address".to_owned());
        }
        if let Some(fault) = node.ip().and_then(|address| self.address_fault(address)) {
            found.add(table, "address", fault);
        }
        if let Some(vip) = self.vip.filter(|vip| node.ip() == Some(IpAddr::V4(*vip))) {
            found.add(
                &[],
                "vip",
                format!("the vip {vip} is the address of {}; pick a free address in its subnet", node.name),
            );
        }
        if let Some(network) = &node.network {
            let has_address = |own| network.addresses.iter().map(IpNet::addr).any(|address| address == own);
            if !node.ip().is_some_and(has_address) {
                found.add(
                    table,
                    "network",
                    format!("`addresses` must contain the node's address, {}, with its prefix length", node.address),
                );
            }
        }
    }

    fn address_fault(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else {
            return Some(format!("{address} is an IPv6 address; clusters run on IPv4"));
        };
        if address.is_loopback() || address.is_unspecified() || address.is_multicast() || address.is_broadcast() {
            return Some(format!("other nodes cannot reach {address}; give an address on their network"));
        }
        if address == NAT_ADDRESS {
            return Some(format!(
                "{address} is the NAT address that all Vagrant machines share; use the node's address on the private network"
            ));
        }
        let (key, subnet, _) = self.subnets().into_iter().find(|(_, subnet, _)| subnet.contains(&address))?;
        Some(format!("{address} is inside {key} {subnet}; set another {key}"))
    }
}

fn check_settings(settings: &Settings, table: &[PathSegment], found: &mut Mistakes) {
    if !settings.ssh_keys.iter().all(|key| ssh_key::is_key(key.trim())) {
        let message = "each entry must be a whole public key on one line; copy it from the `.pub` file";
        found.add(table, "ssh-keys", message.to_owned());
    }
    for fault in settings.components.etcd.0.iter().filter_map(|(name, value)| founding::flag_fault(name, value)) {
        found.add(table, "components", fault);
    }
    if let Some(fault) = settings.components.plugin_fault() {
        found.add(table, "components", fault);
    }
    if let Some(proxy) = &settings.proxy {
        let is_url = |url: &str| ["http://", "https://", "socks5://"].iter().any(|scheme| url.starts_with(scheme));
        let is_one_word =
            |text: &str| !text.contains(|character: char| character.is_whitespace() || character.is_control());
        let urls: Vec<&str> = proxy.http.iter().chain(&proxy.https).map(|url| url.expose()).collect();
        if urls.is_empty() || !urls.iter().all(|url| is_url(url) && is_one_word(url)) {
            found.add(
                table,
                "proxy",
                "give `http`, `https` or both as URLs, as in \"http://proxy.example.com:3128\"".to_owned(),
            );
        }
        if !proxy.no_proxy.iter().all(|entry| is_one_word(entry)) {
            found.add(table, "proxy", "each entry of `no-proxy` must be one name, address or subnet".to_owned());
        }
    }
}
