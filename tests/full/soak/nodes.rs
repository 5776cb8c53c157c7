//! The nodes of the soak's cluster.

pub const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];
pub const CONTROL_PLANES: &[&str] = NODES.split_at(3).0;
/// The node whose agent is left running in the second half.
pub const WITNESS: &str = NODES[0];
