//! Works out from other files whose data is on this disk, if the membership record is lost.

use anyhow::Result;
use fs_err as fs;
use kimg_model::{
    formats::{node::NodeConfig, pki::common_name},
    values::{name::Name, problem::Problem},
};

use super::mismatch::{difference, refusal};
use crate::{
    state::{kept_seed, paths},
    system::machine::Machine,
};

/// The files that identify a disk's node. Each is written only after its seed has passed the membership check.
#[derive(Default)]
pub struct Traces {
    kept_seed: Option<NodeConfig>,
    kubelet_certificate: Option<String>,
    etcd_certificate: Option<String>,
}

impl Traces {
    pub fn on_disk(machine: &Machine) -> Self {
        Self {
            kept_seed: kept_seed::config(machine),
            kubelet_certificate: fs::read_to_string(machine.path(paths::KUBELET_SERVING)).ok(),
            etcd_certificate: fs::read_to_string(machine.path(paths::ETCD_CERTIFICATE)).ok(),
        }
    }

    /// Keeps only kubelet's certificate. The other traces are written earlier, while the seed may still be replaced.
    pub fn of_having_joined(self) -> Self {
        Self { kubelet_certificate: self.kubelet_certificate, ..Self::default() }
    }

    pub fn name(&self) -> Option<Name> {
        [&self.kubelet_certificate, &self.etcd_certificate].into_iter().flatten().find_map(|pem| node_named_in(pem))
    }

    /// Fails unless every readable trace matches the seed. Returns `None` if no trace is readable.
    pub fn check(&self, config: &NodeConfig) -> Result<Option<()>, Problem> {
        let mut findings = Vec::new();
        if let Some(kept) = &self.kept_seed {
            let owner = kept.grant()?.holder.name().to_owned();
            let other = difference(kept.cluster_id() == config.cluster_id(), config, |holder| holder.name() == owner)?;
            findings.push((owner, other));
        }
        let (kubernetes_cas, etcd_cas) = (Some(config.trusted_kubernetes_cas()), config.trusted_etcd_cas());
        for (pem, cas) in [(&self.kubelet_certificate, kubernetes_cas), (&self.etcd_certificate, etcd_cas)] {
            let Some((pem, name)) = pem.as_ref().and_then(|pem| Some((pem, node_named_in(pem)?))) else { continue };
            let other = match cas {
                Some(cas) => difference(cas.has_issued(pem), config, |holder| holder.covers(&name))?,
                None => Some("that of a worker".to_owned()),
            };
            findings.push((name.to_string(), other));
        }
        match findings.iter().find_map(|(owner, other)| Some(refusal(owner, other.as_ref()?))) {
            Some(refusal) => Err(refusal),
            None => Ok(findings.first().map(drop)),
        }
    }
}

fn node_named_in(certificate: &str) -> Option<Name> {
    common_name(certificate)?.trim_start_matches("system:node:").parse().ok()
}

#[cfg(test)]
mod tests {

    use kimg_model::{
        decisions::cluster::IssuedCredentials,
        formats::{
            cluster_file::ClusterFile,
            pki::{ClusterKeys, Identity, Subject},
        },
        values::digest::Digest,
    };
    use serde_json::json;
    use time::{Duration, OffsetDateTime};

    use super::*;

    /// Returns the seeds of `a`, `b` and the pool `spot`.
    fn seeds_of_a_new_cluster() -> Vec<NodeConfig> {
        let node = |name, address| json!({"name": name, "address": address, "roles": ["etcd", "control-plane"]});
        let file =
            json!({"name": "c", "node": [node("a", "10.0.0.1"), node("b", "10.0.0.2")], "pool": [{"name": "spot"}]});
        let cluster: ClusterFile = serde_json::from_value(file).unwrap();
        let now = OffsetDateTime::now_utc().truncate_to_second();
        let keys = ClusterKeys::generate(now).unwrap();
        let credentials = IssuedCredentials::none(&cluster).renewed(&cluster, Digest::of([]), &keys, now).unwrap();
        cluster.nodes_and_pools().map(|node| credentials.node_config(&cluster, &node, &keys).unwrap()).collect()
    }

    fn certificate(ca: &Identity, name: &str) -> Option<String> {
        Some(ca.issue(&Subject::client(name, "any"), OffsetDateTime::now_utc(), Duration::DAY).unwrap().certificate)
    }

    #[test]
    fn any_one_trace_lets_the_nodes_own_seed_in_and_no_other() {
        let seeds = [seeds_of_a_new_cluster(), seeds_of_a_new_cluster()].concat();
        let (ca, etcd_ca) =
            (&seeds[0].control_plane.as_ref().unwrap().kubernetes_ca, seeds[0].etcd_ca.as_ref().unwrap());
        let kubelet = |name| Traces { kubelet_certificate: certificate(ca, name), ..Traces::default() };
        for (traces, own) in [
            (Traces { kept_seed: Some(seeds[0].clone()), ..Traces::default() }, 0),
            (Traces { etcd_certificate: certificate(etcd_ca, "a"), ..Traces::default() }, 0),
            (kubelet("system:node:b"), 1),
            (kubelet("system:node:spot-7"), 2),
        ] {
            for (index, seed) in seeds.iter().enumerate() {
                let expected = if index == own { Ok(Some(())) } else { Err("seed-of-another-node".to_owned()) };
                assert_eq!(traces.check(seed).map_err(|problem| problem.code.to_string()), expected, "{own}, {index}");
            }
        }
        assert_eq!(kubelet("system:node:spot-7").name().unwrap().as_str(), "spot-7");
        assert!(Traces { kept_seed: Some(seeds[0].clone()), ..kubelet("system:node:b") }.check(&seeds[0]).is_err());
        assert_eq!(Traces { kubelet_certificate: Some(String::new()), ..Traces::default() }.check(&seeds[0]), Ok(None));
    }
}
