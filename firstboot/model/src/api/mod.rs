//! The node API on port 7440: its routes, and the bodies of their requests and responses.

pub mod clock;
pub mod endpoint;
pub mod etcd;
pub mod exclusions;
pub mod founding;
pub mod join;
pub mod login;
pub mod logs;
pub mod manifests;
pub mod mesh;
pub mod metrics;
pub mod network_policy;
pub mod newer_settings;
pub mod nodes;
pub mod outline;
pub mod power;
pub mod recovery;
pub mod rotation;
pub mod routes;
pub mod settings;
pub mod status;
pub mod transfer;
pub mod update;
