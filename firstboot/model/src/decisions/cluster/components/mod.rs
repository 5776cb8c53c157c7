//! Finds settings under `components` that would be ignored or would break the cluster.
//!
//! kimg refuses these only in a recipe or cluster file. A node still runs with whatever its seed says, and warns,
//! because kimg 0.1 accepted such settings.

mod changes;
mod fields;
mod files;
mod flags;
pub(super) mod kube_proxy;
mod kubelet;
mod own_keys;
mod profile;
mod review;
mod scope;
#[cfg(test)]
mod tests;

pub use self::scope::{Fault, Scope};
