//! The `components` table: the user's settings for Kubernetes components and etcd.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    addons::KubeProxy,
    flags::{EtcdFlags, Flags},
};
use crate::values::{
    json::merge_json,
    roles::{Role, Roles},
};

/// The admission plugins that limit a kubelet to its own Node and pods, and lock out removed nodes.
const REQUIRED_PLUGINS: [&str; 2] = ["NodeRestriction", "ValidatingAdmissionPolicy"];
const ENABLED_PLUGINS: &str = "enable-admission-plugins";
const DISABLED_PLUGINS: &str = "disable-admission-plugins";

/// Your own settings for the Kubernetes components and etcd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Components {
    pub api_server: Flags,
    pub controller_manager: Flags,
    pub scheduler: Flags,
    pub etcd: EtcdFlags,
    /// Fields of a `KubeletConfiguration`.
    pub kubelet: Map<String, Value>,
    /// kubelet's flags that have no field, such as those for image credential providers.
    #[serde(skip_serializing_if = "Flags::is_empty")]
    pub kubelet_flags: Flags,
}

/// Your own settings for the Kubernetes components and etcd, on every node.
// `serde(flatten)` is not used, because it loses line numbers and does not refuse unknown keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ClusterComponents {
    api_server: Flags,
    controller_manager: Flags,
    scheduler: Flags,
    etcd: EtcdFlags,
    /// Fields of a `KubeletConfiguration`.
    kubelet: Map<String, Value>,
    /// kubelet's flags that have no field, such as those for image credential providers.
    #[serde(skip_serializing_if = "Flags::is_empty")]
    kubelet_flags: Flags,
    #[serde(skip_serializing_if = "KubeProxy::is_default")]
    pub kube_proxy: KubeProxy,
}

impl From<ClusterComponents> for Components {
    fn from(
        ClusterComponents { api_server, controller_manager, scheduler, etcd, kubelet, kubelet_flags, .. }: ClusterComponents,
    ) -> Self {
        Self { api_server, controller_manager, scheduler, etcd, kubelet, kubelet_flags }
    }
}

impl Components {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the flags of the API server, the controller manager and the scheduler.
    pub fn of_control_plane(&self) -> [&Flags; 3] {
        [&self.api_server, &self.controller_manager, &self.scheduler]
    }

    pub fn repeats_a_flag(&self) -> bool {
        self.of_control_plane().iter().any(|flags| flags.0.values().any(|values| !values.repeats().is_empty()))
    }

    /// Drops the repeated flags. A node without a control plane does not use them, and its image may be too old to read
    /// them.
    pub fn without_repeated_flags(mut self) -> Self {
        for flags in [&mut self.api_server, &mut self.controller_manager, &mut self.scheduler] {
            flags.0.retain(|_, values| values.repeats().is_empty());
        }
        self
    }

    /// Returns an error message if these settings disable an admission plugin that kimg needs.
    pub fn plugin_fault(&self) -> Option<String> {
        let plugin = self.api_server.list(DISABLED_PLUGINS).find(|plugin| REQUIRED_PLUGINS.contains(plugin))?;
        Some(format!(
            "{plugin} isolates workers from each other and cannot be turned off; remove it from `{DISABLED_PLUGINS}`"
        ))
    }

    /// Returns the API server's flags with the required admission plugins added. A user's list replaces kubeadm's own,
    /// so the plugins would otherwise be lost.
    pub fn api_server_flags(&self) -> Flags {
        let mut flags = self.api_server.clone();
        for (flag, required) in [(ENABLED_PLUGINS, &REQUIRED_PLUGINS[..]), (DISABLED_PLUGINS, &[])] {
            let others = self.api_server.list(flag).filter(|plugin| !REQUIRED_PLUGINS.contains(plugin));
            let plugins = required.iter().copied().chain(others).collect::<Vec<_>>().join(",");
            flags.0.retain(|name, _| name.replace('_', "-") != flag);
            flags.0.extend((!plugins.is_empty()).then(|| (flag.to_owned(), plugins.into())));
        }
        flags
    }

    /// Merges in `overrides`, which wins wherever both have a value.
    pub fn overlaid(mut self, overrides: &Self) -> Self {
        self.api_server.overlay(&overrides.api_server);
        self.controller_manager.overlay(&overrides.controller_manager);
        self.scheduler.overlay(&overrides.scheduler);
        self.kubelet_flags.overlay(&overrides.kubelet_flags);
        self.etcd.0.extend(overrides.etcd.0.clone());
        for (key, value) in &overrides.kubelet {
            merge_json(self.kubelet.entry(key).or_insert(Value::Null), value);
        }
        self
    }
}

/// Each component's key, with the role that runs it. kubelet is not listed, because two roles run it.
const COMPONENT_ROLES: [(&str, Role); 4] = [
    ("api-server", Role::ControlPlane),
    ("controller-manager", Role::ControlPlane),
    ("scheduler", Role::ControlPlane),
    ("etcd", Role::Etcd),
];

/// Whether a node with these roles runs the component that has this key.
pub(crate) fn runs(roles: &Roles, component: &str) -> bool {
    let entry = COMPONENT_ROLES.iter().find(|(name, _)| *name == component);
    entry.map_or(roles.runs_kubelet(), |(_, role)| roles.has(*role))
}
