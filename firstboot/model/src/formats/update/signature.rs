//! The operator's signatures: on an update's manifest, whose digests extend it to the whole update, and on the order
//! with which one node fetches that update from others.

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
        digest::Digest,
        name::Name,
        problem::{Code, Problem},
    },
};

/// Prefixes of the signed text, so that a signature is valid for only one purpose.
const MANIFEST: &str = "kimg update\n";
const ORDER: &str = "kimg order\n";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Signature {
    /// The signer's certificate, as PEM.
    certificate: String,
    /// ECDSA with P-256 and SHA-256, as base64 of DER.
    signature: String,
}

/// A manifest with its signature.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SignedManifest {
    /// The text of `update.json`.
    manifest: String,
    #[serde(flatten)]
    by: Signature,
}

/// Lets one node fetch one update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// The digest of `update.json`.
    pub update: Digest,
    pub node: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedOrder {
    #[serde(flatten)]
    order: Order,
    #[serde(flatten)]
    by: Signature,
}

impl SignedManifest {
    /// Signs `manifest` with an operator's credential.
    pub fn new(manifest: String, signer: &Identity) -> Result<Self, pki::Error> {
        Ok(Self { by: Signature::new(&format!("{MANIFEST}{manifest}"), signer)?, manifest })
    }

    /// Returns the digest by which an [`Order`] names the update.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.manifest)
    }

    /// Checks the signature and returns the manifest. The signer's generation must be at least the sender's, so that
    /// locking out an old credential also invalidates its signatures. For that reason a delegate signs only what it sends.
    pub fn verify(&self, operator_cas: &Trusted, sender: &Grant, now: OffsetDateTime) -> Result<Manifest, Problem> {
        let check = |signer: Grant| match signer {
            _ if signer.holder != Holder::Operator && signer.holder != sender.holder => Err(NOT_THE_OPERATOR),
            _ if signer.generation < sender.generation => Err("its signer's certificate is of an earlier generation"),
            _ => Ok(()),
        };
        let signer = self.by.signer(&format!("{MANIFEST}{}", self.manifest), operator_cas, now);
        signer.and_then(check).map_err(|why| refusal("update", why))?;
        Manifest::parse(&self.manifest)
    }
}

impl Order {
    pub fn sign(self, signer: &Identity) -> Result<SignedOrder, pki::Error> {
        Ok(SignedOrder { by: Signature::new(&self.text(), signer)?, order: self })
    }

    fn text(&self) -> String {
        format!("{ORDER}{} {}", self.update, self.node)
    }
}

impl SignedOrder {
    /// Checks that an operator has given this order to `caller`. Returns the update, and that operator.
    pub fn verify(
        &self,
        operator_cas: &Trusted,
        caller: &Grant,
        now: OffsetDateTime,
    ) -> Result<(Digest, Grant), Problem> {
        let signer = self.by.signer(&self.order.text(), operator_cas, now).map_err(|why| refusal("order", why))?;
        match caller.holder.covers(&self.order.node) {
            true => Ok((self.order.update, signer)),
            false => Err(refusal("order", "it is for another node")),
        }
    }
}

const NOT_THE_OPERATOR: &str = "its signer is not the operator";

fn refusal(what: &str, why: &str) -> Problem {
    let remedy = "Send it with `kimg cluster upgrade`, from the cluster's own folder";
    Problem::new(Code::UpdateNotSigned, format!("the {what} is refused: {why}"), remedy)
}

impl Signature {
    fn new(text: &str, signer: &Identity) -> Result<Self, pki::Error> {
        let signature = KeyPair::from_pem(signer.key.expose())?.sign(text.as_bytes())?;
        Ok(Self { certificate: signer.certificate.clone(), signature: BASE64_STANDARD.encode(signature) })
    }

    /// Returns the operator who has signed `text`.
    fn signer(&self, text: &str, operator_cas: &Trusted, now: OffsetDateTime) -> Result<Grant, &'static str> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).or(Err("it has no signature"))?;
        operator_cas
            .each()
            .find_map(|ca| check_chain(&certificate, ca, now))
            .ok_or("its signer has no valid certificate from this cluster")?;
        let signer = Grant::from_der(&certificate).filter(|it| it.holder.role() == Some(CredentialRole::Operator));
        let signer = signer.ok_or(NOT_THE_OPERATOR)?;
        let signature = BASE64_STANDARD.decode(&self.signature).unwrap_or_default();
        pki::verify(&self.certificate, text.as_bytes(), &signature).ok_or("its signature does not match its text")?;
        Ok(signer)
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

        let other_key = Signature { signature: sign(&operator, &own).by.signature, ..good.by.clone() };
        let pool = Grant { holder: Holder::Pool { name: "spot".parse().unwrap() }, ..operator.clone() };
        for (signed, why) in [
            (SignedManifest { manifest: good.manifest.clone(), ..SignedManifest::default() }, "no signature"),
            (sign(&operator, &foreign), "no valid certificate"),
            (sign(&pool, &own), "not the operator"),
            (sign(&Grant::operator(4, now), &own), "earlier generation"),
            (SignedManifest { manifest: good.manifest.replace("1.34.3", "1.34.4"), ..good.clone() }, "does not match"),
            (SignedManifest { by: other_key, ..good.clone() }, "does not match"),
        ] {
            let refusal = verify(signed).unwrap_err();
            assert!(refusal.code.to_string() == "update-not-signed" && refusal.cause.contains(why), "{refusal}");
        }
    }

    #[test]
    fn an_order_needs_an_operators_signature_and_serves_one_node() {
        let now = OffsetDateTime::now_utc();
        let ca = Identity::new_authority("kimg-operator-ca", now).unwrap();
        let operator = Grant::operator(5, now);
        let node = |name: &str| Grant {
            holder: Holder::Node { name: name.parse().unwrap(), address: "10.0.0.1".parse().unwrap() },
            ..operator.clone()
        };
        let order = Order { update: Digest::of("update"), node: "w1".parse().unwrap() };
        let signed_by = |grant: &Grant| order.clone().sign(&grant.sign(&ca, now).unwrap()).unwrap();
        let verify =
            |signed: &SignedOrder, caller| signed.verify(&Trusted::new(&ca.certificate, None), &node(caller), now);
        let good = signed_by(&operator);
        assert_eq!(verify(&good, "w1").unwrap().0, order.update);
        for (signed, caller, why) in [
            (serde_json::from_value(serde_json::json!(order)).unwrap(), "w1", "no signature"),
            (signed_by(&node("w1")), "w1", "not the operator"),
            (good.clone(), "w2", "for another node"),
            (SignedOrder { order: Order { update: Digest::of(""), ..order.clone() }, ..good }, "w1", "does not match"),
        ] {
            assert!(verify(&signed, caller).unwrap_err().cause.contains(why), "{why}");
        }
    }
}
