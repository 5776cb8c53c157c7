//! Turns NetworkPolicy objects into nftables rules, in two pure steps.
//!
//! A control plane, which may read every pod, reduces the [`Objects`] to one node's policy with a [`Resolver`]. That
//! node turns its policy into [`rules`]. `tests/quick/security/network_policy` compares both steps together with a
//! reference evaluator, and with the kernel.

mod addresses;
pub mod cni;
mod objects;
mod resolver;
mod rules;

pub use self::{
    objects::{Collection, Kind, Object, Objects},
    resolver::Resolver,
    rules::{BRIDGE, MARKERS, REMOVAL, rules},
};
