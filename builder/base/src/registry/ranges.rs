//! Reads parts of a blob, from a registry or its mirrors.

use anyhow::{Result, anyhow, ensure};
use kimg_model::values::digest::Digest;
use reqwest::header::{CONTENT_RANGE, RANGE};

use super::client::Client;
use crate::http;

pub struct Ranges {
    client: Client,
    blob: Digest,
}

impl Ranges {
    /// Chooses the first of the clients that serves ranges of the blob.
    pub(super) fn find(clients: Vec<Client>, blob: Digest) -> Option<Self> {
        clients.into_iter().map(|client| Self { client, blob }).find(|ranges| ranges.read(0, 1).is_ok())
    }

    /// The bytes are not checked, since the blob's digest covers only the whole.
    pub fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let (range, url) =
            (format!("{offset}-{}", offset + size.max(1) - 1), self.client.url(&format!("blobs/{}", self.blob))?);
        http::retrying(|| {
            let response =
                self.client.send(&url, |url| Ok(http::client()?.get(url).header(RANGE, format!("bytes={range}"))))?;
            let served = response.headers().get(CONTENT_RANGE);
            let is_range = served.is_some_and(|it| it.as_bytes().starts_with(format!("bytes {range}/").as_bytes()));
            ensure!(is_range, "the registry did not serve the range {range}");
            let mut bytes = http::read_body(response, size.max(1))?;
            ensure!(bytes.len() as u64 >= size, http::transient(anyhow!("the registry sent too little")));
            bytes.truncate(size as usize);
            Ok(bytes)
        })
    }
}
