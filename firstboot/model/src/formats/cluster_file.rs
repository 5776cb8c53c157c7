//! The cluster file, which declares a cluster's nodes and settings.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
};

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    install_disk::InstallDisk,
    node::{AddonSettings, ClusterComponents, Components, DnsSettings, Proxy},
    snapshot::Snapshots,
};
use crate::values::{
    address_range::AddressRange,
    cloud::CloudProvider,
    endpoint::Endpoint,
    founding_policy::FoundingPolicy,
    labels::{Labels, Taint},
    lifetime::Lifetime,
    mac::Mac,
    name::{Host, Name},
    peer::Peer,
    profile::Profile,
    roles::{Role, Roles},
};

/// Declares a struct with the keys that the cluster, a pool and a node all accept. `serde(flatten)` is not used,
/// because it loses line numbers and does not refuse unknown keys.
macro_rules! with_settings {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* } components: $components:ty) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub struct $name {
            $($fields)*
            /// Public keys for the user `kimg`.
            #[serde(default)]
            ssh_keys: Vec<String>,
            /// Labels for the Kubernetes Node.
            #[serde(default)]
            #[schemars(with = "std::collections::BTreeMap<String, serde_json::Value>")]
            labels: Labels,
            /// Taints for the Kubernetes Node, each written `KEY[=VALUE]:EFFECT`.
            #[serde(default)]
            taints: Vec<Taint>,
            /// PEM files of CA certificates to trust.
            #[serde(default)]
            ca_certs: Vec<PathBuf>,
            /// A `#cloud-config` file to merge into the seed.
            user_data: Option<PathBuf>,
            proxy: Option<Proxy>,
            #[serde(skip_serializing_if = "Option::is_none")]
            install_disk: Option<InstallDisk>,
            #[serde(default)]
            components: $components,
        }

        impl $name {
            fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
                self.ca_certs.iter_mut().chain(&mut self.user_data)
            }

            pub fn settings(&self) -> Settings {
                let Self { ssh_keys, labels, taints, ca_certs, user_data, proxy, components, .. } = self;
                Settings {
                    ssh_keys: ssh_keys.clone(),
                    labels: labels.clone(),
                    taints: taints.clone(),
                    ca_certs: ca_certs.clone(),
                    user_data: user_data.iter().cloned().collect(),
                    proxy: proxy.clone(),
                    install_disk: self.install_disk.clone(),
                    components: Components::from(components.clone()),
                }
            }
        }
    };
}

with_settings! {
    pub struct ClusterFile {
        pub name: Name,
        /// A virtual IP for the API server: a free address in the control planes' subnet.
        pub vip: Option<Ipv4Addr>,
        /// `HOST[:PORT]` of your own load balancer.
        pub endpoint: Option<Endpoint>,
        /// Extra names and addresses for the API servers' certificates.
        #[serde(default)]
        pub api_names: Vec<Host>,
        /// The addresses for pods. Each node takes a /24 of them.
        #[serde(default = "default_pod_subnet")]
        #[schemars(with = "String")]
        pub pod_subnet: Ipv4Net,
        #[serde(default = "default_service_subnet")]
        #[schemars(with = "String")]
        pub service_subnet: Ipv4Net,
        #[serde(default = "Name::cluster_local")]
        pub dns_domain: Name,
        #[serde(default, skip_serializing_if = "DnsSettings::is_default")]
        pub dns: DnsSettings,
        /// Whether pod traffic between nodes goes through WireGuard.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub pod_encryption: bool,
        /// Hardening that is not the default. The only profile is `cis`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub profile: Option<Profile>,
        /// `external` leaves each new Node for a cloud controller manager to set up.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub cloud_provider: Option<CloudProvider>,
        /// Free addresses in the nodes' subnet, which the add-on `load-balancer` gives to Services.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub load_balancer_addresses: Vec<AddressRange>,
        /// Files or folders with Kubernetes objects for this cluster alone, such as its Secrets.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub manifests: Vec<PathBuf>,
        #[serde(default)]
        pub found: FoundingPolicy,
        /// How long a worker's seed can be used to join the cluster, such as `90d`.
        #[serde(default)]
        pub join_lifetime: Lifetime,
        #[serde(default, skip_serializing_if = "Snapshots::is_default")]
        pub snapshots: Snapshots,
        // The next two are serialized only when set, so that an older folder keeps its digest and thus its generation.
        #[serde(default, skip_serializing_if = "Lifetime::is_default")]
        pub certificate_lifetime: Lifetime,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub control_plane_files: Vec<PathBuf>,
        /// Whether seeds that contain CA keys are written to the netboot folder.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub netboot_ca_keys: bool,
        #[serde(default, rename = "node")]
        pub nodes: Vec<Node>,
        #[serde(default, rename = "pool")]
        pub pools: Vec<Pool>,
    }
    components: ClusterComponents
}

