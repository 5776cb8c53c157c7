//! The few calls that kimg makes to the Kubernetes API.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Lines},
    time::Duration,
};

use anyhow::{Result, bail};
use kimg_model::{
    decisions::workload::Lister,
    values::{ports, secret::Secret, version::Version},
};
use reqwest::{
    Method, StatusCode,
    blocking::{Client, RequestBuilder, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::objects::Object;
use crate::system::http;

pub const NODES: &str = "/api/v1/nodes";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const WATCH_SECONDS: u64 = 600;
const PAGE: usize = 250;

#[derive(Clone)]
pub struct Api {
    client: Client,
    port: u16,
}

/// The outcome of a write that did not fail with an error.
#[derive(PartialEq)]
pub enum Written {
    Yes,
    Conflict,
}

impl Api {
    /// Returns a client that goes through the balancer, to any healthy API server.
    pub fn new(ca: &str, identity: &Secret) -> Result<Self> {
        let client = http::mutual_tls(ca, identity)?.timeout(Duration::from_secs(60)).build()?;
        Ok(Self { client, port: ports::API_BALANCER })
    }

    /// Returns a client for this node's own API server.
    pub fn local(&self) -> Self {
        Self { port: ports::API_SERVER, ..self.clone() }
    }

    /// Returns a client that goes through the balancer.
    pub fn balanced(&self) -> Self {
        Self { port: ports::API_BALANCER, ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("https://127.0.0.1:{}{path}", self.port))
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let response = self.request(Method::GET, path).send()?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(accepted(response)?.json()?))
    }

    pub fn list<T: DeserializeOwned>(&self, collection: &str) -> Result<Vec<T>> {
        Ok(self.get::<List<T>>(collection)?.map(|list| list.items).unwrap_or_default())
    }

    /// Creates an object and returns it. Returns `None` if the name is taken.
    pub fn create_and_get<T: DeserializeOwned>(&self, collection: &str, object: &Value) -> Result<Option<T>> {
        match self.request(Method::POST, collection).json(object).send()? {
            response if response.status() == StatusCode::CONFLICT => Ok(None),
            response => Ok(Some(accepted(response)?.json()?)),
        }
    }

    /// Patches the object if it still has `read_version`, or creates it if that is `None`. Only one writer can win.
    pub fn write_over(&self, collection: &str, mut object: Value, read_version: Option<&str>) -> Result<Written> {
        let Some(version) = read_version else { return self.create(collection, &object) };
        object["metadata"]["resourceVersion"] = version.into();
        self.patch(&format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap_or_default()), &object)
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Written> {
        write(self.request(Method::POST, collection).json(object))
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<Written> {
        write(self.request(Method::PATCH, path).header("content-type", "application/merge-patch+json").json(patch))
    }

    /// Deletes an object. A missing object is not an error.
    pub fn delete(&self, path: &str) -> Result<()> {
        match self.request(Method::DELETE, path).send()? {
            response if response.status() == StatusCode::NOT_FOUND => Ok(()),
            response => accepted(response).map(drop),
        }
    }

    /// Deletes an object, unless it has changed since `read_version`.
    pub fn delete_unchanged(&self, path: &str, read_version: &str) -> Result<Written> {
        let options = json!({ "preconditions": { "resourceVersion": read_version } });
        match self.request(Method::DELETE, path).json(&options).send()? {
            response if [StatusCode::CONFLICT, StatusCode::NOT_FOUND].contains(&response.status()) => {
                Ok(Written::Conflict)
            }
            response => accepted(response).map(|_| Written::Yes),
        }
    }

    /// Does a server-side apply without force, so a field that someone else has changed keeps their value.
    pub fn apply(&self, path: &str, object: &Value) -> Result<Written> {
        let request = self.request(Method::PATCH, &format!("{path}?fieldManager=kimg"));
        write(request.header("content-type", "application/apply-patch+yaml").json(object))
    }

    /// Makes a request, where `PATCH` is a server-side apply. The inner error is the server's `Status`.
    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Result<Value, Value>> {
        let content_type = if method == Method::PATCH { "application/apply-patch+yaml" } else { "application/json" };
        let mut request = self.request(method, path);
        if let Some(body) = body {
            request = request.header("content-type", content_type).json(body);
        }
        let response = request.send()?;
        let status = response.status();
        if status.is_success() {
            return Ok(Ok(response.json()?));
        }
        let bare = || json!({ "code": status.as_u16(), "message": status.to_string() });
        Ok(Err(response.json().unwrap_or_else(|_| bare())))
    }

    /// Returns the API server's version. Pass a short `timeout` if there may be no server.
    pub fn version(&self, timeout: Duration) -> Result<Version> {
        let version: Value = accepted(self.request(Method::GET, "/version").timeout(timeout).send()?)?.json()?;
        let release = version["gitVersion"].as_str().and_then(|text| text.split(['-', '+']).next()).unwrap_or_default();
        release.parse().map_err(anyhow::Error::msg)
    }

    /// Returns why the server is not ready, or `None` if it is ready.
    pub fn unreadiness(&self) -> Option<String> {
        let Ok(response) = self.request(Method::GET, "/readyz").send() else {
            return Some("it does not answer yet".to_owned());
        };
        let status = response.status();
        let body = response.text().unwrap_or_default();
        let failing: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
        (!status.is_success()).then(|| match failing.as_slice() {
            [] => format!("/readyz answers {status}"),
            _ => format!("/readyz fails on {}", failing.join(", ")),
        })
    }

    /// Calls `each` with the whole collection and then with each change, until the server ends the watch.
    pub fn watch<T: Object>(&self, collection: &str, selector: &str, mut each: impl FnMut(Event<T>)) -> Result<()> {
        let path = format!("{collection}?fieldSelector={selector}");
        let list: List<T> =
            accepted(self.request(Method::GET, &format!("{path}&resourceVersion=0")).send()?)?.json()?;
        each(Event::Listed(list.items));
        let from = list.metadata["resourceVersion"].as_str().unwrap_or_default();
        // A broken stream is not an error: the next list shows whether the API is really down.
        self.events(&path, from)?.map_while(|line| serde_json::from_str(&line.ok()?).ok()).for_each(each);
        Ok(())
    }

    /// Calls `each` with every object of a collection as it is now, and returns the version to [`Self::follow`] from.
    /// The collection is read in pages, so it may be large.
    pub fn list_in_pages(&self, collection: &str, each: &mut dyn FnMut(&Value) -> Result<()>) -> Result<String> {
        let mut position = String::new();
        loop {
            let path = format!("{collection}?limit={PAGE}&continue={position}");
            let page: Value = accepted(self.request(Method::GET, &path).send()?)?.json()?;
            page["items"].as_array().into_iter().flatten().try_for_each(&mut *each)?;
            let field = |name: &str| page["metadata"][name].as_str().unwrap_or_default().to_owned();
            position = field("continue");
            if position.is_empty() {
                return Ok(field("resourceVersion"));
            }
        }
    }

    /// Calls `each` with every change after `version`, for as long as it returns true and the changes can be followed.
    pub fn follow(
        &self,
        collection: &str,
        mut version: String,
        each: &mut dyn FnMut(Change) -> Result<bool>,
    ) -> Result<()> {
        loop {
            let from = version.clone();
            for line in self.events(&format!("{collection}?allowWatchBookmarks=true"), &from)? {
                let event: Value = serde_json::from_str(&line?)?;
                let change = match event["type"].as_str().unwrap_or_default() {
                    "ADDED" | "MODIFIED" => Change::Put(&event["object"]),
                    "DELETED" => Change::Deleted(&event["object"]),
                    "BOOKMARK" => Change::None,
                    _ => return Ok(()),
                };
                if !each(change)? {
                    return Ok(());
                }
                version = event["object"]["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
            }
            // A server that is shutting down ends each watch at once.
            if version == from {
                return Ok(());
            }
        }
    }

    /// Opens a watch, whose lines are its events. `path` must have a query already.
    fn events(&self, path: &str, from: &str) -> Result<Lines<BufReader<Response>>> {
        let request =
            self.request(Method::GET, &format!("{path}&watch=1&resourceVersion={from}&timeoutSeconds={WATCH_SECONDS}"));
        Ok(BufReader::new(accepted(request.timeout(Duration::from_secs(WATCH_SECONDS + 30)).send()?)?).lines())
    }
}

/// An event of [`Api::follow`].
pub enum Change<'a> {
    Put(&'a Value),
    Deleted(&'a Value),
    /// The server's sign of life, about once a minute.
    None,
}

#[derive(Deserialize)]
struct List<T> {
    metadata: Value,
    items: Vec<T>,
}

/// An event of [`Api::watch`].
#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum Event<T> {
    #[serde(rename = "ADDED", alias = "MODIFIED")]
    Put(T),
    Deleted(T),
    #[serde(skip)]
    Listed(Vec<T>),
}

impl<T: Object> Event<T> {
    /// Brings `known` up to date. It has what `keep` makes of each object.
    pub fn apply_to<V>(self, known: &mut BTreeMap<String, V>, mut keep: impl FnMut(T) -> V) {
        match self {
            Self::Put(object) => drop(known.insert(object.key(), keep(object))),
            Self::Deleted(object) => drop(known.remove(&object.key())),
            Self::Listed(all) => *known = all.into_iter().map(|object| (object.key(), keep(object))).collect(),
        }
    }
}

fn write(request: RequestBuilder) -> Result<Written> {
    match request.send()? {
        response if response.status() == StatusCode::CONFLICT => Ok(Written::Conflict),
        response => accepted(response).map(|_| Written::Yes),
    }
}

fn accepted(response: Response) -> Result<Response> {
    let (status, path) = (response.status(), response.url().path().to_owned());
    if !status.is_success() {
        let details: Value = response.json().unwrap_or_default();
        bail!("the API answered {status} for {path}: {}", details["message"].as_str().unwrap_or_default());
    }
    Ok(response)
}

impl Lister for Api {
    type Error = anyhow::Error;

    fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Api::list(self, path)
    }
}
