//! A cluster's CAs and shared keys.

use std::collections::BTreeSet;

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
    control_plane_keys::{ControlPlaneKeys, SecretsKey},
    replaced::Phase,
};
use crate::values::key_name::KeyName;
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

/// A rotation that has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rotation {
    pub names: BTreeSet<KeyName>,
    pub phase: Phase,
    /// The new keys in the first phase, and the old ones after it. Only those in `names` count.
    pub(super) other: OtherKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct OtherKeys {
    pub(super) operator_ca: Identity,
    pub(super) etcd_ca: Identity,
    pub(super) control_plane: ControlPlaneKeys,
}

/// What the folder keeps of replaced keys, so that earlier backups can be restored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct KeyHistory {
    /// See [`super::ReplacedKeys`] for these two.
    pub(super) rotations: Vec<String>,
    pub(super) cross_certificate: String,
    /// The certificates, from the first on.
    pub(super) kubernetes_cas: Vec<String>,
    /// Only the public keys.
    pub(super) service_account_keys: Vec<String>,
    pub(super) secrets_keys: Vec<SecretsKey>,
}

impl KeyHistory {
    pub fn is_empty(&self) -> bool {
        self.rotations.is_empty()
    }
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
