//! The keys that all control planes share.

use serde::{Deserialize, Serialize};

use super::certificate::Identity;
use crate::values::{digest::Digest, secret::Secret};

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
