//! Calls to other nodes' agents.

use std::{io::Read, time::Duration};

use anyhow::{Result, anyhow};
use kimg_model::{
    api::endpoint::{self, Endpoint},
    decisions::plan::Plan,
    formats::{
        node::NodeConfig,
        pki::{TlsFault, failure_cause},
    },
    values::{
        digest::Digest,
        peer::Peer,
        ports,
        problem::{Code, Problem},
    },
};
use reqwest::{
    StatusCode,
    blocking::{Client, RequestBuilder, Response},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    state::learned_peers::LearnedPeers,
    system::{http, machine::Machine},
};

/// Short, so that one unreachable peer does not delay the requests to the others.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A peer whose kernel answers gets longer. If callers gave up on a busy agent and tried again, it would spend all its
/// time on handshakes that nobody waits for.
const HANDSHAKE: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(5);

/// The error of a peer that is reachable, but cannot handle the request yet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotYet(String);

/// Clones share their connections, so a node makes one client for all its tasks.
#[derive(Clone)]
pub struct Peers(Client);

impl Peers {
    pub fn new(plan: &Plan) -> Result<Self> {
        let builder = http::mutual_tls(&plan.config.trusted_operator_cas().pem(), &plan.config.credential.bundle())?;
        // A request that waits for a change must notice within seconds that its peer has lost power.
        let builder = builder.tcp_keepalive(KEEPALIVE).tcp_keepalive_interval(KEEPALIVE / 5).tcp_keepalive_retries(3);
        let builder = builder.tcp_user_timeout(TIMEOUT).connect_timeout(HANDSHAKE);
        // A control plane certifies only the address that a request comes from.
        Ok(Self(builder.local_address(plan.address()).build()?))
    }

    /// Returns a client that takes any node of the cluster for the one that it calls, since a pool's certificate names no
    /// address. It is only for answers that can be checked in another way.
    pub fn for_checked_answers(config: &NodeConfig) -> Result<Self> {
        let builder = http::mutual_tls(&config.trusted_operator_cas().pem(), &config.credential.bundle())?;
        let builder = builder.tls_danger_accept_invalid_hostnames(true).timeout(Duration::from_mins(2));
        Ok(Self(builder.connect_timeout(TIMEOUT).build()?))
    }

    /// Returns a client that checks no certificate, and so works whatever the clock says.
    pub fn for_signed_answers(config: &NodeConfig) -> Result<Self> {
        let builder = http::builder().identity(http::identity(&config.credential.bundle())?).http1_only();
        Ok(Self(builder.tls_danger_accept_invalid_certs(true).connect_timeout(TIMEOUT).build()?))
    }

    /// Returns up to `limit` bytes of a streamed answer.
    pub fn download<R>(&self, peer: &Peer, request: &R::Request, limit: u64) -> Result<Vec<u8>>
    where
        R: Endpoint<Request: Serialize, Response = endpoint::Stream>,
    {
        let mut bytes = Vec::new();
        respond(peer, self.request::<R>(peer, request)?)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn call<R>(&self, peer: &Peer, request: &R::Request) -> Result<R::Response>
    where
        R: Endpoint<Request: Serialize, Response: DeserializeOwned>,
    {
        send(peer, self.request::<R>(peer, request)?)
    }

    /// Like [`Self::call`] with a short timeout, for a request that is sent to several peers in turn.
    pub fn call_briefly<R>(&self, peer: &Peer, request: &R::Request) -> Result<R::Response>
    where
        R: Endpoint<Request: Serialize, Response: DeserializeOwned>,
    {
        send(peer, self.request::<R>(peer, request)?.timeout(TIMEOUT))
    }

    fn request<R: Endpoint<Request: Serialize>>(&self, peer: &Peer, request: &R::Request) -> Result<RequestBuilder> {
        let url = format!("https://{}{}", peer.address.with_port(ports::AGENT), R::PATH);
        Ok(self.0.request(R::METHOD.as_str().parse()?, url).body(endpoint::json_body(request)?))
    }
}

/// Returns the seed's control planes, then those learned from the cluster, which may have replaced all of the seed's.
pub fn control_planes(machine: &Machine, plan: &Plan) -> Vec<Peer> {
    let mut all = plan.config.cluster.control_planes.clone();
    // Rotating by the node's name spreads the workers over the control planes.
    let first = usize::from(Digest::of(plan.name.as_str()).0[0]) % all.len().max(1);
    all.rotate_left(first);
    let declared: Vec<_> = all.iter().map(|peer| &peer.address).collect();
    let mut learned = LearnedPeers::load(machine).control_planes;
    // Learned peers are IP addresses, which are not in the certificate of a control plane that is declared by DNS name.
    learned.retain(|host| !declared.contains(&host) && declared.iter().all(|host| host.ip().is_some()));
    all.extend(learned.into_iter().filter_map(|address| Some(Peer { name: "control-plane".parse().ok()?, address })));
    all
}

fn send<T: DeserializeOwned>(peer: &Peer, request: RequestBuilder) -> Result<T> {
    Ok(respond(peer, request)?.json()?)
}

/// Sends a request. A refusal or a wrong certificate is a [`Problem`]; other errors may be temporary.
fn respond(peer: &Peer, request: RequestBuilder) -> Result<Response> {
    let response = request.send().map_err(|error| explain(peer, error))?;
    match response.status() {
        StatusCode::OK => Ok(response),
        StatusCode::FORBIDDEN => Err(response.json::<Problem>()?.into()),
        _ => Err(NotYet(response.json::<Problem>()?.cause).into()),
    }
}

fn explain(peer: &Peer, error: reqwest::Error) -> anyhow::Error {
    let Peer { name, address } = peer;
    match TlsFault::of(&error) {
        Some(TlsFault::ForeignCa) => {
            let cause = format!("{name} at {address} has a certificate from another cluster's CA");
            Problem::new(Code::ForeignCa, cause, "Give all nodes seeds from the same cluster folder").into()
        }
        Some(TlsFault::Other(fault)) => {
            let cause = format!("the machine at {address} cannot prove that it is {name}: {fault}");
            Problem::new(Code::WrongPeer, cause, "Check that each machine has its own seed and address").into()
        }
        None if error.is_timeout() => anyhow!("no answer"),
        None => anyhow!(failure_cause(&error)),
    }
}
