//! Writes a node's policy as nftables rules.

use std::{fmt::Display, net::Ipv4Addr};

use crate::{
    api::network_policy::{AddressRange, NodePolicy, Permit, Ports, Protocol, Sandbox},
    values::template::fill,
};

/// The bridge that the pods of a node are on.
pub const BRIDGE: &str = "cni0";
/// For each table, the command that lists one of its chains, and words that the chain has while the rules are loaded.
pub const MARKERS: [(&str, &str); 2] =
    [("list chain ip kimg-policy forward-ingress", "goto"), ("list chain bridge kimg-policy to-pods", "arp accept")];
/// Removes the rules. Each table is declared first, because deleting one that is missing would fail.
pub const REMOVAL: &str = "table ip kimg-policy\ndelete table ip kimg-policy\n\
                           table bridge kimg-policy\ndelete table bridge kimg-policy\n";

/// One direction's chains, and the pods that it leaves open.
struct Direction<'a> {
    open: Vec<&'a Sandbox>,
    /// The rules that send each isolated pod to its chain.
    dispatch: String,
    chains: String,
}

/// Returns the rules for `nft --file`, or `None` if the cluster has no policy. Only the `sandboxes` get any traffic.
pub fn rules(policy: &NodePolicy, sandboxes: &[Sandbox]) -> Option<String> {
    if policy.namespaces.is_empty() {
        return None;
    }
    let [ingress, egress] = [true, false].map(|is_ingress| Direction::new(policy, sandboxes, is_ingress));
    let all = Vec::from_iter(sandboxes);
    let address = |pod: &Sandbox| pod.address.to_string();
    let port = |pod: &Sandbox| format!("\"{}\"", pod.port);
    let values: [(&str, &dyn Display); 11] = [
        ("BRIDGE", &BRIDGE),
        ("PORTS", &list(&all, &port)),
        ("PORTS_WITH_ADDRESS", &list(&all, &|pod| format!("{} . {}", port(pod), pod.address))),
        ("PORTS_OPEN_FOR_INGRESS", &list(&ingress.open, &port)),
        ("PORTS_OPEN_FOR_EGRESS", &list(&egress.open, &port)),
        ("PODS_WITH_THEMSELVES", &list(&all, &|pod| format!("{0} . {0}", pod.address))),
        ("PODS_OPEN_FOR_INGRESS", &list(&ingress.open, &address)),
        ("PODS_OPEN_FOR_EGRESS", &list(&egress.open, &address)),
        ("INGRESS_DISPATCH", &ingress.dispatch.trim()),
        ("EGRESS_DISPATCH", &egress.dispatch.trim()),
        ("CHAINS", &(ingress.chains + &egress.chains).trim().to_owned()),
    ];
    let text = fill(crate::asset!("templates/network-policy.nft"), &values);
    // nft has no empty set, and a rule with one would match nothing.
    Some(text.split_inclusive('\n').filter(|line| !line.contains("{  }")).collect())
}

fn list(pods: &[&Sandbox], item: &dyn Fn(&Sandbox) -> String) -> String {
    Vec::from_iter(pods.iter().map(|pod| item(pod))).join(", ")
}

/// Returns what a pod may do in one direction, or `None` if it may do anything.
fn permits<'a>(policy: &'a NodePolicy, pod: &Sandbox, is_ingress: bool) -> Option<&'a [Permit]> {
    match policy.pods.get(&pod.key()) {
        Some(own) => if is_ingress { &own.ingress } else { &own.egress }.as_deref(),
        None => policy.namespaces.contains(pod.namespace.as_str()).then_some(&[]),
    }
}

impl<'a> Direction<'a> {
    fn new(policy: &NodePolicy, sandboxes: &'a [Sandbox], is_ingress: bool) -> Self {
        let (name, own_field, peer_name, peer_field) =
            if is_ingress { ("ingress", "daddr", "from", "saddr") } else { ("egress", "saddr", "to", "daddr") };
        let mut direction = Self { open: Vec::new(), dispatch: String::new(), chains: String::new() };
        // Pods with the same permits, as replicas have, share a chain.
        let mut distinct: Vec<&[Permit]> = Vec::new();
        for pod in sandboxes {
            let Some(own) = permits(policy, pod, is_ingress) else {
                direction.open.push(pod);
                continue;
            };
            let number = distinct.iter().position(|known| *known == own).unwrap_or_else(|| {
                distinct.push(own);
                distinct.len() - 1
            });
            direction.dispatch += &format!("        ip {own_field} {} goto {name}-{number}\n", pod.address);
        }

        // A chain for each group of peers does the job of a named set.
        let mut is_used = vec![false; policy.groups.len()];
        for (number, permits) in distinct.into_iter().enumerate() {
            let mut rule = |permit: &Permit| {
                let verdict = match permit.peers {
                    None => "accept".to_owned(),
                    Some(group) => {
                        *is_used.get_mut(group)? = true;
                        format!("jump {peer_name}-{group}")
                    }
                };
                Some(permit.ports.map_or(Some(String::new()), port_match)? + &verdict)
            };
            let rules = permits.iter().filter_map(&mut rule).chain(["drop".to_owned()]);
            direction.add_chain(name, number, rules.collect());
        }
        for (number, ranges) in policy.groups.iter().enumerate().filter(|(number, _)| is_used[*number]) {
            // Single addresses get a set of their own, because a set of ranges is much slower to load.
            let rule = |are_single| format!("ip {peer_field} {{ {} }} accept", elements(ranges, are_single));
            direction.add_chain(peer_name, number, vec![rule(true), rule(false)]);
        }
        direction
    }

    fn add_chain(&mut self, name: &str, number: usize, rules: Vec<String>) {
        self.chains += &format!("    chain {name}-{number} {{\n        {}\n    }}\n", rules.join("\n        "));
    }
}

/// Returns the start of a rule for these ports, or `None` if no packet can match them.
fn port_match(Ports { protocol, first, last }: Ports) -> Option<String> {
    let protocol = match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
        Protocol::Sctp => "sctp",
        Protocol::Other => return None,
    };
    let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
    (first <= last).then(|| format!("{protocol} dport {ports} "))
}

fn elements(ranges: &[AddressRange], are_single: bool) -> String {
    let text = |(first, last): &AddressRange| match (Ipv4Addr::from(*first), Ipv4Addr::from(*last)) {
        (first, _) if are_single => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    Vec::from_iter(ranges.iter().filter(|(first, last)| (first == last) == are_single).map(text)).join(", ")
}
