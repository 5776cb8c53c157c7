//! The addresses that the add-on `load-balancer` gives to Services.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::formats::cluster_file::ClusterFile;

impl ClusterFile {
    /// Returns MetalLB's objects for `load-balancer-addresses`.
    pub fn load_balancer_objects(&self) -> Vec<Value> {
        let object = |kind, spec| {
            let metadata = json!({ "name": "kimg", "namespace": "metallb-system" });
            json!({ "apiVersion": "metallb.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec })
        };
        if self.load_balancer_addresses.is_empty() {
            return Vec::new();
        }
        // A whole subnet includes its .0 and .255, which many networks treat as broadcasts.
        let pool = json!({ "addresses": self.load_balancer_addresses, "avoidBuggyIPs": true, "autoAssign": true });
        vec![object("IPAddressPool", pool), object("L2Advertisement", json!({ "ipAddressPools": ["kimg"] }))]
    }

    /// Returns why a Service must not get an address of the range at `index`. It would take that address's traffic.
    pub(super) fn load_balancer_fault(&self, index: usize) -> Option<String> {
        let (earlier, [range, ..]) = self.load_balancer_addresses.split_at_checked(index)? else { return None };
        let has = |address: Option<IpAddr>| matches!(address, Some(IpAddr::V4(address)) if range.contains(address));
        let gateways = self.nodes.iter().map(|node| node.network.as_ref().and_then(|network| network.gateway));
        let taken = if let Some(node) = self.nodes.iter().find(|node| has(node.ip())) {
            format!("the address of {}", node.name)
        } else if has(self.vip.map(IpAddr::V4)) || has(self.endpoint.as_ref().and_then(|it| it.host.ip())) {
            "the API's address".to_owned()
        } else if gateways.into_iter().any(has) {
            "a node's gateway".to_owned()
        } else if [self.pod_subnet, self.service_subnet].into_iter().any(|subnet| range.overlaps(subnet.into())) {
            "addresses of pod-subnet or service-subnet".to_owned()
        } else {
            format!("addresses of {}", earlier.iter().find(|other| range.overlaps(**other))?)
        };
        Some(format!("{range} includes {taken}; give only free addresses"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decisions::cluster::tests::Example;

    #[test]
    fn a_range_may_hold_only_free_addresses() {
        let mut cluster = Example::new(json!({})).cluster;
        cluster.vip = Some([10, 0, 0, 100].into());
        for (range, fault) in [
            ("10.0.0.240/28", ""),
            ("10.0.0.0/24", "the address of cp1"),
            ("10.0.0.100", "the API's address"),
            ("10.243.255.0-10.245.0.0", "pod-subnet"),
            ("10.0.0.205-10.0.0.220", "addresses of 10.0.0.200-10.0.0.210"),
        ] {
            cluster.load_balancer_addresses = ["10.0.0.200-10.0.0.210", range].map(|it| it.parse().unwrap()).to_vec();
            let found = String::from_iter(cluster.mistakes().into_iter().map(|mistake| mistake.message));
            assert!(found.contains(fault) && found.is_empty() == fault.is_empty(), "{range}: {found}");
        }
    }
}
