//! Updates that cost what changed: workloads without a reboot, and an OS by its changed blocks.

use std::path::{Path, PathBuf};

use kimg_tests::{
    Lab, Received, Run, assert_contains, assert_contains_all,
    build::{Layer, Layout, MIRROR, Registry, Shop, Version},
    clusters::{ALL_ROLES, node},
    disk::Built,
    eventually,
};
use serde_json::json;

const VOLUMES: &str = "/var/lib/kimg/images/*/volumes";
const MEGABYTE: u64 = 1_000_000;
/// One is built on the first version of the application, and the other has exactly its layers.
const PULLED: [&str; 2] = ["on-top", "same-layers"];
const BROKEN_KUBELET: &str = "[[files]]\nfrom = 'broken'\nto = '/etc/systemd/system/kubelet.service.d/broken.conf'";

struct Builds {
    shop: Shop,
    first: PathBuf,
    second: PathBuf,
    third: PathBuf,
    /// The second's workloads on another OS.
    patched: PathBuf,
    broken: PathBuf,
}

#[test]
fn a_node_gets_only_what_it_lacks_and_reboots_only_for_another_os() {
    let shop = Shop::open();
    shop.0.write("broken", "[Service]\nExecStart=\nExecStart=/usr/bin/false\n");
    let build = |name, app, file, more| shop.build(name, Version { app, greeting: "", file, more }, "update");
    let (second, third) = (build("second", 2, b"", ""), build("third", 3, b"patched", ""));
    let (patched, broken) = (build("patched", 2, b"patched", ""), build("broken-os", 1, b"", BROKEN_KUBELET));
    let first = shop.build("first", Version { app: 1, ..Version::default() }, "raw,update");
    let builds = Builds { shop, first, second, third, patched, broken };
    let nodes = [node("cp1", 11, ALL_ROLES), node("w1", 21, "'worker'"), node("w2", 22, "'worker'")];
    let lab = Lab::up_cluster(&builds.first, &format!("name = 'test'\n{}", nodes.concat()), "--driver container");
    lab.assert_manifests_work(120);

    pull_images_that_share_the_applications_layer(&lab, &builds.shop);
    lab.kimg("stop w2 --force").succeeds();
    let before = untouched(&lab);
    staging_changes_nothing_and_refuses_by_name(&lab, &builds.second);
    let plan = lab.kimg("cluster upgrade --dry-run").arg(&builds.second).succeeds();
    assert_eq!(plan.matches("only workloads, with no reboot").count(), 2, "{plan}");
    // The pods on the worker that is off would never become available.
    lab.kimg("cluster upgrade --nodes cp1,w1").arg(&builds.second).succeeds();
    lab.kimg("start w2 --wait").succeeds();
    assert_only_from_nodes(&lab.upgrade(&builds.second, ""), "w2");
    assert_runs(&lab, "2");
    assert_eq!(untouched(&lab), before);
    assert_pulled_images_run(&lab, "after-the-switch");

    assert!(lab.upgrade(&builds.first, "").iter().all(|node| node.total() == 0), "the slot has it all");
    assert_runs(&lab, "1");
    eventually(120, || lab.sh("w1", &format!("test -z \"$(find {VOLUMES} -size +5M)\"")).attempt());
    lab.upgrade(&builds.second, "");
    assert_eq!(untouched(&lab), before);
    a_damaged_catalog_and_layer_are_repaired(&lab, &builds.second);
    lab.kimg("cluster reset w2 --yes --no-drain").succeeds();
    assert_eq!(lab.status("w2")["status"]["image"], lab.status("cp1")["status"]["image"]);
    assert_runs(&lab, "2");

    a_delta_patches_the_os(&lab, &builds);
    assert_pulled_images_run(&lab, "after-the-upgrade");
    a_registry_serves_ranges_and_a_rollback_finds_its_workloads(&lab, &builds);
    lab.kimg("cluster rotate all").succeeds();
    lab.kimg("cluster reboot w1 --no-drain").succeeds();
    assert_runs(&lab, "3");
    assert_pulled_images_run(&lab, "after-new-keys");
    eventually(120, || lab.kimg("cluster status").attempt());
}

/// Returns what a change of workloads must leave as it is.
fn untouched(lab: &Lab) -> String {
    let script = "cat /proc/sys/kernel/random/boot_id; systemctl show --property=MainPID kubelet containerd etcd";
    let containers = r#"--output=jsonpath={.items[*].status.containerStatuses[*].containerID}"#;
    let of = |node| {
        let pods = format!(
            "get pods --all-namespaces --selector=app!=app,k8s-app!=kube-dns --field-selector=spec.nodeName={node}"
        );
        lab.sh(node, script).succeeds() + &lab.kubectl(&format!("{pods} {containers}")).succeeds()
    };
    ["cp1", "w1"].map(of).concat()
}

