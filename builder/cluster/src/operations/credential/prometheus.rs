//! The files with which Prometheus scrapes a cluster as a reader.

use std::path::Path;

use anyhow::Result;
use kimg_base::atomic;
use kimg_model::{
    api::{
        endpoint::Endpoint,
        metrics::{MetricsSource, ScrapeTarget},
        routes,
    },
    formats::{
        cluster_file::{ClusterFile, Node},
        pki::ANY_NODE,
    },
    values::{peer::Peer, ports, roles::Role, yaml},
};
use serde_json::{Value, json};

use crate::folder::{addresses::reach, credential::Credential};

const CA: &str = "ca.crt";
const CERTIFICATE: &str = "client.crt";
const KEY: &str = "client.key";
const ALERTS: &str = "alerts.yml";

pub fn write(out: &Path, Credential { operator_ca, identity, cluster }: &Credential) -> Result<()> {
    let files = [
        (CA, &**operator_ca),
        (CERTIFICATE, &identity.certificate),
        (KEY, identity.key.expose()),
        (ALERTS, kimg_model::asset!("monitoring/alerts.yml")),
        ("prometheus.yml", &yaml::to_string(&config(cluster))?),
    ];
    files.into_iter().try_for_each(|(name, text)| atomic::write(&out.join(name), text, atomic::PRIVATE))
}

/// Servers are listed, so that they are scraped whatever is down. The control planes name the workers.
fn config(cluster: &ClusterFile) -> Value {
    let tls = json!({ "ca_file": CA, "cert_file": CERTIFICATE, "key_file": KEY, "server_name": ANY_NODE });
    let discovery = |node: &Node| {
        let url = format!("https://{}{}", reach(node).with_port(ports::METRICS), routes::ListScrapeTargets::PATH);
        json!({ "url": url, "tls_config": tls })
    };
    let job = |source: MetricsSource| {
        let runs_it = |node: &&Node| source.role().map_or(node.roles.is_server(), |role| node.roles.has(role));
        let target = |node: &Node| ScrapeTarget::of(&Peer { name: node.name.clone(), address: reach(node) });
        let mut job = json!({
            "job_name": source.to_string(), "scheme": "https", "tls_config": tls,
            "metrics_path": format!("{}{source}", routes::FetchMetrics::PATH),
            "static_configs": Vec::from_iter(cluster.nodes.iter().filter(runs_it).map(target)),
            "relabel_configs": [{ "target_label": "cluster", "replacement": cluster.name }],
        });
        if source.role().is_none() {
            job["http_sd_configs"] = cluster.nodes_with(Role::ControlPlane).map(discovery).collect();
        }
        job
    };
    json!({
        "global": { "scrape_interval": "30s", "evaluation_interval": "30s" },
        "rule_files": [ALERTS],
        "scrape_configs": MetricsSource::ALL.map(job),
    })
}
