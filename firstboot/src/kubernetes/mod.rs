//! Kubernetes on this node: kubelet, the control plane, and the cluster's first objects.

pub mod api;
pub mod cluster_objects;
pub mod control_plane;
pub mod first_subnet;
pub mod join;
pub mod kubelet;
pub mod leases;
pub mod manifests;
pub mod mesh_source;
pub mod nodes;
pub mod objects;

mod kubeadm;
