use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::{
    decisions::join::{AdmittedNode, NodeInventory, SelfReport},
    formats::manifest::{Inventory, ObjectName},
    values::{digest::Digest, name::Name},
};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn core() -> Source {
    Source::Recipe(name("core"))
}

/// Each word is a node, as `NAME=RECIPE@VERSION`. A `?` marks a trial, and a bare name is a node that reports nothing.
fn nodes(words: &str) -> NodeInventory {
    let node = |word: &str| {
        let (own, image) = word.split_once('=').unwrap_or((word, ""));
        let report = image.split_once('@').map(|(recipe, version)| SelfReport {
            recipe: name(recipe),
            image: Digest::of(version.trim_end_matches('?')),
            is_settled: !version.ends_with('?'),
            ..SelfReport::example()
        });
        (own.to_owned(), AdmittedNode { is_control_plane: own.starts_with("cp"), report, ..AdmittedNode::example(1) })
    };
    NodeInventory { admitted: words.split(' ').map(node).collect(), ..NodeInventory::default() }
}

fn live(kind: &str, name: &str, managers: &[&str]) -> Value {
    let managers = Vec::from_iter(managers.iter().map(|manager| json!({ "manager": manager })));
    json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name, "namespace": "shop", "managedFields": managers } })
}

/// Writes the ledger over `data`, as the API server would, and reads it again.
fn stored(ledger: &Ledger, data: &mut BTreeMap<String, String>) -> Ledger {
    for (key, value) in ledger.patch().as_object().unwrap() {
        data.remove(key);
        data.extend(value.as_str().map(|text| (key.clone(), text.to_owned())));
    }
    Ledger::read(data)
}

fn with_version_1() -> Ledger {
    let mut ledger = Ledger::default();
    ledger.begin(&core(), Digest::of("1"), 1, Inventory::default());
    stored(&ledger, &mut BTreeMap::new())
}

#[test]
fn an_image_is_due_only_once_every_node_of_its_recipe_runs_it_for_good() {
    for (occasion, version, cluster, is_due) in [
        ("a reboot", "1", "cp1=core@1 w1=core@1", false),
        ("the first node's trial", "2", "cp1=core@2? w1=core@1", false),
        ("a worker is left", "2", "cp1=core@2 w1=core@1", false),
        ("a worker is on trial", "2", "cp1=core@2 w1=core@2?", false),
        ("a worker runs an older kimg", "2", "cp1=core@2 w1", false),
        ("a rollback", "1", "cp1=core@1 w1=core@1", false),
        ("the end of an upgrade", "2", "cp1=core@2 w1=core@2", true),
        ("workers of another recipe", "2", "cp1=core@2 w1=edge@7?", true),
        ("going back, or a restore", "0", "cp1=core@0 w1=core@0", true),
    ] {
        let found = with_version_1().is_image_due(&name("core"), Digest::of(version), &nodes(cluster));
        assert_eq!(found, is_due, "{occasion}");
    }
    assert!(!with_version_1().is_image_due(&name("core"), Digest::of("2"), &NodeInventory::default()));
}

#[test]
fn the_first_releases_record_stays_until_an_image_is_applied_and_counts_after_going_back() {
    let first = [(Digest::of("0").hex(), "applied".to_owned()), ("last".to_owned(), Digest::of("0").hex())];
    let mut data = BTreeMap::from(first.clone());
    let mut ledger = Ledger::read(&data);
    ledger.begin(&Source::ClusterFile, Digest::of(""), 1, Inventory::default());
    let mut ledger = stored(&ledger, &mut data);
    assert!(data.contains_key("last") && !ledger.is_blank());
    let adopts = |ledger: &Ledger, name, managers| ledger.has_created(&live("Service", name, managers), &core());
    assert!(adopts(&ledger, "web", &["kimg"]));
    assert!(!adopts(&ledger, "kube-dns", &["kimg"]) && !adopts(&ledger, "web", &["kimg", "kubeadm"]));

    ledger.begin(&core(), Digest::of("1"), 1, Inventory::default());
    let ledger = stored(&ledger, &mut data);
    assert_eq!(Vec::from_iter(data.keys()), ["cluster-file", "recipe.core"]);
    assert!(!adopts(&ledger, "web", &["kimg"]));
    data.extend(first);
    assert!(Ledger::read(&data).is_image_due(&name("core"), Digest::of("1"), &nodes("cp1=core@1")));
}

#[test]
fn only_a_later_generation_replaces_the_cluster_files_objects() {
    let (mut ledger, [old, new]) = (Ledger::default(), ["old", "new"].map(Digest::of));
    assert_eq!([false, true].map(|has_objects| ledger.is_cluster_file_due(old, 1, has_objects)), [false, true]);
    ledger.begin(&Source::ClusterFile, new, 5, Inventory::default());
    let due = [(old, 4), (old, 6), (new, 6)].map(|(id, generation)| ledger.is_cluster_file_due(id, generation, false));
    assert_eq!(due, [false, true, false]);
}

#[test]
fn pruning_spares_data_and_what_is_not_kimgs_alone() {
    let (mut kept, shared) = (live("Service", "a", &["kimg"]), live("Service", "shared", &["kimg"]));
    kept["metadata"]["annotations"] = json!({ "helm.sh/resource-policy": "keep" });
    let mut ledger = with_version_1();
    ledger.begin(&Source::ClusterFile, Digest::of(""), 1, Inventory::of([&shared]));
    let mut newer_api = live("Service", "moved", &["kimg"]);
    newer_api["apiVersion"] = "v2".into();
    for (object, is_pruned) in [
        (live("Service", "a", &["kimg", "kubectl-edit"]), true),
        (live("ServiceAccount", "a", &[]), true),
        (live("Secret", "a", &["kimg"]), true),
        (live("Secret", "a", &["kimg", "kubectl-edit"]), false),
        (live("Service", "a", &["kubectl-create"]), false),
        (live("Namespace", "a", &["kimg"]), false),
        (live("CustomResourceDefinition", "a", &["kimg"]), false),
        (live("PersistentVolumeClaim", "a", &["kimg"]), false),
        (live("PersistentVolume", "a", &["kimg"]), false),
        (live("Service", "moved", &["kimg"]), false),
        (kept, false),
        (shared, false),
    ] {
        assert_eq!(ledger.may_prune(&object, &core(), &Inventory::of([&newer_api])), is_pruned, "{object}");
    }
}

#[test]
fn no_value_of_a_secret_is_shown() {
    let [old, new] = ["hush", "quiet"].map(|word| json!({ "kind": "Secret", "data": { "word": word } }));
    assert_eq!(changed_fields(&old, &new), ["data.word"]);
    let details = json!({ "causes": [{ "field": "data[word]", "message": "hush" }] });
    let status = json!({ "code": 422, "reason": "Invalid", "message": "hush", "details": details });
    let said = refusal(&ObjectName::of(&old), &status);
    assert!(said.starts_with("status 422 Invalid data[word];") && !said.contains("hush"), "{said}");

    let deployment = |replicas, version, args| json!({ "metadata": { "resourceVersion": version }, "spec": { "replicas": replicas, "args": args } });
    let changes = changed_fields(&deployment(3, "1", json!(["a"])), &deployment(2, "2", json!(["a", "b"])));
    assert_eq!(changes, ["spec.args[1]: none -> \"b\"", "spec.replicas: 3 -> 2"]);
}
