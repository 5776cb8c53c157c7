use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use super::*;
use crate::{
    api::settings::Revision,
    formats::{
        cluster_file::ClusterFile,
        node::NodeConfig,
        pki::{ClusterKeys, Grant},
    },
    values::{
        digest::Digest, endpoint::Endpoint, founding_policy::FoundingPolicy, lifetime::Lifetime, mac::Mac, roles::Role,
    },
};

/// A cluster folder in memory.
#[derive(Clone)]
pub(crate) struct Example {
    pub cluster: ClusterFile,
    pub keys: ClusterKeys,
    pub issuance: IssuedCredentials,
}

pub(crate) fn now() -> OffsetDateTime {
    OffsetDateTime::UNIX_EPOCH + Duration::days(20_000)
}

impl Example {
    /// Has the nodes `cp1`, `cp2`, `e1` and `w1`, and the pool `spot`. `settings` are added at the top.
    pub fn new(settings: Value) -> Self {
        let node =
            |name, host, roles: &[&str]| json!({ "name": name, "address": format!("10.0.0.{host}"), "roles": roles });
        let nodes = [
            node("cp1", 11, &["control-plane"]),
            node("cp2", 12, &["control-plane"]),
            node("e1", 31, &["etcd"]),
            node("w1", 21, &["worker"]),
        ];
        let mut file = json!({ "name": "test", "vip": "10.0.0.10", "node": nodes, "pool": [{ "name": "spot" }] });
        crate::values::json::merge_json(&mut file, &settings);
        let cluster: ClusterFile = serde_json::from_value(file).unwrap();
        let mut example =
            Self { issuance: IssuedCredentials::none(&cluster), keys: ClusterKeys::generate(now()).unwrap(), cluster };
        example.renew(Duration::ZERO);
        example
    }

    pub fn renew(&mut self, later: Duration) {
        self.issuance =
            self.issuance.clone().renewed(&self.cluster, Digest::of(""), &self.keys, now() + later).unwrap();
    }

    pub fn config(&self, name: &str) -> NodeConfig {
        let owner = self.cluster.nodes_and_pools().find(|owner| owner.name.as_str() == name).unwrap();
        self.issuance.node_config(&self.cluster, &owner, &self.keys).unwrap()
    }

    pub fn grant(&self, name: &str) -> Grant {
        self.config(name).grant().unwrap()
    }
}

#[test]
fn a_seed_holds_only_the_keys_of_its_roles() {
    let example = Example::new(json!({}));
    let keys = |name| (example.config(name).etcd_ca.is_some(), example.config(name).control_plane.is_some());
    assert_eq!(["cp1", "e1", "w1", "spot"].map(keys), [(true, true), (true, false), (false, false), (false, false)]);
    assert!(!format!("{:?}", example.config("cp1")).contains("PRIVATE KEY"));
}

#[test]
fn credentials_are_kept_until_half_their_life_is_over() {
    let mut example = Example::new(json!({ "join-lifetime": "10d" }));
    let first = example.config("w1");
    example.renew(Duration::days(4));
    assert_eq!(example.config("w1"), first);
    example.renew(Duration::days(6));
    assert!(example.config("w1").supersedes(&first));
    assert_eq!(example.grant("w1").join_until, now() + Duration::days(16));
}

#[test]
fn revoking_one_name_leaves_the_others() {
    let mut example = Example::new(json!({}));
    let (pool, worker) = (example.grant("spot"), example.grant("w1"));
    example.issuance.revoke(&["spot".parse().unwrap()]);
    example.renew(Duration::ZERO);
    let is_revoked = |grant| example.issuance.revocations.revokes(&grant);
    assert_eq!([pool, worker, example.grant("spot")].map(is_revoked), [true, false, false]);
}

#[test]
fn a_new_operator_ca_brings_new_credentials_and_is_replaced_only_once() {
    let mut example = Example::new(json!({}));
    let old = example.clone();
    for _ in 0..2 {
        example.keys.replace_operator_ca(now()).unwrap();
    }
    example.renew(Duration::ZERO);
    let config = example.config("spot");
    let is_from = |ca: &str| crate::formats::pki::is_issued_by(&config.credential.certificate, ca);
    assert!(config.supersedes(&old.config("spot")));
    assert!(is_from(&config.operator_ca) && !is_from(&old.keys.operator_ca.certificate));
    assert_eq!(example.keys.retired_operator_ca, Some(old.keys.operator_ca));
}

#[test]
fn an_ssh_key_that_a_node_would_ignore_is_a_mistake() {
    let is_accepted = |key: &str| Example::new(json!({ "ssh-keys": [key] })).cluster.mistakes().is_empty();
    let (kind, key) = ("ssh-ed25519", "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA");
    assert!(is_accepted(&format!("{kind} {key} me\r\n")) && is_accepted(&format!("no-pty {kind} {key}")));
    for wrong in [format!("{kind} AAAA... me"), key.to_owned(), format!("{kind} {key}\n{kind} {key}")] {
        assert!(!is_accepted(&wrong), "{wrong}");
    }
}

#[test]
fn files_and_lifetimes_that_cannot_work_are_mistakes() {
    let flag = json!({ "api-server": { "oidc-ca-file": "/etc/kubernetes/files/ca.pem" } });
    let mistakes = |settings| format!("{:?}", Example::new(settings).cluster.mistakes());
    assert_eq!(mistakes(json!({ "components": flag, "control-plane-files": ["tls/ca.pem"] })), "[]");
    assert!(mistakes(json!({ "components": flag })).contains("no node will have"));
    assert!(mistakes(json!({ "control-plane-files": ["a/x", "b/x"] })).contains("two files are named x"));
    assert!(mistakes(json!({ "control-plane-files": [".."] })).contains("is not a valid file name"));
    assert!(mistakes(json!({ "certificate-lifetime": "119s" })).contains("at least"));
}

