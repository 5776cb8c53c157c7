//! Checks for settings that are fine in a new cluster but harmful to change in a running one.

use crate::{
    api::etcd,
    formats::node::Components,
    values::{
        name::Name,
        problem::{Code, Problem},
    },
};

impl Components {
    /// Returns etcd's quota in bytes, or `None` if it is disabled.
    pub fn etcd_quota(&self) -> Option<u64> {
        etcd::quota(self.etcd.0.get("quota-backend-bytes").map(String::as_str))
    }

    pub fn etcd_prefix(&self) -> &str {
        self.api_server.get("etcd-prefix").unwrap_or("registry").trim_matches('/')
    }

    /// Fails if `etcd-prefix` changes, which would hide all existing objects from the API server.
    pub fn check_etcd_prefix_unchanged(&self, old: &Self) -> Result<(), Problem> {
        if self.etcd_prefix() == old.etcd_prefix() {
            return Ok(());
        }
        let cause = "with another `etcd-prefix`, the API server would see none of the cluster's objects";
        Err(Problem::new(Code::SettingsRefused, cause, "Restore the previous `etcd-prefix`"))
    }

    /// Fails if the old service account issuer is dropped, which would invalidate the tokens of running pods.
    pub fn check_old_issuer_kept(&self, old: &Self, dns_domain: &Name) -> Result<(), Problem> {
        let issuers = |it: &Self| match Vec::from_iter(it.api_server.list("service-account-issuer").map(String::from)) {
            none if none.is_empty() => vec![format!("https://kubernetes.default.svc.{dns_domain}")],
            issuers => issuers,
        };
        let (old, new) = (&issuers(old)[0], issuers(self));
        if new.contains(old) {
            return Ok(());
        }
        let cause = "replacing `service-account-issuer` invalidates the token of every running pod";
        let remedy = format!("List the old issuer after the new one for a day, as in [\"{}\", \"{old}\"]", new[0]);
        Err(Problem::new(Code::SettingsRefused, cause, remedy))
    }
}

#[cfg(test)]
mod tests {

    use serde_json::{Value, json};

    use super::*;

    fn with(flag: &str, value: Value) -> Components {
        serde_json::from_value(json!({ "api-server": { flag: value } })).unwrap()
    }

    #[test]
    fn a_running_cluster_keeps_its_prefix_and_changes_its_issuer_in_two_steps() {
        let plain = Components::default();
        assert!(with("etcd-prefix", json!("/registry/")).check_etcd_prefix_unchanged(&plain).is_ok());
        assert!(with("etcd-prefix", json!("/other")).check_etcd_prefix_unchanged(&plain).is_err());
        assert!(plain.check_etcd_prefix_unchanged(&with("etcd-prefix", json!("/other"))).is_err());

        let domain = "cluster.local".parse().unwrap();
        let new = with("service-account-issuer", json!("https://new"));
        let both =
            with("service-account-issuer", json!(["https://new", "https://kubernetes.default.svc.cluster.local"]));
        let steps = [(&plain, &new), (&plain, &both), (&both, &new), (&both, &plain)];
        assert_eq!(steps.map(|(old, new)| new.check_old_issuer_kept(old, &domain).is_ok()), [false, true, true, false]);
    }
}
