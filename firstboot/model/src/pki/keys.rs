use base64::prelude::*;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{Error, Identity, new_key, random};
use crate::secret::Secret;

/// Every key of a cluster. Only the operator's folder holds them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ClusterKeys {
    /// Signs the credentials of the operator and of seeds. Its key never reaches a node.
    pub operator_ca: Identity,
    pub etcd_ca: Identity,
    pub control_plane: ControlPlaneKeys,
}

/// What all control planes must share.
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
            operator_ca: Identity::new_authority("kimg-operator-ca", now)?,
            etcd_ca: Identity::new_authority("etcd-ca", now)?,
            control_plane: ControlPlaneKeys {
                kubernetes_ca: Identity::new_authority("kubernetes", now)?,
                front_proxy_ca: Identity::new_authority("front-proxy-ca", now)?,
                service_account_key: new_key()?,
                encryption_key: Secret::new(BASE64_STANDARD.encode(random::<32>()?)),
            },
        })
    }
}
