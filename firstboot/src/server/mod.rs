//! The node API, which the operator and other nodes call.

mod audit;
mod baked;
mod body;
mod connections;
mod delegates;
mod listener;
pub mod metadata_relay;
mod metrics;
mod network_policy;
mod recovery;
mod rotation;
mod routes;
mod settings;
mod tls;

pub use self::listener::start;
