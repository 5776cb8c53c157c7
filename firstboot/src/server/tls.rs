//! The agent's side of the TLS handshake: whom it trusts, and which certificate it shows.

use std::sync::Arc;

use anyhow::{Context, Result};
use kimg_model::{
    formats::pki::{self, node_key},
    values::secret::Secret,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};

use crate::{
    agent::Agent,
    state::paths::NODE_KEY,
    system::{files, machine::Machine, supervisor::Supervisor},
};

#[derive(Debug)]
struct Certificates {
    credential: Arc<CertifiedKey>,
    node_key: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.node_key.as_ref().filter(|_| wants_node_key(&hello)).unwrap_or(&self.credential).clone())
    }
}

pub fn wants_node_key(hello: &ClientHello) -> bool {
    hello.alpn().into_iter().flatten().any(|name| name == node_key::REQUEST)
}

pub fn config(agent: &Agent) -> Result<ServerConfig> {
    let (Agent { config, grant, .. }, Supervisor { machine, progress, .. }) = (agent, &agent.supervisor);
    let mut roots = RootCertStore::empty();
    for ca in config.trusted_operator_cas().each() {
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes())?)?;
    }
    let credential = certified(&[&config.credential.certificate], &config.credential.key)?;
    let with_own_key = own_key(machine).and_then(|key| {
        let certificate = node_key::certify(&key, &config.credential, grant, machine.clock.utc())?;
        certified(&[&certificate, &config.credential.certificate], &key)
    });
    // A node with a full disk must still be able to say so.
    let node_key =
        with_own_key.inspect_err(|error| progress.warn(&format!("the node has no key of its own: {error:#}"))).ok();
    progress
        .update(|status| status.node_key = node_key.as_ref().and_then(|it| node_key::fingerprint(it.cert.first()?)));

    let provider = Arc::new(pki::tls_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_client_cert_verifier(verifier).with_cert_resolver(Arc::new(Certificates { credential, node_key })))
}

fn certified(chain: &[&str], key: &Secret) -> Result<Arc<CertifiedKey>> {
    let chain = chain.iter().map(|pem| CertificateDer::from_pem_slice(pem.as_bytes())).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes()).ok().context("the seed's key is unreadable")?;
    Ok(Arc::new(CertifiedKey::from_der(chain, key, &pki::tls_provider())?))
}

fn own_key(machine: &Machine) -> Result<Secret> {
    let path = machine.path(NODE_KEY);
    if let Some(key) = files::read_text(&path)?.map(Secret::new).filter(|key| pki::public_key(key).is_ok()) {
        return Ok(key);
    }
    let key = pki::new_key()?;
    files::write(path, key.expose(), files::PRIVATE).map(|_| key)
}
