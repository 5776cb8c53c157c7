//! Creates kubeadm's objects in a cluster: its configuration, RBAC and add-ons. Any control plane may do it.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    decisions::{
        plan::Plan,
        workload::addons::{self, Addon, AddonRecord, Part},
    },
    formats::node::{AddonSettings, NodeConfig},
    values::{version::Version, yaml},
};
use serde_json::{Value, json};

use super::{
    api::{Api, CONFIG_MAPS, Written},
    kubeadm,
    objects::ConfigMap,
};
use crate::system::progress::Progress;

/// The ConfigMap that is written last. It records the Kubernetes version that the objects are for.
const MARKER: &str = "/api/v1/namespaces/kube-system/configmaps/kimg";
const VERSION_KEY: &str = "kubernetes-version";
/// The pause before a retry. While another control plane creates the DNS Service, its address is refused as taken.
const CONCURRENT_WRITE: Duration = Duration::from_millis(500);

fn are_current(plan: &Plan, api: &Api) -> Result<bool> {
    let marker = api.get::<ConfigMap>(MARKER)?.unwrap_or_default();
    let done = marker.data.get(VERSION_KEY).and_then(|text| text.parse::<Version>().ok());
    Ok(done.is_some_and(|done| done >= plan.image.kubernetes.version))
}

/// Applies kube-proxy, CoreDNS and the other objects that a worker needs.
pub fn ensure_addons(plan: &Plan, api: &Api, progress: &Progress) -> Result<()> {
    let is_on_trial = progress.status().settings.is_some_and(|it| it.on_trial == Some(plan.config.generation));
    // These are the cluster's settings, which may be later than this node's.
    let settings = follow_settings(plan, &plan.config, is_on_trial, api)?;
    if are_current(plan, api)? {
        return Ok(());
    }
    let addons = Vec::from_iter(Addon::ALL.into_iter().filter(|addon| settings.has(*addon)));
    for (path, object) in objects(plan, &addons, &settings)? {
        if apply(api, &path, &object)? == Written::Conflict {
            progress.warn(&format!("{path} was changed by hand, and is left as it is"));
        }
    }
    Ok(())
}

/// Gives the add-ons the settings of `config`, unless they have later ones. Returns the settings that they have.
pub fn follow_settings(plan: &Plan, config: &NodeConfig, is_on_trial: bool, api: &Api) -> Result<AddonSettings> {
    let ([name, key], on_trial) = (addons::RECORD, is_on_trial.then(|| plan.name.clone()));
    let own =
        AddonRecord { settings: config.addons.clone(), generation: config.generation, on_trial, ..Default::default() };
    // A change is recorded first and then made, so that any control plane can finish or undo it.
    loop {
        let stored = api.get::<ConfigMap>(&format!("{CONFIG_MAPS}/{name}"))?;
        let record: AddonRecord =
            stored.as_ref().and_then(|it| serde_json::from_str(it.data.get(key)?).ok()).unwrap_or_default();
        let mut next = record.followed_by(&own, &plan.name);
        if next == record {
            if record.unfinished.is_empty() {
                return Ok(record.settings);
            }
            record.unfinished.iter().try_for_each(|part| change(plan, *part, &record.settings, api))?;
            next.unfinished.clear();
        }
        let object = json!({ "metadata": { "name": name }, "data": { key: json!(next).to_string() } });
        api.write_over(CONFIG_MAPS, object, stored.as_ref().map(|it| it.metadata.resource_version.as_str()))?;
    }
}

/// Brings one part of the settings into effect. Edits by hand stay, except those of that part.
fn change(plan: &Plan, part: Part, settings: &AddonSettings, api: &Api) -> Result<()> {
    let addon = part.addon();
    let (config_map, key) = (format!("{CONFIG_MAPS}/{}", addon.name()), addon.config_key());
    if !settings.has(addon) {
        return [addon.workload_path(), &config_map].into_iter().try_for_each(|path| api.delete(path));
    }
    for (path, object) in objects(plan, &[addon], settings)? {
        if apply(api, &path, &object)? == Written::Conflict && path == config_map && part.is_config() {
            // Whoever edited the key owns it until it is removed.
            let edited = api.get::<ConfigMap>(&path)?.unwrap_or_default().data.remove(key);
            api.patch(&path, &json!({ "data": { key: null, format!("{key}.replaced"): edited } }))?;
            let applied = apply(api, &path, &object)?;
            // Another key was edited too, and may stay so.
            if applied == Written::Conflict {
                api.patch(&path, &json!({ "data": { key: object["data"][key] } }))?;
            }
        }
    }
    api.patch(addon.workload_path(), &settings.workload_patch(part)).map(drop)
}

/// Returns the objects of these add-ons, each with its API path.
fn objects(plan: &Plan, addons: &[Addon], settings: &AddonSettings) -> Result<Vec<(String, Value)>> {
    let print = |addon: &Addon| kubeadm::phase(plan, &["addon", addon.name(), "--print-manifest"]);
    let printed = addons.iter().map(print).collect::<Result<Vec<_>>>()?;
    let with_path =
        |object| Ok((path_of(&object).context("kubeadm printed an object without a kind or name")?, object));
    plan.addon_objects(&printed, settings).map_err(anyhow::Error::msg)?.into_iter().map(with_path).collect()
}

fn apply(api: &Api, path: &str, object: &Value) -> Result<Written> {
    api.apply(path, object).or_else(|_| {
        thread::sleep(CONCURRENT_WRITE);
        api.apply(path, object)
    })
}

pub fn ensure_the_rest(plan: &Plan, api: &Api) -> Result<()> {
    if are_current(plan, api)? {
        return Ok(());
    }
    let own = plan.image.kubernetes.version;
    kubeadm::phase(plan, &["upload-config", "all"])?;
    kubeadm::phase(plan, &["bootstrap-token", "--skip-token-print"])?;
    forbid_self_renewal(api)?;
    let metadata = json!({ "name": "kimg", "namespace": "kube-system" });
    api.apply(
        MARKER,
        &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { VERSION_KEY: own } }),
    )?;
    Ok(())
}

/// Deletes kubeadm's binding that lets any kubelet renew its certificate for ever. Only kimg's agent may renew them.
pub fn forbid_self_renewal(api: &Api) -> Result<()> {
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubeadm:node-autoapprove-certificate-rotation";
    api.get::<Value>(path)?.map_or(Ok(()), |_| api.delete(path))
}

pub fn guard_provider_ids(api: &Api) -> Result<()> {
    for object in yaml::documents(include_str!("../../../images/templates/provider-ids.yaml"))? {
        let path = path_of(&object).context("the policy has no kind or name")?;
        // A full etcd refuses every write, and must not hold the boot up.
        if api.get::<Value>(&path)?.is_none() {
            api.apply(&path, &object)?;
        }
    }
    Ok(())
}

/// Returns an object's API path. Its rule for plurals is right for the kinds in this file.
fn path_of(object: &Value) -> Option<String> {
    let version = object["apiVersion"].as_str()?;
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace =
        object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let (kind, name) = (object["kind"].as_str()?.to_lowercase(), object["metadata"]["name"].as_str()?);
    Some(format!(
        "/{root}/{version}{namespace}/{}s/{name}",
        kind.strip_suffix('y').map_or(kind.clone(), |stem| format!("{stem}ie"))
    ))
}
