//! Credentials for the node API: certificates that contain a signed grant.

use base64::prelude::*;
use rcgen::{CertificateParams, SanType};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, parse_x509_certificate, pem::parse_x509_pem};

use super::certificate::{AUTHORITY_LIFETIME, Error, Identity, Subject, inspect};
use crate::values::{
    cloud::is_ec2_instance,
    credential_role::CredentialRole,
    labels::{Labels, Taint},
    name::{Host, Name},
    roles::Roles,
};

const GRANT_SCHEME: &str = "kimg-grant:";
/// A name in every node's credential. Prometheus must check one, and a pool's credential has no address.
pub const ANY_NODE: &str = "node.kimg.local";

/// Who the holder of a credential is, and which roles, labels and taints it may have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Grant {
    pub holder: Holder,
    pub roles: Roles,
    /// The Node's labels. They are signed because a control plane applies them, including labels that a kubelet may not
    /// set.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The generation of the cluster folder that issued the grant. Credentials are revoked by generation.
    pub generation: u64,
    /// The deadline for joining. It is separate from the certificate's expiry, so that a late node can still connect
    /// and be told why it is refused. For a delegate it is the certificate's expiry.
    #[serde(with = "time::serde::rfc3339")]
    pub join_until: OffsetDateTime,
}

/// Whom a credential was issued to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Holder {
    /// Whoever has the cluster folder.
    Operator,
    /// A colleague or a job. kimg 0.1 cannot read this kind, and so ends the connection.
    Delegate {
        name: Name,
        role: CredentialRole,
        /// Orders the name's credentials for revocation. It is about the time of issue in milliseconds, so that any
        /// copy of the cluster folder can revoke what another has issued.
        serial: u64,
    },
    Node {
        name: Name,
        address: Host,
    },
    Pool {
        name: Name,
    },
}

impl Holder {
    pub fn name(&self) -> &str {
        match self {
            Self::Operator => "kimg-operator",
            Self::Delegate { name, .. } | Self::Node { name, .. } | Self::Pool { name } => name.as_str(),
        }
    }

    /// Whether a node with this name may use the credential. The workers of a pool are `POOL-*` or `INSTANCE.POOL`.
    pub fn covers(&self, node: &Name) -> bool {
        match self {
            Self::Operator | Self::Delegate { .. } => false,
            Self::Node { name, .. } => name == node,
            Self::Pool { name } => match node.as_str().split_once('.') {
                Some((instance, pool)) => is_ec2_instance(instance) && pool == name.as_str(),
                None => node.as_str().starts_with(&format!("{name}-")),
            },
        }
    }

    pub fn address(&self) -> Option<&Host> {
        match self {
            Self::Node { address, .. } => Some(address),
            Self::Operator | Self::Delegate { .. } | Self::Pool { .. } => None,
        }
    }

    /// Returns the role of a person or a job, and `None` for a node.
    pub fn role(&self) -> Option<CredentialRole> {
        match self {
            Self::Operator => Some(CredentialRole::Operator),
            Self::Delegate { role, .. } => Some(*role),
            Self::Node { .. } | Self::Pool { .. } => None,
        }
    }

    pub fn is_node(&self) -> bool {
        self.role().is_none()
    }
}

impl Grant {
    pub fn operator(generation: u64, now: OffsetDateTime) -> Self {
        let (roles, labels, taints) = Default::default();
        Self { holder: Holder::Operator, roles, labels, taints, generation, join_until: now }
    }

    /// Issues a credential that contains this grant.
    pub fn sign(&self, operator_ca: &Identity, now: OffsetDateTime) -> Result<Identity, Error> {
        operator_ca.issue_with(&self.params(now)?)
    }

    pub(super) fn params(&self, now: OffsetDateTime) -> Result<CertificateParams, Error> {
        let any_node = self.holder.is_node().then(|| Host::Dns(ANY_NODE.to_owned()));
        let hosts = self.holder.address().cloned().into_iter().chain(any_node).collect();
        let subject =
            Subject { common_name: self.holder.name().to_owned(), is_client: true, hosts, organization: None };
        let mut params = subject.params(now, AUTHORITY_LIFETIME)?;
        // Valid since 1970, so that a node with a wrong clock can still connect and report the problem.
        params.not_before = OffsetDateTime::UNIX_EPOCH;
        if matches!(self.holder, Holder::Delegate { .. }) {
            params.not_after = self.join_until;
        }
        let uri = format!("{GRANT_SCHEME}{}", BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self)?));
        params.subject_alt_names.push(SanType::URI(uri.try_into()?));
        Ok(params)
    }

    /// Reads the grant from a certificate. It does not check the signature: the TLS handshake does.
    pub fn from_der(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        let names = certificate.subject_alternative_name().ok()??;
        let encoded = names.value.general_names.iter().find_map(|name| match name {
            GeneralName::URI(uri) => uri.strip_prefix(GRANT_SCHEME),
            _ => None,
        })?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    }

    pub fn from_pem(certificate: &str) -> Option<Self> {
        Self::from_der(&parse_x509_pem(certificate.as_bytes()).ok()?.1.contents)
    }
}

/// Whether a credential has the name [`ANY_NODE`]. Those from kimg 0.1 do not.
pub fn names_any_node(credential: &str) -> bool {
    let has_name = |certificate: &X509Certificate| {
        Some(
            certificate.subject_alternative_name().ok()??.value.general_names.contains(&GeneralName::DNSName(ANY_NODE)),
        )
    };
    inspect(credential, has_name).unwrap_or(false)
}
