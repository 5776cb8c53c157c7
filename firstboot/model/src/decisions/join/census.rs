//! Works out which Nodes belong to the cluster. A kubelet can edit most of its Node, so only a record signed by a
//! control plane counts.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;

use super::{admission::ExistingNode, declared::AdmissionRecord, report::SelfReport};
use crate::{
    api::{
        mesh::{LinkReport, MeshNode, MeshNodes},
        nodes::KnownNode,
    },
    decisions::workload::short_list,
    values::{
        cloud::ProviderId,
        name::Host,
        peer::Peer,
        problem::{Code, Problem},
    },
};

/// A Node object as the API lists it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedNode {
    pub name: String,
    /// The API server sets this and `created`, so a kubelet cannot forge them.
    pub uid: String,
    /// The creation time in RFC 3339 and UTC, so that it sorts as text.
    pub created: String,
    /// The admission record, if it has a valid signature from the cluster's CA.
    pub record: Option<AdmissionRecord>,
    /// The address that kimg 0.1 recorded, without a signature.
    pub unsigned_address: Option<IpAddr>,
    /// The address that the node's kubelet reports.
    pub claimed_address: Option<IpAddr>,
    pub pod_subnet: Option<Ipv4Net>,
    pub provider_id: Option<ProviderId>,
    pub is_ready: bool,
    pub report: Option<SelfReport>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdmittedNode {
    pub address: IpAddr,
    /// `None` if the subnet must not be routed.
    pub pod_subnet: Option<Ipv4Net>,
    pub provider_id: Option<ProviderId>,
    pub is_control_plane: bool,
    pub is_ready: bool,
    pub report: Option<SelfReport>,
}

#[cfg(test)]
impl AdmittedNode {
    /// Returns a Ready worker at 10.0.0.`number`, with the pod subnet 10.244.`number`.0/24.
    pub fn example(number: u8) -> Self {
        let (address, pod_subnet) = ([10, 0, 0, number].into(), Ipv4Net::new([10, 244, number, 0].into(), 24).ok());
        Self {
            address,
            pod_subnet,
            provider_id: None,
            is_control_plane: false,
            is_ready: true,
            report: Some(SelfReport::example()),
        }
    }
}

/// The cluster's Nodes, divided into those that a control plane admitted and the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeInventory {
    pub admitted: BTreeMap<String, AdmittedNode>,
    /// The Nodes that no control plane admitted, such as one that a kubelet registered itself, with their claimed
    /// addresses.
    pub unadmitted: BTreeMap<String, Option<IpAddr>>,
    /// Nodes whose pod subnet gets no route, each with the reason.
    pub unrouted: BTreeMap<String, String>,
    /// Whether a control plane still runs kimg 0.1, which does not sign addresses. Until the last one is upgraded,
    /// Nodes with an unsigned address count as admitted.
    pub has_old_control_plane: bool,
}

impl ListedNode {
    fn own_record(&self) -> Option<&AdmissionRecord> {
        self.record.as_ref().filter(|record| record.node.as_str() == self.name)
    }

    /// Returns the record and address of a Node that kimg 0.1 admitted.
    fn old_admission(&self) -> Option<(&AdmissionRecord, IpAddr)> {
        self.own_record().filter(|record| record.address.is_none()).zip(self.unsigned_address)
    }

    /// Whether this is a control plane that runs kimg 0.1. A control plane rewrites its own Node at each boot, so the
    /// answer stays right after an upgrade, a rollback or a restore.
    pub fn is_old_control_plane(&self) -> bool {
        self.old_admission().is_some_and(|(record, _)| record.is_control_plane())
    }

    /// Returns the record to sign for a worker that kimg 0.1 admitted, so that it stays admitted after the upgrade.
    pub fn migrated_record(&self) -> Option<AdmissionRecord> {
        let (record, address) = self.old_admission().filter(|(record, _)| !record.is_control_plane())?;
        Some(record.clone().bound_to(&self.uid, address))
    }

    fn admitted_address(&self, has_old_control_plane: bool) -> Option<IpAddr> {
        let signed = self.own_record().filter(|record| record.uid.as_ref() == Some(&self.uid));
        signed
            .and_then(|record| record.address)
            .or(self.old_admission().filter(|_| has_old_control_plane).map(|(_, it)| it))
    }

