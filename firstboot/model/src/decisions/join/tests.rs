//! Tests of admitting nodes.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use time::Duration;

use super::*;
use crate::{
    api::join::{Request, Revocations},
    decisions::cluster::tests::{Example, now},
    formats::pki::{self, Identity, Subject},
    values::name::Host,
};

/// Returns the problem code, if any, when the credential of `holder` asks to join as `name` at `10.0.0.HOST`.
fn refusal(
    example: &Example,
    holder: &str,
    name: &str,
    host: u8,
    change: impl FnOnce(&mut Observed),
) -> Option<String> {
    refusal_of(example, holder, &request(name, host), change)
}

fn request(name: &str, host: u8) -> Request {
    let (address, kubernetes) = ([10, 0, 0, host].into(), "1.34.3".parse().unwrap());
    Request {
        name: name.parse().unwrap(),
        address,
        kubernetes,
        public_key: String::new(),
        provider_id: None,
        renews: None,
    }
}

fn refusal_of(
    example: &Example,
    holder: &str,
    request: &Request,
    change: impl FnOnce(&mut Observed),
) -> Option<String> {
    let (grant, cluster) = (example.grant(holder), example.config(holder).cluster);
    let declared = grant.holder.address().and_then(Host::ip).into_iter().collect();
    let mut seen = Observed {
        cluster: &cluster,
        kubernetes_cas: example.keys.trusted_kubernetes_cas(),
        kubernetes: request.kubernetes,
        now: now(),
        source: request.address,
        declared,
        occupied: vec![[10, 0, 0, 11].into()],
        revocations: Revocations::default(),
        existing_node: None,
        claimed_by: None,
    };
    change(&mut seen);
    admit(&grant, request, &seen).err().map(|problem| problem.code.to_string())
}

#[test]
fn a_credential_allows_only_its_own_names_and_addresses() {
    let example = Example::new(json!({ "api-names": ["spot-api"] }));
    let is_admitted = |holder, name, host| refusal(&example, holder, name, host, |_| ()).is_none();
    assert!(is_admitted("w1", "w1", 21) && is_admitted("spot", "spot-7", 77));
    let others =
        [("w1", "w2", 21), ("w1", "w1", 22), ("e1", "e1", 31), ("spot", "w1", 21), ("spot", "spot-a.example.com", 77)];
    let api_servers = [("spot", "spot-api", 77), ("spot", "spot-7", 10), ("spot", "spot-7", 11)];
    for (holder, name, host) in others.into_iter().chain(api_servers) {
        assert!(!is_admitted(holder, name, host), "{holder} became {name} at {host}");
    }
}

#[test]
fn each_refusal_has_its_own_code() {
    let example = Example::new(json!({}));
    let code = |change: fn(&mut Observed)| refusal(&example, "w1", "w1", 21, change);
    assert_eq!(code(|seen| seen.now += time::Duration::days(366)).unwrap(), "join-credential-expired");
    assert_eq!(code(|seen| seen.revocations.everyone = 2).unwrap(), "join-credential-revoked");
    assert_eq!(code(|seen| seen.source = [10, 0, 0, 22].into()).unwrap(), "join-not-allowed");
    assert_eq!(code(|seen| seen.kubernetes.minor = 33).unwrap(), "image-too-new");
    assert_eq!(code(|seen| seen.kubernetes.minor = 38).unwrap(), "image-too-old");
    assert_eq!(code(|seen| seen.kubernetes.minor = 37), None);
}

#[test]
fn a_name_is_reused_only_at_the_same_address_or_by_a_declared_node() {
    let example = Example::new(json!({}));
    let is_admitted = |holder, name, old_host, is_ready| {
        let existing_node = Some(ExistingNode { address: [10, 0, 0, old_host].into(), is_ready, was_admitted: true });
        refusal(&example, holder, name, 21, |seen| seen.existing_node = existing_node).is_none()
    };
    assert!(
        is_admitted("w1", "w1", 21, true) && is_admitted("w1", "w1", 99, false) && !is_admitted("w1", "w1", 99, true)
    );
    assert!(is_admitted("spot", "spot-1", 21, true) && !is_admitted("spot", "spot-1", 99, false));
}

#[test]
fn only_the_node_itself_renews_with_an_expired_credential() {
    let example = Example::new(json!({}));
    let ca = &example.keys.control_plane.kubernetes_ca;
    let old = |ca: &Identity, name: &str| {
        ca.issue(&Subject::client(format!("system:node:{name}"), "x"), now(), time::Duration::days(365)).unwrap()
    };
    let renewing = |old: &Identity| request("w1", 21).renewing(old).unwrap();
    let is_admitted = |request: Request, was_admitted: Option<bool>| {
        let change = |seen: &mut Observed| {
            (seen.now, seen.revocations.everyone) = (now() + Duration::days(900), 9);
            let node = |was_admitted| ExistingNode { address: request.address, is_ready: false, was_admitted };
            seen.existing_node = was_admitted.map(node);
        };
        refusal_of(&example, "w1", &request, change).is_none()
    };
    let own = old(ca, "w1");
    assert!(is_admitted(renewing(&own), Some(true)));
    assert!(!is_admitted(renewing(&own), None) && !is_admitted(renewing(&own), Some(false)));
    let impostors = [
        request("w1", 21),
        renewing(&old(ca, "w2")),
        renewing(&old(&example.keys.etcd_ca, "w1")),
        renewing(&Identity { key: pki::new_key().unwrap(), ..own.clone() }),
        Request { public_key: "another".to_owned(), ..renewing(&own) },
    ];
    assert_eq!(impostors.map(|request| is_admitted(request, Some(true))), [false; 5]);
}

