//! What the kernel does with the rules.

use std::{
    net::{SocketAddr, UdpSocket},
    thread,
    time::Duration,
};

use kimg_model::decisions::network_policy::{MARKERS, Resolver, rules};
use kimg_tests::{assert_contains, eventually};
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, End, namespace, policy},
    network::{LATE, Network},
    random, reference,
};

/// Three pods of one node.
const GUARDED: End = End::Pod(0);
const FRIEND: End = End::Pod(2);
const STRANGER: End = End::Pod(4);

#[test]
fn real_connections_pass_exactly_when_the_reference_allows_them() {
    let mut network = Network::new(&random::cluster(0));
    let without_policies = Cluster { policies: Vec::new(), ..random::cluster(0) };
    for (seed, cluster) in (1000..1040).map(|seed| (seed, random::cluster(seed))).chain([(0, without_policies)]) {
        network.load(cluster.rules());
        let uses_service = |port| (u64::from(port) / 2 + seed) % 2 == 0;
        let surprises = network.surprises(&cluster.flows(), |flow| reference::allows(&cluster, flow), uses_service);
        assert!(surprises.is_empty(), "seed {seed}: {surprises:?} in {cluster:?}");
    }
    assert_eq!(network.at(End::Node(0)).sh("nft list tables"), "table ip proxy\n");
}

/// Returns a cluster in which [`GUARDED`] may talk with [`FRIEND`] alone, in these directions.
fn guarded(directions: Value) -> Cluster {
    let mut cluster = Cluster { namespaces: vec![namespace("x", json!({}))], ..Cluster::default() };
    (0..5).for_each(|index| cluster.add_pod("x", json!({ "pod": index.to_string() }), json!({})));
    let [own, friend] = ["0", "2"].map(|pod| json!({ "matchLabels": { "pod": pod } }));
    let (ingress, egress) =
        (json!([{ "from": [{ "podSelector": friend }] }]), json!([{ "to": [{ "podSelector": friend }] }]));
    let spec = json!({ "podSelector": own, "policyTypes": directions, "ingress": ingress, "egress": egress });
    Cluster { policies: vec![policy(0, "x", spec)], ..cluster }
}

/// Asserts whether a datagram from `source` in one namespace to `destination` arrives in another. `%` in an address
/// stands for the index of `eth0`.
#[track_caller]
fn assert_arrives(network: &Network, (from, source): (End, &str), (to, destination): (End, &str), is_expected: bool) {
    let any = if destination.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" };
    let server = network.at(to).enter(|| UdpSocket::bind(any).unwrap());
    let index = network.at(from).sh("ip -oneline link show eth0 | cut -d: -f1");
    let address = |text: &str, port: u16| -> SocketAddr {
        format!("{}:{port}", text.replace('%', &format!("%{}", index.trim()))).parse().unwrap()
    };
    let client = network.at(from).enter(|| UdpSocket::bind(address(source, 0)).unwrap());
    client.set_broadcast(true).unwrap();
    server.set_read_timeout(Some(LATE)).unwrap();
    let attempt = || {
        client.send_to(b"?", address(destination, server.local_addr().unwrap().port())).unwrap();
        server.recv(&mut [0]).map_err(|_| format!("nothing from {source} arrives at {destination}"))
    };
    if is_expected {
        eventually(20, attempt);
    } else {
        assert!(attempt().is_err(), "{source} reaches {destination}")
    }
}

