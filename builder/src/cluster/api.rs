//! Finds an API server that works.

use std::{sync::mpsc, thread, time::Duration};

use anyhow::Result;
use kimg_model::{
    cluster::{ClusterFile, Endpoint},
    node::Role,
    pki::ClusterKeys,
};
use reqwest::{Certificate, blocking::Client};

use super::status::reach;

/// The ways to the API, the shared one first.
pub fn endpoints(cluster: &ClusterFile) -> Vec<Endpoint> {
    let own = cluster.nodes_with(Role::ControlPlane).map(|node| Endpoint::api_server(reach(node)));
    cluster.shared_endpoint().into_iter().chain(own).collect()
}

/// Whichever endpoint is the first to say that it is ready. With none, the first: its error will say most.
pub fn pick(cluster: &ClusterFile, keys: &ClusterKeys) -> Result<Option<Endpoint>> {
    let endpoints = endpoints(cluster);
    let (ready, first_ready) = mpsc::channel();
    if endpoints.len() > 1 {
        let ca = Certificate::from_pem(keys.control_plane.kubernetes_ca.certificate.as_bytes())?;
        let client = Client::builder().no_proxy().tls_certs_only([ca]).timeout(Duration::from_secs(3)).build()?;
        for endpoint in endpoints.clone() {
            let (client, ready) = (client.clone(), ready.clone());
            thread::spawn(move || {
                if client
                    .get(format!("{}/readyz", endpoint.url()))
                    .send()
                    .is_ok_and(|response| response.status().is_success())
                {
                    ready.send(endpoint).ok();
                }
            });
        }
    }
    drop(ready);
    Ok(first_ready.recv().ok().or_else(|| endpoints.into_iter().next()))
}
