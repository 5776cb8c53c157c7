//! Kubernetes on VMs: what only real disks and real power cuts can show.

use kimg_tests::{Lab, Run, default_image, eventually, holding};

#[test]
fn a_vm_comes_back_from_a_power_cut_and_a_vm_worker_joins_it() {
    let lab = Lab::up(default_image(), "--driver qemu");
    lab.kubectl("create secret generic kept --from-literal=word=unbroken").succeeds();
    lab.kimg("stop cp1 --force").succeeds();

    lab.kimg("start cp1 --wait").succeeds();
    let word =
        eventually(120, || lab.kubectl("get secret kept --output=go-template={{.data.word|base64decode}}").attempt());
    assert_eq!(word, "unbroken");
    holding(lab.kimg("logs cp1").succeeds(), "registered 0 of 7 baked images").unwrap();

    lab.kimg("up --workers 1").arg(default_image()).succeeds();
    eventually(120, || holding(lab.kubectl("get node w1 --no-headers").attempt()?, " Ready "));
    let identity = |node| lab.sh(node, "cat /etc/machine-id; cat /var/lib/kimg/ssh/*.pub | sha256sum").succeeds();
    assert!(identity("cp1").lines().zip(identity("w1").lines()).all(|(first, second)| first != second));

    lab.kimg("stop w1").succeeds();
    holding(lab.kimg("logs w1").succeeds(), "Power down").unwrap();
}
