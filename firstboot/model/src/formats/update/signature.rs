//! The operator's signature on an update's manifest. The manifest's digests extend it to the whole update.

use std::{sync::Arc, time::Duration};

use base64::prelude::*;
use rcgen::{KeyPair, SigningKey};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::manifest::Manifest;
use crate::{
    formats::pki::{self, Grant, Holder, Identity, Trusted, tls_provider},
    values::{
        credential_role::CredentialRole,
        problem::{Code, Problem},
    },
};

/// A prefix of the signed text, so that no other signature by the same key is valid for a manifest.
const PURPOSE: &str = "kimg update\n";

/// A manifest with its signature. It is sent to a node as one line of JSON before the update.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SignedManifest {
    /// The text of `update.json`.
    manifest: String,
    /// The signer's certificate, as PEM.
    certificate: String,
    /// ECDSA with P-256 and SHA-256, as base64 of DER.
    signature: String,
}

impl SignedManifest {
    /// Signs `manifest` with an operator's credential.
    pub fn new(manifest: String, signer: &Identity) -> Result<Self, pki::Error> {
        let signature = KeyPair::from_pem(signer.key.expose())?.sign(format!("{PURPOSE}{manifest}").as_bytes())?;
        Ok(Self { manifest, certificate: signer.certificate.clone(), signature: BASE64_STANDARD.encode(signature) })
    }

    /// Checks the signature and returns the manifest. The signer's generation must be at least the sender's, so that
    /// locking out an old credential also invalidates its signatures. For that reason a delegate signs only what it sends.
    pub fn verify(&self, operator_cas: &Trusted, sender: &Grant, now: OffsetDateTime) -> Result<Manifest, Problem> {
        self.check(operator_cas, sender, now).map_err(|why| {
            let remedy = "Send it with `kimg cluster upgrade`, from the cluster's own folder";
            Problem::new(Code::UpdateNotSigned, format!("the update is refused: {why}"), remedy)
        })?;
        Manifest::parse(&self.manifest)
    }

    fn check(&self, operator_cas: &Trusted, sender: &Grant, now: OffsetDateTime) -> Result<(), &'static str> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).or(Err("it has no signature"))?;
        operator_cas
            .each()
            .find_map(|ca| check_chain(&certificate, ca, now))
            .ok_or("its signer has no valid certificate from this cluster")?;
        let signer = Grant::from_der(&certificate).filter(|it| {
            it.holder == Holder::Operator
                || it.holder == sender.holder && it.holder.role() == Some(CredentialRole::Operator)
        });
        if signer.ok_or("its signer is not the operator")?.generation < sender.generation {
            return Err("its signer's certificate is of an earlier generation");
        }
        self.check_signature().ok_or("its signature does not match its manifest")
    }

    fn check_signature(&self) -> Option<()> {
        let signature = BASE64_STANDARD.decode(&self.signature).ok()?;
        pki::verify(&self.certificate, format!("{PURPOSE}{}", self.manifest).as_bytes(), &signature)
    }
}

/// Verifies the certificate in the same way as the node API verifies a caller's.
fn check_chain(certificate: &CertificateDer, authority: &str, now: OffsetDateTime) -> Option<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority.as_bytes()).flatten());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::new(tls_provider())).build().ok()?;
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.unix_timestamp().try_into().ok()?));
    verifier.verify_client_cert(certificate, &[], now).ok().map(drop)
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::formats::update::manifest::tests::manifest;

    #[test]
    fn only_a_current_operator_of_this_cluster_can_sign() {
        let now = OffsetDateTime::now_utc();
        let [own, foreign] = [(); 2].map(|()| Identity::new_authority("kimg-operator-ca", now).unwrap());
        let manifest = manifest("edge", "1.34.3", "3.5.30");
        let operator = Grant::operator(5, now);
        let sign = |grant: &Grant, authority| {
            SignedManifest::new(serde_json::to_string(&manifest).unwrap(), &grant.sign(authority, now).unwrap())
                .unwrap()
        };
        let verify = |signed: SignedManifest| signed.verify(&Trusted::new(&own.certificate, None), &operator, now);
        let good = sign(&operator, &own);
        assert_eq!(verify(good.clone()), Ok(manifest.clone()));

        let pool = Grant { holder: Holder::Pool { name: "spot".parse().unwrap() }, ..operator.clone() };
        for (signed, why) in [
            (SignedManifest { manifest: good.manifest.clone(), ..SignedManifest::default() }, "no signature"),
            (sign(&operator, &foreign), "no valid certificate"),
            (sign(&pool, &own), "not the operator"),
            (sign(&Grant::operator(4, now), &own), "earlier generation"),
            (SignedManifest { manifest: good.manifest.replace("1.34.3", "1.34.4"), ..good.clone() }, "does not match"),
            (SignedManifest { signature: sign(&operator, &own).signature, ..good.clone() }, "does not match"),
        ] {
            let refusal = verify(signed).unwrap_err();
            assert!(refusal.code.to_string() == "update-not-signed" && refusal.cause.contains(why), "{refusal}");
        }
    }
}
