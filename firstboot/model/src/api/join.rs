//! A worker's request to join, the response, and the check of its credential.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{
    formats::pki::{self, Grant, Holder, Identity, Signed, Statement, Trusted},
    values::{
        cloud::ProviderId,
        name::Name,
        problem::{Code, Problem},
        version::Version,
    },
};

const NEW_SEED: &str = "Run `kimg cluster init` again and give the node its new seed";

/// A worker's request for kubelet certificates.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Request {
    pub name: Name,
    pub address: IpAddr,
    pub kubernetes: Version,
    pub public_key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<ProviderId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renews: Option<Renewal>,
}

/// Proof that a request comes from a node that joined before. It stays valid after the node's certificate expires.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renewal {
    certificate: String,
    successor: Signed,
}

/// The new public key, signed with the old key.
#[derive(Serialize, Deserialize)]
struct Successor(String);

impl Statement for Successor {
    const PURPOSE: &'static str = "next kubelet key";
}

impl Request {
    /// Whether the request's new key is signed with a kubelet key that one of `kubernetes_cas` certified for this node.
    pub fn is_signed_by_old_key(&self, kubernetes_cas: &Trusted) -> bool {
        let Some(Renewal { certificate, successor }) = &self.renews else { return false };
        kubernetes_cas.has_issued(certificate)
            && pki::common_name(certificate) == Some(user_name(&self.name))
            && successor.open(certificate).is_some_and(|Successor(key)| key == self.public_key)
    }

    /// Adds proof, signed with the `old` kubelet key, that this request renews an existing node.
    pub fn renewing(self, old: &Identity) -> Result<Self, pki::Error> {
        let successor = Signed::new(&Successor(self.public_key.clone()), old)?;
        Ok(Self { renews: Some(Renewal { certificate: old.certificate.clone(), successor }), ..self })
    }
}

/// Returns the Kubernetes user name of a node's kubelet.
pub fn user_name(node: &Name) -> String {
    format!("system:node:{node}")
}

/// The response to a join: kubelet's certificates, as PEM.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Certificates {
    pub client: String,
    pub serving: String,
}

impl Certificates {
    pub fn with_cross_certificate(self, certificate: &str) -> Self {
        Self { serving: self.serving + certificate, ..self }
    }
}

/// For each node or pool, the oldest generation of credential that may still join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Revocations {
    pub everyone: u64,
    pub by_name: BTreeMap<String, u64>,
}

impl Revocations {
    pub fn revokes(&self, grant: &Grant) -> bool {
        grant.generation < self.floor(&grant.holder)
    }

    /// Returns the oldest generation of the holder's credential that is not revoked.
    pub fn floor(&self, holder: &Holder) -> u64 {
        self.by_name.get(holder.name()).copied().unwrap_or(0).max(self.everyone)
    }

    /// Merges `other` into this. No generation is lowered, so an old cluster folder cannot undo a revocation.
    pub fn merge(&mut self, other: &Self) {
        self.everyone = self.everyone.max(other.everyone);
        for (name, floor) in &other.by_name {
            let known = self.by_name.entry(name.clone()).or_default();
            *known = (*known).max(*floor);
        }
    }
}

/// Fails if the credential is revoked or expired, and so cannot join a new node.
pub fn check_credential(grant: &Grant, revocations: &Revocations, now: OffsetDateTime) -> Result<(), Problem> {
    let holder = grant.holder.name();
    if revocations.revokes(grant) {
        return Err(Problem::new(
            Code::JoinCredentialRevoked,
            format!("the join credential of {holder} is revoked"),
            NEW_SEED,
        ));
    }
    if now > grant.join_until {
        let (date, time) = (grant.join_until.date(), grant.join_until.time());
        let cause =
            format!("the join credential of {holder} expired on {date} at {:02}:{:02} UTC", time.hour(), time.minute());
        return Err(Problem::new(Code::JoinCredentialExpired, cause, NEW_SEED));
    }
    Ok(())
}
