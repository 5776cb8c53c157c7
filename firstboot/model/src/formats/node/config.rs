//! The contents of a seed's `kimg:` key.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::OffsetDateTime;

use super::{addons::AddonSettings, components::Components, edition::Edition, proxy::Proxy};
use crate::{
    formats::{
        pki::{ControlPlaneKeys, Grant, Identity, ReplacedKeys, RevokedDelegates, id_of_cluster},
        snapshot::{Offsite, Schedule},
    },
    values::{
        cloud::CloudProvider,
        digest::Digest,
        file_name::FileName,
        founding_policy::FoundingPolicy,
        lifetime::Lifetime,
        name::{Host, Name},
        peer::Peer,
        problem::{Code, Problem},
        profile::Profile,
        roles::Role,
        secret::Secret,
        versioned::check_format,
    },
};

impl Proxy {
    /// Returns the proxy environment variables for a Go program. `nodes` are the names, addresses and subnets of the
    /// cluster's machines, which are added to `NO_PROXY`.
    pub fn environment(&self, cluster: &ClusterFacts, nodes: &[String]) -> Vec<(&'static str, Secret)> {
        let mut exempt = ["localhost", "127.0.0.0/8", ".svc"].map(str::to_owned).to_vec();
        exempt.extend([format!(".{}", cluster.dns_domain), cluster.pod_subnet.to_string()]);
        exempt.push(cluster.service_subnet.to_string());
        exempt.extend(cluster.vip.iter().map(ToString::to_string));
        exempt.extend(cluster.api_names.iter().map(ToString::to_string));
        exempt.extend(cluster.control_planes.iter().chain(&cluster.etcd_members).map(|peer| peer.address.to_string()));
        exempt.extend(nodes.iter().chain(&self.no_proxy).cloned());
        exempt.sort();
        exempt.dedup();
        let https = self.https.clone().or_else(|| self.http.clone());
        [("HTTP_PROXY", self.http.clone()), ("HTTPS_PROXY", https), ("NO_PROXY", Some(Secret::new(exempt.join(","))))]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}

/// The highest seed format that this release reads.
pub const FORMAT: u32 = 2;
/// The only format that kimg 0.1 reads. A seed has it unless it uses a setting from [`crate::api::newer_settings`].
pub const FIRST_FORMAT: u32 = 1;

/// A seed's `kimg:` key: the node's credential, and everything that it knows about its cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NodeConfig {
    pub format: u32,
    /// A counter that increases whenever the cluster's seeds change.
    pub generation: u64,
    /// Identifies the inputs of this generation. kimg 0.1 neither writes nor keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<Edition>,
    /// When this generation was created. A node whose clock shows an earlier time knows that its clock is wrong.
    #[serde(with = "time::serde::rfc3339")]
    pub issued: OffsetDateTime,
    pub cluster: ClusterFacts,
    #[serde(default, skip_serializing_if = "Components::is_empty")]
    pub components: Components,
    /// Control planes get all of these. A worker learns only whether kube-proxy is left out.
    #[serde(default, skip_serializing_if = "AddonSettings::is_default")]
    pub addons: AddonSettings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// The contents of `control-plane-files`. Only control planes get them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<FileName, Secret>,
    /// The cluster file's objects, as a JSON list. Only control planes get them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Secret>,
    /// Only etcd nodes get this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offsite: Option<Offsite>,
    /// Only nodes with kubelet get this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pod_encryption: bool,
    /// Only nodes with kubelet get this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    /// Only nodes with kubelet get this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_provider: Option<CloudProvider>,
    /// The number of nodes without etcd, if all nodes are declared. Only etcd nodes get it: once that many nodes have
    /// reported to them, they need not wait for more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes_without_etcd: Option<usize>,
    /// kimg 0.1 may ignore this, because it refuses every delegate.
    #[serde(default, skip_serializing_if = "RevokedDelegates::is_empty")]
    pub revoked_delegates: RevokedDelegates,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_keys: Option<ReplacedKeys>,
    pub operator_ca: String,
    pub kubernetes_ca: String,
    /// The node's credential. Its certificate contains the node's [`Grant`].
    pub credential: Identity,
    /// The etcd CA. Only etcd nodes and control planes get it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_ca: Option<Identity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<ControlPlaneKeys>,
}

