//! Turns a node's seed and image into the configuration of each component.

mod addons;
mod address;
mod balancer;
mod containerd;
pub mod file_effect;
mod kubeadm;
mod kubelet;
mod kubelet_defaults;
mod mesh;
mod mounts;
mod node;
mod pod_network;
mod proxy;
#[cfg(test)]
mod tests;
pub mod trial;
pub mod workloads;

pub use self::{
    address::{Interface, declared_interface, routed_interface},
    containerd::containerd_config,
    kubelet::resolv_conf,
    mesh::{Link, Mesh, pod_subnet_full},
    node::Plan,
    pod_network::{VXLAN_DEVICE, WIREGUARD_DEVICE, wireguard_commands},
    proxy::{ProxyProtocol, ProxyRelay},
};
use crate::values::secret::Secret;

/// Returns a file for systemd's `EnvironmentFile=`, quoted so that every value is read back unchanged.
pub fn environment_file(variables: &[(&str, Secret)]) -> Secret {
    let line = |(name, value): &(&str, Secret)| {
        format!("{name}=\"{}\"\n", value.expose().replace('\\', "\\\\").replace('"', "\\\""))
    };
    Secret::new(variables.iter().map(line).collect::<String>())
}
