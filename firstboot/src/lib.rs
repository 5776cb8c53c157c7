//! The agent, which runs on every node. It reads the seed, joins the cluster, and then keeps the node healthy.
//!
//! Imports go one way: `commands` uses `boot`, which starts `tasks` and the `server`. These share the `agent`, and use
//! the modules that manage parts of the node, such as `etcd` and `host`. At the bottom are `state`, then `system`.

mod admission;
mod agent;
mod boot;
mod commands;
mod containerd;
mod diagnostics;
mod etcd;
mod host;
mod kubernetes;
mod network_policy;
mod offsite;
mod peers;
mod power;
mod server;
mod source;
mod state;
mod system;
mod tasks;
#[cfg(test)]
mod testing;
mod update;
mod volumes;
mod workloads;

pub use self::{commands::Command, etcd::classify_log};
