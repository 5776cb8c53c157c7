//! How one node's pod traffic reaches each other node: plain through VXLAN, or encrypted through WireGuard.
//!
//! When `pod-encryption` is switched on, two running nodes stay on VXLAN until they have shaken hands. Once a node has
//! done so with all others, it sends nothing plain again, except to a node with later settings that switch it off.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use ipnet::Ipv4Net;

use crate::{
    api::mesh::{LinkReport, MeshNode, MeshNodes},
    decisions::{join::SelfReport, workload::short_list},
    values::{
        ports,
        problem::{Code, Problem},
        secret::Secret,
        wireguard::{Encryption, PublicKey},
    },
};

const VXLAN_OVERHEAD: u32 = 50;
const WIREGUARD_OVERHEAD: u32 = 60;
/// Another node's MTU counts as at least this, so that one node cannot slow all others to a crawl.
const SMALLEST_MTU: u32 = 1280;
/// The seconds between keepalives. They make a node that has rebooted shake hands at once.
const KEEPALIVE: u32 = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Plain,
    Encrypted,
    /// One of the two nodes insists on encryption, and the other has no key.
    Cut,
}

pub struct MeshPeer<'a> {
    pub name: &'a str,
    pub subnet: Ipv4Net,
    pub address: IpAddr,
    pub link: Link,
    node: &'a MeshNode,
}

pub struct Mesh<'a> {
    own: &'a SelfReport,
    /// The keys of the nodes with which WireGuard has shaken hands.
    greeted: &'a BTreeSet<PublicKey>,
    pub peers: Vec<MeshPeer<'a>>,
}

impl MeshPeer<'_> {
    fn encryption(&self) -> Option<Encryption> {
        self.node.report.as_ref()?.encryption
    }
}

fn link(own: &SelfReport, peer: Option<&LinkReport>, greeted: &BTreeSet<PublicKey>) -> Link {
    let Some(peer) = peer else { return if own.encryption.is_some() { Link::Cut } else { Link::Plain } };
    let plain_if = |allows: bool| if allows { Link::Plain } else { Link::Cut };
    match (own.encryption, peer.encryption) {
        (None, None) => Link::Plain,
        (Some(here), None) => plain_if(here.is_switching || peer.generation > own.generation),
        (None, Some(there)) => plain_if(there.is_switching || own.generation > peer.generation),
        (Some(here), Some(there)) if here.is_switching && there.is_switching && !greeted.contains(&there.key) => {
            Link::Plain
        }
        (Some(_), Some(_)) => Link::Encrypted,
    }
}

impl<'a> Mesh<'a> {
    /// `own` is the state of the node that has the pod subnet `own_subnet`.
    pub fn of(
        own: &'a SelfReport,
        own_subnet: Ipv4Net,
        nodes: &'a MeshNodes,
        greeted: &'a BTreeSet<PublicKey>,
    ) -> Self {
        let peer = |(name, node): (&'a String, &'a MeshNode)| {
            let subnet = node.pod_subnet.filter(|subnet| *subnet != own_subnet)?;
            Some(MeshPeer { name, subnet, address: node.address, link: link(own, node.report.as_ref(), greeted), node })
        };
        Self { own, greeted, peers: nodes.iter().filter_map(peer).collect() }
    }

    /// Returns the nodes from which VXLAN is accepted. A node that is switching may not have noticed a handshake yet,
    /// but its word counts only if this node `has_just_switched` or is switching too.
    pub fn plain_senders(&self, has_just_switched: bool) -> impl Iterator<Item = IpAddr> {
        let is_lenient = has_just_switched || self.own.encryption.is_some_and(|own| own.is_switching);
        let is_switching = move |peer: &MeshPeer| is_lenient && peer.encryption().is_some_and(|it| it.is_switching);
        self.peers.iter().filter(move |peer| peer.link == Link::Plain || is_switching(peer)).map(|peer| peer.address)
    }

    /// Whether a node that is switching can give up VXLAN for good. A node on trial may still lose its key.
    pub fn can_end_switch(&self) -> bool {
        let is_done = |peer: &MeshPeer| {
            peer.link == Link::Encrypted && peer.node.report.as_ref().is_some_and(|report| report.is_settled)
        };
        self.own.is_settled && self.peers.iter().filter(|peer| peer.node.is_ready).all(is_done)
    }

    fn smallest_card_mtu(&self) -> u32 {
        let others = self.peers.iter().filter_map(|peer| Some(peer.node.report.as_ref()?.mtu.max(SMALLEST_MTU)));
        others.fold(self.own.mtu, u32::min)
    }

    pub fn vxlan_mtu(&self) -> u32 {
        self.smallest_card_mtu().saturating_sub(VXLAN_OVERHEAD)
    }

    /// Returns the largest packet that reaches a pod on any node in one piece.
    pub fn pod_mtu(&self) -> u32 {
        let overhead = if self.own.encryption.is_some() { WIREGUARD_OVERHEAD } else { VXLAN_OVERHEAD };
        self.smallest_card_mtu().saturating_sub(overhead)
    }

