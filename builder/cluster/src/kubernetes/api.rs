//! Finds an API server that works, and makes the few calls that need no kubectl.

use std::{sync::mpsc, thread, time::Duration};

use anyhow::{Context, Result, bail};
use kimg_model::{
    decisions::workload::Lister,
    formats::{cluster_file::ClusterFile, pki::failure_cause},
    values::endpoint::Endpoint,
};
use reqwest::{
    Certificate, Identity, Method, StatusCode,
    blocking::{Client, ClientBuilder, RequestBuilder, Response},
    header::{CONTENT_TYPE, DATE},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use time::OffsetDateTime;

use super::login::Login;
use crate::folder::{Folder, addresses::endpoints};

pub const NODES: &str = "/api/v1/nodes";
/// How long an API server may take to say that it is ready.
const READINESS: Duration = Duration::from_secs(3);
/// How long one call may take.
pub const CALL: Duration = Duration::from_secs(60);
/// How long failed calls are repeated. The API may have just lost a server.
const RETRYING: Duration = Duration::from_secs(30);
const PAGE_SIZE: &str = "500";

/// Returns the endpoint that is ready first. If none is, it returns the usual one, whose error will say most.
pub fn pick(cluster: &ClusterFile, ca: &str) -> Result<Option<Endpoint>> {
    let endpoints = endpoints(cluster);
    let ready = if endpoints.len() > 1 { first_ready(&client(ca)?.build()?, &endpoints).ok() } else { None };
    Ok(ready.map(|(endpoint, _)| endpoint).or_else(|| endpoints.into_iter().next()))
}

fn client(ca: &str) -> Result<ClientBuilder> {
    Ok(Client::builder().no_proxy().tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes())?))
}

fn first_ready(client: &Client, endpoints: &[Endpoint]) -> Result<(Endpoint, Response)> {
    let (sender, answers) = mpsc::channel();
    for endpoint in endpoints.iter().cloned() {
        let (request, sender) = (client.get(format!("{}/readyz", endpoint.url())).timeout(READINESS), sender.clone());
        thread::spawn(move || sender.send((endpoint, request.send().and_then(Response::error_for_status))).ok());
    }
    drop(sender);
    let mut failures = Vec::new();
    for (endpoint, answer) in answers {
        match answer {
            Ok(response) => return Ok((endpoint, response)),
            Err(error) => failures.push(format!("{endpoint}: {}", failure_cause(&error))),
        }
    }
    bail!("no API server is ready ({})", failures.join("; "))
}

/// The administrator's connection to one ready API server. That server may go away, so connect for each use.
pub struct Api {
    client: Client,
    server: Endpoint,
    /// The time by the server's clock, which the times in its objects are compared with.
    pub connected_at: OffsetDateTime,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Value,
    items: Vec<T>,
}

impl Api {
    /// Runs `calls`, which must be safe to repeat, and connects again if they fail.
    pub fn with_retries<T>(folder: &Folder, calls: impl Fn(&Self) -> Result<T>) -> Result<T> {
        kimg_base::wait::until("the API", RETRYING, || calls(&Self::connect(folder, CALL)?))
    }

    /// Waits until `check` passes, for long enough that another controller manager can take the lead.
    pub fn wait_for(folder: &Folder, what: &str, check: impl Fn(&Self) -> Result<()>) -> Result<()> {
        kimg_base::wait::until(what, Duration::from_mins(5), || check(&Self::connect(folder, CALL)?))
    }

    /// `timeout` applies to each call.
    pub fn connect(folder: &Folder, timeout: Duration) -> Result<Self> {
        let (Login { cluster, ca, identity }, now) = (Login::new(folder)?, OffsetDateTime::now_utc());
        let client = client(&ca)?.identity(Identity::from_pem(identity.bundle().expose().as_bytes())?);
        let (client, mut endpoints) = (client.timeout(timeout).build()?, endpoints(&cluster));
        // A lab may be made from a real cluster's file, whose load balancer it must not call.
        if folder.lab().is_some() {
            endpoints.retain(|endpoint| Some(endpoint) != cluster.endpoint.as_ref());
        }
        let (server, answer) = first_ready(&client, &endpoints)?;
        let date = answer.headers().get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        Ok(Self { client, server, connected_at: date.map_or(now, Into::into) })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.server.url()))
    }

    /// Lists all pages of a collection. `path` may have a query.
    pub fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let mut url = reqwest::Url::parse(&format!("{}{path}", self.server.url()))?;
        url.query_pairs_mut().append_pair("limit", PAGE_SIZE);
        let (mut all, mut next) = (Vec::new(), url.clone());
        loop {
            let response = accepted(self.client.get(next).send()?)?;
            let page: Page<T> = response.json().with_context(|| format!("cannot read {}", url.path()))?;
            all.extend(page.items);
            let Some(token) = page.metadata["continue"].as_str().filter(|it| !it.is_empty()) else { return Ok(all) };
            next = url.clone();
            next.query_pairs_mut().append_pair("continue", token);
        }
    }

    /// Reads an object, or returns `None` if there is none.
    pub fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.request(Method::GET, path).send()? {
            response if response.status() == StatusCode::NOT_FOUND => Ok(None),
            response => Ok(Some(accepted(response)?.json()?)),
        }
    }

    /// Returns a ConfigMap of `kube-system`, or null if there is none.
    pub fn config_map(&self, name: &str) -> Result<Value> {
        Ok(self.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"))?.unwrap_or_default())
    }

    /// Returns what a server-side apply would make of an object. The inner error is the server's `Status`.
    pub fn try_apply(&self, path: &str, query: &str, object: &Value) -> Result<Result<Value, Value>> {
        let request = self.request(Method::PATCH, &format!("{path}?{query}&dryRun=All"));
        let response = request.header(CONTENT_TYPE, "application/apply-patch+yaml").json(object).send()?;
        Ok(if response.status().is_success() { Ok(response.json()?) } else { Err(response.json()?) })
    }

    pub fn post(&self, path: &str, object: &Value) -> Result<()> {
        write(self.request(Method::POST, path).json(object))
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        write(self.request(Method::PATCH, path).header(CONTENT_TYPE, "application/merge-patch+json").json(patch))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        write(self.request(Method::DELETE, path))
    }
}

/// Sends a change. An object that has been deleted meanwhile needs none, so that is no error.
fn write(request: RequestBuilder) -> Result<()> {
    match request.send()? {
        response if response.status() == StatusCode::NOT_FOUND => Ok(()),
        response => accepted(response).map(drop),
    }
}

fn accepted(response: Response) -> Result<Response> {
    let (status, path) = (response.status(), response.url().path().to_owned());
    if !status.is_success() {
        let answer: Value = response.json().unwrap_or_default();
        let words = [&answer["message"], &answer["details"]["causes"][0]["message"]].map(Value::as_str);
        bail!("the API answered {status} for {path}: {}", Vec::from_iter(words.into_iter().flatten()).join(" "));
    }
    Ok(response)
}

impl Lister for Api {
    type Error = anyhow::Error;

    fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Api::list(self, path)
    }
}
