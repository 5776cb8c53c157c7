//! Writes the CA certificates, and issues the node's etcd certificate.

use anyhow::Result;
use kimg_model::{
    decisions::plan::Plan,
    formats::pki::{self, Identity},
    values::secret::Secret,
};

use crate::{
    state::paths,
    system::{files, machine::Machine},
};

/// Returns the node's etcd certificate, if its roles need one. Each run of the agent issues a new one.
pub fn write_certificates(machine: &Machine, plan: &Plan) -> Result<Option<Identity>> {
    let write = |path, content: &str, mode| files::write(machine.path(path), content, mode);
    write(paths::CA, &plan.config.trusted_kubernetes_cas().pem(), files::PUBLIC)?;
    let Some((ca, trusted)) = plan.config.etcd_ca.as_ref().zip(plan.config.trusted_etcd_cas()) else { return Ok(None) };
    // etcd reads its certificate at each handshake, so the key must stay the same while etcd runs. A new CA restarts
    // etcd, and must not certify a key that may have leaked with the old one.
    let old = files::read_text(machine.path(paths::ETCD_CERTIFICATE))?;
    let has_same_ca = old.is_some_and(|old| pki::is_issued_by(&old, &ca.certificate));
    let key = match files::read_text(machine.path(paths::ETCD_KEY))?.map(Secret::new) {
        Some(key) if has_same_ca && pki::public_key(&key).is_ok() => key,
        _ => pki::new_key()?,
    };
    let (now, lifetime) = (machine.clock.utc(), plan.certificate_lifetime());
    let certificate = ca.certify(&pki::public_key(&key)?, &plan.etcd_subject(), now, lifetime)?;
    let identity = Identity { certificate, key };
    write(paths::ETCD_CA, &trusted.pem(), files::PUBLIC)?;
    write(paths::ETCD_KEY, identity.key.expose(), files::PRIVATE)?;
    write(paths::ETCD_CERTIFICATE, &identity.certificate, files::PUBLIC)?;
    write(paths::ETCD_BUNDLE, identity.bundle().expose(), files::PRIVATE)?;
    Ok(Some(identity))
}
