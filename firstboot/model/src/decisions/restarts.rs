//! Predicts which programs a node restarts when its settings change, for `kimg cluster apply`.

use std::{collections::BTreeSet, fmt};

use super::plan::file_effect::FileEffect;
use crate::{
    api::outline::SettingChange,
    formats::cluster_file::Settings,
    values::roles::{Role, Roles},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Etcd,
    Containerd,
    /// The API server, the controller manager and the scheduler, which restart together.
    ControlPlane,
    Kubelet,
    /// Another systemd unit, or a pattern of units. It restarts only if it is running.
    Unit(String),
}

impl Service {
    /// Everything that may restart on a node whose changes are unknown.
    pub fn all_on(roles: &Roles) -> BTreeSet<Self> {
        on(roles, [Self::Etcd, Self::Containerd, Self::ControlPlane, Self::Kubelet])
    }

    fn of_unit(unit: String) -> Self {
        match unit.as_str() {
            "kubelet.service" => Self::Kubelet,
            "containerd.service" => Self::Containerd,
            _ => Self::Unit(unit),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::Containerd => "containerd",
            Self::ControlPlane => "control-plane",
            Self::Kubelet => "kubelet",
            Self::Unit(unit) => unit,
        })
    }
}

/// Returns what `changes` restart on a node that has these roles and, afterwards, these `settings`.
pub fn restarts(changes: &[SettingChange], roles: &Roles, settings: &Settings) -> BTreeSet<Service> {
    on(roles, changes.iter().flat_map(|change| readers(change, settings)))
}

/// Keeps the services that a node with these roles runs.
fn on(roles: &Roles, services: impl IntoIterator<Item = Service>) -> BTreeSet<Service> {
    let is_run = |service: &Service| match service {
        Service::Etcd => roles.has(Role::Etcd),
        Service::ControlPlane => roles.has(Role::ControlPlane),
        Service::Containerd | Service::Kubelet => roles.runs_kubelet(),
        Service::Unit(_) => true,
    };
    let mut services = BTreeSet::from_iter(services.into_iter().filter(is_run));
    // The agent stops kubelet while it replaces the static pods.
    if services.contains(&Service::ControlPlane) {
        services.insert(Service::Kubelet);
    }
    services
}

/// Returns the programs that read the setting only when they start.
fn readers(change: &SettingChange, settings: &Settings) -> Vec<Service> {
    use Service::{Containerd, ControlPlane, Etcd, Kubelet};
    if let Some(path) = change.file() {
        let mut flags = settings.components.of_control_plane().into_iter().flat_map(|flags| flags.0.values());
        let is_named_by_a_flag =
            flags.any(|values| values.iter().flat_map(|value| value.split([',', ':'])).any(|part| part == path));
        let unit = match FileEffect::of(path) {
            Some(FileEffect::Restart(unit) | FileEffect::Unit(unit)) => Some(Service::of_unit(unit)),
            _ => None,
        };
        return unit.into_iter().chain(is_named_by_a_flag.then_some(ControlPlane)).collect();
    }
    if let Some(key) = change.user_data_key() {
        return match key.as_str() {
            "ca_certs" => vec![Containerd, ControlPlane],
            "ntp" => vec![Service::Unit("systemd-timesyncd.service".to_owned())],
            _ => Vec::new(),
        };
    }
    match Vec::from_iter(change.setting.split(['.', ' ']))[..] {
        ["components", "etcd", ..] => vec![Etcd],
        ["components", "kubelet", ..] | ["label" | "taint" | "roles", ..] => vec![Kubelet],
        // These addresses are exempt from the proxy, so they are in containerd's environment.
        ["vip"] | ["API", "name", ..] if settings.proxy.is_some() => vec![Containerd, ControlPlane],
        ["components" | "control-plane-files" | "vip", ..] | ["API", "name", ..] => vec![ControlPlane],
        ["certificate-lifetime" | "profile"] => vec![ControlPlane, Kubelet],
        ["the", "etcd", "CA"] => vec![Etcd, ControlPlane],
        ["the", "keys", ..] => vec![ControlPlane, Kubelet],
        ["proxy"] => vec![Containerd, ControlPlane],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::{outline::SettingsOutline, settings::Revision},
        cloud_init::seed::SeedFiles,
        decisions::cluster::tests::Example,
    };

    /// Returns what restarts on `e1`, `cp1` and `w1` when the example cluster gains these settings and user-data.
    fn restarted(settings: Value, user_data: Value) -> [String; 3] {
        let old = Example::new(json!({}));
        let mut new = Example { cluster: Example::new(settings).cluster, ..old.clone() };
        new.renew(time::Duration::ZERO);
        ["e1", "cp1", "w1"].map(|name| {
            let outline = |example: &Example, user_data: &Value| {
                let revision = Revision::new(serde_json::from_value(user_data.clone()).unwrap(), example.config(name));
                let user_data = revision.user_data().unwrap().into();
                SettingsOutline::of(&SeedFiles { user_data, ..SeedFiles::default() }).unwrap()
            };
            let changes = outline(&old, &json!({})).changes_to(&outline(&new, &user_data));
            let own = new.cluster.nodes_and_pools().find(|it| it.name.as_str() == name).unwrap();
            let services = restarts(&changes, &own.roles(), &own.settings);
            Vec::from_iter(services.iter().map(Service::to_string)).join(" ")
        })
    }

    #[test]
    fn a_setting_restarts_only_the_programs_that_read_it() {
        for (settings, expected) in [
            (json!({ "components": { "etcd": { "log-level": "warn" } } }), ["etcd", "", ""]),
            (json!({ "components": { "scheduler": { "v": 2 } } }), ["", "control-plane kubelet", ""]),
            (json!({ "components": { "kubelet": { "maxPods": 50 } } }), ["", "kubelet", "kubelet"]),
            (json!({ "labels": { "rack": "7" } }), ["", "kubelet", "kubelet"]),
            (json!({ "api-names": ["api.example"] }), ["", "control-plane kubelet", ""]),
            (json!({ "certificate-lifetime": "30d" }), ["", "control-plane kubelet", "kubelet"]),
        ] {
            assert_eq!(restarted(settings.clone(), json!({})), expected, "{settings}");
        }
    }

    #[test]
    fn a_file_restarts_its_unit_but_never_etcd() {
        let file = |path| restarted(json!({}), json!({ "write_files": [{ "path": path }] }));
        assert_eq!(file("/etc/ssh/sshd_config.d/own.conf"), ["ssh.service"; 3]);
        assert_eq!(file("/etc/systemd/system/kubelet.service.d/own.conf"), ["", "kubelet", "kubelet"]);
        assert_eq!(file("/etc/systemd/system/etcd.service.d/own.conf"), [""; 3]);
    }
}