#[track_caller]
fn assert_runs(lab: &Lab, version: &str) {
    for node in ["cp1", "w1", "w2"] {
        eventually(120, || {
            let pod = lab
                .kubectl(&format!("get pods --selector=app=app --field-selector=spec.nodeName={node} --output=name"))
                .attempt()?;
            let found = lab.kubectl(&format!("exec {pod} -- cat /version")).attempt()?;
            if found == version { Ok(()) } else { Err(format!("{node} runs {found}")) }
        });
    }
}

#[track_caller]
fn assert_only_from_nodes(received: &[Received], node: &str) {
    let own = received.iter().find(|it| it.node == node).unwrap();
    assert!(own.from_operator == 0 && own.from_nodes > 0, "{received:?}");
}

fn pull_images_that_share_the_applications_layer(lab: &Lab, shop: &Shop) {
    let layout = Layout::new(&shop.0.path("pulled"));
    let layers = shop.app_layers(&layout, 1);
    let top = layout.layer(&Layer::default().file("top", "").tar(), "");
    layout.name(PULLED[0], &layout.image("amd64", &[&layers[..], &[top]].concat()));
    layout.name(PULLED[1], &layout.image("amd64", &layers));
    let registry = Registry::start(&shop.0);
    PULLED.iter().for_each(|name| registry.copy(&shop.0, &format!("oci:pulled:{name} REGISTRY/{name}:1")));
    let _registry = start_in_lab(lab, shop);
    assert_pulled_images_run(lab, "pulled");
}

fn start_in_lab(lab: &Lab, shop: &Shop) -> Registry {
    let registry = Registry::start_open(&shop.0, lab.on_network("docker-registry"), MIRROR);
    eventually(20, || lab.sh("cp1", &format!("curl -sf http://{MIRROR}/v2/")).attempt());
    registry
}

/// After the first call, no registry is there to pull from.
fn assert_pulled_images_run(lab: &Lab, pod: &str) {
    let containers = PULLED.map(|name| json!({ "name": name, "image": format!("mirrored.test/{name}:1") }));
    lab.run_pod(pod, &json!({ "nodeName": "w1", "terminationGracePeriodSeconds": 0, "containers": containers }), 90);
    for name in PULLED {
        assert_eq!(lab.kubectl(&format!("exec {pod} -c {name} -- cat /version")).succeeds(), "1");
    }
    lab.kubectl(&format!("delete pod {pod}")).succeeds();
}

fn staging_changes_nothing_and_refuses_by_name(lab: &Lab, update: &Path) {
    let stage = |node: &str| lab.kimg(&format!("cluster upgrade --json --stage --nodes {node}")).arg(update).outcome();
    let image = lab.status("cp1")["status"]["image"].take();
    lab.sh("cp1", "mount --mkdir -t tmpfs -o size=4M full $(ls -d /var/lib/kimg/images/*)/volumes").succeeds();
    assert_contains_all(stage("cp1").stderr, &["cp1: ", "[disk-full]", "the disk can spare"]);
    lab.sh("cp1", &format!("umount {VOLUMES}")).succeeds();
    let sent = Received::all_in(&stage("cp1").stdout)[0].from_operator;
    assert!((10 * MEGABYTE..12 * MEGABYTE).contains(&sent), "{sent}");
    assert_eq!(lab.status("cp1")["status"]["image"], image);

    lab.save_credential("w1", "w1");
    let shared = super::raw_client::RawClient::new(lab, "10.77.0.11").update_status()["shares"].take();
    let request = json!({ "order": { "update": shared, "node": "w1" }, "wanted": [{ "piece": 1, "what": "blocks", "start": 0, "end": 1 }] });
    assert_contains_all(
        lab.ask_agent("w1", "update/ranges", Some(request)),
        &["update-not-signed", "it has no signature"],
    );

    let layer = format!("layer=$(find {VOLUMES} -size +5M)");
    lab.sh("cp1", &format!("{layer}; cp $layer /run/intact; echo wrong | dd of=$layer bs=1M seek=8 conv=notrunc"))
        .succeeds();
    let outcome = stage("w1");
    assert_contains_all(&outcome.stderr, &["[update-damaged] cp1 sent a wrong byte in block 2048"]);
    let received = &Received::all_in(&outcome.stdout)[0];
    assert!(received.from_nodes > received.from_operator && received.from_operator > 0, "{received:?}");
    lab.sh("cp1", &format!("{layer}; cp /run/intact $layer")).succeeds();
}

