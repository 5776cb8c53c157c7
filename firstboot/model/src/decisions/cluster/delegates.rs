//! Issues and revokes the credentials of delegates, and reduces the cluster file to what they may know.

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::seeds::IssuedCredentials;
use crate::{
    formats::{
        cluster_file::ClusterFile,
        pki::{self, DelegateRecord, Grant, Holder, Identity},
    },
    values::{credential_role::CredentialRole, digest::Digest, name::Name},
};

impl IssuedCredentials {
    /// Returns a serial above every one that the name has had, even if this machine's clock is behind.
    fn next_serial(&self, name: &Name, now: OffsetDateTime) -> u64 {
        let by_the_clock = u64::try_from(now.unix_timestamp_nanos() / 1_000_000).unwrap_or(0);
        let after_the_last = self.delegates.get(name).map_or(0, |record| record.serial.saturating_add(1));
        by_the_clock.max(after_the_last).max(self.revoked_delegates.floor(name))
    }

    pub fn delegate(
        &mut self,
        name: &Name,
        role: CredentialRole,
        expires: OffsetDateTime,
        operator_ca: &Identity,
        now: OffsetDateTime,
    ) -> Result<Identity, pki::Error> {
        let serial = self.next_serial(name, now);
        let issuer = Digest::of(&operator_ca.certificate);
        self.delegates.insert(name.clone(), DelegateRecord { role, serial, expires, issuer });
        let holder = Holder::Delegate { name: name.clone(), role, serial };
        Grant { holder, join_until: expires, ..Grant::operator(0, now) }.sign(operator_ca, now)
    }

    /// Revokes every credential that was issued to `name` so far.
    pub fn revoke_delegate(&mut self, name: &Name, now: OffsetDateTime) {
        self.revoked_delegates.raise(name, self.next_serial(name, now));
    }
}

impl ClusterFile {
    /// Returns only what is needed to find the nodes and the API. Other keys may contain passwords.
    pub fn for_delegates(&self) -> serde_json::Result<Self> {
        let only = |table: &Value, keys: &[&str]| Value::from_iter(keys.iter().map(|key| (*key, table[key].clone())));
        let whole = json!(self);
        let mut public = only(&whole, &["name", "vip", "endpoint"]);
        for (list, keys) in [("node", &["name", "address", "roles", "network"][..]), ("pool", &["name"])] {
            public[list] = whole[list].as_array().into_iter().flatten().map(|entry| only(entry, keys)).collect();
        }
        serde_json::from_value(public)
    }
}

#[cfg(test)]
mod tests {
    use time::Duration;

    use super::*;
    use crate::decisions::cluster::tests::{Example, now};

    #[test]
    fn a_revocation_covers_every_earlier_credential_of_the_name_and_no_later_one_whatever_the_clock_says() {
        let Example { mut issuance, keys, .. } = Example::new(json!({}));
        let (ada, bob) = ("ada".parse().unwrap(), "bob".parse().unwrap());
        let issue = |issuance: &mut IssuedCredentials, name, at| {
            let identity = issuance.delegate(name, CredentialRole::Reader, at + Duration::DAY, &keys.operator_ca, at);
            Grant::from_pem(&identity.unwrap().certificate).unwrap().holder
        };
        let of_another_copy = issue(&mut issuance.clone(), &ada, now());
        let (first, other) = (issue(&mut issuance, &ada, now() + Duration::HOUR), issue(&mut issuance, &bob, now()));
        issuance.revoke_delegate(&ada, now());
        let later = issue(&mut issuance, &ada, now() - Duration::HOUR);
        let revoked = [of_another_copy, first, other, later].map(|it| issuance.revoked_delegates.revokes(&it));
        assert_eq!(revoked, [true, true, false, false]);
    }

    #[test]
    fn a_revocation_reaches_the_next_seeds() {
        let mut example = Example::new(json!({}));
        example.issuance.revoke_delegate(&"ada".parse().unwrap(), now());
        example.renew(Duration::ZERO);
        let config = example.config("spot");
        assert!(config.generation == 2 && !config.revoked_delegates.is_empty());
    }

    #[test]
    fn a_delegate_learns_the_nodes_and_no_setting() {
        let secret = json!({ "http": "http://ada:hunter2@proxy" });
        let cluster = Example::new(json!({ "proxy": secret, "pool": [{ "name": "spot", "proxy": secret }] })).cluster;
        let public = cluster.for_delegates().unwrap();
        assert_eq!((public.nodes.len(), public.pools.len(), public.vip), (4, 1, cluster.vip));
        assert!(!json!(public).to_string().contains("hunter2"));
    }
}
