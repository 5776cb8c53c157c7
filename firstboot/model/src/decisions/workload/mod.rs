//! Decisions based on a cluster's Kubernetes objects: its health, its add-ons, where DNS pods run, and what blocks a drain.

pub mod addons;
pub mod availability;
mod cluster;
pub mod conditions;
pub mod dns;
pub mod drain;
pub mod health;
pub mod objects;
mod placement;
#[cfg(test)]
mod tests;

pub use self::{
    cluster::{Lister, Objects, short_list},
    placement::{Labels, Selector},
};
