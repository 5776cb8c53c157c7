//! Calls the routes of the node API, with the operator's certificate.

use std::{collections::HashMap, fmt::Display, io::Write, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use kimg_model::{
    api::{
        endpoint::{Endpoint, Stream, json_body},
        recovery::Tombstones,
        routes,
        status::NodeStatus,
    },
    formats::pki::{ClusterKeys, Grant, Holder, Identity, TlsFault, failure_cause, node_key, tls_provider},
    values::{
        digest::Digest,
        name::Host,
        peer::Peer,
        ports,
        problem::{Code, Problem},
    },
};
use reqwest::{
    blocking::{self, Body, RequestBuilder, Response},
    header::CONTENT_TYPE,
    tls::TlsInfo,
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::{Serialize, de::DeserializeOwned};
use time::OffsetDateTime;

use super::{
    pace::Pace,
    timeouts,
    verifier::{Expected, GrantVerifier},
};
use crate::folder::{Folder, Locked, state::State};

const MOST_OPEN_FILES: u64 = 65536;

/// The way to all agents of one cluster.
pub struct Client {
    current: Authority,
    /// The other operator CA, which some nodes have while `kimg cluster rotate` is unfinished.
    other: Option<Authority>,
    /// The static addresses of nodes that are declared by a DNS name, which this machine need not be able to resolve.
    static_addresses: HashMap<String, IpAddr>,
    tombstones: Tombstones,
    status_timeout: Duration,
    pace: Pace,
}

/// An operator CA, and the operator's certificate from it.
struct Authority {
    certificate: String,
    operator: Identity,
    /// Kept, because statuses are asked often and of all nodes at once.
    to_any_node: Https,
}

struct Https {
    client: blocking::Client,
    verifier: Arc<GrantVerifier>,
}

/// The agent of one node. Every call checks that the machine has the expected grant.
#[derive(Clone)]
pub struct Agent<'a> {
    client: &'a Client,
    address: Host,
    expected: Expected,
    pin: Option<Digest>,
}

impl Client {
    pub fn new(keys: &ClusterKeys, state: &State) -> Result<Self> {
        let authority = |ca: &Identity| {
            let now = OffsetDateTime::now_utc();
            Authority::new(&ca.certificate, Grant::operator(state.issuance.generation, now).sign(ca, now)?)
        };
        Ok(Self::with(authority(&keys.operator_ca)?, keys.previous_operator_ca().map(authority).transpose()?, state))
    }

    /// Opens a cluster folder or a credential folder.
    pub fn open(folder: &Folder) -> Result<(Self, State)> {
        let Some(credential) = folder.credential()? else {
            let (keys, state) = folder.cluster()?;
            return Ok((Self::new(&keys, &state)?, state));
        };
        credential.check_not_expired()?;
        let state = State::new(credential.cluster);
        Ok((Self::with(Authority::new(&credential.operator_ca, credential.identity)?, None, &state), state))
    }

    /// Like [`Self::open`], for a command that changes the cluster and not the folder.
    pub fn open_locked(folder: &Folder) -> Result<(Locked<'_>, Self, State)> {
        // This comes first, because locking would create a missing folder.
        folder.known_state()?;
        let locked = folder.open_for_writing()?;
        Self::open(folder).map(|(client, state)| (locked, client, state))
    }

    fn with(current: Authority, other: Option<Authority>, state: &State) -> Self {
        // A survey has a connection to every node, and most shells allow only 256 or 1,024 files.
        rlimit::increase_nofile_limit(MOST_OPEN_FILES).ok();
        let static_addresses =
            state.cluster.nodes.iter().filter_map(|node| Some((node.address.to_string(), node.ip()?)));
        Self {
            current,
            other,
            static_addresses: static_addresses.collect(),
            tombstones: state.issuance.tombstones.clone(),
            status_timeout: timeouts::QUICK,
            pace: Pace::default(),
        }
    }

    /// Returns the certificate that the nodes see, which also signs updates.
    pub fn identity(&self) -> &Identity {
        &self.current.operator
    }

    /// Fails if the nodes would refuse the route, so that a command can stop before it has done anything.
    pub fn check_may_call<R: Endpoint>(&self) -> Result<()> {
        let own = Grant::from_pem(&self.identity().certificate).context("the credential is damaged")?;
        Ok(routes::authorise(&own, R::METHOD.as_str(), R::PATH).map(drop)?)
    }

    /// Gives nodes more time to send their status, for a command that would skip a slow one.
    pub fn with_longer_timeout(self) -> Self {
        Self { status_timeout: timeouts::of::<routes::Status>(), ..self }
    }

    pub fn agent(&self, address: &Host, expected: Expected) -> Agent<'_> {
        Agent { client: self, address: address.clone(), expected, pin: None }
    }

    /// Returns the agent of a node of any kind.
    pub fn node(&self, node: &Peer) -> Agent<'_> {
        self.agent(&node.address, Expected::Named(node.name.clone()))
    }

    /// Returns the agent of an etcd member or a control plane, given with its address as it was declared.
    pub fn server(&self, server: &Peer) -> Agent<'_> {
        let holder = Holder::Node { name: server.name.clone(), address: server.address.clone() };
        let min_generation = self.tombstones.get(&server.name).copied().unwrap_or_default();
        self.agent(&server.address, Expected::Holder { holder, min_generation })
    }

    /// Returns the status of whichever node is at `address`, and its grant. Only that and `node_key` are proven.
    pub fn status(&self, address: &Host) -> Result<(NodeStatus, Grant)> {
        let response = self.with_either_ca(|authority| self.ask_status(authority, address))?;
        let certificate = response.extensions().get::<TlsInfo>().and_then(TlsInfo::peer_certificate);
        let grant = certificate.and_then(Grant::from_der).context("its certificate names no node")?;
        let node_key = certificate.and_then(node_key::fingerprint);
        Ok((NodeStatus { node_key, ..response.json()? }, grant))
    }

    /// Whether the node still has the operator CA that `kimg cluster rotate` is replacing.
    pub fn has_retired_ca(&self, address: &Host) -> bool {
        self.other.is_some() && self.ask_status(&self.current, address).is_err_and(|it| has_code(&it, Code::ForeignCa))
    }

    fn ask_status(&self, authority: &Authority, address: &Host) -> Result<Response> {
        let (https, url) = (&authority.to_any_node, self.url(address, routes::Status::PATH));
        self.pace.wait_for_turn();
        https.send(https.client.get(url).timeout(self.status_timeout))
    }

    fn with_either_ca(&self, send: impl Fn(&Authority) -> Result<Response>) -> Result<Response> {
        match (send(&self.current), &self.other) {
            (Err(error), Some(other)) if has_code(&error, Code::ForeignCa) => send(other),
            (response, _) => response,
        }
    }

    fn url(&self, address: &Host, path: &str) -> String {
        let host = self.static_addresses.get(&address.to_string()).map_or_else(|| address.clone(), |ip| Host::Ip(*ip));
        format!("https://{}{path}", host.with_port(ports::AGENT))
    }
}

