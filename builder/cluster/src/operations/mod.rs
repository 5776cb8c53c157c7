//! What the `kimg cluster` commands do.

pub mod apply;
pub mod backup;
mod erase;
pub mod etcd;
mod exclusions;
pub mod export;
pub mod init;
pub mod manifests;
pub mod remove;
pub mod restore;
pub mod revoke;
mod stale;
pub mod status;
pub mod test;
pub mod upgrade;
