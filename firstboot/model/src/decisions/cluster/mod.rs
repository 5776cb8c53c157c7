//! The cluster file: the nodes that an operator declares, and the seeds that follow from them.

mod check;
pub mod components;
mod delegates;
mod dns;
mod edition;
mod load_balancer;
#[cfg(test)]
mod rotation_tests;
mod seeds;
#[cfg(test)]
pub(crate) mod tests;
mod user_data;

pub use self::{
    check::{Mistake, PathSegment},
    seeds::{IssuedCredentials, NodeOrPool},
    user_data::merge_cloud_config,
};
