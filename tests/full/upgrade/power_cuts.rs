//! A worker in a VM loses power at each step of both kinds of update. Its layers are under dm-verity.

use std::path::Path;

use kimg_tests::{
    Background, Run, assert_contains,
    build::{Shop, Version},
    containing, eventually,
};
use serde_json::{Value, json};

use super::{
    images::Build,
    raw_client::RawClient,
    test_node::{ADDRESS, Kind, TestNode},
};

const OPTIONS: &str = "--nodes w1 --no-drain --trial-timeout 20m";

#[test]
fn a_power_cut_at_each_step_leaves_the_old_or_the_new_state() {
    let shop = Shop::open();
    let first = Build::open(shop.build("first", Version { app: 1, ..Version::default() }, "raw"));
    let second = Build::open(shop.build("second", Version { app: 2, ..Version::default() }, "update"));
    let file = &shop.noise("os", 10_000_000);
    let patched = Build::open(shop.build("patched", Version { app: 2, file, ..Version::default() }, "update"));
    let mut node = TestNode::new(Kind::WorkerVm, &first);
    node.start();

    for (old, new, app) in [(&first, &second, 1), (&second, &patched, 2)] {
        cut_power_in_the_middle_of_sending(&mut node, &new.update);
        assert_is_whole(&mut node, old, app, None);
        let resumed = node.lab.upgrade(&new.update, &format!("--stage {OPTIONS}"));
        assert!((1_000_000..8_000_000).contains(&resumed[0].total()), "{resumed:?}");
        node.cut_power();
        assert_is_whole(&mut node, old, app, Some(new));

        let upgrade =
            Background::start(node.lab.kimg(&format!("cluster upgrade --no-snapshot {OPTIONS}")).arg(&new.update));
        if app == 1 {
            eventually(300, || node.sh("journalctl --boot -t kimg | grep 'switching to the workloads'").attempt());
        } else {
            eventually(900, || containing(node.lab.status("w1")["status"]["image"].to_string(), &new.label));
        }
        node.cut_power();
        drop(upgrade);
        // The switch is one write, and a trial that is cut short is rolled back.
        assert_is_whole(&mut node, &second, 2, None);
    }
    let again = node.lab.upgrade(&patched.update, OPTIONS);
    assert!(again[0].total() < 1_000_000, "the idle slot has the blocks: {again:?}");
    assert_is_whole(&mut node, &patched, 2, None);
    a_changed_layer_cannot_be_read(&node);
}

/// The link fails after 6 MB, when the node has written the first few.
fn cut_power_in_the_middle_of_sending(node: &mut TestNode, update: &Path) {
    let nft = |script: &str| node.lab.on_network("nft").arg(script).succeeds();
    nft(&format!(
        "table ip cut {{ chain out {{ type filter hook output priority 0; ip daddr {ADDRESS} tcp dport 7440 quota over 6 mbytes counter drop; }}; }}"
    ));
    let sending = Background::start(node.lab.kimg(&format!("cluster upgrade --stage {OPTIONS}")).arg(update));
    eventually(900, || {
        Some(nft("list table ip cut")).filter(|it| !it.contains("packets 0 ")).ok_or("still sending".to_owned())
    });
    nft("flush table ip cut");
    nft(&format!("add rule ip cut out ip daddr {ADDRESS} drop"));
    node.cut_power();
    drop(sending);
    node.lab.on_network("nft").arg("delete table ip cut").succeeds();
}

fn assert_is_whole(node: &mut TestNode, build: &Build, app: u8, staged: Option<&Build>) {
    node.start();
    let status = RawClient::new(&node.lab, ADDRESS).update_status();
    let id = |build: &Build| Value::from(format!("sha256:{}", build.id));
    assert_eq!((&status["running"]["id"], &status["staged"]), (&id(build), &staged.map(id).unwrap_or_default()));
    let container = json!({ "name": "app", "image": format!("shop.test/app:{app}") });
    let spec =
        json!({ "nodeName": "w1", "hostUsers": false, "terminationGracePeriodSeconds": 0, "containers": [container] });
    node.lab.run_pod("own", &spec, 300);
    let script = "cat /version; busybox stat -c :%u /program /data/own; cat /program | busybox wc -c";
    assert_eq!(node.lab.kubectl("exec own -- sh -ec").arg(script).succeeds(), format!("{app}:0\n:0\n10000000\n"));
    node.lab.kubectl("delete pod own").succeeds();
    eprintln!("the node is whole with {}", build.label);
}

fn a_changed_layer_cannot_be_read(node: &TestNode) {
    let script = "program=$(ls /run/kimg/layers/*/fs/program | xargs -n1 dirname | while read layer; do grep -lx 2 $layer/version; done | head -1)
        program=${program%version}program; loop=$(ls /sys/block/$(basename $(realpath $(findmnt -no SOURCE -T $program)))/slaves)
        offset=$(cat /sys/block/$loop/loop/offset)
        echo wrong | dd of=$(cat /sys/block/$loop/loop/backing_file) seek=$((offset + 5000000)) oflag=seek_bytes conv=notrunc,fsync
        echo 3 >/proc/sys/vm/drop_caches; ! cat $program 2>&1 >/dev/null";
    assert_contains(node.sh(script).succeeds(), "Input/output error");
}