impl Agent<'_> {
    /// Makes every call fail unless the machine has the key with this fingerprint.
    pub fn pinned(self, pin: Option<Digest>) -> Self {
        Self { pin, ..self }
    }

    pub fn call<R>(&self, request: &R::Request) -> Result<R::Response>
    where
        R: Endpoint<Request: Serialize, Response: DeserializeOwned>,
    {
        let body = json_body(request)?;
        let with_body =
            |request: RequestBuilder| Ok(request.header(CONTENT_TYPE, "application/json").body(body.clone()));
        Ok(self.send::<R>("", with_body)?.json()?)
    }

    /// Calls a route that takes no request.
    pub fn ask<R: Endpoint<Request = (), Response: DeserializeOwned>>(&self) -> Result<R::Response> {
        Ok(self.send::<R>("", Ok)?.json()?)
    }

    /// Like [`Self::ask`], but waits no longer than for a status.
    pub fn ask_quickly<R: Endpoint<Request = (), Response: DeserializeOwned>>(&self) -> Result<R::Response> {
        Ok(self.send::<R>("", |request| Ok(request.timeout(self.client.status_timeout)))?.json()?)
    }

    /// Streams a request. `open` is called again if the node turns out to have the retired CA.
    pub fn upload<R>(&self, open: impl Fn() -> Result<Body>) -> Result<R::Response>
    where
        R: Endpoint<Request = Stream, Response: DeserializeOwned>,
    {
        Ok(self.send::<R>("", |request| Ok(request.body(open()?)))?.json()?)
    }

    /// Streams a response into `sink`. `name` is the end of the path, for a route that takes one.
    pub fn download<R: Endpoint<Response = Stream>>(&self, name: impl Display, sink: &mut dyn Write) -> Result<()> {
        Ok(kimg_base::hashing::copy(self.open::<R>(&name.to_string())?, sink).map(drop)?)
    }

    /// Like [`Self::download`], but returns the response to read from.
    pub fn open<R: Endpoint<Response = Stream>>(&self, name: &str) -> Result<Response> {
        self.send::<R>(name, Ok)
    }

    fn send<R: Endpoint>(
        &self,
        path_end: &str,
        finish: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let url = self.client.url(&self.address, &format!("{}{path_end}", R::PATH));
        self.client.with_either_ca(|authority| {
            self.client.pace.wait_for_turn();
            let https = Https::new(&authority.certificate, &authority.operator, self.expected.clone(), self.pin)?;
            https.send(finish(https.client.request(R::METHOD.as_str().parse()?, &url).timeout(timeouts::of::<R>()))?)
        })
    }
}

