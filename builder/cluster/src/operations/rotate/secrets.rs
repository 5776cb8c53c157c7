//! Encrypts the Secrets in etcd with the current key. It does so without the API, where a webhook could refuse the
//! write, and so that no node ever needs an earlier key again.

use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use crypto_secretbox::{
    AeadCore, KeyInit, XSalsa20Poly1305,
    aead::{Aead, OsRng},
};
use kimg_base::{report, wait};
use kimg_model::{
    api::{rotation::StoredSecret, routes},
    formats::pki::{ClusterKeys, SecretsKey},
    values::secret::Secret,
};

use crate::client::{Agent, retry};

const NONCE_SIZE: usize = 24;
/// How many bytes are written in one request, unless one Secret has more.
const BATCH_SIZE: usize = 1 << 20;

/// Returns how many Secrets had an earlier key. The `servers` are asked in turn. Only a control plane is sure to know
/// the API server's `etcd-prefix`.
pub fn reencrypt(servers: &[Agent], keys: &ClusterKeys) -> Result<usize> {
    if keys.earlier_secrets_keys().is_empty() {
        return Ok(0);
    }
    let (_task, mut count) = (report::begin("encrypting the Secrets with the current key"), 0);
    let mut turns = servers.iter().cycle();
    wait::until("etcd to take the Secrets", retry::TIMEOUT, || {
        let server = turns.next().context("the cluster has no server")?;
        pass(server, keys, &mut count)
    })?;
    Ok(count)
}

/// A Secret that an API server writes in the meantime gets a key that every control plane has.
fn pass(server: &Agent, keys: &ClusterKeys, count: &mut usize) -> Result<()> {
    let (current, mut after) = (keys.control_plane.secrets_key(), None);
    loop {
        let page = server.call::<routes::ListSecrets>(&after)?;
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.key.clone());
        let mut batches: Vec<Vec<StoredSecret>> = Vec::new();
        for secret in page {
            let name =
                || String::from_utf8_lossy(&BASE64_STANDARD.decode(&secret.key).unwrap_or_default()).into_owned();
            let value =
                with_key(&BASE64_STANDARD.decode(secret.value.expose())?, keys.earlier_secrets_keys(), &current);
            let Some(value) = value.with_context(name).map_err(wait::Final)? else { continue };
            let secret = StoredSecret { value: Secret::new(BASE64_STANDARD.encode(value)), ..secret };
            let size =
                |batch: &[StoredSecret]| batch.iter().chain([&secret]).map(|it| it.value.expose().len()).sum::<usize>();
            match batches.last_mut().filter(|batch| size(batch) <= BATCH_SIZE) {
                Some(batch) => batch.push(secret),
                None => batches.push(vec![secret]),
            }
        }
        for batch in batches {
            server.call::<routes::ReplaceSecrets>(&batch)?;
            *count += batch.len();
        }
    }
}

/// Returns `stored` encrypted with `current`, if it has one of the `earlier` keys. The format is that of Kubernetes'
/// `secretbox` provider.
fn with_key(stored: &[u8], earlier: &[SecretsKey], current: &SecretsKey) -> Result<Option<Vec<u8>>> {
    let prefix = |key: &SecretsKey| stored_prefix(&key.name).into_bytes();
    let cipher = |key: &SecretsKey| {
        let bytes = BASE64_STANDARD.decode(key.secret.expose()).unwrap_or_default();
        XSalsa20Poly1305::new_from_slice(&bytes).map_err(|_| anyhow!("{} in keys.json is damaged", key.name))
    };
    let Some((old, sealed)) = earlier.iter().find_map(|key| Some((key, stored.strip_prefix(&*prefix(key))?))) else {
        return Ok(None);
    };
    let (old_cipher, damaged) = (cipher(old)?, "it is damaged, and no API server can read it; delete it with etcdctl");
    let (nonce, text) = sealed.split_first_chunk::<NONCE_SIZE>().context(damaged)?;
    let plain = old_cipher.decrypt(nonce.into(), text).ok().context(damaged)?;
    let nonce = XSalsa20Poly1305::generate_nonce(OsRng);
    let text = cipher(current)?.encrypt(&nonce, &*plain).ok().context("cannot encrypt it")?;
    Ok(Some([&prefix(current)[..], &nonce, &text].concat()))
}

/// Returns how a Secret in etcd starts that has the key of this name.
pub fn stored_prefix(key_name: &str) -> String {
    format!("k8s:enc:secretbox:v1:{key_name}:")
}
