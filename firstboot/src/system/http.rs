//! HTTP clients for the cluster's own services.

use std::net::{IpAddr, ToSocketAddrs};

use anyhow::Result;
use kimg_model::values::{name::Host, secret::Secret};
use reqwest::{
    Certificate, Identity,
    blocking::{Client, ClientBuilder},
};

/// Returns a client builder that trusts no CA and uses no proxy.
pub fn builder() -> ClientBuilder {
    Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none())
}

/// Returns a client builder for mutual TLS. `identity` contains a certificate and its key.
pub fn mutual_tls(cas: &str, identity: &Secret) -> Result<ClientBuilder> {
    Ok(trusting(cas)?.identity(self::identity(identity)?).http1_only())
}

/// `cas` is PEM with one or more certificates.
pub fn trusting(cas: &str) -> Result<ClientBuilder> {
    Ok(builder().tls_certs_only(Certificate::from_pem_bundle(cas.as_bytes())?))
}

pub fn identity(certificate_and_key: &Secret) -> Result<Identity> {
    Ok(Identity::from_pem(certificate_and_key.expose().as_bytes())?)
}

/// Returns a host's IPv4 addresses, or none if its name does not resolve.
pub fn resolve(host: &Host) -> Vec<IpAddr> {
    let found = host.with_port(0).to_socket_addrs().into_iter().flatten();
    found.map(|socket| socket.ip()).filter(IpAddr::is_ipv4).collect()
}