    /// Whether the Node must be made again for a machine with the provider id `id`, because a Node's id cannot change.
    /// A machine that names none leaves it to the controller, but not to its kubelet.
    pub fn is_of_another_machine(&self, id: Option<&ProviderId>) -> bool {
        let is_admitted = self.admitted_address(true).is_some();
        self.provider_id.as_ref().is_some_and(|own| id.map_or(!is_admitted, |id| !id.is_same_machine(own)))
    }

    pub fn is_of_pool(&self) -> bool {
        self.own_record().is_some_and(|record| record.is_of_pool)
    }

    /// Returns this Node as the owner of its name. It is `None` if no control plane ever gave the name to a machine, so
    /// that a kubelet cannot reserve a name.
    pub fn as_existing_node(&self, has_old_control_plane: bool) -> Option<ExistingNode> {
        let admitted = self.admitted_address(has_old_control_plane);
        let address = admitted.or(self.own_record()?.address)?;
        Some(ExistingNode { address, is_ready: self.is_ready, was_admitted: admitted.is_some() })
    }
}

impl NodeInventory {
    /// Classifies `nodes`. If two podCIDRs overlap, the older Node keeps its route, because a podCIDR cannot change
    /// once it is set.
    pub fn of<'a>(nodes: impl Iterator<Item = &'a ListedNode> + Clone, pod_subnet: Ipv4Net) -> Self {
        Self::of_some(nodes.clone().collect(), pod_subnet, nodes.into_iter().any(ListedNode::is_old_control_plane))
    }

    /// Like [`Self::of`], for a worker, which does not watch the control planes' Nodes.
    pub fn of_some(mut nodes: Vec<&ListedNode>, pod_subnet: Ipv4Net, has_old_control_plane: bool) -> Self {
        nodes.sort_by(|a, b| (&a.created, &a.name).cmp(&(&b.created, &b.name)));
        let mut census = Self { has_old_control_plane, ..Self::default() };
        let mut routed = BTreeMap::new();
        for node in &nodes {
            let (name, address) = (node.name.clone(), node.admitted_address(census.has_old_control_plane));
            let subnet = node.pod_subnet.map(|subnet| subnet.trunc());
            let fault = subnet.and_then(|subnet| match (address, overlap(&routed, subnet)) {
                (None, _) => Some("no control plane has admitted it".to_owned()),
                _ if !pod_subnet.contains(&subnet) => Some(format!("its podCIDR {subnet} is outside {pod_subnet}")),
                (_, owner) => owner.map(|owner| format!("its podCIDR {subnet} overlaps that of {owner}")),
            });
            let subnet = subnet.filter(|_| fault.is_none());
            routed.extend(subnet.map(|subnet| (subnet, node.name.as_str())));
            census.unrouted.extend(fault.map(|fault| (name.clone(), fault)));
            let Some(address) = address else {
                census.unadmitted.insert(name, node.claimed_address);
                continue;
            };
            let is_control_plane = node.own_record().is_some_and(AdmissionRecord::is_control_plane);
            let (is_ready, report, provider_id) = (node.is_ready, node.report.clone(), node.provider_id.clone());
            census.admitted.insert(
                name,
                AdmittedNode { address, pod_subnet: subnet, provider_id, is_control_plane, is_ready, report },
            );
        }
        census
    }

    /// Returns what every node needs to know of the others. Only encryption depends on a node's readiness and settings.
    /// While no node has it, they get the fixed values that keep a switch from ending, so that a rollout wakes nobody.
    pub fn mesh(&self) -> MeshNodes {
        let is_encrypting =
            self.admitted.values().any(|node| node.report.as_ref().is_some_and(|it| it.encryption.is_some()));
        let link_report = |&SelfReport { mtu, generation, is_settled, encryption, .. }: &SelfReport| match is_encrypting
        {
            true => LinkReport { mtu, generation, is_settled, encryption },
            false => LinkReport { mtu, ..LinkReport::default() },
        };
        let entry = |(name, node): (&String, &AdmittedNode)| {
            let AdmittedNode { address, pod_subnet, is_control_plane, .. } = *node;
            let (is_ready, report) = (node.is_ready || !is_encrypting, node.report.as_ref().map(link_report));
            (name.clone(), MeshNode { address, pod_subnet, is_control_plane, is_ready, report })
        };
        self.admitted.iter().map(entry).collect()
    }

    /// Returns an admitted Node other than `name` that has the provider id.
    pub fn other_owner_of(&self, id: &ProviderId, name: &str) -> Option<&String> {
        let has_it = |node: &AdmittedNode| node.provider_id.as_ref().is_some_and(|own| own.is_same_machine(id));
        self.admitted.iter().find(|(other, node)| *other != name && has_it(node)).map(|(other, _)| other)
    }

    /// Whether a Node has this name, admitted or not.
    pub fn lists(&self, name: &str) -> bool {
        self.admitted.contains_key(name) || self.unadmitted.contains_key(name)
    }

    /// Lists all Nodes, admitted or not. Otherwise a kubelet could hide its Node from the operator by corrupting the
    /// record.
    pub fn known_nodes(&self) -> Vec<KnownNode> {
        let admitted = self.admitted.iter().map(|(name, node)| (name, node.address, false));
        let unknown = Ipv4Addr::UNSPECIFIED.into();
        let unadmitted = self.unadmitted.iter().map(|(name, claimed)| (name, claimed.unwrap_or(unknown), true));
        let known = |(name, address, is_unadmitted): (&String, _, _)| {
            Some(KnownNode { peer: Peer { name: name.parse().ok()?, address: Host::Ip(address) }, is_unadmitted })
        };
        admitted.chain(unadmitted).filter_map(known).collect()
    }

    pub fn routing_problem(&self) -> Option<Problem> {
        let all = Vec::from_iter(self.unrouted.iter().map(|(name, why)| format!("{name} ({why})")));
        let remedy = "If the machine is yours, run `kimg cluster apply` or, for a wrong podCIDR, delete the Node \
                      and reboot it. If not, run `kimg cluster remove NAME`";
        (!all.is_empty()).then(|| {
            Problem::new(Code::NodeNotRouted, format!("pod traffic is not routed to {}", short_list(&all)), remedy)
        })
    }
}