#[test]
fn link_local_ipv6_and_broadcasts_pass_only_between_open_pods() {
    let network = Network::new(&guarded(json!([])));
    for (end, device, address) in
        [(GUARDED, "eth0", "a"), (FRIEND, "eth0", "b"), (STRANGER, "eth0", "c"), (End::Node(0), "cni0", "1")]
    {
        network.at(end).sh(&format!("ip address add fe80::{address}/64 dev {device} nodad"));
    }
    // A pod that is isolated for egress cannot tell its MAC address.
    network.at(GUARDED).sh("ip link set eth0 address 02:00:00:00:00:0a");
    network.at(STRANGER).sh("ip neighbour replace fe80::a lladdr 02:00:00:00:00:0a dev eth0 nud permanent");
    for (directions, has_ingress, has_egress) in
        [(json!([]), true, true), (json!(["Ingress"]), false, true), (json!(["Egress"]), true, false)]
    {
        network.load(guarded(directions).rules());
        assert_arrives(&network, (STRANGER, "[::]"), (GUARDED, "[fe80::a%]"), has_ingress);
        assert_arrives(&network, (STRANGER, "[::]"), (GUARDED, "[ff02::1%]"), has_ingress);
        assert_arrives(&network, (STRANGER, "0.0.0.0"), (GUARDED, "10.244.0.255"), has_ingress);
        assert_arrives(&network, (GUARDED, "[::]"), (STRANGER, "[ff02::1%]"), has_egress);
        assert_arrives(&network, (GUARDED, "[::]"), (End::Node(0), "[ff02::1%]"), has_egress);
        assert_arrives(&network, (GUARDED, "0.0.0.0"), (STRANGER, "10.244.0.255"), has_egress);
        assert_arrives(&network, (STRANGER, "[::]"), (FRIEND, "[fe80::b%]"), true);
        assert_arrives(&network, (STRANGER, "0.0.0.0"), (FRIEND, "10.244.0.255"), true);
    }
}

#[test]
fn a_pod_can_use_no_address_but_its_own() {
    let cluster = guarded(json!(["Ingress", "Egress"]));
    let network = Network::new(&cluster);
    let [guarded, friend, stranger] = [GUARDED, FRIEND, STRANGER].map(|pod| pod.address().to_string());
    let mac = |pod| network.at(pod).sh("ip -brief link show eth0 | awk '{ printf $3 }'");
    // The stranger has the friend's address too, and each of the two sends the other's packets straight to it.
    network.at(STRANGER).sh(&format!(
        "ip address add {friend}/32 dev eth0; ip neighbor add {guarded} lladdr {} dev eth0",
        mac(GUARDED)
    ));
    network.at(GUARDED).sh(&format!("ip neighbor add {friend} lladdr {} dev eth0", mac(STRANGER)));
    for (rules, is_open) in [([None, None], true), (cluster.rules(), false)] {
        network.load(rules);
        assert_arrives(&network, (STRANGER, &stranger), (GUARDED, &guarded), is_open);
        assert_arrives(&network, (STRANGER, &friend), (GUARDED, &guarded), is_open);
        assert_arrives(&network, (GUARDED, &guarded), (STRANGER, &friend), is_open);
    }
    network.at(GUARDED).sh(&format!("ip neighbor delete {friend} dev eth0"));
    assert_arrives(&network, (GUARDED, &guarded), (FRIEND, &friend), true);
}

#[test]
fn a_pod_that_is_not_admitted_yet_gets_no_traffic() {
    let cluster = guarded(json!(["Ingress"]));
    let (network, policy) = (Network::new(&cluster), Resolver::new(&cluster.objects()).node_policy("node-0"));
    for (admitted, is_open) in [(0, false), (2, false), (3, true)] {
        network.load([rules(&policy, &cluster.sandboxes(0)[..admitted]), None]);
        for (chain, words) in MARKERS {
            assert_contains(network.at(End::Node(0)).sh(&format!("nft --terse '{chain}'")), words);
        }
        for other in [FRIEND, End::Outside] {
            assert_arrives(&network, (STRANGER, "0.0.0.0"), (other, &other.address().to_string()), is_open);
            assert_arrives(&network, (other, "0.0.0.0"), (STRANGER, &STRANGER.address().to_string()), is_open);
        }
    }
}

#[test]
fn no_packet_slips_through_while_the_rules_are_replaced() {
    let versions = [json!(["Ingress"]), json!(["Ingress", "Egress"])].map(guarded);
    let network = Network::new(&versions[0]);
    network.load(versions[0].rules());
    let server = network.at(GUARDED).enter(|| UdpSocket::bind("0.0.0.0:9").unwrap());
    let [stranger, friend] =
        [STRANGER, FRIEND].map(|pod| network.at(pod).enter(|| UdpSocket::bind("0.0.0.0:0").unwrap()));
    thread::scope(|scope| {
        let loads = scope.spawn(|| versions.iter().cycle().take(30).for_each(|cluster| network.load(cluster.rules())));
        while !loads.is_finished() {
            stranger.send_to(b"stranger", (GUARDED.address(), 9)).ok();
        }
    });
    friend.send_to(b"friend", (GUARDED.address(), 9)).unwrap();
    server.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    assert_eq!(server.recv_from(&mut [0; 9]).unwrap().1.ip(), FRIEND.address());
}