with_settings! {
    pub struct Node {
        pub name: Name,
        /// An IPv4 address, or a name that every node can resolve.
        pub address: Host,
        pub roles: Roles,
        /// The MAC address. It selects the interface for `network`, and names the node's netboot seed.
        pub mac: Option<Mac>,
        pub network: Option<Network>,
    }
    components: Components
}

with_settings! {
    /// A group of workers that share one seed and are not declared individually.
    pub struct Pool {
        pub name: Name,
    }
    components: Components
}

pub fn default_pod_subnet() -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16)
}

fn default_service_subnet() -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 12)
}

/// Static settings for a node's interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Network {
    pub interface: Option<String>,
    /// The interface's addresses, each with its prefix length.
    #[schemars(with = "Vec<String>")]
    pub addresses: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
    #[serde(default)]
    pub nameservers: Vec<IpAddr>,
    pub mtu: Option<u16>,
}

/// The keys that the cluster, a pool and a node all accept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub ssh_keys: Vec<String>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub ca_certs: Vec<PathBuf>,
    pub user_data: Vec<PathBuf>,
    pub proxy: Option<Proxy>,
    pub install_disk: Option<InstallDisk>,
    pub components: Components,
}

impl Settings {
    /// Merges in the settings of a node or pool. Lists are concatenated; for other values `narrower` wins.
    pub fn overlaid(mut self, narrower: Self) -> Self {
        self.ssh_keys.extend(narrower.ssh_keys);
        self.labels.extend(narrower.labels);
        for taint in narrower.taints {
            self.taints.retain(|wider| (&wider.key, wider.effect) != (&taint.key, taint.effect));
            self.taints.push(taint);
        }
        self.ca_certs.extend(narrower.ca_certs);
        self.user_data.extend(narrower.user_data);
        self.proxy = narrower.proxy.or(self.proxy);
        self.install_disk = narrower.install_disk.or(self.install_disk);
        self.components = self.components.overlaid(&narrower.components);
        self
    }
}

impl ClusterFile {
    /// Resolves relative paths against `folder`, which contains the cluster file.
    pub fn anchor_paths(&mut self, folder: &Path) {
        let anchor = |path: &mut PathBuf| *path = folder.join(&*path);
        self.paths().for_each(anchor);
        self.snapshots.s3.iter_mut().map(|s3| &mut s3.credentials).for_each(anchor);
        self.control_plane_files.iter_mut().chain(&mut self.manifests).for_each(anchor);
        self.nodes.iter_mut().flat_map(Node::paths).for_each(anchor);
        self.pools.iter_mut().flat_map(Pool::paths).for_each(anchor);
    }

    pub fn addons(&self) -> AddonSettings {
        AddonSettings { kube_proxy: self.components.kube_proxy.clone(), dns: self.dns.clone() }
    }

    pub fn nodes_with(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.roles.has(role))
    }

    pub fn peers_with(&self, role: Role) -> Vec<Peer> {
        self.nodes_with(role).map(|node| Peer { name: node.name.clone(), address: node.address.clone() }).collect()
    }

    /// Returns the API address that all control planes share: `endpoint`, or else the VIP.
    pub fn shared_endpoint(&self) -> Option<Endpoint> {
        self.endpoint.clone().or_else(|| self.vip.map(|vip| Endpoint::api_server(Host::Ip(vip.into()))))
    }
}

impl Node {
    /// Returns the node's IP address, if the cluster file gives it without a DNS lookup.
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.ip().or_else(|| self.network.as_ref()?.addresses.first().map(IpNet::addr))
    }
}
