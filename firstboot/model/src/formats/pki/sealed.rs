//! Encrypts the data that control planes store in the cluster, so that others with API access cannot read it.

use base64::prelude::*;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce},
    hkdf::{HKDF_SHA256, Salt},
};

use super::{
    certificate::{Error, random},
    control_plane_keys::ControlPlaneKeys,
};

/// An encryption key derived from the key for Secrets in etcd, which every control plane has and no API returns.
pub struct SealingKey(LessSafeKey);

impl ControlPlaneKeys {
    pub fn sealing_key(&self) -> Result<SealingKey, Error> {
        let material = Salt::new(HKDF_SHA256, b"kimg").extract(self.encryption_key.expose().as_bytes());
        let key = material.expand(&[b"published settings"], &CHACHA20_POLY1305).map_err(|_| Error::Sealing)?;
        Ok(SealingKey(LessSafeKey::new(key.into())))
    }
}

impl SealingKey {
    /// Encrypts `text` and returns it as base64.
    pub fn seal(&self, mut text: Vec<u8>) -> Result<String, Error> {
        let nonce = random::<NONCE_LEN>()?;
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text)
            .map_err(|_| Error::Sealing)?;
        Ok(BASE64_STANDARD.encode([&nonce[..], &text].concat()))
    }

    /// Decrypts the output of [`Self::seal`]. Returns `None` if it is damaged or from another key.
    pub fn open(&self, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        Some(self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), text).ok()?.to_vec())
    }
}

#[cfg(test)]
mod tests {

    use crate::{decisions::cluster::tests::now, formats::pki::keys::ClusterKeys};

    #[test]
    fn only_the_clusters_own_key_decrypts() {
        let [ours, theirs] =
            [(); 2].map(|()| ClusterKeys::generate(now()).unwrap().control_plane.sealing_key().unwrap());
        let sealed = ours.seal(b"credential".to_vec()).unwrap();
        assert_eq!(ours.open(&sealed).unwrap(), b"credential");
        assert_ne!(sealed, ours.seal(b"credential".to_vec()).unwrap());
        assert_eq!([theirs.open(&sealed), ours.open(&sealed[4..]), ours.open("")], [None, None, None]);
    }
}
