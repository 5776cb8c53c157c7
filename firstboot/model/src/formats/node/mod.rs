//! The `kimg:` key of a seed: all that one node knows about its cluster.

mod addons;
pub mod components;
mod config;
pub mod edition;
mod flags;
mod proxy;
mod trust;

pub use self::{
    addons::{AddonSettings, DnsSettings, KubeProxy},
    components::{ClusterComponents, Components},
    config::{ClusterFacts, FIRST_FORMAT, FORMAT, NodeConfig, dns_address},
    flags::{EtcdFlags, FlagValues, Flags},
    proxy::Proxy,
    trust::keys_outdated,
};
