//! The built-in pod network: a bridge on each node, and VXLAN or WireGuard between nodes.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::Ipv4Net;
use serde_json::Value;

use super::{
    mesh::{Link, Mesh},
    node::Plan,
};
use crate::{
    decisions::network_policy::BRIDGE,
    values::{mac::Mac, networks::NODE_PREFIX, ports, template::fill},
};

pub const VXLAN_DEVICE: &str = "kimg-vxlan";
pub const WIREGUARD_DEVICE: &str = "kimg-wg";

/// Derives the tunnel's MAC address from the subnet, so that nodes need to share nothing beyond their Node objects.
fn tunnel_mac(subnet: Ipv4Net) -> Mac {
    let [a, b, c, d] = subnet.network().octets();
    Mac([0x02, 0x6b, a, b, c, d])
}

/// Returns `present` unchanged if kimg's part of it is `own`. Otherwise returns `own`, followed by the plugins that
/// others have chained in, as Istio does.
fn with_chained_plugins(own: String, present: &str) -> String {
    let plugins = |config: &Value| config["plugins"].as_array().cloned().unwrap_or_default();
    let [mut wanted, found] = [&own, present].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
    let own_plugins = plugins(&wanted);
    let is_own = |plugin: &Value| own_plugins.iter().any(|own| own["type"] == plugin["type"]);
    let (found_own, chained): (Vec<_>, Vec<_>) = plugins(&found).into_iter().partition(is_own);
    if found_own == own_plugins && ["name", "cniVersion"].iter().all(|key| found[key] == wanted[key]) {
        return present.to_owned();
    }
    if chained.is_empty() {
        return own;
    }
    wanted["plugins"] = [own_plugins, chained].concat().into();
    format!("{wanted:#}\n")
}

impl Plan {
    /// Predicts the podCIDR that the controller manager gives to the first node. It is `None` if there are several
    /// control planes, or if a flag may change the allocation.
    pub fn first_pod_subnet(&self) -> Option<Ipv4Net> {
        let cluster = &self.config.cluster;
        let is_usual =
            self.components().controller_manager.0.keys().all(|flag| !flag.contains("cidr") && flag != "controllers");
        cluster.pod_subnet.subnets(NODE_PREFIX).ok()?.next().filter(|_| is_usual && cluster.control_planes.len() == 1)
    }

    /// Returns what the CNI configuration must be, given its `present` text. Other people's plugins in it are kept.
    pub fn cni_config(&self, own: Ipv4Net, mtu: u32, present: &str) -> String {
        let values: [(&str, &dyn std::fmt::Display); 3] = [("BRIDGE", &BRIDGE), ("MTU", &mtu), ("SUBNET", &own)];
        with_chained_plugins(fill(crate::asset!("templates/pod-network.conflist"), &values), present)
    }

    /// Returns the rules for `nft --file`. VXLAN is accepted only from the nodes that may send plain traffic.
    pub fn pod_network_rules(&self, mesh: &Mesh, has_just_switched: bool) -> String {
        let list = |others: &mut dyn Iterator<Item = IpAddr>| {
            let nodes = BTreeSet::from_iter(others.chain([self.address()]).filter(IpAddr::is_ipv4));
            Vec::from_iter(nodes.iter().map(ToString::to_string)).join(", ")
        };
        let values: [(&str, &dyn std::fmt::Display); 9] = [
            ("BRIDGE", &BRIDGE),
            ("POD_SUBNET", &self.config.cluster.pod_subnet),
            ("AGENT_PORT", &ports::AGENT),
            ("VXLAN_PORT", &ports::VXLAN),
            ("VXLAN_DEVICE", &VXLAN_DEVICE),
            ("NODES", &list(&mut mesh.peers.iter().map(|peer| peer.address))),
            ("PLAIN_SENDERS", &list(&mut mesh.plain_senders(has_just_switched))),
            ("ADDRESS", &self.address()),
            ("INTERFACE", &self.interface.name),
        ];
        fill(crate::asset!("templates/pod-network.nft"), &values)
    }

    /// Returns the `ip -batch` commands that create the tunnel. The host sends to remote pods from the tunnel's
    /// address, so replies use the tunnel too.
    pub fn tunnel_commands(&self, own: Ipv4Net) -> String {
        let (mac, local, device, port) = (tunnel_mac(own), self.address(), &self.interface.name, ports::VXLAN);
        format!(
            "link add {VXLAN_DEVICE} address {mac} type vxlan id 1 local {local} dev {device} dstport {port} nolearning\n\
             address add {}/32 dev {VXLAN_DEVICE}\n\
             link set {VXLAN_DEVICE} up\n",
            own.network()
        )
    }

