//! kubelet's configuration, and the labels and taints of the Node.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    kubelet_defaults::{graceful_shutdown, reserved_memory},
    node::Plan,
};
use crate::{
    formats::{
        node::{Flags, dns_address},
        pki::Grant,
    },
    values::{
        json::merge_json, labels::Taint, paths, ports, releases::KUBELET_REFUSES_CGROUP_V1, roles::Role, version::Minor,
    },
};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

impl Grant {
    /// Returns the labels of the Node object. A control plane applies them, because kubelet may not set role labels.
    pub fn node_labels(&self) -> Value {
        let mut labels = json!(self.labels);
        if self.roles.has(Role::ControlPlane) {
            labels[CONTROL_PLANE_ROLE] = "".into();
        }
        if self.roles.has(Role::Worker) {
            labels["node-role.kubernetes.io/worker"] = "".into();
        } else {
            labels["node.kubernetes.io/exclude-from-external-load-balancers"] = "".into();
        }
        labels
    }

    pub fn node_taints(&self) -> Vec<Value> {
        let no_workloads = json!({ "key": CONTROL_PLANE_ROLE, "effect": "NoSchedule" });
        let is_declared =
            |taint: &Value| taint["key"] == no_workloads["key"] && taint["effect"] == no_workloads["effect"];
        let mut taints: Vec<Value> = self.taints.iter().map(Taint::to_kubernetes).collect();
        if !self.roles.has(Role::Worker) && !taints.iter().any(is_declared) {
            taints.push(no_workloads);
        }
        taints
    }
}

impl Plan {
    /// `memory` is the size of the machine's memory in bytes, if it is known.
    pub fn kubelet_config(&self, memory: Option<u64>) -> serde_json::Result<Value> {
        let mut config: Value = serde_json::from_str(crate::asset!("templates/kubelet.json"))?;
        let own = json!({
            "clusterDNS": [dns_address(self.config.cluster.service_subnet)],
            "clusterDomain": self.config.cluster.dns_domain,
            "registerWithTaints": self.grant.node_taints(),
            "resolvConf": paths::POD_RESOLV_CONF,
            "tlsCertFile": paths::KUBELET_SERVING,
            "tlsPrivateKeyFile": paths::KUBELET_SERVING,
        });
        merge_json(&mut config, &own);
        if self.in_container {
            // In a container, swap and disk belong to the host, so percentages of them say nothing about this node.
            let eviction = json!({ "nodefs.available": "100Mi", "imagefs.available": "100Mi" });
            merge_json(&mut config, &json!({ "failSwapOn": false, "evictionHard": eviction }));
            // The cgroups are the host's too, and may be v1.
            if Minor::of(self.image.kubernetes.version) >= KUBELET_REFUSES_CGROUP_V1 {
                merge_json(&mut config, &json!({ "failCgroupV1": false }));
            }
        }
        let users = Value::from(self.components().kubelet);
        let reserve = memory.and_then(|bytes| reserved_memory(&users, &self.grant.roles, bytes));
        for fields in [reserve, graceful_shutdown(&users), Some(users)].iter().flatten() {
            merge_json(&mut config, fields);
        }
        // Only a control plane may give a Node its id, so kubelet would be refused.
        if let Some(fields) = config.as_object_mut().filter(|_| self.config.cloud_provider.is_some()) {
            fields.remove("providerID");
        }
        Ok(config)
    }

    pub fn kubelet_flags(&self) -> String {
        let mut flags = format!("--hostname-override={} --node-ip={}", self.name, self.address());
        flags.extend(self.config.cloud_provider.map(|provider| format!(" --cloud-provider={provider}")));
        for (name, values) in &self.components().kubelet_flags.0 {
            flags.extend(values.iter().filter(|it| Flags::is_one_word(it)).map(|value| format!(" --{name}={value}")));
        }
        format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n")
    }

    pub fn kubelet_kubeconfig(&self) -> Value {
        // A control plane uses its own API server directly. A load balancer with no healthy server accepts and then
        // closes connections, which kubelet retries for most of a minute without starting the API server's pod.
        let port = if self.has(Role::ControlPlane) { ports::API_SERVER } else { ports::API_BALANCER };
        let cluster = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": paths::CA });
        let user = json!({ "client-certificate": paths::KUBELET_CLIENT, "client-key": paths::KUBELET_CLIENT });
        self.config.cluster.name.kubeconfig(cluster, user)
    }
}

impl crate::values::name::Name {
    /// Returns a kubeconfig with one cluster, user and context, all with this name.
    pub fn kubeconfig(&self, cluster: Value, user: Value) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": self, "cluster": cluster }],
            "users": [{ "name": self, "user": user }],
            "contexts": [{ "name": self, "context": { "cluster": self, "user": self } }],
            "current-context": self,
        })
    }
}

/// Returns the resolv.conf that CoreDNS forwards to. CoreDNS does not start without a name server, so a node that has
/// none lists its own address, where queries are refused.
pub fn resolv_conf(host: &str, address: IpAddr) -> String {
    if host.lines().any(|line| line.starts_with("nameserver ")) {
        host.to_owned()
    } else {
        format!("nameserver {address}\n")
    }
}
