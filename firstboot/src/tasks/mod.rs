//! The agent's background tasks. The boot starts each of them, and the supervisor runs it.

pub mod addons;
pub mod balancer;
pub mod catch_up;
pub mod disk_watch;
pub mod dns;
pub mod exclusions;
mod grace;
pub mod health;
pub mod history;
pub mod manifests;
pub mod network_policy;
pub mod new_seed;
pub mod node_watch;
pub mod old_images;
pub mod pod_network;
pub mod policy_source;
pub mod rejoin;
pub mod removal_watch;
pub mod renewal;
pub mod self_report;
pub mod settings_trial;
pub mod snapshots;
pub mod socks_relay;
pub mod vip;
mod workloads;
