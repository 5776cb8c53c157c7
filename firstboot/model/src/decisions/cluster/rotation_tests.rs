use serde_json::json;
use time::Duration;

use super::tests::{Example, now};
use crate::{
    api::settings::Revision,
    formats::{
        node::NodeConfig,
        pki::{ClusterKeys, Trusted, is_issued_by, public_key},
    },
    values::{key_name::KeyName, problem::Code},
};

/// Returns the folder before a rotation, in each of its phases, and after it.
fn rotated(before: &Example, names: &[KeyName]) -> [Example; 5] {
    let mut example = before.clone();
    std::array::from_fn(|step| {
        match step {
            0 => {}
            1 => example.keys.begin_rotation(names.iter().copied().collect(), now()).unwrap(),
            _ => example.keys.advance_rotation(now()).unwrap(),
        }
        example.keys = serde_json::from_value::<ClusterKeys>(json!(example.keys)).unwrap();
        example.renew(Duration::ZERO);
        example.clone()
    })
}

/// Says for each key whether the control plane `node` accepts what `peer` signs or encrypts.
fn accepts(node: &NodeConfig, peer: &NodeConfig) -> [bool; 6] {
    let (own, theirs) = (node.control_plane.as_ref().unwrap(), peer.control_plane.as_ref().unwrap());
    let trusts = |trusted: Trusted, signer: &str| trusted.each().any(|it| it == signer);
    let [own_signer, their_signer] = [own, theirs].map(|keys| public_key(&keys.service_account_key).unwrap());
    let front_proxy = Trusted::new(&own.front_proxy_ca.certificate, node.also_trusted(|it| &it.front_proxy_ca));
    [
        trusts(node.trusted_kubernetes_cas(), &peer.kubernetes_ca),
        trusts(front_proxy, &theirs.front_proxy_ca.certificate),
        trusts(node.trusted_etcd_cas().unwrap(), &peer.etcd_ca.as_ref().unwrap().certificate),
        trusts(Trusted::new(&own_signer, node.also_trusted(|it| &it.service_account_key)), &their_signer),
        own.encryption_config().expose().contains(&json!(theirs.secrets_key()).to_string()),
        node.trusted_operator_cas().has_issued(&peer.credential.certificate),
    ]
}

#[test]
fn neighbouring_phases_work_together_and_the_last_trusts_only_what_was_not_replaced() {
    let first = Example::new(json!({}));
    let second = rotated(&first, &KeyName::ALL)[4].clone();
    for (before, names) in [(&first, &KeyName::ALL[..]), (&second, &KeyName::ALL[..]), (&second, &KeyName::ALL[2..4])] {
        let configs = rotated(before, names).map(|example| example.config("cp1"));
        for [earlier, later] in configs.array_windows() {
            assert_eq!([accepts(earlier, later), accepts(later, earlier)], [[true; 6]; 2]);
            assert_eq!(later.cluster_id(), first.config("cp1").cluster_id());
        }
        let is_kept = KeyName::ALL.map(|name| !names.contains(&name));
        assert_eq!(accepts(&configs[3], &configs[0]), is_kept[..6]);
        assert_eq!(configs[3], configs[4]);
    }
}

#[test]
fn old_clients_trust_the_new_ca_and_no_worker_gets_a_key() {
    let [before, .., after] = rotated(&Example::new(json!({})), &KeyName::ALL);
    let worker = after.config("w1");
    assert!(is_issued_by(worker.cross_certificate(), &before.config("w1").kubernetes_ca));
    assert!(is_issued_by(&worker.kubernetes_ca, worker.cross_certificate()));
    assert_eq!(json!(worker).to_string().matches("BEGIN PRIVATE KEY").count(), 1);
    assert_eq!(Revision::new(Default::default(), worker).config.format, 2);
    assert!(!json!(after.keys).to_string().contains(before.keys.etcd_ca.key.expose().lines().nth(2).unwrap()));
    assert_eq!(after.keys.earlier_secrets_keys(), [before.keys.control_plane.secrets_key()]);
    assert_eq!(after.keys.control_plane.salt(), before.keys.control_plane.salt());
}

#[test]
fn a_node_never_goes_back_to_older_keys_or_over_to_another_copys() {
    let before = Example::new(json!({}));
    let [_, trusting, moved, ..] = rotated(&before, &[KeyName::SecretsKey]);
    let of_another_copy = &rotated(&before, &[KeyName::SecretsKey])[3];
    let revision = |example: &Example, node| {
        Revision::new(Default::default(), NodeConfig { generation: 99, ..example.config(node) })
    };
    let refusal =
        |revision: Revision, node| revision.as_successor_of(&trusting.config(node)).err().map(|problem| problem.code);

    assert_eq!(refusal(revision(&before, "cp1"), "cp1"), Some(Code::SettingsRefused));
    assert_eq!(refusal(revision(of_another_copy, "cp1"), "cp1"), Some(Code::SettingsRefused));
    assert_eq!(refusal(revision(&moved, "cp1").without_shared_keys(), "cp1"), Some(Code::KeysOutdated));
    assert_eq!(refusal(revision(&moved, "w1").without_shared_keys(), "w1"), None);
    let taken = revision(&moved, "cp1").as_successor_of(&trusting.config("cp1")).ok().unwrap();
    assert_eq!(taken.config.control_plane, moved.config("cp1").control_plane);
    assert!(moved.config("cp1").supersedes(&revision(&before, "cp1").config));
}