    fn peers_by_key(&self) -> BTreeMap<PublicKey, Vec<&MeshPeer<'_>>> {
        let mut peers = BTreeMap::<_, Vec<_>>::new();
        for (peer, encryption) in self.peers.iter().filter_map(|peer| Some((peer, peer.encryption()?))) {
            peers.entry(encryption.key).or_default().push(peer);
        }
        peers
    }

    /// Returns the configuration for `wg syncconf`.
    pub fn wireguard_config(&self, private_key: &Secret) -> Secret {
        let mut text =
            format!("[Interface]\nPrivateKey = {}\nListenPort = {}\n", private_key.expose(), ports::WIREGUARD);
        for (key, peers) in self.peers_by_key() {
            text += &format!("[Peer]\nPublicKey = {key}\nPersistentKeepalive = {KEEPALIVE}\n");
            text.extend(peers.iter().map(|peer| format!("AllowedIPs = {}\n", peer.subnet)));
            // If a node claims another's key, WireGuard learns the address from whichever has the private half.
            if let [only] = peers[..] {
                text += &format!("Endpoint = {}\n", SocketAddr::new(only.address, ports::WIREGUARD));
            }
        }
        Secret::new(text)
    }

    fn ready_names(&self, is_named: &dyn Fn(&MeshPeer) -> bool) -> Option<String> {
        let names = Vec::from_iter(self.peers.iter().filter(|it| it.node.is_ready && is_named(it)).map(|it| it.name));
        (!names.is_empty()).then(|| short_list(&names))
    }

    /// Returns the problem of a node that has `pod-encryption`, and does not encrypt all pod traffic yet.
    pub fn plain_traffic(&self) -> Option<Problem> {
        let is_switching = self.own.encryption?.is_switching;
        let cause = match self.ready_names(&|peer| peer.link == Link::Plain) {
            Some(names) => format!("pod traffic to {names} is not encrypted"),
            None => is_switching.then(|| "the switch to encrypted pod traffic has not ended".to_owned())?,
        };
        let remedy = format!("Finish `kimg cluster apply`, and let nodes reach each other on UDP {}", ports::WIREGUARD);
        Some(Problem::new(Code::PodTrafficPlain, cause, remedy))
    }

    /// Returns the problem of Ready nodes that pod traffic does not reach. Each cause is normal for a moment.
    pub fn unreachable_nodes(&self) -> Option<Problem> {
        let by_key = self.peers_by_key();
        let key = |peer: &MeshPeer| peer.encryption().filter(|_| peer.link == Link::Encrypted).map(|it| it.key);
        let is_shared = |key| by_key[&key].len() > 1 || self.own.encryption.is_some_and(|own| own.key == key);
        let (why, remedy, names) = if let Some(names) = self.ready_names(&|peer| peer.link == Link::Cut) {
            ("only one side has `pod-encryption`", "Run `kimg cluster apply`".to_owned(), names)
        } else if let Some(names) = self.ready_names(&|peer| key(peer).is_some_and(is_shared)) {
            ("two nodes have one WireGuard key", "Give the copied machine a blank disk, or remove it".to_owned(), names)
        } else {
            let names = self.ready_names(&|peer| key(peer).is_some_and(|key| !self.greeted.contains(&key)))?;
            ("WireGuard gets no answer", format!("Let nodes reach each other on UDP {}", ports::WIREGUARD), names)
        };
        let cause = format!("pod traffic does not reach {names}, because {why}");
        Some(Problem::new(Code::NodeNotRouted, cause, remedy).about("encryption"))
    }
}

