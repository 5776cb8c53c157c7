//! The cluster folder: the only copy of some keys, and all that the other commands know of a cluster.

pub mod addresses;
pub mod cleaning;
pub mod credential;
pub mod files;
pub mod pins;
pub mod state;

pub use self::files::{Folder, LAB_CLUSTER_NAME, LabAccess, Locked, read_json, write_json};
