//! What the `kimg cluster` commands do.

pub mod apply;
pub mod backup;
pub mod credential;
mod erase;
pub mod etcd;
mod exclusions;
pub mod export;
pub mod init;
pub mod logs;
pub mod manifests;
pub mod pin;
pub mod power;
pub mod remove;
pub mod restore;
pub mod revoke;
pub mod rotate;
pub mod snapshots;
mod stale;
pub mod status;
pub mod support;
pub mod test;
pub mod upgrade;
