//! Derives each node's seed from the cluster file and the cluster's keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::{
    api::{exclusions::Exclusions, join::Revocations},
    cloud_init::seed::EntryId,
    formats::{
        cluster_file::{ClusterFile, Node, Settings},
        node::{self, AddonSettings, ClusterFacts, KubeProxy, NodeConfig, edition::Edition},
        pki::{self, ClusterKeys, DelegateRecord, Grant, Holder, Identity, KeyVersion, RevokedDelegates},
    },
    values::{
        digest::Digest,
        founding_policy::FoundingPolicy,
        name::Name,
        peer::Peer,
        roles::{Role, Roles},
    },
};

/// With more nodes than this, `no-proxy` lists their subnets in place of their addresses, to keep the seed small.
const MOST_LISTED_NODES: usize = 64;

/// A declared node or a pool. Each gets one seed.
pub struct NodeOrPool<'a> {
    pub name: &'a Name,
    pub node: Option<&'a Node>,
    pub settings: Settings,
    /// The nodes' addresses, which are never reached through a proxy.
    proxy_exemptions: Arc<BTreeSet<String>>,
}

impl ClusterFile {
    pub fn nodes_and_pools(&self) -> impl Iterator<Item = NodeOrPool<'_>> {
        let nodes = self.nodes.iter().map(|node| (&node.name, Some(node), node.settings()));
        let pools = self.pools.iter().map(|pool| (&pool.name, None, pool.settings()));
        let exemptions = Arc::new(self.proxy_exemptions());
        nodes.chain(pools).map(move |(name, node, own)| NodeOrPool {
            name,
            node,
            settings: self.settings().overlaid(own),
            proxy_exemptions: exemptions.clone(),
        })
    }

    /// Returns the add-on settings that a node with these roles acts on. It gets no others, so it need not know them.
    fn addons_for(&self, roles: &Roles) -> AddonSettings {
        match self.addons() {
            all if roles.has(Role::ControlPlane) => all,
            AddonSettings { kube_proxy: kube_proxy @ KubeProxy::LeftOut, .. } if roles.runs_kubelet() => {
                AddonSettings { kube_proxy, ..AddonSettings::default() }
            }
            _ => AddonSettings::default(),
        }
    }

    fn proxy_exemptions(&self) -> BTreeSet<String> {
        let describe = |node: &Node| match node.ip() {
            Some(address) if self.nodes.len() > MOST_LISTED_NODES => IpNet::new_assert(address, 24).trunc().to_string(),
            _ => node.address.to_string(),
        };
        self.nodes.iter().map(describe).collect()
    }
}

impl NodeOrPool<'_> {
    pub fn roles(&self) -> Roles {
        self.node.map_or_else(|| Roles::from_iter([Role::Worker]), |node| node.roles.clone())
    }

    pub fn holder(&self) -> Holder {
        let name = self.name.clone();
        match self.node {
            Some(node) => Holder::Node { name, address: node.address.clone() },
            None => Holder::Pool { name },
        }
    }

    fn grant(&self, generation: u64, join_until: OffsetDateTime) -> Grant {
        let Settings { labels, taints, .. } = self.settings.clone();
        Grant { holder: self.holder(), roles: self.roles(), labels, taints, generation, join_until }
    }

    /// Returns cloud-init's `meta-data`. A pool's has no host name, because each of its machines has its own.
    pub fn meta_data(&self, cluster: &Name) -> Value {
        let instance_id = format!("{cluster}-{}", self.name);
        match self.node {
            Some(node) => json!({ "instance-id": instance_id, "local-hostname": node.name }),
            None => json!({ "instance-id": instance_id }),
        }
    }
}

impl Node {
    /// cloud-init's `network-config`, if the node has static settings.
    pub fn network_config(&self) -> Option<Value> {
        self.network.as_ref().map(|network| network.config(self.mac))
    }
}

impl crate::formats::cluster_file::Network {
    pub fn config(&self, mac: Option<crate::values::mac::Mac>) -> Value {
        let matcher = match mac {
            Some(mac) => json!({ "macaddress": mac }),
            None => json!({ "name": self.interface.as_deref().unwrap_or("e*") }),
        };
        let mut ethernet = json!({ "match": matcher, "addresses": self.addresses });
        if let Some(gateway) = self.gateway {
            let everywhere = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
            ethernet["routes"] = json!([{ "to": everywhere, "via": gateway }]);
        }
        if !self.nameservers.is_empty() {
            ethernet["nameservers"] = json!({ "addresses": self.nameservers });
        }
        if let Some(mtu) = self.mtu {
            ethernet["mtu"] = mtu.into();
        }
        json!({ "version": 2, "ethernets": { "node": ethernet } })
    }
}