/// The settings that are the same in every seed of a cluster. Workers are not listed, so seeds stay small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ClusterFacts {
    pub name: Name,
    pub pod_subnet: Ipv4Net,
    pub service_subnet: Ipv4Net,
    pub dns_domain: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vip: Option<Ipv4Addr>,
    /// Extra names for the API servers' certificates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub api_names: Vec<Host>,
    pub control_planes: Vec<Peer>,
    pub etcd_members: Vec<Peer>,
    pub etcd_founders: Vec<Peer>,
    pub found: FoundingPolicy,
    #[serde(default, skip_serializing_if = "Schedule::is_default")]
    pub snapshots: Schedule,
    #[serde(default, skip_serializing_if = "Lifetime::is_default")]
    pub certificate_lifetime: Lifetime,
}

impl NodeConfig {
    /// Returns the node's grant, after checking the seed's format and that it has the keys that its roles need.
    pub fn grant(&self) -> Result<Grant, Problem> {
        check_format("the seed", self.format, FORMAT).map_err(|cause| {
            Problem::new(Code::ImageTooOld, cause.to_string(), "Boot an image built by the kimg that wrote the seed")
        })?;
        let has_its_keys = |grant: &Grant| {
            let (etcd, control_plane) = (grant.roles.has(Role::Etcd), grant.roles.has(Role::ControlPlane));
            grant.holder.is_node()
                && self.etcd_ca.is_some() == (etcd || control_plane)
                && self.control_plane.is_some() == control_plane
        };
        Grant::from_pem(&self.credential.certificate).filter(has_its_keys).ok_or_else(|| {
            let remedy = "Use the seed as `kimg cluster init` wrote it";
            Problem::new(
                Code::SeedDamaged,
                "the seed's `kimg:` key has an unreadable credential or lacks a key",
                remedy,
            )
        })
    }

    /// Returns the cluster file's objects.
    pub fn objects(&self) -> Result<Vec<Value>, Problem> {
        // serde's message could quote a secret.
        serde_json::from_slice(self.manifests.as_ref().map_or("[]", Secret::expose).as_bytes()).map_err(|_| {
            Problem::new(Code::SeedDamaged, "the seed's `manifests` cannot be read", "Use the seed as kimg wrote it")
        })
    }

    /// Returns an id that distinguishes even clusters that have the same name. No rotation changes it.
    pub fn cluster_id(&self) -> Digest {
        self.replaced_keys.as_ref().map_or_else(|| id_of_cluster(&self.kubernetes_ca), |replaced| replaced.cluster_id)
    }

    /// Returns how many nodes without etcd can report to this one. The count is trusted only for an hour after the seed
    /// was issued, because more nodes may have been added since.
    pub fn expected_callers(&self, now: OffsetDateTime) -> Option<usize> {
        self.nodes_without_etcd.filter(|_| now - self.issued < time::Duration::HOUR)
    }

    /// Describes a change in `successor` that is not allowed on a disk that already has this cluster's data.
    pub fn forbidden_change(&self, successor: &Self) -> Option<&'static str> {
        let (old, new) = (self.grant().ok()?, successor.grant().ok()?);
        if !self.cluster.has_networks_of(&successor.cluster) {
            Some("other subnets or another DNS domain")
        } else if old.holder != new.holder {
            Some("another address")
        } else {
            (!old.roles.runs_the_same_as(&new.roles)).then_some("other roles")
        }
    }

    /// Whether this is a later seed of the same cluster.
    pub fn supersedes(&self, other: &Self) -> bool {
        self.cluster_id() == other.cluster_id()
            && (self.key_version(), self.generation) > (other.key_version(), other.generation)
    }
}

impl ClusterFacts {
    /// Whether the subnets and DNS domain are the same. Every pod and Service uses them, so they cannot change.
    pub fn has_networks_of(&self, other: &Self) -> bool {
        (self.pod_subnet, self.service_subnet, &self.dns_domain)
            == (other.pod_subnet, other.service_subnet, &other.dns_domain)
    }
}

/// Returns the address that kubeadm gives to the DNS Service.
pub fn dns_address(service_subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(service_subnet.network().to_bits().saturating_add(10))
}
