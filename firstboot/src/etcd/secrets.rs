//! Reads and writes the Secrets in etcd as they are stored, for the operator to encrypt with another key.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::*;
use kimg_model::api::rotation::StoredSecret;
use serde_json::{Value, json};

use super::{gateway::Gateway, urls::LOOPBACK};

/// A Secret has up to 1 MiB.
const PAGE: usize = 24;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct StoredSecrets {
    etcd: Gateway,
    folder: String,
}

impl StoredSecrets {
    /// `etcd_prefix` is the API server's, without slashes at its ends.
    pub fn new(etcd: Gateway, etcd_prefix: &str) -> Self {
        Self { etcd, folder: format!("/{etcd_prefix}/secrets").replace("//", "/") }
    }

    pub fn list(&self, after: Option<&str>) -> Result<Vec<StoredSecret>> {
        let first = match after {
            Some(last) => [self.checked(last)?, vec![0]].concat(),
            None => format!("{}/", self.folder).into(),
        };
        // `0` is the character after `/`.
        let [first, end] = [first, format!("{}0", self.folder).into()].map(|key| BASE64_STANDARD.encode(key));
        let mut reply = self.call("kv/range", json!({ "key": first, "range_end": end, "limit": PAGE }))?;
        Ok(serde_json::from_value::<Option<_>>(reply["kvs"].take())?.unwrap_or_default())
    }

    pub fn replace(&self, secrets: &[StoredSecret]) -> Result<()> {
        secrets.iter().try_for_each(|StoredSecret { key, value, mod_revision }| {
            self.checked(key)?;
            let is_unchanged = json!({ "key": key, "target": "MOD", "mod_revision": mod_revision });
            let put = json!({ "request_put": { "key": key, "value": value } });
            self.call("kv/txn", json!({ "compare": [is_unchanged], "success": [put] })).map(drop)
        })
    }

    fn checked(&self, key: &str) -> Result<Vec<u8>> {
        let key = BASE64_STANDARD.decode(key)?;
        ensure!(key.starts_with(format!("{}/", self.folder).as_bytes()), "that is not the key of a Secret");
        Ok(key)
    }

    fn call(&self, path: &str, request: Value) -> Result<Value> {
        self.etcd.call_within(TIMEOUT, &LOOPBACK, path, request)
    }
}