/// The credentials that a cluster folder has issued, and those that it has withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct IssuedCredentials {
    pub generation: u64,
    #[serde(with = "time::serde::rfc3339")]
    pub issued: OffsetDateTime,
    /// The digest of all inputs to this generation's seeds.
    pub digest: Digest,
    /// The etcd nodes of the first generation. Only they may ever found the cluster.
    pub founders: Vec<Peer>,
    pub revocations: Revocations,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tombstones: crate::api::recovery::Tombstones,
    /// For each name that `kimg cluster readmit` has let in again, the tombstone that this lifted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub readmitted: crate::api::recovery::Tombstones,
    /// The removed names that the API refuses, each with its address if it was a pool's worker. Names that kimg 0.1
    /// removed are not listed, because another machine may have taken such a name since.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shut_out: BTreeMap<Name, Option<IpAddr>>,
    /// The declared nodes that a command has seen in the running cluster. `None` until it is known to have run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen_running: Option<BTreeSet<Name>>,
    /// See [`crate::api::settings::Revision::changed_entries`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changed_entries: BTreeMap<Name, BTreeSet<EntryId>>,
    /// Each generation that this folder has issued, or that another copy issued and `--force` has replaced.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub editions: BTreeSet<(u64, Edition)>,
    /// Credentials from before this generation still work, but are replaced at the next renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest_credential: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub delegates: BTreeMap<Name, DelegateRecord>,
    #[serde(default, skip_serializing_if = "RevokedDelegates::is_empty")]
    pub revoked_delegates: RevokedDelegates,
    /// See [`Exclusions::oldest_keys`].
    #[serde(default, skip_serializing_if = "KeyVersion::is_first")]
    pub oldest_keys: KeyVersion,
    pub credentials: BTreeMap<Name, Identity>,
}

impl IssuedCredentials {
    pub fn none(cluster: &ClusterFile) -> Self {
        Self {
            generation: 0,
            issued: OffsetDateTime::UNIX_EPOCH,
            digest: Digest::of([]),
            founders: cluster.peers_with(Role::Etcd),
            revocations: Revocations::default(),
            tombstones: BTreeMap::new(),
            readmitted: BTreeMap::new(),
            shut_out: BTreeMap::new(),
            seen_running: None,
            changed_entries: BTreeMap::new(),
            editions: BTreeSet::new(),
            oldest_credential: None,
            delegates: BTreeMap::new(),
            revoked_delegates: RevokedDelegates::default(),
            oldest_keys: KeyVersion::default(),
            credentials: BTreeMap::new(),
        }
    }

    /// Revokes every credential issued so far to `names`, or to anyone if there are none.
    pub fn revoke(&mut self, names: &[Name]) {
        let floor = self.generation + 1;
        if names.is_empty() {
            self.revocations.everyone = floor;
        }
        self.revocations.by_name.extend(names.iter().map(|name| (name.to_string(), floor)));
    }

    /// Whether the cluster is known to have run. A removed node proves it too.
    pub fn has_run(&self) -> bool {
        self.seen_running.is_some() || !self.tombstones.is_empty()
    }

    /// Returns the removals and revocations to tell the cluster. A name with a later credential counts as readmitted.
    pub fn exclusions(&self) -> Exclusions {
        let generation = |name| Some(Grant::from_pem(&self.credentials.get(name)?.certificate)?.generation);
        let mut readmitted = self.readmitted.clone();
        let reissued = self.tombstones.iter().filter(|(name, tombstone)| generation(*name) >= Some(**tombstone));
        readmitted.extend(reissued.map(|(name, tombstone)| (name.clone(), *tombstone)));
        let by_address = |(name, address): (&Name, &Option<IpAddr>)| Some(((*address)?, *self.tombstones.get(name)?));
        let addresses = self.shut_out.iter().filter_map(by_address).collect();
        Exclusions {
            revocations: self.revocations.clone(),
            removed: self.tombstones.clone(),
            readmitted,
            addresses,
            oldest_keys: self.oldest_keys,
        }
    }

    /// Makes sure that the next generation comes after `used`, which nodes may have although no seed does.
    pub fn skip_past(&mut self, used: u64) {
        (self.generation, self.digest) = (self.generation.max(used), Digest::of([]));
    }