    /// Returns the `ip -batch` command for the service subnet's route. Without it, a node with no gateway cannot reach
    /// Services. The table `default` is read last, so the route hides no host that a gateway leads to.
    pub fn service_route_command(&self) -> String {
        let (subnet, device) = (self.config.cluster.service_subnet, &self.interface.name);
        format!("route replace {subnet} dev {device} src {} table default\n", self.address())
    }

    /// Returns the `ip -batch` command that drops traffic for pods without a route. It would leave through the gateway,
    /// unencrypted.
    pub fn blackhole_command(&self) -> String {
        format!("route replace blackhole {} metric 4096\n", self.config.cluster.pod_subnet)
    }

    /// Returns the `ip -batch` commands that bring the routes to other nodes' pods in line with `mesh`. `present` is the
    /// output of `ip route`.
    pub fn route_commands(&self, mesh: &Mesh, present: &str) -> String {
        let mut commands = format!("link set {VXLAN_DEVICE} mtu {}\n", mesh.vxlan_mtu());
        if self.config.pod_encryption {
            commands += &format!("link set {WIREGUARD_DEVICE} mtu {}\n", mesh.pod_mtu());
        }
        let wanted = BTreeSet::from_iter(mesh.peers.iter().filter(|it| it.link != Link::Cut).map(|it| it.subnet));
        for line in present.lines() {
            let device = line.split(' ').find(|word| [VXLAN_DEVICE, WIREGUARD_DEVICE].contains(word));
            let subnet = line.split(' ').next().and_then(|word| word.parse::<Ipv4Net>().ok());
            if let Some((subnet, device)) = subnet.filter(|subnet| !wanted.contains(subnet)).zip(device) {
                commands += &format!("route delete {subnet} dev {device}\n");
            }
        }
        for peer in &mesh.peers {
            let (subnet, gateway, mac) = (peer.subnet, peer.subnet.network(), tunnel_mac(peer.subnet));
            commands += &match peer.link {
                Link::Plain => format!(
                    "neighbor replace {gateway} lladdr {mac} dev {VXLAN_DEVICE} nud permanent\n\
                     route replace {subnet} via {gateway} dev {VXLAN_DEVICE} onlink\n"
                ),
                Link::Encrypted => format!("route replace {subnet} dev {WIREGUARD_DEVICE}\n"),
                Link::Cut => continue,
            };
        }
        commands
    }
}

/// Returns the `ip -batch` commands that create the WireGuard device. Other nodes accept only addresses of the node's
/// pod subnet from it, so it has the same address as the VXLAN device.
pub fn wireguard_commands(own: Ipv4Net) -> String {
    format!(
        "link add {WIREGUARD_DEVICE} type wireguard\n\
         address add {}/32 dev {WIREGUARD_DEVICE}\n\
         link set {WIREGUARD_DEVICE} up\n",
        own.network()
    )
}

impl Mesh<'_> {
    /// Returns the `bridge -batch` commands that send each subnet's VXLAN traffic to its node.
    pub fn forwarding_commands(&self) -> String {
        let plain =
            self.peers.iter().filter(|peer| peer.link == Link::Plain).map(|it| (tunnel_mac(it.subnet), it.address));
        plain.map(|(mac, node)| format!("fdb replace {mac} dev {VXLAN_DEVICE} dst {node} self permanent\n")).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chained_plugin_stays_and_only_a_change_of_kimgs_part_rewrites_the_file() {
        let config = |plugins: Value| json!({ "cniVersion": "1.0.0", "name": "kimg", "plugins": plugins });
        let (bridge, gate) = (|mtu| json!({ "type": "bridge", "mtu": mtu }), json!({ "type": "kimg-policy" }));
        let mesh = json!({ "type": "istio-cni", "log_level": "info" });
        let own = config(json!([bridge(1450), gate])).to_string();
        let over = |present: &str| with_chained_plugins(own.clone(), present);

        let edited = format!("{:#}\r\n", config(json!([bridge(1450), mesh, gate])));
        assert_eq!(over(&edited), edited);
        for outdated in [json!([bridge(1400), gate, mesh]), json!([bridge(1450), mesh])] {
            let mended: Value = serde_json::from_str(&over(&config(outdated).to_string())).unwrap();
            assert_eq!(mended, config(json!([bridge(1450), gate, mesh])));
        }
        for damaged in ["", "[1]", "{\"plugins\": 3}", &edited[..40]] {
            assert_eq!(over(damaged), own);
        }
    }
}