#[test]
fn only_what_the_cluster_file_declared_is_taken_off_a_node() {
    let declared = |node: &str, settings| {
        AdmissionRecord::new(&node.parse().unwrap(), &Example::new(settings).grant("w1"), [10, 0, 0, 21].into())
    };
    let old = || json!({ "labels": { "gone": "1", "kept": "1" }, "taints": ["gone:NoSchedule"] });
    let new = declared("w1", json!({ "labels": { "kept": "2" }, "taints": ["new:NoExecute"] }));
    let present = || ["gone", "by-hand"].map(|key| json!({ "key": key, "effect": "NoSchedule" })).to_vec();
    let keys = |taints: Vec<serde_json::Value>| json!(Vec::from_iter(taints.iter().map(|taint| &taint["key"])));

    let (labels, taints) = new.replacing(Some(declared("w1", old())), present());
    assert_eq!(labels, json!({ "gone": null, "kept": "2", "node-role.kubernetes.io/worker": "" }));
    assert_eq!(keys(taints), json!(["by-hand", "new"]));
    assert_eq!(keys(new.replacing(Some(declared("w2", old())), present()).1), json!(["gone", "by-hand", "new"]));
}

#[test]
fn on_a_cloud_a_pool_worker_has_its_instances_name_and_no_other_pools() {
    let name = |hostname: &str, id: &str| {
        cloud_node_name(&"spot".parse().unwrap(), hostname.parse().ok().as_ref(), id.parse().ok().as_ref())
    };
    let on_ec2 = name("ip-10-0-0-7.ec2.internal", "aws:///zone/i-0123456789abcdef0").unwrap();
    assert_eq!(on_ec2.as_str(), "i-0123456789abcdef0.spot");
    assert_eq!(name("spot-x7.c.project.internal", "gce://project/zone/spot-x7").unwrap().as_str(), "spot-x7");
    assert_eq!(name("w1", "hcloud://1").unwrap_err().code.to_string(), "instance-misnamed");

    let example = Example::new(json!({}));
    let is_admitted = |name| {
        let request = Request { provider_id: "aws:///zone/i-0123456789abcdef0".parse().ok(), ..request(name, 77) };
        refusal_of(&example, "spot", &request, |_| ()).is_none()
    };
    assert!(is_admitted(on_ec2.as_str()));
    assert_eq!(["i-0123456789abcdef0.gpu", "i-0123abcd.spot", "w1.spot"].map(is_admitted), [false; 3]);
    let claim = Request { provider_id: "hcloud://1".parse().ok(), ..request("spot-7", 77) };
    let refusal = refusal_of(&example, "spot", &claim, |seen| seen.claimed_by = Some("w1".to_owned()));
    assert_eq!(refusal.unwrap(), "provider-id-taken");
}

#[test]
fn a_node_is_left_for_the_cloud_controller_once() {
    let (grant, address) = (Example::new(json!({})).grant("w1"), [10, 0, 0, 21].into());
    let record = |is_for_cloud, uid| {
        AdmissionRecord::new(&"w1".parse().unwrap(), &grant, address).for_cloud(is_for_cloud).bound_to(uid, address)
    };
    let tainted = record(true, "a").replacing(None, Vec::new()).1;
    assert_eq!(tainted[0]["key"], "node.cloudprovider.kubernetes.io/uninitialized");
    let count = |now, before, taints: &[_]| record(now, "a").replacing(Some(before), taints.to_vec()).1.len();
    assert_eq!([count(true, record(true, "a"), &[]), count(true, record(true, "a"), &tainted)], [0, 1]);
    assert_eq!([count(true, record(false, "a"), &[]), count(true, record(true, "b"), &tainted)], [1, 1]);
    assert_eq!(count(false, record(true, "a"), &tainted), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_pool_worker_is_always_named_after_its_pool(hostname in "(spot-)?[a-z0-9]{1,5}(\\.[a-z]{1,3})?") {
        let (pool, address) = ("spot".parse().unwrap(), [10, 0, 0, 7].into());
        let name = pool_node_name(&pool, Some(&hostname.parse().unwrap()), address).unwrap();
        prop_assert!(name.as_str().starts_with("spot-") && !name.as_str().contains('.'));
        prop_assert_eq!(pool_node_name(&pool, Some(&name), address), Ok(name));
    }
}
