//! A cluster's CAs and shared keys.

use base64::prelude::*;
use rsa::{
    RsaPrivateKey,
    pkcs8::{EncodePrivateKey, LineEnding},
    rand_core::OsRng,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{
    certificate::{Error, Identity, random},
    rotation::{KeyHistory, Rotation},
};
use crate::values::{digest::Digest, secret::Secret};

const OPERATOR_CA: &str = "kimg-operator-ca";

/// All keys of a cluster. Only the cluster folder has all of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ClusterKeys {
    /// Signs the credentials of the operator and of seeds. Its key never reaches a node.
    pub operator_ca: Identity,
    /// The previous operator CA, kept while some node may not know the new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired_operator_ca: Option<Identity>,
    pub etcd_ca: Identity,
    pub control_plane: ControlPlaneKeys,
    /// The last one encrypts new snapshots for S3.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshot_keys: Vec<SnapshotKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    #[serde(default, skip_serializing_if = "KeyHistory::is_empty")]
    pub(super) history: KeyHistory,
}

/// A key pair for age.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotKey {
    pub recipient: String,
    pub identity: Secret,
}

/// The keys that all control planes share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ControlPlaneKeys {
    pub kubernetes_ca: Identity,
    pub front_proxy_ca: Identity,
    pub service_account_key: Secret,
    /// Encrypts Secrets in etcd: 32 bytes as base64.
    pub encryption_key: Secret,
    /// How many keys came before that one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) encryption_key_number: u32,
    /// A key that only decrypts. Only a seed has it, during a rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_encryption_key: Option<SecretsKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) first_salt: Option<Secret>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// A key as the API server's encryption configuration lists it. Each Secret in etcd starts with its key's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretsKey {
    pub name: String,
    pub secret: Secret,
}

impl ControlPlaneKeys {
    pub fn secrets_key(&self) -> SecretsKey {
        SecretsKey { name: secrets_key_name(self.encryption_key_number), secret: self.encryption_key.clone() }
    }

    /// Returns the names that the keys after this one get.
    pub fn later_secrets_key_names(&self) -> impl Iterator<Item = String> {
        (self.encryption_key_number..u32::MAX).map(|number| secrets_key_name(number + 1))
    }

    /// Returns a secret that no rotation changes, to mix into digests of other secrets.
    pub fn salt(&self) -> Secret {
        self.first_salt.clone().unwrap_or_else(|| Secret::new(Digest::of(self.kubernetes_ca.key.expose().trim()).hex()))
    }
}

/// A user's own configuration may have a `key2`.
fn secrets_key_name(number: u32) -> String {
    if number == 0 { "key1".to_owned() } else { format!("kimg-{number}") }
}

/// Returns the id of the cluster that was made with this Kubernetes CA.
pub(crate) fn id_of_cluster(first_kubernetes_ca: &str) -> Digest {
    Digest::of(first_kubernetes_ca.split_whitespace().collect::<String>())
}

impl ClusterKeys {
    pub fn generate(now: OffsetDateTime) -> Result<Self, Error> {
        Self::generate_named("", now)
    }

    pub(super) fn generate_named(suffix: &str, now: OffsetDateTime) -> Result<Self, Error> {
        let authority = |name| Identity::new_authority(&format!("{name}{suffix}"), now);
        Ok(Self {
            operator_ca: authority(OPERATOR_CA)?,
            rotation: None,
            history: KeyHistory::default(),
            retired_operator_ca: None,
            snapshot_keys: Vec::new(),
            etcd_ca: authority("etcd-ca")?,
            control_plane: ControlPlaneKeys {
                kubernetes_ca: authority("kubernetes")?,
                front_proxy_ca: authority("front-proxy-ca")?,
                service_account_key: new_service_account_key()?,
                encryption_key: Secret::new(BASE64_STANDARD.encode(random::<32>()?)),
                encryption_key_number: 0,
                other_encryption_key: None,
                first_salt: None,
            },
        })
    }

    /// Replaces the operator CA, unless an earlier replacement is unfinished: a second one would lock the operator out
    /// of the nodes that still trust only the oldest CA.
    pub fn replace_operator_ca(&mut self, now: OffsetDateTime) -> Result<(), Error> {
        if self.retired_operator_ca.is_none() {
            let new = Identity::new_authority(OPERATOR_CA, now)?;
            self.retired_operator_ca = Some(std::mem::replace(&mut self.operator_ca, new));
        }
        Ok(())
    }
}

/// Generates an RSA key, because Microsoft Entra and other identity providers accept only tokens signed with RS256.
fn new_service_account_key() -> Result<Secret, Error> {
    let pem = RsaPrivateKey::new(&mut OsRng, 2048)?.to_pkcs8_pem(LineEnding::LF).map_err(rsa::Error::from)?;
    Ok(Secret::new(pem.as_str()))
}
