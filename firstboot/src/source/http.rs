//! The HTTP client for all metadata services. It returns each failure as a problem, and leaves retries to the caller.

use std::{cell::RefCell, collections::BTreeSet, fmt::Display, net::SocketAddr, time::Duration};

use anyhow::{Result, bail};
use kimg_model::{
    cloud_init::seed::SeedFiles,
    formats::pki::TlsFault,
    values::problem::{Code, Problem},
};
use reqwest::{
    Method, StatusCode, Url,
    blocking::Client,
    header::{HeaderMap, HeaderValue},
    redirect::Policy,
};

use super::tree::{Tree, read_limited};

const UNREACHABLE: Code = Code::MetadataUnreachable;
/// NoCloud's optional files. S3 answers 403 for a missing object, unless the caller may list the bucket.
const MAY_BE_FORBIDDEN: [&str; 2] = ["vendor-data", "network-config"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// OpenStack's service can take ten seconds to send its first answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Service {
    client: Client,
    base: String,
    /// The URL for messages, without the password or query that it may contain.
    shown: String,
    headers: HeaderMap,
    answered_from: RefCell<BTreeSet<SocketAddr>>,
}

/// Resolves the URL's host. Returns no addresses if `url` is not a URL.
pub fn addresses(url: &str) -> Vec<SocketAddr> {
    Url::parse(url).ok().and_then(|url| url.socket_addrs(|| None).ok()).unwrap_or_default()
}

pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Problem>().is_some_and(|problem| problem.code == UNREACHABLE)
}

pub fn broken(cause: String) -> Problem {
    Problem::new(
        Code::MetadataBroken,
        cause,
        "Check the platform's metadata settings for this machine; the node keeps trying",
    )
}

impl Service {
    pub fn new(base: &str) -> Result<Self> {
        let Some(url) = Url::parse(base).ok().filter(|url| ["http", "https"].contains(&url.scheme())) else {
            bail!(broken("the seed URL must start with http://, https://, file:// or /".to_owned()));
        };
        // Follow redirects only within the same server, because pods are blocked from that server only.
        let origin = url.origin();
        let redirects = Policy::custom(move |hop| {
            if hop.url().origin() == origin && hop.previous().len() < 10 { hop.follow() } else { hop.stop() }
        });
        let mut client =
            Client::builder().no_proxy().redirect(redirects).connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT);
        if url.scheme() == "http" {
            // Loading the system's CA certificates is slow under emulation, and plain HTTP does not need them.
            client = client.tls_certs_only([]);
        }
        let shown = url.origin().ascii_serialization();
        Ok(Self {
            client: client.build()?,
            base: base.to_owned(),
            shown,
            headers: HeaderMap::new(),
            answered_from: RefCell::default(),
        })
    }

    pub fn set_header(&mut self, name: &'static str, value: &[u8]) -> Result<()> {
        self.headers.insert(name, HeaderValue::from_bytes(value)?);
        Ok(())
    }

    /// Sends a request. Returns `None` if the server has no such item.
    pub fn request(&self, method: Method, name: &str, body: Option<String>) -> Result<Option<Vec<u8>>> {
        let problem = |cause: &dyn Display, remedy| {
            Problem::new(UNREACHABLE, format!("{} does not serve `{name}`: {cause}", self.shown), remedy)
        };
        let unreachable =
            |cause: String| problem(&cause, "Check this machine's network and DHCP; the node keeps trying");
        let mut request = self.client.request(method, self.url(name)).headers(self.headers.clone());
        if let Some(body) = body {
            request = request.body(body);
        }
        let response = request.send().map_err(|error| {
            let (fault, error) = (TlsFault::of(&error), anyhow::Error::new(error.without_url()));
            match fault {
                Some(_) => problem(
                    error.root_cause(),
                    "Give the server a certificate that the image trusts, or put the seed on a drive",
                ),
                None => unreachable(error.root_cause().to_string()),
            }
        })?;
        self.answered_from.borrow_mut().extend(response.remote_addr());
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::NO_CONTENT | StatusCode::METHOD_NOT_ALLOWED => Ok(None),
            StatusCode::FORBIDDEN if MAY_BE_FORBIDDEN.contains(&name) => Ok(None),
            status if status.is_success() => {
                Ok(Some(read_limited(response).map_err(|_| unreachable("the response was cut off".to_owned()))?))
            }
            status if status.is_server_error() || [401, 408, 410, 429].contains(&status.as_u16()) => {
                bail!(unreachable(format!("it returned {status}")))
            }
            status => bail!(broken(format!("{} refuses `{name}` with {status}", self.shown))),
        }
    }

    /// Adds this server's addresses to `files`, so that pods can be blocked from them.
    pub fn mark(&self, files: SeedFiles) -> SeedFiles {
        // Include the addresses that answered, since a second lookup may fail or return different ones.
        let mut all = self.answered_from.borrow().clone();
        all.extend(addresses(&self.base));
        SeedFiles { served_from: all.into_iter().collect(), ..files }
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.get(name)?.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
    }

    /// Gets an item that the platform always provides, and fails if it is missing.
    pub fn required(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.get(name)?.ok_or_else(|| broken(format!("{} has no `{name}`", self.shown)))?)
    }

    /// Builds a URL as NoCloud does: `name` replaces `%s`, or is appended, after a `/` unless the base has a query.
    fn url(&self, name: &str) -> String {
        match &self.base {
            base if base.contains("%s") => base.replace("%s", name),
            base if base.contains('?') || base.ends_with('/') => format!("{base}{name}"),
            base => format!("{base}/{name}"),
        }
    }
}

impl Tree for Service {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.request(Method::GET, name, None)
    }

    fn describe(&self) -> String {
        self.shown.clone()
    }
}
