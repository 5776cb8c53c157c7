//! Which logs are the system's own, and the secrets to take out of them.

use kimg_model::{cloud_init::redact::Redactor, decisions::plan::workloads::SYSTEM_NAMESPACE};

use super::pod_logs::ContainerLogs;
use crate::{
    state::{kept_seed, settings},
    system::machine::Machine,
};

/// The units whose logs a reader may see. Other units and pods are the user's, whose secrets kimg cannot know.
pub const SYSTEM_UNITS: [&str; 9] = [
    "kimg-firstboot",
    "kimg-trial",
    "kubelet",
    "containerd",
    "kimg-snapshotter",
    "etcd",
    "kimg-balancer",
    "kimg-vip",
    "systemd-networkd",
];
const SYSTEM_CONTAINERS: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "coredns", "etcd"];

pub fn is_system(logs: &ContainerLogs) -> bool {
    is_system_container(&logs.namespace, &logs.pod, &logs.container)
}

pub fn is_system_container(namespace: &str, pod: &str, container: &str) -> bool {
    namespace == SYSTEM_NAMESPACE && SYSTEM_CONTAINERS.contains(&container) && pod.starts_with(&format!("{container}-"))
}

/// Returns a redactor for the secrets of the node's seed, and of the one on trial.
pub fn redactor(machine: &Machine) -> Redactor {
    let seeds = [kept_seed::load(machine).ok().flatten(), settings::seed_on_trial(machine)];
    seeds.iter().flatten().map(Redactor::for_seed).fold(Redactor::default(), Redactor::and)
}
