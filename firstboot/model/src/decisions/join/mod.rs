//! How a node gets its kubelet certificates. A control plane checks each request; there is no bootstrap token that
//! could be used for any node.

pub mod admission;
mod census;
mod declared;
mod mesh_log;
mod report;
#[cfg(test)]
mod tests;
pub mod vanished;

pub use self::{
    admission::{ExistingNode, Observed, admit, certify, check_name_and_version, cloud_node_name, pool_node_name},
    census::{AdmittedNode, ListedNode, NodeInventory},
    declared::AdmissionRecord,
    mesh_log::MeshLog,
    report::SelfReport,
};
