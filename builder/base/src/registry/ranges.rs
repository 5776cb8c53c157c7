//! Reads parts of a blob, from a registry or its mirrors.

use anyhow::{Result, anyhow, ensure};
use kimg_model::values::digest::Digest;
use reqwest::header::{CONTENT_RANGE, RANGE};

use super::client::Client;
use crate::http;

pub struct Ranges {
    pub(super) clients: Vec<Client>,
    pub(super) blob: Digest,
}

/// The error of a server that answers a request for a range with the whole blob.
#[derive(Debug, thiserror::Error)]
#[error("the registry serves no ranges")]
pub struct NoRanges;

impl Ranges {
    /// The bytes are not checked, since the blob's digest covers only the whole.
    pub fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let range = format!("{offset}-{}", offset + size.max(1) - 1);
        let from = |client: &Client| {
            let url = client.url(&format!("blobs/{}", self.blob))?;
            let response =
                client.send(&url, |url| Ok(http::client()?.get(url).header(RANGE, format!("bytes={range}"))))?;
            let served = response.headers().get(CONTENT_RANGE);
            ensure!(served.is_some_and(|it| it.as_bytes().starts_with(format!("bytes {range}/").as_bytes())), NoRanges);
            let mut bytes = http::read_body(response, size.max(1))?;
            ensure!(bytes.len() as u64 >= size, http::transient(anyhow!("the registry sent too little")));
            bytes.truncate(size as usize);
            Ok(bytes)
        };
        let first = Err(anyhow!("there is no registry"));
        self.clients.iter().fold(first, |outcome, client| outcome.or_else(|_| http::retrying(|| from(client))))
    }
}
