//! The configuration for kubeadm, which generates the control plane's static pods.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{node::Plan, workloads::CONTROL_PLANE};
use crate::{
    formats::{node::Flags, pki::ControlPlaneKeys},
    values::{digest::Digest, paths, ports, secret::Secret},
};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

/// Returns kubeadm's `extraArgs`, with the first value of each flag. [`Plan::kubeadm_patches`] adds the repeats.
fn extra_args(own: &[(&str, &str)], users: &Flags) -> Value {
    let own = own.iter().copied().filter(|(name, _)| users.get(name).is_none());
    let all = own.chain(users.0.iter().map(|(name, values)| (name.as_str(), values.first())));
    all.map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

/// Longer leader election timeouts for a slow machine, where a controller would otherwise lose its lease and exit while
/// it is still starting.
const SLOW_MACHINE_ELECTION: [(&str, &str); 3] = [
    ("leader-elect-lease-duration", "120s"),
    ("leader-elect-renew-deadline", "100s"),
    ("leader-elect-retry-period", "10s"),
];

/// Higher API rate limits. At its default of 20 requests a second, the controller manager takes 5 s to start and a
/// minute to assign podCIDRs to 1,000 nodes.
const HIGHER_RATE_LIMITS: [(&str, &str); 2] = [("kube-api-qps", "100"), ("kube-api-burst", "200")];

impl Plan {
    /// Returns kubeadm's configuration file. `files` are those of [`Self::named_paths`] that exist on the node.
    pub fn kubeadm_config(&self, files: &BTreeSet<String>) -> String {
        // The user's fields are added to what kubeadm prints, because a change here would restart the control plane.
        let kube_proxy = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            "conntrack": { "maxPerCore": 0 },
        });
        [self.init_configuration(), self.cluster_configuration(files), kube_proxy]
            .map(|part| format!("---\n{part:#}\n"))
            .concat()
    }

    /// Returns patches that add repeated flags to the static pods, by file name. kubeadm would sort the values, but
    /// their order matters: the first `service-account-issuer` signs new tokens.
    pub fn kubeadm_patches(&self) -> Vec<(String, String)> {
        let components = self.components();
        let patch = |(component, flags): (&str, &Flags)| {
            let repeats = flags.0.iter().flat_map(|(name, values)| values.repeats().iter().map(move |it| (name, it)));
            let add = |(name, value)| json!({ "op": "add", "path": "/spec/containers/0/command/-", "value": format!("--{name}={value}") });
            let steps = Vec::from_iter(repeats.map(add));
            (!steps.is_empty()).then(|| (format!("{component}+json.json"), json!(steps).to_string()))
        };
        let flags = [&components.api_server_flags(), &components.controller_manager, &components.scheduler];
        CONTROL_PLANE.into_iter().zip(flags).filter_map(patch).collect()
    }

    /// Returns the folder for the patches. It is named after their digest, so patches of earlier settings are never
    /// read.
    pub fn kubeadm_patch_folder(&self) -> Option<String> {
        let patches = self.kubeadm_patches();
        let name = Digest::of(json!(patches).to_string()).short();
        (!patches.is_empty()).then(|| format!("{}/{name}", paths::KUBEADM_PATCHES))
    }

    fn init_configuration(&self) -> Value {
        let mut configuration = json!({
            "apiVersion": API_VERSION,
            "kind": "InitConfiguration",
            "localAPIEndpoint": { "advertiseAddress": self.address(), "bindPort": ports::API_SERVER },
            "nodeRegistration": { "name": self.name, "criSocket": format!("unix://{}", paths::CONTAINERD_SOCKET) },
            // kubeadm always creates a token, which could join any node. This one is never shown, and expires at once.
            "bootstrapTokens": [{ "ttl": "1s" }],
            // This also sets the start-up probes, which would otherwise kill an API server that is merely slow.
            "timeouts": { "controlPlaneComponentHealthCheck": "30m" },
        });
        if let Some(folder) = self.kubeadm_patch_folder() {
            configuration["patches"] = json!({ "directory": folder });
        }
        configuration
    }

    fn cluster_configuration(&self, files: &BTreeSet<String>) -> Value {
        let (cluster, components) = (&self.config.cluster, self.components());
        let election: &[_] = if self.is_slow { &SLOW_MACHINE_ELECTION } else { &[] };
        // The controller manager refuses to sign with a file that has two certificates.
        let has_two_cas = self.config.also_trusted(|it| &it.kubernetes_ca).is_some();
        let signer: &[_] = if has_two_cas { &[("cluster-signing-cert-file", paths::SIGNING_CA)] } else { &[] };
        let mut names = vec!["localhost".to_owned()];
        names.extend(cluster.vip.iter().map(ToString::to_string));
        names.extend(cluster.api_names.iter().chain(self.grant.holder.address()).map(ToString::to_string));
        let api_server = [
            ("encryption-provider-config", paths::ENCRYPTION_CONFIG),
            ("kubelet-certificate-authority", paths::CA),
            // Without this, open watches keep the server, and so the node's shutdown, waiting until it is killed.
            ("shutdown-watch-termination-grace-period", "2s"),
        ];
        let component = |own: &[(&str, &str)], users: &Flags| {
            let arguments = extra_args(&[own, &[("profiling", "false")]].concat(), users);
            json!({ "extraArgs": arguments, "extraVolumes": self.extra_volumes(users, files) })
        };
        let mut api_server = component(&api_server, &components.api_server_flags());
        api_server["certSANs"] = names.into();
        json!({
            "apiVersion": API_VERSION,
            "kind": "ClusterConfiguration",
            "clusterName": cluster.name,
            "kubernetesVersion": format!("v{}", self.image.kubernetes.version),
            "imageRepository": self.image.kubernetes.image_repository,
            "controlPlaneEndpoint": format!("127.0.0.1:{}", ports::API_BALANCER),
            "encryptionAlgorithm": "ECDSA-P256",
            "certificateValidityPeriod": cluster.certificate_lifetime,
            "networking": { "podSubnet": cluster.pod_subnet, "serviceSubnet": cluster.service_subnet, "dnsDomain": cluster.dns_domain },
            "etcd": { "external": {
                "endpoints": [format!("https://127.0.0.1:{}", ports::ETCD_BALANCER)],
                "caFile": paths::ETCD_CA,
                "certFile": paths::ETCD_CERTIFICATE,
                "keyFile": paths::ETCD_KEY,
            } },
            "apiServer": api_server,
            "controllerManager": component(&[election, &HIGHER_RATE_LIMITS, signer].concat(), &components.controller_manager),
            "scheduler": component(election, &components.scheduler),
        })
    }
}

impl ControlPlaneKeys {
    pub fn encryption_config(&self) -> Secret {
        let keys = Vec::from_iter([self.secrets_key()].into_iter().chain(self.other_encryption_key.clone()));
        let provider = json!({ "secretbox": { "keys": keys } });
        let config = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{ "resources": ["secrets"], "providers": [provider] }],
        });
        Secret::new(config.to_string())
    }
}
