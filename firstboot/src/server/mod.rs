//! The node API, which the operator and other nodes call.

mod audit;
mod baked;
mod body;
mod connections;
mod delegates;
mod handshakes;
mod listener;
mod long_polls;
pub mod metadata_relay;
mod metrics;
mod recovery;
mod rotation;
mod routes;
mod settings;
mod tls;

pub use self::listener::start;