impl Authority {
    fn new(certificate: &str, operator: Identity) -> Result<Self> {
        let to_any_node = Https::new(certificate, &operator, Expected::AnyNode, None)?;
        Ok(Self { certificate: certificate.to_owned(), operator, to_any_node })
    }
}

impl Https {
    fn new(operator_ca: &str, operator: &Identity, expected: Expected, pin: Option<Digest>) -> Result<Self> {
        let verifier = Arc::new(GrantVerifier::new(operator_ca, expected, pin)?);
        let mut tls = ClientConfig::builder_with_provider(tls_provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(operator.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(operator.key.expose().as_bytes())?,
            )?;
        tls.alpn_protocols = vec![b"http/1.1".into(), node_key::REQUEST.into()];
        let builder = blocking::Client::builder().no_proxy().tls_backend_preconfigured(tls).tls_info(true);
        Ok(Self { client: builder.connect_timeout(timeouts::QUICK).build()?, verifier })
    }

    /// A refusal, by the node or of its certificate, is a [`Problem`]. Other errors may pass by themselves.
    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().map_err(|error| match self.verifier.refusal.get() {
            Some(problem) => problem.clone().into(),
            None if error.is_timeout() => anyhow!("no answer"),
            None if TlsFault::of(&error) == Some(TlsFault::ForeignCa) => {
                let cause = "the node has a certificate from another cluster's CA";
                Problem::new(Code::ForeignCa, cause, "Give it a seed from this cluster folder or, after `kimg cluster rotate`, get a new copy of the folder").into()
            }
            None => anyhow!(failure_cause(&error)),
        })?;
        if response.status().is_success() { Ok(response) } else { Err(response.json::<Problem>()?.into()) }
    }
}

fn has_code(error: &anyhow::Error, code: Code) -> bool {
    error.downcast_ref::<Problem>().is_some_and(|problem| problem.code == code)
}

/// Whether a call failed because the node's release is too old to have the route.
pub fn is_unknown_route(error: &anyhow::Error) -> bool {
    has_code(error, Code::NotAllowed)
}
