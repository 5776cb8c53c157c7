//! Checks a node's grant during the TLS handshake, so that no request reaches the wrong machine.

use std::sync::OnceLock;

use anyhow::Result;
use kimg_model::{
    formats::pki::{Grant, Holder, node_key, tls_provider},
    values::{
        digest::Digest,
        name::Name,
        problem::{Code, Problem},
    },
};
use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

/// The grant that a machine must have. Host names are not checked, because a pool's certificate has none.
#[derive(Clone, Debug)]
pub enum Expected {
    /// Any node of the cluster. A status is asked this way, so that a misplaced seed can be named.
    AnyNode,
    /// The node with this name, or a pool that may have a worker of that name.
    Named(Name),
    /// Exactly this node or pool. Its credentials from before `min_generation` were removed or revoked.
    Holder { holder: Holder, min_generation: u64 },
}

impl Expected {
    pub fn check(&self, grant: &Grant) -> Result<(), Problem> {
        let (found, address) = (grant.holder.name(), grant.holder.address());
        let wrong_seed = |wanted: &str| {
            let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
            format!("the machine that should be {wanted} has the seed of {found}{at}")
        };
        let cause = match self {
            Self::Named(name) if !grant.holder.covers(name) => wrong_seed(name.as_str()),
            Self::Holder { holder, .. } if grant.holder != *holder => wrong_seed(holder.name()),
            Self::Holder { min_generation, .. } if grant.generation < *min_generation => {
                "the machine has a credential that was removed or revoked".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Problem::new(Code::WrongPeer, cause, "Give it its own, current seed"))
    }
}

#[derive(Debug)]
pub struct GrantVerifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    expected: Expected,
    /// The fingerprint of the key that the node must show.
    pin: Option<Digest>,
    /// Why a handshake was refused. A TLS error cannot carry a [`Problem`].
    pub refusal: OnceLock<Problem>,
}

impl GrantVerifier {
    pub fn new(operator_ca: &str, expected: Expected, pin: Option<Digest>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(operator_ca.as_bytes())?)?;
        let algorithms = tls_provider().signature_verification_algorithms;
        Ok(Self { roots, algorithms, expected, pin, refusal: OnceLock::new() })
    }
}

impl ServerCertVerifier for GrantVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        rest: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let credential = rest.first().filter(|next| node_key::belongs_to(certificate, next)).unwrap_or(certificate);
        let parsed = ParsedCertificate::try_from(credential)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, &[], now, self.algorithms.all)?;
        let grant = Grant::from_der(certificate).ok_or(Error::General("its certificate names no node".to_owned()))?;
        let is_pinned = self.pin.is_none() || self.pin == node_key::fingerprint(certificate);
        let other_key = || {
            Problem::new(
                Code::WrongPeer,
                "the machine does not have the node's pinned key",
                "Find out what answers at its address",
            )
        };
        match self.expected.check(&grant).and(is_pinned.then_some(()).ok_or_else(other_key)) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(problem) => Err(Error::General(self.refusal.get_or_init(|| problem).to_string())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use kimg_model::formats::pki::Identity;
    use time::OffsetDateTime;

    use super::*;

    #[test]
    fn only_the_expected_grant_from_our_ca_passes_the_handshake() {
        let now = OffsetDateTime::now_utc();
        let [ours, theirs] = [(); 2].map(|()| Identity::new_authority("ca", now).unwrap());
        let pool = |name: &str| Holder::Pool { name: name.parse().unwrap() };
        let passes = |expected: Expected| {
            [("gpu", &ours, 2), ("gpu", &ours, 1), ("spot", &ours, 2), ("gpu", &theirs, 2)].map(
                |(name, ca, generation)| {
                    let own = Grant { holder: pool(name), ..Grant::operator(generation, now) }.sign(ca, now).unwrap();
                    let der = CertificateDer::from_pem_slice(own.certificate.as_bytes()).unwrap();
                    let verifier = GrantVerifier::new(&ours.certificate, expected.clone(), None).unwrap();
                    verifier.verify_server_cert(&der, &[], &"any".try_into().unwrap(), &[], UnixTime::now()).is_ok()
                },
            )
        };
        assert_eq!(passes(Expected::Holder { holder: pool("gpu"), min_generation: 2 }), [true, false, false, false]);
        assert_eq!(passes(Expected::Named("gpu-1".parse().unwrap())), [true, true, false, false]);
        assert_eq!(passes(Expected::AnyNode), [true, true, true, false]);
    }

    #[test]
    fn a_stolen_credential_cannot_stand_in_for_a_pinned_key() {
        let (now, der) =
            (OffsetDateTime::now_utc(), |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap());
        let ca = Identity::new_authority("ca", now).unwrap();
        let grant =
            |name: &str| Grant { holder: Holder::Pool { name: name.parse().unwrap() }, ..Grant::operator(1, now) };
        let [own, other] = ["own", "other"].map(|name| grant(name).sign(&ca, now).unwrap());
        let with_new_key = |credential, name| {
            der(&node_key::certify(&kimg_model::formats::pki::new_key().unwrap(), credential, &grant(name), now)
                .unwrap())
        };
        let real = with_new_key(&own, "own");
        let passes = |pin, first: &CertificateDer, credential: &Identity| {
            let verifier = GrantVerifier::new(&ca.certificate, Expected::AnyNode, pin).unwrap();
            let rest = [der(&credential.certificate)];
            verifier.verify_server_cert(first, &rest, &"any".try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        let pin = node_key::fingerprint(&real);
        assert!(pin.is_some() && passes(pin, &real, &own));
        assert!(!passes(pin, &with_new_key(&own, "own"), &own) && !passes(pin, &der(&own.certificate), &own));
        // A node can neither give itself another grant, nor borrow a credential whose key it lacks.
        assert!(
            !passes(None, &with_new_key(&other, "own"), &other) && !passes(None, &with_new_key(&other, "own"), &own)
        );
    }
}
