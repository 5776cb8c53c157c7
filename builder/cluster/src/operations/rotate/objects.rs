//! The objects in the cluster that contain a CA or a token, and that Kubernetes does not renew by itself.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use kimg_base::{note, warning};
use kimg_model::{
    decisions::workload::addons::Addon,
    formats::pki::ClusterKeys,
    values::{digest::Digest, key_name::KeyName, yaml},
};
use serde_json::{Value, json};

use crate::{folder::Folder, kubernetes::api::Api};

const TOKEN_SECRETS: &str = "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io/service-account-token";
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// Tells aggregated API servers whom to trust. The API servers only ever add to it.
const AUTHENTICATION: &str = "extension-apiserver-authentication";
const CA_ANNOTATION: &str = "kimg.local/kubernetes-ca";

/// Brings every such object up to date, after the last phase of a rotation or after a restore.
pub fn follow_all(folder: &Folder, keys: &ClusterKeys) -> Result<()> {
    reissue_tokens(folder, keys)?;
    let cas = keys.trusted_kubernetes_cas().pem();
    let has_first_ca = keys.first_kubernetes_ca() == keys.control_plane.kubernetes_ca.certificate;
    Api::with_retries(folder, |api| {
        api.delete(&format!("/api/v1/namespaces/kube-system/configmaps/{AUTHENTICATION}"))
    })?;
    Api::wait_for(folder, "the cluster to publish its new CAs", |api| {
        ensure!(!api.config_map(AUTHENTICATION)?.is_null(), "the API servers have not written {AUTHENTICATION}");
        // `root-ca-file` may add CAs of the user's.
        let published = api.config_map("kube-root-ca.crt")?["data"]["ca.crt"].take();
        let has = |ca: &String| published.as_str().is_some_and(|text| text.contains(ca));
        let is_current = keys.all_kubernetes_cas().iter().all(|ca| has(ca) == cas.contains(ca));
        ensure!(has_first_ca || is_current, "the controller manager has not written kube-root-ca.crt");
        Ok(())
    })?;
    if has_first_ca {
        return Ok(());
    }
    let restart = json!({ "spec": { "template": { "metadata": { "annotations": { CA_ANNOTATION: Digest::of(&cas).short() } } } } });
    Api::with_retries(folder, |api| {
        update_cluster_info(api, &cas)?;
        Addon::ALL.into_iter().try_for_each(|addon| api.patch(addon.workload_path(), &restart))
    })
}

fn update_cluster_info(api: &Api, cas: &str) -> Result<()> {
    let info = api.get(CLUSTER_INFO)?.unwrap_or_default();
    let mut config =
        info["data"]["kubeconfig"].as_str().and_then(|text| yaml::documents(text).ok()?.pop()).unwrap_or_default();
    let Some(data) = config.pointer_mut("/clusters/0/cluster/certificate-authority-data") else { return Ok(()) };
    *data = BASE64_STANDARD.encode(cas).into();
    api.patch(CLUSTER_INFO, &json!({ "data": { "kubeconfig": yaml::to_string(&config)? } }))
}

/// Empties the long-lived tokens that an earlier key has signed, which makes the controller manager write new ones.
pub fn reissue_tokens(folder: &Folder, keys: &ClusterKeys) -> Result<()> {
    let key_id = |secret: &Value| {
        let token = BASE64_STANDARD.decode(secret["data"]["token"].as_str()?).ok()?;
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next()?).ok()?;
        Some(serde_json::from_slice::<Value>(&header).ok()?["kid"].as_str()?.to_owned())
    };
    let earlier = keys.earlier_service_account_keys().iter().map(pem::parse).collect::<Result<Vec<_>, _>>()?;
    let earlier = Vec::from_iter(earlier.iter().map(|key| BASE64_URL_SAFE_NO_PAD.encode(Digest::of(key.contents()).0)));
    Api::with_retries(folder, |api| {
        for secret in
            api.list::<Value>(TOKEN_SECRETS)?.iter().filter(|it| key_id(it).is_some_and(|id| earlier.contains(&id)))
        {
            let [namespace, name] =
                ["namespace", "name"].map(|key| secret["metadata"][key].as_str().unwrap_or_default());
            let emptied = api.patch(
                &format!("/api/v1/namespaces/{namespace}/secrets/{name}"),
                &json!({ "data": { "token": null } }),
            );
            match emptied {
                Ok(()) => note!("the Secret {namespace}/{name} gets a new token"),
                Err(error) => {
                    warning!("the Secret {namespace}/{name} keeps a token of the old key; create it again: {error:#}")
                }
            }
        }
        Ok(())
    })
}

/// Lists the pods that have a token, and with it the CA. kimg restarts its own add-ons.
pub fn pods_to_restart(folder: &Folder, names: &BTreeSet<KeyName>) -> Result<Vec<String>> {
    if names.is_disjoint(&[KeyName::KubernetesCa, KeyName::FrontProxyCa, KeyName::ServiceAccountKey].into()) {
        return Ok(Vec::new());
    }
    let list = |api: &Api| {
        Ok((api.list::<Value>("/api/v1/pods?fieldSelector=status.phase%3DRunning")?, api.list::<Value>(TOKEN_SECRETS)?))
    };
    let (pods, tokens) = Api::with_retries(folder, list).context("cannot list the pods")?;
    let needs_restart = |pod: &&Value| {
        let (Value::String(namespace), spec) = (&pod["metadata"]["namespace"], pod["spec"].to_string()) else {
            return false;
        };
        let is_addon = namespace == "kube-system"
            && matches!(pod["metadata"]["labels"]["k8s-app"].as_str(), Some("kube-proxy" | "kube-dns"));
        let mut own_tokens = tokens.iter().filter(|token| token["metadata"]["namespace"] == *namespace);
        !is_addon
            && (spec.contains("\"serviceAccountToken\":")
                || own_tokens.any(|token| spec.contains(&token["metadata"]["name"].to_string())))
    };
    let name =
        |pod: &Value| ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default()).join("/");
    Ok(pods.iter().filter(needs_restart).map(name).collect())
}
