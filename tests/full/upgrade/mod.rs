//! Updates: one node's slots, changes to `/etc`, mixed recipes, drains, and a rolling upgrade under load.

mod drains;
mod etc_changes;
mod harness;
pub mod images;
mod manifests;
mod mixed_recipes;
mod power_cuts;
mod raw_client;
mod rolling;
mod slots;
pub mod test_node;
mod workloads;
