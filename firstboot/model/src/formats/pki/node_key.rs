//! The key that a node makes for itself. No seed and no cluster folder contains it, so a thief of those cannot pose as
//! the node to an operator who has pinned it.
//!
//! A caller asks for it in the TLS handshake. The node then shows a certificate for that key, signed with its
//! credential, and after it the credential. Other callers, such as kimg 0.1 and Prometheus, get only the credential.

use rcgen::{DnType, SubjectPublicKeyInfo};
use time::OffsetDateTime;
use x509_parser::parse_x509_certificate;

use super::{
    certificate::{Error, Identity, public_key},
    credential::Grant,
    signed::verify_with,
};
use crate::values::{digest::Digest, secret::Secret};

/// The name in ALPN's list that asks for the key. No server selects it as the protocol.
pub const REQUEST: &[u8] = b"kimg-node-key";
const ORGANIZATION: &str = "kimg-node-key";

/// Returns a certificate for `key`, with the grant of `credential` and signed by it.
pub fn certify(key: &Secret, credential: &Identity, grant: &Grant, now: OffsetDateTime) -> Result<String, Error> {
    let mut params = grant.params(now)?;
    params.distinguished_name.push(DnType::OrganizationName, ORGANIZATION);
    credential.sign(&params, &SubjectPublicKeyInfo::from_pem(&public_key(key)?)?)
}

/// Returns the fingerprint of the key, unless the certificate is a plain credential. Certificates are DER from here on.
pub fn fingerprint(certificate: &[u8]) -> Option<Digest> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let is_node_key = certificate.subject().iter_organization().any(|name| name.as_str() == Ok(ORGANIZATION));
    is_node_key.then(|| Digest::of(certificate.public_key().raw))
}

/// Whether `credential` has signed the certificate, and both have the same grant.
pub fn belongs_to(certificate: &[u8], credential: &[u8]) -> bool {
    let check = || {
        let ((_, own), (_, signer)) =
            (parse_x509_certificate(certificate).ok()?, parse_x509_certificate(credential).ok()?);
        verify_with(&signer, own.tbs_certificate.as_ref(), &own.signature_value.data)?;
        Some(Grant::from_der(certificate)? == Grant::from_der(credential)?)
    };
    check() == Some(true)
}
