//! The snapshots in the S3 store. Reading them needs only the cluster folder.

pub mod age;

use std::{collections::BTreeMap, io::Write};

use anyhow::{Context, Result};
use kimg_base::{hashing, http};
use kimg_model::{
    cloud_init::seed::Seed,
    formats::{
        pki::SnapshotKey,
        snapshot::{S3Requests, SnapshotName, s3_refusal},
    },
    values::{name::Name, roles::Role},
};
use reqwest::{Url, blocking::Response};

use crate::{folder::Folder, seeds::written::written_seed};

const LARGEST_ANSWER: u64 = 4 << 20;

pub struct Store {
    requests: S3Requests,
    keys: Vec<SnapshotKey>,
}

impl Store {
    /// Returns `None` if the cluster has no store, or if this is a credential folder.
    pub fn open(folder: &Folder) -> Result<Option<Self>> {
        let Some((keys, state)) = (!folder.is_delegated()).then(|| folder.cluster()).transpose()? else {
            return Ok(None);
        };
        if state.cluster.snapshots.s3.is_none() {
            return Ok(None);
        }
        // The login is read from a seed, because the file that the cluster file names is not part of the folder.
        let in_seed = |name| Seed::parse(&written_seed(folder, name)).ok()?.kimg?.offsite;
        let offsite = state.cluster.nodes_with(Role::Etcd).find_map(|node| in_seed(&node.name));
        let offsite = offsite.context("no etcd node's seed names the S3 store; run `kimg cluster init` again")?;
        Ok(Some(Self { requests: offsite.requests()?, keys: keys.snapshot_keys }))
    }

    pub fn list(&self) -> Result<BTreeMap<(Name, SnapshotName), u64>> {
        let listed = self.requests.list(None, &|url| text(get(url)?));
        listed.with_context(|| format!("cannot list {}", self.requests.place()))
    }

    /// Downloads a snapshot, and decrypts it.
    pub fn fetch(&self, node: &Name, snapshot: SnapshotName, into: &mut dyn Write) -> Result<()> {
        let encrypted = tempfile::NamedTempFile::new().context("cannot store the snapshot in TMPDIR")?;
        let response = get(self.requests.get(&self.requests.key_of(node, snapshot)));
        let response = response.with_context(|| format!("cannot fetch it from {}", self.requests.place()))?;
        hashing::copy(response, &mut encrypted.as_file()).context("the download was cut short")?;
        age::decrypt(encrypted.path(), &self.keys, into)
    }
}

fn get(url: Url) -> Result<Response> {
    http::retrying(|| {
        let response = http::send(http::client()?.get(url.clone()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let refusal = anyhow::Error::msg(s3_refusal(status.as_u16(), &text(response).unwrap_or_default()));
        Err(if status.is_server_error() { http::transient(refusal) } else { refusal })
    })
}

fn text(response: Response) -> Result<String> {
    Ok(String::from_utf8(http::read_body(response, LARGEST_ANSWER)?)?)
}