fn a_damaged_catalog_and_layer_are_repaired(lab: &Lab, update: &Path) {
    let damage = format!(
        "for file in {VOLUMES}/*; do dd if=/dev/zero of=$file bs=4k count=1 conv=notrunc; done; systemctl restart kimg-firstboot"
    );
    lab.sh("w2", &damage).succeeds();
    lab.problem("w2", "workloads-damaged", 30);
    assert!(matches!(&lab.upgrade(update, "")[..], [only] if only.total() < 10_000));
    let sums = |node| lab.sh(node, &format!("cat {VOLUMES}/* | sha256sum")).succeeds();
    assert_eq!(sums("w2"), sums("w1"));
    eventually(60, || lab.kimg("cluster status").attempt());
}

fn a_delta_patches_the_os(lab: &Lab, Builds { shop, second, patched, .. }: &Builds) {
    shop.0.kimg("diff first patched --out small.update").succeeds();
    assert_contains(lab.kimg("cluster upgrade --dry-run").arg(shop.0.path("small.update")).fails(), "and no node runs");
    shop.0.kimg("diff second patched --out small.update").succeeds();
    let (delta, limit) = (shop.0.path("small.update"), Built::open(second).root_size / 100);
    assert!(delta.metadata().unwrap().len() < limit);
    let received = lab.upgrade(&delta, "--stage");
    lab.sh("w1", "test ! -e /dev/kimg-disk/kimg/b").succeeds();
    assert!(lab.upgrade(&delta, "--batch 2").is_empty());
    assert!(received.iter().all(|node| node.total() < limit), "{received:?}");
    ["w1", "w2"].into_iter().for_each(|node| assert_only_from_nodes(&received, node));
    assert_eq!(lab.sh("w2", "cat /etc/edition").succeeds(), "patched");
    assert_runs(lab, "2");
    assert_eq!(lab.upgrade(patched, "").len(), 0);
    let copies = "find /var/lib/kimg -name program -size +5M | wc -l";
    assert_eq!(lab.sh("w1", copies).succeeds(), "1\n", "the pulled images' layer is there once");
}

fn a_registry_serves_ranges_and_a_rollback_finds_its_workloads(lab: &Lab, Builds { shop, third, broken, .. }: &Builds) {
    let _registry = start_in_lab(lab, shop);
    let remotely = |arguments: &str| {
        let mut kimg = lab.on_network(&kimg_tests::binaries().join("kimg").to_string_lossy());
        kimg.env("KIMG_CACHE", lab.path("cache"))
            .env("NO_PROXY", "*")
            .env("KIMG_REGISTRY_MIRRORS", format!("{MIRROR}=http://{MIRROR}"));
        kimg.args(arguments.split(' ')).succeeds()
    };
    remotely(&format!("push {} {MIRROR}/test:3 --format update", third.display()));
    lab.delegate("ci", "operator");
    let before = bytes_on_loopback(lab);
    remotely(&format!("cluster upgrade --dir ci.kimg --no-snapshot {MIRROR}/test:3"));
    let downloaded = bytes_on_loopback(lab) - before;
    assert!((10 * MEGABYTE..13 * MEGABYTE).contains(&downloaded), "{downloaded}");
    assert_runs(lab, "3");

    // The node has these blocks, but some of them are damaged.
    let stage = || lab.upgrade(broken, "--stage --nodes w2 --allow-dropped-images")[0].total();
    let (intact, running) = (stage(), "/dev/kimg-disk/kimg-root-b");
    let wipe = "rm /var/lib/kimg/received-update.json; dd if=/dev/zero of=/dev/kimg-disk/kimg-root-a bs=1M count=600 conv=notrunc";
    let damage = format!(
        "dd if={running} of=/run/intact bs=1M skip=300 count=1; dd if=/dev/zero of={running} bs=1M seek=300 count=1 conv=notrunc"
    );
    lab.sh("w2", &format!("{wipe}; {damage}")).succeeds();
    assert!((intact + MEGABYTE / 4..intact + 2 * MEGABYTE).contains(&stage()));
    lab.sh("w2", &format!("dd if=/run/intact of={running} bs=1M seek=300 conv=notrunc")).succeeds();

    let options = "--nodes w2 --no-drain --no-snapshot --trial-timeout 20s --allow-dropped-images";
    assert_contains(lab.kimg(&format!("cluster upgrade {options}")).arg(broken).fails(), "update-rolled-back");
    assert_runs(lab, "3");
}

/// In the lab's own network, only the registry is reached over loopback.
fn bytes_on_loopback(lab: &Lab) -> u64 {
    let links: serde_json::Value =
        serde_json::from_str(&lab.on_network("ip").args(["-json", "-stats", "link", "show", "lo"]).succeeds()).unwrap();
    links[0]["stats64"]["rx"]["bytes"].as_u64().unwrap()
}
