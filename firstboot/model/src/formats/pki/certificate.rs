//! Creates and inspects X.509 certificates.

use std::net::IpAddr;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SerialNumber, SubjectPublicKeyInfo,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, pem::parse_x509_pem};

use crate::values::{name::Host, secret::Secret};

pub const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
/// How long before its creation a certificate becomes valid, to allow for clocks that are slightly behind.
pub const BACKDATING: Duration = Duration::hours(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unusable key or certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot encode the data to sign: {0}")]
    Grant(#[from] serde_json::Error),
    #[error("cannot get random numbers from the operating system")]
    Random,
    #[error("cannot encrypt the settings")]
    Sealing,
    #[error("cannot make an RSA key: {0}")]
    Rsa(#[from] rsa::Error),
}

/// A certificate and its private key, both as PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub certificate: String,
    pub key: Secret,
}

/// The identity and permitted uses of a certificate.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub common_name: String,
    /// The organization, which Kubernetes treats as a group.
    pub organization: Option<String>,
    pub is_client: bool,
    /// The subject alternative names. If there are none, the certificate is not valid for a server.
    pub hosts: Vec<Host>,
}

impl Subject {
    pub fn client(common_name: impl Into<String>, organization: &str) -> Self {
        Self {
            common_name: common_name.into(),
            organization: Some(organization.to_owned()),
            is_client: true,
            hosts: Vec::new(),
        }
    }

    pub fn params(&self, now: OffsetDateTime, lifetime: Duration) -> Result<CertificateParams, Error> {
        let mut params = base_params(&self.common_name, now, lifetime)?;
        if let Some(organization) = &self.organization {
            params.distinguished_name.push(DnType::OrganizationName, organization);
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        if self.is_client {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        }
        for host in &self.hosts {
            params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ServerAuth);
            params.subject_alt_names.push(match host {
                Host::Ip(address) => SanType::IpAddress(*address),
                Host::Dns(name) => SanType::DnsName(name.as_str().try_into()?),
            });
        }
        Ok(params)
    }
}

impl Identity {
    pub fn new_authority(name: &str, now: OffsetDateTime) -> Result<Self, Error> {
        let params = authority_params(name, now)?;
        let key = generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: Secret::new(key.serialize_pem()) })
    }

    /// Signs a second certificate for the CA `successor`, so that whoever trusts only this CA trusts that one too.
    pub(super) fn cross_sign(&self, successor: &Self, now: OffsetDateTime) -> Result<String, Error> {
        let mut params = authority_params(&common_name(&successor.certificate).unwrap_or_default(), now)?;
        params.use_authority_key_identifier_extension = true;
        self.sign(&params, &KeyPair::from_pem(successor.key.expose())?)
    }

    /// Generates a key and signs a certificate for it with this CA.
    pub fn issue(&self, subject: &Subject, now: OffsetDateTime, lifetime: Duration) -> Result<Self, Error> {
        let key = new_key()?;
        Ok(Self { certificate: self.certify(&public_key(&key)?, subject, now, lifetime)?, key })
    }

    /// Signs a certificate for `public_key` with this CA.
    pub fn certify(
        &self,
        public_key: &str,
        subject: &Subject,
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<String, Error> {
        self.sign(&subject.params(now, lifetime)?, &SubjectPublicKeyInfo::from_pem(public_key)?)
    }

    /// Splits the output of [`Self::bundle`] into certificate and key.
    pub fn from_bundle(bundle: &str) -> Option<Self> {
        let (certificate, key) = bundle.split_at(bundle.find("-----BEGIN PRIVATE KEY")?);
        Some(Self { certificate: certificate.to_owned(), key: Secret::new(key) })
    }

    /// Returns the certificate and key as one PEM text, as TLS clients take them.
    pub fn bundle(&self) -> Secret {
        Secret::new(format!("{}{}", self.certificate, self.key.expose()))
    }

    pub fn issue_with(&self, params: &CertificateParams) -> Result<Self, Error> {
        let key = generate()?;
        Ok(Self { certificate: self.sign(params, &key)?, key: Secret::new(key.serialize_pem()) })
    }

    pub(super) fn sign(&self, params: &CertificateParams, key: &impl PublicKeyData) -> Result<String, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?;
        Ok(params.signed_by(key, &issuer)?.pem())
    }
}

fn authority_params(name: &str, now: OffsetDateTime) -> Result<CertificateParams, Error> {
    let mut params = base_params(name, now, AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

fn base_params(common_name: &str, now: OffsetDateTime, lifetime: Duration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    params.not_before = now - BACKDATING;
    params.not_after = now + lifetime;
    Ok(params)
}

/// Generates a P-256 key. rcgen's default is P-384, which is many times slower.
fn generate() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], Error> {
    Ok(ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(|_| Error::Random)?.expose())
}

pub fn new_key() -> Result<Secret, Error> {
    Ok(Secret::new(generate()?.serialize_pem()))
}

pub fn public_key(key: &Secret) -> Result<String, Error> {
    Ok(KeyPair::from_pem(key.expose())?.public_key_pem())
}

/// Parses the first certificate in `pem` and passes it to `read`.
pub fn inspect<T>(pem: &str, read: impl FnOnce(&X509Certificate) -> Option<T>) -> Option<T> {
    read(&parse_x509_pem(pem.as_bytes()).ok()?.1.parse_x509().ok()?)
}

pub fn expiry(pem: &str) -> Option<OffsetDateTime> {
    inspect(pem, |certificate| Some(certificate.validity().not_after.to_datetime()))
}

pub fn common_name(pem: &str) -> Option<String> {
    inspect(pem, |certificate| Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned()))
}

/// Whether the certificate is valid for this IPv4 address.
pub fn names_address(pem: &str, address: IpAddr) -> bool {
    let IpAddr::V4(address) = address else { return false };
    let has_address = |certificate: &X509Certificate| {
        Some(
            certificate
                .subject_alternative_name()
                .ok()??
                .value
                .general_names
                .contains(&GeneralName::IPAddress(&address.octets())),
        )
    };
    inspect(pem, has_address).unwrap_or(false)
}