#[test]
fn a_node_gets_only_the_addon_settings_that_it_acts_on() {
    let formats = |settings| {
        let example = Example::new(settings);
        ["cp1", "spot", "e1"].map(|name| {
            let revision = Revision::new(Default::default(), example.config(name));
            assert_eq!(revision.unsupported_setting(&[].into()).is_some(), revision.config.format > 1);
            revision.config.format
        })
    };
    assert_eq!(formats(json!({ "dns": { "replicas": 3 } })), [2, 1, 1]);
    assert_eq!(formats(json!({ "components": { "kube-proxy": { "mode": "iptables" } } })), [2, 1, 1]);
    assert_eq!(formats(json!({ "components": { "kube-proxy": false } })), [2, 2, 1]);
    assert_eq!(formats(json!({ "components": { "kube-proxy": true }, "dns": {} })), [1, 1, 1]);
}

#[test]
fn members_added_later_never_become_founders() {
    let mut example = Example::new(json!({}));
    example.cluster.nodes[..2]
        .iter_mut()
        .for_each(|node| node.roles = serde_json::from_value(json!(["etcd", "control-plane"])).unwrap());
    example.renew(Duration::ZERO);
    let facts = example.config("cp1").cluster;
    assert_eq!(
        (facts.etcd_members.len(), facts.etcd_founders.len(), facts.etcd_founders[0].name.as_str()),
        (3, 1, "e1")
    );
}

#[test]
fn once_the_cluster_has_run_no_new_seed_founds_it() {
    let mut example = Example::new(json!({ "pool": [] }));
    let founding = |example: &Example| (example.config("e1").cluster.found, example.config("e1").nodes_without_etcd);
    assert_eq!(founding(&example), (FoundingPolicy::Majority, Some(3)));
    example.issuance.seen_running = Some([].into());
    assert_eq!(founding(&example), (FoundingPolicy::Never, None));
    assert_eq!(founding(&Example::new(json!({}))), (FoundingPolicy::Majority, None));
}

#[test]
fn a_removed_name_is_shut_out_unless_it_has_a_later_credential() {
    let mut example = Example::new(json!({}));
    for (tombstone, is_out) in [(2, true), (1, false)] {
        example.issuance.tombstones.insert("w1".parse().unwrap(), tombstone);
        assert_eq!(!example.issuance.exclusions().excluded_names().is_empty(), is_out);
    }
}

#[test]
fn a_disk_with_data_keeps_its_subnets_address_and_programs() {
    let old = Example::new(json!({}));
    let difference = |change: fn(&mut ClusterFile)| {
        let mut new = old.clone();
        change(&mut new.cluster);
        new.renew(Duration::ZERO);
        old.config("cp1").forbidden_change(&new.config("cp1"))
    };
    assert!(difference(|file| file.pod_subnet = "10.1.0.0/16".parse().unwrap()).unwrap().contains("subnets"));
    assert_eq!(difference(|file| file.nodes[0].address = "10.0.0.99".parse().unwrap()), Some("another address"));
    assert_eq!(difference(|file| file.nodes[0].roles = [Role::Worker].into_iter().collect()), Some("other roles"));
    assert_eq!(difference(|file| file.nodes[0].roles = [Role::ControlPlane, Role::Worker].into_iter().collect()), None);
}

#[test]
fn tokens_are_signed_with_rsa() {
    use rsa::{pkcs8::DecodePublicKey, traits::PublicKeyParts};

    let public =
        crate::formats::pki::public_key(&Example::new(json!({})).keys.control_plane.service_account_key).unwrap();
    assert_eq!(rsa::RsaPublicKey::from_public_key_pem(&public).unwrap().size() * 8, 2048);
}

#[test]
fn node_restriction_cannot_be_turned_off() {
    let flags = json!({ "api-server": { "disable-admission-plugins": "LimitRanger, NodeRestriction" } });
    let mistakes = Example::new(json!({ "components": flags })).cluster.mistakes();
    assert!(mistakes[0].message.starts_with("NodeRestriction isolates workers"), "{mistakes:?}");
}

#[test]
fn endpoints_are_read_as_people_write_them() {
    let read = |text: &str| text.parse::<Endpoint>().map(|endpoint| endpoint.to_string()).ok();
    assert_eq!(read("API.example.com").unwrap(), "api.example.com:6443");
    assert_eq!(read("https://api.example.com/").unwrap(), "api.example.com:443");
    assert_eq!(read("10.0.0.1:8443").unwrap(), "10.0.0.1:8443");
    assert_eq!(["http://a.example", "a.example:0", "a.example:99999", ""].map(read), [None, None, None, None]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn accepted_values_survive_being_stored(text in "[0-9]{1,12}[dhmsé]|([0-9a-fA-G]{2}[:-]?){6}|[a-c.:0-9/ ]{0,12}") {
        fn stable<T: std::str::FromStr + ToString + PartialEq>(text: &str) -> bool {
            text.parse::<T>().ok().is_none_or(|value| value.to_string().parse().ok() == Some(value))
        }
        prop_assert!(stable::<Lifetime>(&text) && stable::<Mac>(&text) && stable::<Endpoint>(&text));
    }
}
