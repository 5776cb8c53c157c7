//! This node's folder in the S3 store.

use std::{collections::BTreeMap, io::Read, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use fs_err as fs;
use kimg_model::{
    decisions::plan::Plan,
    formats::pki::failure_cause,
    formats::snapshot::{Offsite, S3Requests, SnapshotName, Upload, s3_refusal},
    values::name::Name,
};
use reqwest::{
    NoProxy, Proxy,
    blocking::{Client, RequestBuilder, Response},
    header::ETAG,
};

use crate::{state::paths::SYSTEM_AUTHORITIES, system::http};

/// One part is in memory at a time. S3 takes 10,000 of them.
const PART_SIZE: u64 = 16 << 20;
const PART_TIMEOUT: Duration = Duration::from_mins(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: u64 = 4 << 20;

pub struct Store {
    client: Client,
    requests: S3Requests,
    node: Name,
}

impl Store {
    pub fn new(plan: &Plan, offsite: &Offsite) -> Result<Self> {
        let mut builder =
            http::trusting(&fs::read_to_string(SYSTEM_AUTHORITIES)?)?.timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT);
        let environment = BTreeMap::from_iter(plan.proxy_environment());
        let exempt = environment.get("NO_PROXY").and_then(|list| NoProxy::from_string(list.expose()));
        let proxy_of = |name| environment.get(name).map(|url| url.expose());
        for proxy in
            proxy_of("HTTP_PROXY").map(Proxy::http).into_iter().chain(proxy_of("HTTPS_PROXY").map(Proxy::https))
        {
            builder = builder.proxy(proxy.ok().context("`proxy` is not a URL")?.no_proxy(exempt.clone()));
        }
        Ok(Self { client: builder.build()?, requests: offsite.requests()?, node: plan.name.clone() })
    }

    /// Returns each snapshot with the size of its object.
    pub fn list(&self) -> Result<BTreeMap<SnapshotName, u64>> {
        let listed = self.requests.list(Some(&self.node), &|url| text(send(self.client.get(url))?));
        Ok(listed
            .context("cannot list the bucket")?
            .into_iter()
            .map(|((_, snapshot), size)| (snapshot, size))
            .collect())
    }

    pub fn upload(&self, snapshot: SnapshotName, content: impl Read) -> Result<()> {
        let key = self.requests.key_of(&self.node, snapshot);
        let mut upload =
            self.requests.begin_upload(&key, |url| text(send(self.client.post(url).header("content-length", 0))?))?;
        // The store would keep the parts, and charge for them.
        self.send_parts(&mut upload, content).inspect_err(|_| drop(send(self.client.delete(upload.abort()))))
    }

    fn send_parts(&self, upload: &mut Upload, mut content: impl Read) -> Result<()> {
        loop {
            let mut part = Vec::new();
            if content.by_ref().take(PART_SIZE).read_to_end(&mut part)? == 0 {
                let (url, body) = upload.complete();
                return text(send(self.client.post(url).body(body).timeout(PART_TIMEOUT))?).map(drop);
            }
            let answer = send(self.client.put(upload.put_next_part()).body(part).timeout(PART_TIMEOUT))?;
            upload.part_tags.push(answer.headers().get(ETAG).context("the store sent no ETag")?.to_str()?.to_owned());
        }
    }

    pub fn delete(&self, snapshot: SnapshotName) -> Result<()> {
        send(self.client.delete(self.requests.delete(&self.requests.key_of(&self.node, snapshot)))).map(drop)
    }

    pub fn probe(&self, needs_to_delete: bool) -> Result<()> {
        let key = self.requests.key_of_probe(&self.node);
        self.list()?;
        send(self.client.put(self.requests.put(&key)).body("kimg\n")).context("cannot write to the bucket")?;
        let deleted = send(self.client.delete(self.requests.delete(&key))).context("cannot delete from the bucket");
        if needs_to_delete { deleted.map(drop) } else { Ok(()) }
    }
}

/// No error contains the URL, because its signature would let a reader of the log repeat the request.
fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().map_err(|error| anyhow!(failure_cause(&error.without_url())))?;
    if !response.status().is_success() {
        bail!(s3_refusal(response.status().as_u16(), &text(response).unwrap_or_default()));
    }
    Ok(response)
}

fn text(response: Response) -> Result<String> {
    std::io::read_to_string(response.take(LARGEST_ANSWER))
        .map_err(|error| anyhow!("cannot read its answer: {}", error.kind()))
}
