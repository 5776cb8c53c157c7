use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::cluster::tests::{Example, now};

/// The code of the refusal when `holder`'s credential asks to be `name` at `10.0.0.HOST`.
fn refusal(
    example: &Example,
    holder: &str,
    name: &str,
    host: u8,
    change: impl FnOnce(&mut Observed),
) -> Option<String> {
    let (grant, cluster, address) =
        (example.grant(holder), example.config(holder).cluster, IpAddr::from([10, 0, 0, host]));
    let kubernetes = "1.34.3".parse().unwrap();
    let request = Request { name: name.parse().unwrap(), address, kubernetes, public_key: String::new() };
    let declared = grant.holder.address().and_then(Host::ip).into_iter().collect();
    let mut seen = Observed {
        cluster: &cluster,
        kubernetes,
        now: now(),
        source: address,
        declared,
        occupied: vec![[10, 0, 0, 11].into()],
        revocations: Revocations::default(),
        namesake: None,
    };
    change(&mut seen);
    admit(&grant, &request, &seen).err().map(|problem| problem.code)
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
fn a_name_passes_on_only_at_its_address_or_to_a_declared_successor() {
    let example = Example::new(json!({}));
    let is_admitted = |holder, name, old_host, is_ready| {
        let namesake = Some(Namesake { address: Some([10, 0, 0, old_host].into()), is_ready });
        refusal(&example, holder, name, 21, |seen| seen.namesake = namesake).is_none()
    };
    assert!(
        is_admitted("w1", "w1", 21, true) && is_admitted("w1", "w1", 99, false) && !is_admitted("w1", "w1", 99, true)
    );
    assert!(is_admitted("spot", "spot-1", 21, true) && !is_admitted("spot", "spot-1", 99, false));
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
