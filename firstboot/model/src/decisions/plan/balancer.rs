//! Configures haproxy on every node, so that no node depends on one API server, and keepalived on control planes, which
//! provides the VIP for users.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use super::node::Plan;
use crate::values::{ports, roles::Role, template::fill};

impl Plan {
    pub fn haproxy_config(&self, control_planes: &BTreeSet<IpAddr>, etcd_members: &BTreeSet<IpAddr>) -> String {
        let mut config = crate::asset!("templates/haproxy.cfg").to_owned();
        if !self.config.key_version().is_first() {
            // haproxy reads its CAs only when a change to this file reloads it.
            config += &format!("# The keys have version {}.\n", self.config.key_version());
        }
        config += &fill(crate::asset!("templates/haproxy-api.cfg"), &[("PORT", &ports::API_BALANCER)]);
        config += &self.server_lines(control_planes, ports::API_SERVER);
        if self.has(Role::ControlPlane) {
            config += &fill(crate::asset!("templates/haproxy-etcd.cfg"), &[("PORT", &ports::ETCD_BALANCER)]);
            config += &self.server_lines(etcd_members, ports::ETCD_CLIENT);
        }
        config
    }

    fn server_lines(&self, servers: &BTreeSet<IpAddr>, port: u16) -> String {
        // With a single server there is no failover, so a failed check could only cut connections that still work.
        let check = if servers.len() > 1 { " check" } else { "" };
        let line = |server: &IpAddr| {
            let backup = if servers.contains(&self.address()) && *server != self.address() { " backup" } else { "" };
            format!("    server {server} {server}:{port}{check}{backup}\n")
        };
        servers.iter().map(line).collect()
    }

    pub fn keepalived_config(&self, control_planes: &BTreeSet<IpAddr>) -> Option<String> {
        let vip = self.config.cluster.vip.filter(|_| self.has(Role::ControlPlane))?;
        let mut peers: Vec<_> =
            control_planes.iter().filter(|peer| **peer != self.address()).map(ToString::to_string).collect();
        // Without a peer keepalived uses multicast, and competes with any other cluster that has the same router id.
        // The VIP is a harmless peer: packets to it stay on the machine, while loopback or the node's own address would
        // fill the log.
        if peers.is_empty() {
            peers.push(vip.to_string());
        }
        let values: [(&str, &dyn std::fmt::Display); 5] = [
            ("INTERFACE", &self.interface.name),
            // Every release must compute the same id, or two nodes would take the VIP during an upgrade.
            ("ROUTER_ID", &vip.octets()[3].max(1)),
            ("ADDRESS", &self.address()),
            ("PEERS", &peers.join("\n        ")),
            ("VIP", &vip),
        ];
        Some(fill(crate::asset!("templates/keepalived.conf"), &values))
    }

    /// Returns the rules for `nft --file` that make NodePorts answer on the VIP.
    pub fn vip_node_port_rules(&self, vip: Ipv4Addr) -> String {
        let range = self.components().api_server.get("service-node-port-range").and_then(port_range);
        let (first, last) = range.unwrap_or(ports::NODE_PORTS);
        let values: [(&str, &dyn std::fmt::Display); 3] =
            [("VIP", &vip), ("ADDRESS", &self.address()), ("PORTS", &format!("{first}-{last}"))];
        fill(crate::asset!("templates/vip-node-ports.nft"), &values)
    }
}

/// Reads a range as the API server does: `PORT`, `FIRST-LAST` or `FIRST+OFFSET`.
fn port_range(text: &str) -> Option<(u16, u16)> {
    let (first, second) = text.trim().split_once(['-', '+']).unwrap_or((text.trim(), text.trim()));
    let (first, second): (u16, u16) = (first.parse().ok()?, second.parse().ok()?);
    let last = if text.contains('+') { first.checked_add(second)? } else { second };
    (first <= last).then_some((first, last))
}
