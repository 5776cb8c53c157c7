//! Pulls an image from a registry or its mirrors.

use anyhow::{Result, anyhow, ensure};
use kimg_model::{
    formats::image::Blob,
    values::{architecture::Architecture, digest::Digest},
};
use reqwest::{blocking::Response, header::ACCEPT};

use super::{
    client::{Client, mirrors},
    ranges::Ranges,
};
use crate::{
    http,
    oci::{self, Kind, MAX_DOCUMENT_SIZE, Reference, Stored},
    store::Store,
    transfer::Meter,
};

/// Fetches one image. If its registry has mirrors, only the mirrors are used.
pub struct Puller<'a> {
    image: &'a Reference,
    clients: Vec<Client>,
    store: &'a Store,
}

impl<'a> Puller<'a> {
    pub fn new(image: &'a Reference, store: &'a Store) -> Result<Self> {
        let mut mirrors: Vec<_> = mirrors(image)?.into_iter().map(Some).collect();
        if mirrors.is_empty() {
            mirrors.push(None);
        }
        let clients = mirrors.into_iter().map(|mirror| Client::new(image, mirror, "pull")).collect::<Result<_>>()?;
        Ok(Self { image, clients, store })
    }

    /// Downloads the index or manifest that the reference names.
    pub fn top(&self) -> Result<Vec<u8>> {
        self.with_any_client(|client| {
            http::retrying(|| self.top_document(client)).map_err(|error| match http::is_not_found(&error) {
                true => error.context("the registry has no such image or tag"),
                false => error,
            })
        })
    }

    /// Pins the image for one architecture. No layer is fetched.
    pub fn resolve(&self, architecture: Architecture) -> Result<Stored> {
        let top = self.store.add(&*self.top()?)?;
        let top = Blob { media_type: String::new(), digest: top.digest, size: top.size };
        let obtain = |blob: &Blob, kind| {
            self.fetch(blob, kind, &Meter::default())?;
            Ok(fs_err::read(self.store.path(blob.digest)?)?)
        };
        Ok(oci::select(top, architecture, obtain)?.named(self.image))
    }

    fn top_document(&self, client: &Client) -> Result<Vec<u8>> {
        let response = self.get(client, Kind::Manifest, &self.image.selector(), 0)?;
        let announced =
            response.headers().get("docker-content-digest").and_then(|value| value.to_str().ok()?.parse().ok());
        let bytes = http::read_body(response, MAX_DOCUMENT_SIZE)?;
        let is_signed_schema_1 =
            serde_json::from_slice(&bytes).is_ok_and(|it: serde_json::Value| it["schemaVersion"] == 1);
        ensure!(!is_signed_schema_1, "it has a schema 1 manifest, which containerd no longer runs");
        match self.image.digest.or(announced) {
            Some(digest) if digest != Digest::of(&bytes) => {
                Err(http::transient(anyhow!("the registry sent a manifest whose digest is not {digest}")))
            }
            _ => Ok(bytes),
        }
    }

    /// Downloads a blob into the store.
    pub fn fetch(&self, blob: &Blob, kind: Kind, meter: &Meter) -> Result<()> {
        self.with_any_client(|client| {
            let open = |offset| self.get(client, kind, &blob.digest.to_string(), offset);
            http::download(self.store, blob.digest, Some(blob.size), meter, open).map(drop)
        })
    }

    /// Returns the way to read parts of a blob, which outlives the puller.
    pub(super) fn into_ranges(self, blob: Digest) -> Option<Ranges> {
        Ranges::find(self.clients, blob)
    }

    fn get(&self, client: &Client, kind: Kind, selector: &str, offset: u64) -> Result<Response> {
        let (folder, accepted) = match kind {
            Kind::Manifest => ("manifests", oci::MANIFEST_TYPES.join(", ")),
            Kind::Blob => ("blobs", "*/*".to_owned()),
        };
        let url = client.url(&format!("{folder}/{selector}"))?;
        client.send(&url, |url| Ok(http::from_offset(http::client()?.get(url).header(ACCEPT, &accepted), offset)))
    }

    fn with_any_client<T>(&self, attempt: impl Fn(&Client) -> Result<T>) -> Result<T> {
        let mut outcome = attempt(&self.clients[0]);
        for client in &self.clients[1..] {
            let Err(error) = outcome else { break };
            crate::note!("  {error:#}; trying the next mirror");
            outcome = attempt(client);
        }
        outcome
    }
}
