//! Checks the configuration files that flags refer to. A wrong file can take the API down just as a wrong flag can.

use std::collections::BTreeMap;

use serde_json::Value;

use super::flags::HEALTH_FOR_ANYONE;
use crate::{
    formats::{cluster_file::ClusterFile, pki},
    values::{file_name::FileName, paths, roles::Role, secret::Secret, yaml},
};

impl ClusterFile {
    /// Returns an error message if the control planes cannot run with these `control-plane-files`.
    pub fn flag_file_fault(&self, files: &BTreeMap<FileName, Secret>) -> Option<String> {
        let fault_of = |flag: &str, path: &str| {
            let (name, text) = files.iter().find(|(name, _)| path == format!("{}/{name}", paths::FILES))?;
            Some(format!("{name} cannot be used as `{flag}`: {}", flag_file_fault(flag, text.expose())?))
        };
        self.nodes_with(Role::ControlPlane).find_map(|node| {
            let components = self.settings().overlaid(node.settings()).components;
            let mut flags = components.of_control_plane().into_iter().flat_map(|flags| &flags.0);
            flags.find_map(|(flag, values)| fault_of(flag, values.last()))
        })
    }
}

/// Returns an error message if `text` is unusable as the file for `flag`. The message never quotes the text.
pub(super) fn flag_file_fault(flag: &str, text: &str) -> Option<String> {
    let check = match &*flag.replace('_', "-") {
        "authentication-config" => authentication_fault,
        "authorization-config" => authorization_fault,
        "client-ca-file" | "kubelet-certificate-authority" | "root-ca-file" => return ca_bundle_fault(text),
        _ => return None,
    };
    match yaml::documents(text) {
        Ok(documents) => check(documents.first().unwrap_or(&Value::Null)),
        Err(error) => Some(format!("it is not YAML: {error}")),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn authentication_fault(config: &Value) -> Option<String> {
    let anonymous = config.get("anonymous").filter(|anonymous| !anonymous.is_null())?;
    let conditions = items(&anonymous["conditions"]);
    let is_open = |path| conditions.is_empty() || conditions.iter().any(|condition| condition["path"] == path);
    (anonymous["enabled"] != true || !is_open("/livez") || !is_open("/readyz")).then(|| {
        format!(
            "it shuts out the health checks of the balancers, the VIP and kubelet, which takes the API down; write \
             {HEALTH_FOR_ANYONE}"
        )
    })
}

fn authorization_fault(config: &Value) -> Option<String> {
    let has = |kind: &&str| items(&config["authorizers"]).iter().any(|authorizer| authorizer["type"] == *kind);
    let kind = ["Node", "RBAC"].into_iter().find(|kind| !has(kind))?;
    Some(format!(
        "kubelets and the control plane need the `Node` and `RBAC` authorizers; add an authorizer of type `{kind}`"
    ))
}

fn ca_bundle_fault(text: &str) -> Option<String> {
    let mut certificates = text.match_indices("-----BEGIN CERTIFICATE-----").map(|(start, _)| &text[start..]);
    (!certificates.any(|pem| {
        pki::common_name(pem)
            .is_some_and(|name| name.trim_end_matches(|it: char| it == '-' || it.is_ascii_digit()) == "kubernetes")
    }))
    .then(|| format!("it replaces the cluster's CA; append the CA certificate from {} on a node", paths::CA))
}
