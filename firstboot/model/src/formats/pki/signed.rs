//! Signatures outside TLS: signs values that are relayed by other nodes, and checks who issued a certificate.

use base64::prelude::*;
use rcgen::{KeyPair, SigningKey};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use x509_parser::certificate::X509Certificate;

use super::certificate::{Error, Identity, inspect};
use crate::values::secret::Secret;

/// A kind of value that gets signed.
pub trait Statement: Serialize + DeserializeOwned {
    /// A label that is signed with the value, so that the signature is not valid for another type or a certificate.
    const PURPOSE: &'static str;
}

/// A [`Statement`] as JSON, with a signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signed {
    json: Secret,
    signature: String,
}

fn message<T: Statement>(json: &Secret) -> Vec<u8> {
    format!("kimg {}\n{}", T::PURPOSE, json.expose()).into_bytes()
}

impl Signed {
    pub fn new<T: Statement>(value: &T, signer: &Identity) -> Result<Self, Error> {
        let json = Secret::new(serde_json::to_string(value)?);
        let signature = KeyPair::from_pem(signer.key.expose())?.sign(&message::<T>(&json))?;
        Ok(Self { json, signature: BASE64_STANDARD.encode(signature) })
    }

    /// Returns the value if it was signed with the key of the certificate `signer`.
    pub fn open<T: Statement>(&self, signer: &str) -> Option<T> {
        let signature = BASE64_STANDARD.decode(&self.signature).ok()?;
        verify(signer, &message::<T>(&self.json), &signature)?;
        serde_json::from_str(self.json.expose()).ok()
    }
}

/// Whether the CA `authority` signed the certificate. Expiry is not checked.
pub fn is_issued_by(certificate: &str, authority: &str) -> bool {
    inspect(certificate, |parsed| verify(authority, parsed.tbs_certificate.as_ref(), &parsed.signature_value.data))
        .is_some()
}

pub(crate) fn verify(signer: &str, message: &[u8], signature: &[u8]) -> Option<()> {
    inspect(signer, |signer| verify_with(signer, message, signature))
}

pub(super) fn verify_with(signer: &X509Certificate, message: &[u8], signature: &[u8]) -> Option<()> {
    let key = &signer.public_key().subject_public_key.data;
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key).verify(message, signature).ok()
}