    /// Issues the credentials that the cluster file needs, and starts a new generation if anything has changed.
    /// `included` is the digest of the files that the cluster file names.
    pub fn renewed(
        mut self,
        cluster: &ClusterFile,
        included: Digest,
        keys: &ClusterKeys,
        now: OffsetDateTime,
    ) -> Result<Self, pki::Error> {
        let lifetime = cluster.join_lifetime.0;
        let mut credentials = BTreeMap::new();
        for owner in cluster.nodes_and_pools() {
            let is_good = |grant: Grant| {
                let left = grant.join_until - now;
                grant == owner.grant(grant.generation, grant.join_until)
                    && (lifetime / 2..=lifetime).contains(&left)
                    && !self.revocations.revokes(&grant)
                    && Some(grant.generation) >= self.oldest_credential
            };
            let kept = self
                .credentials
                .remove(owner.name)
                .filter(|old| pki::is_issued_by(&old.certificate, &keys.operator_ca.certificate))
                // Only a delegate's Prometheus needs the name, so an older folder keeps its generation until it has one.
                .filter(|old| self.delegates.is_empty() || pki::names_any_node(&old.certificate))
                .filter(|old| Grant::from_pem(&old.certificate).is_some_and(is_good));
            let fresh = || owner.grant(self.generation + 1, now + lifetime).sign(&keys.operator_ca, now);
            credentials.insert(owner.name.clone(), kept.map_or_else(fresh, Ok)?);
        }
        for founder in &mut self.founders {
            if let Some(node) = cluster.nodes.iter().find(|node| node.name == founder.name) {
                founder.address = node.address.clone();
            }
        }
        let mut inputs = serde_json::to_vec(&(cluster, included, &credentials, &self.revocations))?;
        // These count only once they are in use, so that an older folder keeps its digest.
        let later = (self.revoked_delegates.clone(), keys.snapshot_keys.len(), keys.replaced_keys());
        if later != Default::default() {
            inputs.extend(serde_json::to_vec(&later)?);
        }
        let digest = Digest::of(inputs);
        if digest != self.digest {
            (self.generation, self.issued, self.digest) = (self.generation + 1, now, digest);
        }
        self.editions.insert((self.generation, self.edition()));
        Ok(Self { credentials, ..self })
    }

    pub fn facts(&self, cluster: &ClusterFile) -> ClusterFacts {
        ClusterFacts {
            name: cluster.name.clone(),
            pod_subnet: cluster.pod_subnet,
            service_subnet: cluster.service_subnet,
            dns_domain: cluster.dns_domain.clone(),
            vip: cluster.vip,
            api_names: cluster
                .endpoint
                .iter()
                .map(|endpoint| &endpoint.host)
                .chain(&cluster.api_names)
                .cloned()
                .collect(),
            control_planes: cluster.peers_with(Role::ControlPlane),
            etcd_members: cluster.peers_with(Role::Etcd),
            etcd_founders: self.founders.clone(),
            found: cluster.found,
            snapshots: cluster.snapshots.schedule(),
            certificate_lifetime: cluster.certificate_lifetime,
        }
    }

    /// Returns the `kimg:` key of a seed, with only the secrets that its roles need.
    pub fn node_config(&self, cluster: &ClusterFile, owner: &NodeOrPool, keys: &ClusterKeys) -> Option<NodeConfig> {
        let roles = owner.roles();
        let Settings { mut proxy, components, .. } = owner.settings.clone();
        if let Some(proxy) = &mut proxy {
            proxy.no_proxy.extend(owner.proxy_exemptions.iter().cloned());
        }
        let (mut facts, mut nodes_without_etcd) = (self.facts(cluster), None);
        if roles.has(Role::Etcd) && self.has_run() {
            facts.found = FoundingPolicy::Never;
        } else if roles.has(Role::Etcd) && cluster.pools.is_empty() {
            nodes_without_etcd = Some(cluster.nodes.len() - facts.etcd_members.len());
        }
        Some(NodeConfig {
            format: node::FIRST_FORMAT,
            generation: self.generation,
            edition: Some(self.edition()),
            issued: self.issued,
            cluster: facts,
            components: if roles.has(Role::ControlPlane) { components } else { components.without_repeated_flags() },
            addons: cluster.addons_for(&roles),
            proxy,
            files: BTreeMap::new(),
            manifests: None,
            offsite: None,
            pod_encryption: cluster.pod_encryption && roles.runs_kubelet(),
            profile: cluster.profile.filter(|_| roles.runs_kubelet()),
            cloud_provider: cluster.cloud_provider.filter(|_| roles.runs_kubelet()),
            nodes_without_etcd,
            revoked_delegates: self.revoked_delegates.clone(),
            replaced_keys: keys.replaced_keys(),
            operator_ca: keys.operator_ca.certificate.clone(),
            kubernetes_ca: keys.control_plane.kubernetes_ca.certificate.clone(),
            credential: self.credentials.get(owner.name)?.clone(),
            etcd_ca: roles.is_server().then(|| keys.etcd_ca.clone()),
            control_plane: roles.has(Role::ControlPlane).then(|| keys.for_control_plane()),
        })
    }
}
