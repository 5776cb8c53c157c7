//! Orders the TLS handshakes, so that a thousand workers that boot at once delay neither the operator nor etcd's peers.

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use rustls::{ServerConfig, server::Acceptor};
use tokio::{net::TcpStream, sync::Mutex, task::yield_now};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::tls;
use crate::agent::Agent;

pub struct Handshakes {
    config: Arc<ServerConfig>,
    servers: Vec<IpAddr>,
    /// Lets one waiting handshake begin in each turn of the runtime.
    turnstile: Mutex<()>,
}

impl Handshakes {
    pub fn new(agent: &Agent) -> Result<Self> {
        let cluster = &agent.config.cluster;
        let servers = cluster.control_planes.iter().chain(&cluster.etcd_members).filter_map(|peer| peer.address.ip());
        Ok(Self { config: Arc::new(tls::config(agent)?), servers: servers.collect(), turnstile: Mutex::default() })
    }

    pub async fn accept(&self, stream: TcpStream, source: IpAddr) -> Option<TlsStream<TcpStream>> {
        let greeting = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
        // Only `kimg` asks for the node's key. Nothing is proven yet, so this decides no more than the order.
        if !tls::wants_node_key(&greeting.client_hello()) && !self.servers.contains(&source) {
            let _turn = self.turnstile.lock().await;
            yield_now().await;
        }
        greeting.into_stream(self.config.clone()).await.ok()
    }
}
