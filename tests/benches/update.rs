//! Measures what each kind of change costs, on ten container nodes.

use std::{collections::BTreeSet, path::Path};

use kimg_tests::{
    Lab, Received, Run,
    build::{Shop, Version},
    clusters::{ALL_ROLES, node},
    disk::Built,
};
use serde_json::Value;

const WORKERS: u8 = 9;
/// A package that needs no other.
const PACKAGE: &str = "tree";

fn main() {
    let (shop, mut version) = (Shop::open(), Version { app: 1, greeting: "hello", file: b"initial", more: "" });
    let first = shop.build("first", version, "raw");
    let one_percent = Built::open(&first).root_size / 100;
    version.app = 2;
    let layer = shop.build("layer", version, "update");
    version.greeting = "good morning";
    let manifest = shop.build("manifest", version, "update");
    version.file = b"changed";
    let file = shop.build("file", version, "update");
    let with_package = format!("[os]\npackages = ['{PACKAGE}']");
    let package = shop.build("package", Version { more: &with_package, ..version }, "update");
    let items = shop.0.json("package/contents.json")["items"].take();
    let is_it = |item: &&Value| item["name"] == PACKAGE;
    let package_size =
        items.as_array().into_iter().flatten().find(is_it).and_then(|it| it["size"].as_u64()).expect("its size");

    let workers = (1..=WORKERS).map(|number| node(&format!("w{number}"), 20 + number, "'worker'"));
    let cluster = format!("name = 'test'\n{}{}", node("cp1", 11, ALL_ROLES), String::from_iter(workers));
    let lab = Lab::up_cluster(&first, &cluster, "--driver container");
    lab.assert_manifests_work(300);
    measure(&lab, "A 10 MB application layer", &layer, 12_000_000);
    measure(&lab, "One manifest", &manifest, 100_000);
    measure(&lab, "A 7-byte file of the OS", &file, one_percent);
    measure(&lab, &format!("One more package, of {package_size} bytes"), &package, 3 * package_size + one_percent);
}

fn measure(lab: &Lab, change: &str, update: &Path, target: u64) {
    let nft = |script: &str| lab.on_network("nft").args(["--json", script]).succeeds();
    let count = "table ip count { chain out { type filter hook output priority 0; tcp dport 7440 counter; }; }";
    lab.on_network("nft").arg(count).succeeds();
    let received = lab.upgrade(update, "--stage");
    let listing: Value = serde_json::from_str(&nft("list table ip count")).expect("JSON");
    let on_the_wire = listing["nftables"]
        .as_array()
        .into_iter()
        .flatten()
        .find_map(|it| it["rule"]["expr"][1]["counter"]["bytes"].as_u64());
    lab.on_network("nft").arg("delete table ip count").succeeds();

    let before = boot_ids(lab);
    assert!(
        lab.upgrade(update, &format!("--batch {WORKERS} --no-drain")).is_empty(),
        "staging has left something to send"
    );
    let reboots = boot_ids(lab).difference(&before).count();
    let most = received.iter().map(Received::total).max().expect("a node");
    let sent = received.iter().map(|node| node.from_operator).sum::<u64>();
    let verdict = |is_met| if is_met { "meets" } else { "MISSES" };
    println!(
        "{change}: {most} bytes to a node, which {} the target of {target}; {reboots} nodes have rebooted",
        verdict(most <= target)
    );
    let ratio = sent as f64 / most as f64;
    println!("  the operator has sent {ratio:.2} times that, which {} the target of 1.2", verdict(ratio <= 1.2));
    println!(
        "  with handshakes, surveys and orders, {} bytes have left the operator's machine",
        on_the_wire.expect("a count")
    );
}

fn boot_ids(lab: &Lab) -> BTreeSet<String> {
    let nodes = (1..=WORKERS).map(|number| format!("w{number}")).chain(["cp1".to_owned()]);
    nodes.map(|node| lab.sh(&node, "cat /proc/sys/kernel/random/boot_id").succeeds()).collect()
}