/// Returns the problem of a node that has no pod subnet, if the other nodes have taken them all.
pub fn pod_subnet_full(nodes: &MeshNodes, pod_subnet: Ipv4Net) -> Option<Problem> {
    let size = |subnet: Ipv4Net| 1u64 << (32 - subnet.prefix_len());
    let taken = Vec::from_iter(nodes.values().filter_map(|node| node.pod_subnet));
    (taken.iter().copied().map(size).sum::<u64>() >= size(pod_subnet)).then(|| {
        let cause =
            format!("this node gets no addresses for pods: {} other Nodes have all of {pod_subnet}", taken.len());
        let remedy =
            "Delete the Nodes of machines that are gone. More nodes need a new cluster with a larger `pod-subnet`";
        Problem::new(Code::PodSubnetFull, cause, remedy)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decisions::join::{AdmittedNode, NodeInventory};

    /// A state is `off`, `switching` or `on`, followed by the generation of the settings.
    fn report(number: u8, state: &str) -> SelfReport {
        let (state, generation) = state.split_once(' ').unwrap();
        let encryption =
            (state != "off").then_some(Encryption { key: PublicKey([number; 32]), is_switching: state == "switching" });
        SelfReport { encryption, generation: generation.parse().unwrap(), ..SelfReport::example() }
    }

    /// Calls `check` with the mesh of the node 1, whose peers are numbered from 2.
    fn with_mesh<T>(own: &SelfReport, peers: &[Option<SelfReport>], greeted: &[u8], check: impl Fn(&Mesh) -> T) -> T {
        let node = |(report, number): (&Option<SelfReport>, u8)| {
            (format!("w{number}"), AdmittedNode { report: report.clone(), ..AdmittedNode::example(number) })
        };
        let all = [&[Some(own.clone())], peers].concat();
        let nodes = NodeInventory { admitted: all.iter().zip(1..).map(node).collect(), ..NodeInventory::default() };
        let greeted = greeted.iter().map(|number| PublicKey([*number; 32])).collect();
        check(&Mesh::of(own, "10.244.1.0/24".parse().unwrap(), &nodes.mesh(), &greeted))
    }

    #[test]
    fn both_ends_choose_the_same_link_and_plain_traffic_ends_with_the_switch() {
        for (here, there, has_greeted, expected, is_vxlan_open) in [
            ("off 1", "off 1", false, Link::Plain, true),
            ("switching 2", "off 1", false, Link::Plain, true),
            ("switching 2", "switching 2", false, Link::Plain, true),
            ("switching 2", "switching 2", true, Link::Encrypted, true),
            ("on 2", "switching 2", false, Link::Encrypted, false),
            ("on 2", "on 2", false, Link::Encrypted, false),
            ("on 2", "off 1", false, Link::Cut, false),
            ("on 2", "off 3", true, Link::Plain, true),
        ] {
            let greeted: &[u8] = if has_greeted { &[1, 2] } else { &[] };
            let seen = |own, peer| {
                let look = |mesh: &Mesh| (mesh.peers[0].link, mesh.plain_senders(false).count() == 1);
                with_mesh(&report(1, own), &[Some(report(2, peer))], greeted, look)
            };
            assert_eq!(seen(here, there), (expected, is_vxlan_open), "{here} to {there}");
            assert_eq!(seen(there, here).0, expected, "{there} to {here}");
        }
        let to_silent_node = |own| with_mesh(&report(1, own), &[None], &[], |mesh| mesh.peers[0].link);
        assert_eq!(["off 1", "switching 1"].map(to_silent_node), [Link::Plain, Link::Cut]);
    }

    #[test]
    fn the_switch_ends_only_when_no_node_can_go_back() {
        let switching = |number| report(number, "switching 2");
        let on_trial = |number| SelfReport { is_settled: false, ..switching(number) };
        let ends = |own, peer, greeted| with_mesh(&own, &[Some(peer)], greeted, |mesh| mesh.can_end_switch());
        assert!(ends(switching(1), switching(2), &[2]));
        assert!(!ends(switching(1), switching(2), &[]) && !ends(switching(1), report(2, "off 1"), &[]));
        assert!(!ends(switching(1), on_trial(2), &[2]) && !ends(on_trial(1), switching(2), &[2]));
    }

    #[test]
    fn pods_get_the_mtu_of_the_smallest_card() {
        let mtu = |state, peer: u32| {
            let [own, peer] = [9000, peer].map(|mtu| SelfReport { mtu, ..report(1, state) });
            with_mesh(&own, &[Some(peer), None], &[], |mesh| mesh.pod_mtu())
        };
        assert_eq!(
            [mtu("off 1", 9000), mtu("off 1", 1500), mtu("on 1", 1500), mtu("off 1", 68)],
            [8950, 1450, 1440, 1230]
        );
    }

    #[test]
    fn a_copied_key_gets_no_address_and_a_silent_node_is_named() {
        let on = |number| Some(report(number, "on 1"));
        let look = |mesh: &Mesh| {
            let config = mesh.wireguard_config(&Secret::new("private"));
            (config.expose().matches("Endpoint").count(), mesh.unreachable_nodes().map(|problem| problem.cause))
        };
        let seen = |peers: &[_], greeted| with_mesh(&report(1, "on 1"), peers, greeted, look);
        assert_eq!(seen(&[on(2), on(3)], &[2, 3]), (2, None));
        assert!(seen(&[on(2), on(3)], &[2]).1.unwrap().ends_with("reach w3, because WireGuard gets no answer"));
        let (endpoints, cause) = seen(&[on(2), on(2)], &[2]);
        assert!(endpoints == 0 && cause.unwrap().contains("w2, w3, because two nodes have one"));
    }

    #[test]
    fn the_pod_subnet_is_full_once_every_part_of_it_has_a_node() {
        let is_full = |count| {
            let admitted = (0..count).map(|number| (format!("w{number}"), AdmittedNode::example(number))).collect();
            let nodes = NodeInventory { admitted, ..NodeInventory::default() }.mesh();
            pod_subnet_full(&nodes, "10.244.0.0/22".parse().unwrap()).is_some()
        };
        assert_eq!([0, 3, 4].map(is_full), [false, false, true]);
    }
}
