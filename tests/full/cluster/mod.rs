//! Starting, changing and shrinking a running cluster, and what it reports about its health.

mod apply;
mod boot_order;
mod failover;
mod health;
mod joining;
mod kubespray;
mod mesh;
mod monitoring;
mod online_lab;
mod plugins;
mod power;
pub mod removal;
