//! The kube-proxy and CoreDNS objects: those of kubeadm, adapted to the baked images and the cluster's settings.

use serde_json::{Map, Value, json};

use super::node::Plan;
use crate::{
    decisions::workload::{
        addons::{Addon, Part},
        dns,
    },
    formats::{
        image::{STABLE_COREDNS, STABLE_KUBE_PROXY},
        node::{AddonSettings, DnsSettings},
    },
    values::{cloud::UNINITIALIZED_TAINT, dns::NameServer, json::merge_json, template::fill, yaml},
};

/// The start of the line in kubeadm's Corefile that sends all other names to the node's servers.
const DEFAULT_FORWARD: &str = "forward . /etc/resolv.conf";

impl Plan {
    /// Returns the objects to apply. `printed` is the output of kubeadm's add-on phases with `--print-manifest`.
    pub fn addon_objects(&self, printed: &[String], settings: &AddonSettings) -> Result<Vec<Value>, String> {
        let mut objects = Vec::new();
        for text in [crate::asset!("templates/node-reader.yaml")].into_iter().chain(printed.iter().map(String::as_str))
        {
            objects
                .extend(yaml::documents(text).map_err(|error| error.to_string())?.into_iter().filter(Value::is_object));
        }
        objects.iter_mut().try_for_each(|object| self.adapt_addon(object, settings))?;
        // Workloads go last: a pod is refused until its service account exists, and is retried only after a pause.
        objects.sort_by_key(|object| object.pointer("/spec/template").is_some());
        Ok(objects)
    }

    fn adapt_addon(&self, object: &mut Value, settings: &AddonSettings) -> Result<(), String> {
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("resourceVersion");
        }
        if object.pointer("/spec/template").is_some() {
            adapt_workload(object, settings);
        }
        // A cloud controller may need DNS before it can set up any Node.
        if self.config.cloud_provider.is_some()
            && object["metadata"]["name"] == Addon::CoreDns.name()
            && let Some(Value::Array(tolerations)) = object.pointer_mut("/spec/template/spec/tolerations")
        {
            tolerations.push(json!({ "key": UNINITIALIZED_TAINT, "operator": "Exists", "effect": "NoSchedule" }));
        }
        if let Some(Value::String(corefile)) = object.pointer_mut("/data/Corefile") {
            *corefile = self.corefile(corefile, &settings.dns)?;
        }
        if let Some(Value::String(config)) = object.pointer_mut("/data/config.conf")
            && let Some(fields) = settings.kube_proxy.fields().filter(|fields| !fields.is_empty())
        {
            *config = self.kube_proxy_config(config, fields).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    fn kube_proxy_config(&self, kubeadms: &str, fields: &Map<String, Value>) -> yaml::Result<String> {
        let mut config = yaml::documents(kubeadms)?.pop().unwrap_or_default();
        merge_json(&mut config, &fields.clone().into());
        if self.in_container {
            // The table's size belongs to the host, and kube-proxy exits if it cannot set it.
            merge_json(&mut config, &json!({ "conntrack": { "maxPerCore": 0 } }));
        }
        // JSON is YAML, and means the same in every version of YAML.
        Ok(format!("{config:#}\n"))
    }

    fn corefile(&self, kubeadms: &str, dns: &DnsSettings) -> Result<String, String> {
        let list = |servers: &[NameServer]| Vec::from_iter(servers.iter().map(NameServer::to_string)).join(" ");
        let is_understood = |line: &&str| {
            !line.trim_start().starts_with("disable ") || knows_cache_disable(&self.image.kubernetes.coredns_version)
        };
        let mut corefile: String = kubeadms.split_inclusive('\n').filter(is_understood).collect();
        if !dns.upstreams.is_empty() {
            let (before, after) = corefile
                .split_once(DEFAULT_FORWARD)
                .ok_or("this kubeadm's Corefile has no place for `dns.upstreams`; use a newer kimg")?;
            corefile = format!("{before}forward . {}{after}", list(&dns.upstreams));
        }
        for (domain, servers) in &dns.stub_domains {
            let block = crate::asset!("templates/stub-domain.Corefile");
            corefile += &fill(block, &[("DOMAIN", domain), ("SERVERS", &list(servers))]);
        }
        Ok(corefile)
    }
}

fn adapt_workload(workload: &mut Value, settings: &AddonSettings) {
    let is_dns = workload["metadata"]["name"] == Addon::CoreDns.name();
    let (part, image) = if is_dns { (Part::Corefile, STABLE_COREDNS) } else { (Part::KubeProxy, STABLE_KUBE_PROXY) };
    // Without settings the pod template stays as it always was, so an upgrade restarts no pod.
    let has_settings = settings.fingerprint(part.addon()).is_some();
    if let Some(container) = workload.pointer_mut("/spec/template/spec/containers/0") {
        container["image"] = image.into();
        // CoreDNS always misses its first probe, so probe every second instead of every ten. It still takes 30 s to fail.
        if let Some(probe) = container.get_mut("readinessProbe") {
            merge_json(probe, &json!({ "periodSeconds": 1, "failureThreshold": 30 }));
        }
        if has_settings {
            // Lets a failed trial quote why the pod refused the settings.
            container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        }
    }
    let patches = [
        dns::spread_patch(workload),
        has_settings.then(|| settings.workload_patch(part)),
        is_dns.then(|| settings.workload_patch(Part::DnsReplicas)),
    ];
    patches.iter().flatten().for_each(|patch| merge_json(workload, patch));
}

/// Whether CoreDNS accepts the `disable` lines in kubeadm's Corefile. Before 1.10 it refuses to start.
fn knows_cache_disable(version: &str) -> bool {
    let numbers: Vec<u32> =
        version.trim_start_matches('v').split('.').map_while(|number| number.parse().ok()).collect();
    numbers.as_slice() >= [1, 10].as_slice()
}
