//! Cluster files that several tests use, and the checks that go with them.

use serde_json::json;

use crate::{
    checks::{containing, eventually},
    command::Run,
    lab::Lab,
};

pub const VIP: &str = "10.77.0.10";
pub const ALL_ROLES: &str = "'etcd', 'control-plane', 'worker'";

/// Returns a `[[node]]` table with the address 10.77.0.`host`.
pub fn node(name: &str, host: u8, roles: &str) -> String {
    format!("[[node]]\nname = '{name}'\naddress = '10.77.0.{host}'\nroles = [{roles}]\n")
}

/// Returns a cluster file with `cp1` to `cp3`, which run etcd and no workloads behind a VIP, and workers from `w1` on.
pub fn three_control_planes(workers: u8) -> String {
    let control_planes = (1..=3).map(|number| node(&format!("cp{number}"), 10 + number, "'etcd', 'control-plane'"));
    let workers = (1..=workers).map(|number| node(&format!("w{number}"), 20 + number, "'worker'"));
    format!("name = 'test'\nvip = '{VIP}'\n{}", control_planes.chain(workers).collect::<String>())
}

impl Lab {
    /// Waits until Kubernetes has exactly these nodes Ready.
    #[track_caller]
    pub fn assert_ready(&self, nodes: &[&str]) {
        eventually(120, || {
            let table = self.kubectl("get nodes --no-headers").attempt()?;
            let ready: Vec<_> =
                table.lines().filter(|row| row.contains(" Ready ")).filter_map(|row| row.split(' ').next()).collect();
            if ready == nodes { Ok(()) } else { Err(table) }
        });
    }

    /// Waits until each of these nodes lists exactly these nodes as etcd's voters.
    #[track_caller]
    pub fn assert_voters(&self, nodes: &[&str]) {
        for node in nodes {
            eventually(120, || {
                let list = self.sh(node, &format!("{ETCDCTL} member list")).attempt()?;
                let mut voters: Vec<_> = list
                    .lines()
                    .filter(|row| row.ends_with("false"))
                    .filter_map(|row| row.split(", ").nth(2))
                    .collect();
                voters.sort_unstable();
                if voters == nodes && list.lines().count() == nodes.len() { Ok(()) } else { Err(list) }
            });
        }
    }

    #[track_caller]
    pub fn pod_subnet(&self, node: &str) -> String {
        eventually(60, || {
            containing(self.kubectl(&format!("get node {node} -o jsonpath={{.spec.podCIDR}}")).attempt()?, "/")
        })
    }

    /// Waits until the node has a route to another node's pod subnet, or until it has none.
    #[track_caller]
    pub fn assert_route(&self, node: &str, subnet: &str, is_wanted: bool) {
        eventually(20, || {
            let routes = self.sh(node, "ip route").attempt()?;
            if routes.contains(subnet) == is_wanted { Ok(()) } else { Err(routes) }
        });
    }

    /// Adds an admission webhook that calls `url` whenever a ConfigMap is created, and ignores failures.
    #[track_caller]
    pub fn add_webhook(&self, url: &str) {
        let webhook = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "test"},
            "webhooks": [{
                "name": "hook.kimg.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
                "clientConfig": {"url": url},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
            }],
        });
        self.kubectl("create -f").arg(self.write("webhook.json", webhook.to_string())).succeeds();
    }

    /// Asserts that a pod on `cp1` resolves the API's name and reaches a Service.
    #[track_caller]
    pub fn assert_dns_and_services(&self, seconds: u64) {
        self.serve("web", "cp1", seconds);
        self.assert_reaches("web", "web", seconds);
        let mut lookup = self.kubectl("exec web -- nslookup kubernetes.default.svc.cluster.local");
        eventually(seconds, || containing(lookup.attempt()?, "10.96.0.1\n"));
    }

    /// Runs a pod on each of two nodes, and asserts that each reaches the other by its Service and by its address.
    #[track_caller]
    pub fn assert_pod_traffic(&self, first: &str, second: &str) {
        let pods = [format!("on-{first}"), format!("on-{second}")];
        self.serve(&pods[0], first, 120);
        self.serve(&pods[1], second, 120);
        for (from, to) in [(&pods[0], &pods[1]), (&pods[1], &pods[0])] {
            self.assert_reaches(from, to, 120);
            let address = self.pod_address(to);
            assert_eq!(
                self.kubectl(&format!("exec {from} -- timeout 10 wget -qO- http://{address}")).succeeds().trim(),
                to
            );
        }
    }
}

/// The shell command for etcdctl on an etcd node.
pub const ETCDCTL: &str = "etcdctl --endpoints=https://127.0.0.1:2379 --cacert=/etc/kubernetes/pki/etcd/ca.crt \
    --cert=/etc/kubernetes/pki/etcd/member.crt --key=/etc/kubernetes/pki/etcd/member.key";

/// Shell commands that take a container node off the network, and bring it back.
pub const CUT_OFF: &str = "nft 'table inet cut { chain in { type filter hook input priority raw; iifname eth0 drop; }; \
    chain out { type filter hook output priority raw; oifname eth0 drop; }; }'";
pub const RECONNECT: &str = "nft delete table inet cut";