/// Returns the Node whose subnet overlaps `subnet`. Routed subnets are disjoint, so only the two neighbours can.
fn overlap<'a>(routed: &BTreeMap<Ipv4Net, &'a str>, subnet: Ipv4Net) -> Option<&'a str> {
    let neighbours = [routed.range(..subnet).next_back(), routed.range(subnet..).next()];
    let mut neighbours = neighbours.into_iter().flatten();
    neighbours.find(|(other, _)| other.contains(&subnet) || subnet.contains(*other)).map(|(_, owner)| *owner)
}

#[cfg(test)]
mod tests {

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::values::wireguard::{Encryption, PublicKey};

    const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 21));

    /// Returns a Node as kimg 0.1 left it. Names that start with `cp` are control planes.
    fn old(name: &str, subnet: &str) -> ListedNode {
        let role = if name.starts_with("cp") { "control-plane" } else { "worker" };
        let record = json!({ "node": name, "labels": { format!("node-role.kubernetes.io/{role}"): "" }, "taints": [] });
        ListedNode {
            name: name.to_owned(),
            uid: format!("uid of {name}"),
            record: serde_json::from_value(record).ok(),
            unsigned_address: Some(ADDRESS),
            pod_subnet: subnet.parse().ok(),
            ..ListedNode::default()
        }
    }

    fn admitted(name: &str, subnet: &str) -> ListedNode {
        let node = old(name, subnet);
        ListedNode { record: node.record.map(|record| record.bound_to(&node.uid, ADDRESS)), ..node }
    }

    fn census(nodes: &[ListedNode]) -> NodeInventory {
        NodeInventory::of(nodes.iter(), "10.244.0.0/16".parse().unwrap())
    }

    #[test]
    fn a_kubelet_cannot_admit_its_own_node() {
        let (cp1, w1) = (admitted("cp1", "10.244.0.0/24"), admitted("w1", "10.244.1.0/24"));
        for forged in [
            ListedNode { record: None, ..w1.clone() },
            ListedNode { uid: "made anew".to_owned(), ..w1.clone() },
            ListedNode { record: cp1.record.clone(), uid: cp1.uid.clone(), ..w1.clone() },
            ListedNode { record: old("cp1", "").record, ..w1.clone() },
            old("w1", "10.244.1.0/24"),
        ] {
            let census = census(&[cp1.clone(), forged.clone()]);
            assert!(
                !census.has_old_control_plane
                    && census.unadmitted.contains_key("w1")
                    && !census.admitted.contains_key("w1")
            );
            assert!(census.routing_problem().unwrap().cause.contains("w1 (no control plane has admitted it)"));
            assert!(census.known_nodes().iter().any(|node| node.peer.name.as_str() == "w1" && node.is_unadmitted));
            assert!(forged.as_existing_node(false).is_none_or(|existing_node| !existing_node.was_admitted));
        }
        let moved = census(&[ListedNode { unsigned_address: Some([10, 0, 0, 11].into()), ..w1 }]);
        assert_eq!((moved.admitted["w1"].address, moved.routing_problem()), (ADDRESS, None));
    }

    #[test]
    fn only_an_admitted_node_owns_its_provider_id() {
        let [one, other] = ["azure:///VM", "azure:///other"].map(|id| id.parse::<ProviderId>().unwrap());
        let w1 = ListedNode { provider_id: Some(one.clone()), ..admitted("w1", "") };
        let forged = ListedNode { provider_id: Some(other.clone()), record: None, ..admitted("w2", "") };
        let census = census(&[w1.clone(), forged.clone()]);
        assert_eq!(census.other_owner_of(&"azure:///vm".parse().unwrap(), "w3").unwrap(), "w1");
        assert_eq!([census.other_owner_of(&one, "w1"), census.other_owner_of(&other, "w3")], [None; 2]);
        assert_eq!([None, Some(&one), Some(&other)].map(|id| w1.is_of_another_machine(id)), [false, false, true]);
        assert!(forged.is_of_another_machine(None));
    }

    #[test]
    fn old_nodes_stay_admitted_through_an_upgrade() {
        let mut w1 = old("w1", "10.244.1.0/24");
        let before = census(&[old("cp1", ""), admitted("cp2", ""), w1.clone()]);
        assert!(
            before.has_old_control_plane && before.unadmitted.is_empty() && before.admitted["cp1"].is_control_plane
        );
        assert_eq!(old("cp1", "").migrated_record(), None);
        w1.record = w1.migrated_record();
        let after = census(&[admitted("cp1", ""), admitted("cp2", ""), w1]);
        assert!(!after.has_old_control_plane && after.admitted == before.admitted);
    }

    #[test]
    fn a_subnet_outside_the_pod_subnet_or_an_older_nodes_is_not_routed() {
        for (claim, reason) in [
            ("192.168.50.0/24", "is outside 10.244.0.0/16"),
            ("10.0.0.0/8", "is outside"),
            ("10.244.0.0/16", "overlaps that of w2"),
            ("10.244.7.9/32", "overlaps that of w2"),
        ] {
            let newer = ListedNode { created: "2030".to_owned(), ..admitted("w1", claim) };
            let census = census(&[newer, admitted("w2", "10.244.7.0/24")]);
            assert_eq!(["w1", "w2"].map(|name| census.admitted[name].pod_subnet.is_some()), [false, true]);
            assert!(census.routing_problem().unwrap().cause.contains(reason), "{claim}");
        }
    }

    #[test]
    fn a_rollout_changes_the_mesh_only_where_pod_traffic_is_encrypted() {
        let mesh = |generation, is_up, encryption| {
            let report = SelfReport { generation, is_settled: is_up, encryption, ..SelfReport::example() };
            census(&[ListedNode { is_ready: is_up, report: Some(report), ..admitted("w1", "10.244.1.0/24") }]).mesh()
        };
        let encryption = Some(Encryption { key: PublicKey([1; 32]), is_switching: false });
        assert_eq!(mesh(1, true, None), mesh(2, false, None));
        assert_ne!(mesh(1, true, encryption), mesh(2, true, encryption));
        assert_ne!(mesh(1, true, encryption), mesh(1, false, encryption));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_two_routes_overlap(claims in prop::collection::vec((0..8u8, 0..=255u8, 20..=26u8), 0..12)) {
            let node = |(number, (c, d, prefix))| admitted(&format!("w{number}"), &format!("10.244.{c}.{d}/{prefix}"));
            let census = census(&Vec::from_iter(claims.into_iter().enumerate().map(node)));
            let routes: Vec<_> = census.admitted.values().filter_map(|node| node.pod_subnet).collect();
            for route in &routes {
                prop_assert_eq!(routes.iter().filter(|other| route.contains(*other)).count(), 1);
            }
        }
    }
}
