//! What `profile = "cis"` sets, and the user's settings that would undo one of its items.

use serde_json::Value;

use super::scope::Fault;
use crate::{
    formats::node::{Components, Flags},
    values::profile::Profile,
};

/// What the benchmark asks of a flag, if it is set.
enum Demand {
    Is(bool),
    Exactly(&'static str),
    AtLeast(u32),
    NotEmpty,
    Without(&'static str),
}

/// Each with the number of its item in version 1.12 of the benchmark.
const OF_API_SERVER: &[(&str, &str, Demand)] = &[
    ("1.2.2", "token-auth-file", Demand::Exactly("")),
    ("1.2.5", "kubelet-certificate-authority", Demand::NotEmpty),
    ("1.2.6", "authorization-mode", Demand::Without("AlwaysAllow")),
    ("1.2.10", "enable-admission-plugins", Demand::Without("AlwaysAdmit")),
    ("1.2.13", "disable-admission-plugins", Demand::Without("NamespaceLifecycle")),
    ("1.2.15", "profiling", Demand::Is(false)),
    ("1.2.16", "audit-log-path", Demand::NotEmpty),
    ("1.2.17", "audit-log-maxage", Demand::AtLeast(30)),
    ("1.2.18", "audit-log-maxbackup", Demand::AtLeast(10)),
    ("1.2.19", "audit-log-maxsize", Demand::AtLeast(100)),
    ("1.2.21", "service-account-lookup", Demand::Is(true)),
    ("1.2.30", "service-account-extend-token-expiration", Demand::Is(false)),
];
const OF_CONTROLLER_MANAGER: &[(&str, &str, Demand)] = &[
    ("1.3.2", "profiling", Demand::Is(false)),
    ("1.3.6", "feature-gates", Demand::Without("RotateKubeletServerCertificate=false")),
    ("1.3.7", "bind-address", Demand::Exactly("127.0.0.1")),
];
const OF_SCHEDULER: &[(&str, &str, Demand)] =
    &[("1.4.1", "profiling", Demand::Is(false)), ("1.4.2", "bind-address", Demand::Exactly("127.0.0.1"))];
/// Each with the JSON pointer of a field, and the value that fails the item.
const OF_KUBELET: [(&str, &str, &str); 4] = [
    ("4.2.1", "authentication/anonymous/enabled", "true"),
    ("4.2.2", "authorization/mode", "\"AlwaysAllow\""),
    ("4.2.6", "makeIPTablesUtilChains", "false"),
    ("4.2.10", "rotateCertificates", "false"),
];

impl Demand {
    fn is_met(&self, flags: &Flags, name: &str) -> bool {
        flags.get(name).is_none_or(|value| match self {
            Self::Is(wanted) => Flags::is_off(value) != *wanted,
            Self::Exactly(wanted) => value == *wanted,
            Self::AtLeast(least) => value.parse().is_ok_and(|number: u32| number >= *least),
            Self::NotEmpty => !value.is_empty(),
            Self::Without(item) => flags.list(name).all(|listed| listed != *item),
        })
    }
}

impl Profile {
    pub fn components(self) -> Components {
        serde_json::from_str(crate::asset!("templates/profile-cis.json")).unwrap_or_default()
    }

    pub fn faults(self, own: &Components) -> Vec<Fault> {
        let fault = |item: &str, component: &str, key: &str| Fault {
            keys: vec![component.to_owned(), key.to_owned()],
            message: format!("this `{key}` fails item {item} of the CIS benchmark; remove it, or remove `profile`"),
        };
        let tables =
            [("api-server", OF_API_SERVER), ("controller-manager", OF_CONTROLLER_MANAGER), ("scheduler", OF_SCHEDULER)];
        let mut faults = Vec::new();
        for ((component, demands), flags) in tables.into_iter().zip(own.of_control_plane()) {
            let unmet = demands.iter().filter(|(_, name, demand)| !demand.is_met(flags, name));
            faults.extend(unmet.map(|(item, name, _)| fault(item, component, name)));
        }
        let kubelet = Value::from(own.kubelet.clone());
        for (item, field, failing) in OF_KUBELET {
            if kubelet.pointer(&format!("/{field}")).map(Value::to_string).as_deref() == Some(failing) {
                faults.push(fault(item, "kubelet", field.split('/').next().unwrap_or(field)));
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_profile_passes_its_own_items_and_a_setting_that_fails_one_is_named() {
        let own = Profile::Cis.components();
        assert_eq!(own.api_server.get("audit-log-maxsize"), Some("100"));
        assert!(Profile::Cis.faults(&own).is_empty());
        let items = |components: Value| {
            let faults = Profile::Cis.faults(&serde_json::from_value(components).unwrap());
            Vec::from_iter(faults.iter().filter_map(|it| it.message.split(' ').nth(4).map(String::from))).join(" ")
        };
        let weaker = json!({
            "api-server": { "profiling": "True", "audit_log_maxage": 7, "audit-log-maxsize": 500, "audit-log-path": "" },
            "scheduler": { "bind-address": "0.0.0.0", "profiling": "F" },
            "kubelet": { "rotateCertificates": false, "authorization": { "mode": "Webhook" } },
        });
        assert_eq!(items(weaker), "1.2.15 1.2.16 1.2.17 1.4.2 4.2.10");
    }
}
