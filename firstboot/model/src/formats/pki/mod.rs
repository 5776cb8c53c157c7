//! Keys and certificates. All keys except the service account key are ECDSA P-256, which is quick to generate and keeps
//! seeds small.

mod certificate;
mod control_plane_keys;
mod credential;
mod delegates;
mod keys;
pub mod node_key;
pub mod renewal;
mod replaced;
mod rotation;
mod sealed;
mod signed;
mod tls;
mod trusted;

pub use self::{
    certificate::{BACKDATING, Error, Identity, Subject, common_name, expiry, names_address, new_key, public_key},
    control_plane_keys::{ControlPlaneKeys, SecretsKey},
    credential::{ANY_NODE, Grant, Holder, names_any_node},
    delegates::{DelegateRecord, RevokedDelegates},
    keys::{ClusterKeys, Rotation, SnapshotKey},
    replaced::{AlsoTrusted, KeyVersion, Phase, ReplacedKeys},
    sealed::SealingKey,
    signed::{Signed, Statement, is_issued_by},
    tls::{TlsFault, failure_cause, tls_provider},
    trusted::Trusted,
};
pub(crate) use self::{keys::id_of_cluster, signed::verify};
