//! The nodes that are locked out of the cluster. Kubernetes cannot revoke a certificate, so an admission policy refuses
//! these nodes' writes instead.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    join::{Revocations, user_name},
    recovery::Tombstones,
};
use crate::{
    formats::pki::{Grant, Holder, KeyVersion},
    values::{name::Name, yaml},
};

const POLICY: &str = crate::asset!("templates/removed-nodes.yaml");
/// Keeps each expression well below the 100,000 characters that CEL parses.
const NAMES_PER_EXPRESSION: usize = 500;

/// The record of all revocations, removals and readmissions. Entries are only ever added or raised. It is stored
/// directly in etcd beside the tombstones, so that a restore can write it back before the API server is up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Exclusions {
    pub revocations: Revocations,
    pub removed: Tombstones,
    /// For each readmitted name, the tombstone that the readmission cancels.
    pub readmitted: Tombstones,
    /// The tombstones of pool workers by address, because a pool's credential can ask for any name in the pool.
    pub addresses: BTreeMap<IpAddr, u64>,
    /// A control plane with older keys must not start, because the others could not read what it writes.
    #[serde(skip_serializing_if = "KeyVersion::is_first")]
    pub oldest_keys: KeyVersion,
}

impl Exclusions {
    /// Merges `other` into this. No generation is lowered, so an old cluster folder cannot bring a node back.
    pub fn merge(&mut self, other: &Self) {
        self.revocations.merge(&other.revocations);
        raise(&mut self.removed, &other.removed);
        raise(&mut self.readmitted, &other.readmitted);
        raise(&mut self.addresses, &other.addresses);
        self.oldest_keys = self.oldest_keys.max(other.oldest_keys);
    }

    /// Returns the removals and revocations that `known` lacks, with the readmissions of those names.
    pub fn missing_from(mut self, known: &Self) -> Self {
        let Revocations { everyone, by_name } = &mut self.revocations;
        *everyone = if *everyone > known.revocations.everyone { *everyone } else { 0 };
        by_name.retain(|name, floor| known.revocations.by_name.get(name) < Some(floor));
        self.removed.retain(|name, tombstone| known.removed.get(name) < Some(tombstone));
        self.readmitted.retain(|name, _| self.removed.contains_key(name));
        Self { addresses: BTreeMap::new(), oldest_keys: KeyVersion::default(), ..self }
    }

    /// Whether the credential predates the removal of a node with this name or, for a pool, this address.
    pub fn refuses(&self, grant: &Grant, name: &Name, address: IpAddr) -> bool {
        let by_address = self.addresses.get(&address).filter(|_| matches!(grant.holder, Holder::Pool { .. }));
        self.removed.get(name).max(by_address).is_some_and(|tombstone| grant.generation < *tombstone)
    }

    /// Returns the names that were removed and not readmitted.
    pub fn excluded_names(&self) -> BTreeSet<Name> {
        let is_out = |(name, tombstone): &(&Name, &u64)| self.readmitted.get(*name) < Some(tombstone);
        self.removed.iter().filter(is_out).map(|(name, _)| name.clone()).collect()
    }

    /// Returns a ValidatingAdmissionPolicy that refuses all writes by the kubelets of removed nodes, and its binding.
    pub fn policy(&self) -> Result<[Value; 2], String> {
        let objects = yaml::documents(POLICY).map_err(|error| error.to_string())?;
        let [mut policy, binding] = objects.try_into().map_err(|_| "the policy's template lacks an object")?;
        let users: Vec<_> = self.excluded_names().iter().map(user_name).collect();
        let template = policy["spec"]["validations"][0].take();
        let validation = |users: &[String]| {
            let mut validation = template.clone();
            validation["expression"] = format!("!(request.userInfo.username in {})", json!(users)).into();
            validation
        };
        policy["spec"]["validations"] = users.chunks(NAMES_PER_EXPRESSION).map(validation).collect();
        Ok([policy, binding])
    }
}

fn raise<K: Ord + Clone>(known: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    for (key, generation) in more {
        let known = known.entry(key.clone()).or_default();
        *known = (*known).max(*generation);
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn exclusions(value: Value) -> Exclusions {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_name_is_shut_out_from_each_removal_to_the_next_readmission() {
        let mut all = Exclusions::default();
        for (change, expected) in [
            (json!({ "removed": { "w1": 3 } }), true),
            (json!({ "removed": { "w1": 1 }, "readmitted": { "w1": 1 } }), true),
            (json!({ "readmitted": { "w1": 3 } }), false),
            (json!({ "removed": { "w1": 3 } }), false),
            (json!({ "removed": { "w1": 5 } }), true),
        ] {
            all.merge(&exclusions(change.clone()));
            assert_eq!(!all.excluded_names().is_empty(), expected, "{change}");
        }
    }

    #[test]
    fn a_removed_pool_worker_cannot_rejoin_under_another_name() {
        let all = exclusions(json!({ "removed": { "spot-1": 2 }, "addresses": { "10.0.0.7": 2 } }));
        let old = crate::decisions::cluster::tests::Example::new(json!({})).grant("spot");
        let refuses = |grant, name: &str, host| all.refuses(grant, &name.parse().unwrap(), [10, 0, 0, host].into());
        assert!(refuses(&old, "spot-1", 8) && refuses(&old, "spot-2", 7) && !refuses(&old, "spot-2", 8));
        assert!(!refuses(&Grant { generation: 2, ..old.clone() }, "spot-1", 7));
    }

    #[test]
    fn the_policy_names_every_kubelet_that_is_shut_out() {
        let removed: Value = (0..1001).map(|number| (format!("w{number}"), 2)).collect();
        let [policy, binding] = exclusions(json!({ "removed": removed, "readmitted": { "w7": 2 } })).policy().unwrap();
        let validations = &policy["spec"]["validations"];
        assert_eq!(validations.as_array().unwrap().len(), 2);
        assert_eq!(validations.to_string().matches("system:node:w").count(), 1000);
        assert!(!validations.to_string().contains("system:node:w7\\"));
        assert_eq!(binding["spec"]["policyName"], policy["metadata"]["name"]);
    }
}
