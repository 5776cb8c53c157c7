//! Delegates: the colleagues and jobs that hold a credential with a role, and no key of the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::credential::Holder;
use crate::values::{credential_role::CredentialRole, digest::Digest, name::Name};

/// What the cluster folder remembers of a delegate's latest credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelegateRecord {
    pub role: CredentialRole,
    /// See [`Holder::Delegate`].
    pub serial: u64,
    #[serde(with = "time::serde::rfc3339")]
    pub expires: OffsetDateTime,
    /// The digest of the operator CA that signed it.
    pub issuer: Digest,
}

/// For each delegate, the lowest serial that is still valid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RevokedDelegates(BTreeMap<Name, u64>);

impl RevokedDelegates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn floor(&self, name: &Name) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn revokes(&self, holder: &Holder) -> bool {
        matches!(holder, Holder::Delegate { name, serial, .. } if *serial < self.floor(name))
    }

    /// No floor is ever lowered, so an old seed or cluster folder cannot undo a revocation.
    pub fn raise(&mut self, name: &Name, floor: u64) {
        self.0.insert(name.clone(), self.floor(name).max(floor));
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, floor)| self.raise(name, *floor));
    }
}
