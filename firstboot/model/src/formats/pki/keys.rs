//! A cluster's CAs and shared keys.

use base64::prelude::*;
use rsa::{
    RsaPrivateKey,
    pkcs8::{EncodePrivateKey, LineEnding},
    rand_core::OsRng,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::certificate::{Error, Identity, random};
use crate::values::secret::Secret;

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
}

impl ClusterKeys {
    pub fn generate(now: OffsetDateTime) -> Result<Self, Error> {
        Ok(Self {
            operator_ca: Identity::new_authority(OPERATOR_CA, now)?,
            retired_operator_ca: None,
            snapshot_keys: Vec::new(),
            etcd_ca: Identity::new_authority("etcd-ca", now)?,
            control_plane: ControlPlaneKeys {
                kubernetes_ca: Identity::new_authority("kubernetes", now)?,
                front_proxy_ca: Identity::new_authority("front-proxy-ca", now)?,
                service_account_key: new_service_account_key()?,
                encryption_key: Secret::new(BASE64_STANDARD.encode(random::<32>()?)),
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
