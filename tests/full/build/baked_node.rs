//! An image with many of a user's own containers, files and settings, from a real registry to a running node.

use std::fs;

use kimg_tests::{
    Lab, Run, assert_contains, assert_contains_all,
    build::{Layer, Layout, Project, Registry},
    containing, default_image, eventually,
};
use serde_json::{Value, json};
use tar::EntryType;

const LAB_REGISTRY: &str = "10.77.0.254:5000";
/// `cap_dac_override,cap_fowner+ep`. Those two bits spell a newline, which trips readers of PAX headers.
const CAPABILITIES: [u8; 20] = [1, 0, 0, 2, b'\n', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const LIST_TREE: &str = r#"cd "$0"; export LC_ALL=C
    find . -mindepth 1 -printf '%p %y %m %U:%G %l\n' | sort; find . -type f -printf '%p %n %Ts\n' | sort
    find . -type f | sort | xargs sha256sum; find . | sort | xargs getfattr -hd -m- -e hex"#;

/// The digests of `app:1`.
struct App {
    index: String,
    manifest: String,
}

#[test]
fn a_registrys_image_and_the_users_settings_reach_a_node() {
    let project = Project::warm();
    let registry = Registry::start(&project);
    let (app, host) = (fill(&project, &registry), registry.address.clone());
    write_recipe(&project, &host);
    let build = || project.kimg("build recipe.toml --format raw,oci --out out");
    assert_contains(build().fails(), "KIMG_CA_FILE");
    build().env("KIMG_CA_FILE", "registry/ca.crt").succeeds();
    skopeo_reads_back_the_push(&project, &registry);
    drop(registry);
    the_reports_name_what_was_added(&project, &host, &app);

    let cluster = "name = \"lab\"\ncomponents.kubelet.maxPods = 77\n\
        [[node]]\nname = \"cp1\"\naddress = \"10.77.0.11\"\nroles = [\"etcd\", \"control-plane\", \"worker\"]\n\
        [[node]]\nname = \"w1\"\naddress = \"10.77.0.21\"\nroles = [\"worker\"]\n";
    // With `network = "none"`, only the baked DaemonSet can make the nodes Ready.
    let lab = Lab::up_cluster(&project.path("out"), cluster, "");
    lab.sh("w1", "test -x /opt/cni/bin/installed-ptp").succeeds();
    eventually(60, || lab.kubectl("get gadget -n add-on first").attempt());
    the_recipes_settings_are_in_force(&lab);
    pods_run_by_every_name(&lab, &host, &app);
    the_unpacked_tree_matches_umocis(&project, &lab, &host);
    a_pods_mount_reaches_the_host(&lab);
    a_deleted_image_comes_back(&lab, &host);
    a_new_image_replaces_an_older_job(&lab);
    only_pulled_images_are_collected(&project, &lab);
}

fn fill(project: &Project, registry: &Registry) -> App {
    project.take_from_default("containers", "*/usr/bin/busybox");
    project.sh("mv default/usr/lib/kimg/containers/layers/*/usr/bin/busybox .").succeeds();
    let busybox = fs::read(project.path("busybox")).unwrap();
    let base = Layer::default().folder("bin").entry(EntryType::Regular, "bin/busybox", 0o755, 0, &busybox);
    let base = ["cat", "sh", "sleep"].iter().fold(base, |base, name| base.symlink(&format!("bin/{name}"), "busybox"));
    let base = ["gone", "gone-folder/a", "opaque/old", "merged/old", "was-file", "was-folder/a", "renewed/old"]
        .iter()
        .fold(base.entry(EntryType::Directory, "tmp", 0o1777, 0, &[]), |base, name| base.file(name, "base"));
    let middle = Layer::default()
        .file(".wh.gone", "")
        .file(".wh.gone-folder", "")
        .folder("opaque")
        .file("opaque/+before-the-marker", "middle")
        .file("opaque/.wh..wh..opq", "")
        .file("merged/new", "middle")
        .folder("was-file")
        .file("was-folder", "middle")
        .file(".wh.renewed", "")
        .folder("renewed")
        .file("tmp/in-an-implied-folder", "middle");
    let top = Layer::default()
        .entry(EntryType::Regular, "setuid", 0o4755, 1234, b"top")
        .entry(EntryType::Link, "hard-link", 0o4755, 1234, b"setuid")
        .xattr("security.capability", &CAPABILITIES)
        .entry(EntryType::Regular, "capable", 0o755, 0, b"top")
        .xattr("user.note", b"kept")
        .entry(EntryType::Directory, "private", 0o2750, 3_000_000, &[])
        .entry(EntryType::Fifo, "fifo", 0o600, 0, &[])
        .file(&format!("{}/é{}", "long".repeat(30), "name".repeat(50)), "top")
        .symlink("outward", "../../../../etc/shadow")
        .file("/etc/absolute", "top")
        .file("which", "app");

    let layout = Layout::new(&project.path("layout"));
    let base = layout.layer(&base.tar(), "+gzip");
    let empty = layout.layer(&Layer::default().tar(), "+gzip");
    let amd64 = layout.image(
        "amd64",
        &[base.clone(), empty.clone(), layout.layer(&middle.tar(), "+gzip"), empty, layout.layer(&top.tar(), "")],
    );
    let index = layout.index(&[
        &layout.image("arm64", &[layout.layer(&Layer::default().file("which", "arm").tar(), "+gzip")]),
        &amd64,
    ]);
    layout.name("app", &index);
    layout.name("amd64", &amd64);
    let on_base = |layout: &Layout, name: &str, compression| {
        layout.image("amd64", &[base.clone(), layout.layer(&Layer::default().file("which", name).tar(), compression)])
    };
    for (name, compression) in
        [("zstd", "+zstd"), ("docker", "+gzip"), ("saved", "+gzip"), ("unnamed", "+gzip"), ("later", "+gzip")]
    {
        layout.name(name, &on_base(&layout, name, compression));
    }
    for name in ["app", "zstd", "later"] {
        registry.copy(project, &format!("--all --preserve-digests oci:layout:{name} REGISTRY/{name}:1"));
    }
    registry.copy(project, "--format v2s2 oci:layout:docker REGISTRY/docker:1");
    registry.copy(project, "oci:layout:saved docker-archive:saved.tar:saved:1");
    registry.copy(project, "oci:layout:unnamed oci-archive:unnamed.tar");
    project.sh("gzip saved.tar").succeeds();
    let digest = |descriptor: &Value| descriptor["digest"].as_str().unwrap().to_owned();
    App { index: digest(&index), manifest: digest(&amd64) }
}

fn write_recipe(project: &Project, host: &str) {
    project.recipe(&include_str!("baked_node.toml").replace("@REGISTRY@", host).replace("@MIRROR@", LAB_REGISTRY));
    project.write("add-ons/cni.yaml", include_str!("baked_node.yaml"));
    project.write("motd", "baked\n");
    project.write_program("tools/deep/hello", "#!/bin/sh\necho hello >/run/hello\n");
    project.write(
        "hello.service",
        "[Service]\r\nExecStart=/usr/bin/deep/hello\r\n[Install]\r\nWantedBy=multi-user.target\r\nAlso=systemd-boot-check-no-failures.service hello.service\r\n",
    );
}

fn skopeo_reads_back_the_push(project: &Project, registry: &Registry) {
    let mut push = project.kimg(&format!("push out {}/nodes/test:1", registry.address));
    let pushed = push.env("SSL_CERT_FILE", "registry/ca.crt").succeeds();
    registry.copy(project, "--preserve-digests REGISTRY/nodes/test:1 oci:read-back:latest");
    let digest = project.json("read-back/index.json")["manifests"][0]["digest"].clone();
    assert_eq!(digest, project.json("out/test.oci/index.json")["manifests"][0]["digest"]);
    assert_contains(&pushed, digest.as_str().unwrap());
}

fn the_reports_name_what_was_added(project: &Project, host: &str, app: &App) {
    let name = format!("{host}/app:1");
    assert_contains_all(project.kimg("inspect out").succeeds(), &[&name, "/etc/motd", "containerd", "MiB"]);
    let diff = project.kimg("diff").arg(default_image()).arg("out").succeeds();
    assert_contains_all(
        &diff,
        &[&format!("+ {name}"), "+ /etc/motd", "+ DaemonSet cni in add-on", "~ kubernetes.network builtin -> none"],
    );
    assert!(!diff.contains("OS packages") && !diff.contains("~ os "), "{diff}");

    let sbom = project.json("out/sbom.spdx.json");
    let package =
        |name: &str| sbom["packages"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone();
    assert_eq!(package(&name)["checksums"][0]["checksumValue"], app.index["sha256:".len()..]);
    assert_eq!(package("kubernetes-node")["versionInfo"], "1.34.3");
    assert_contains(package("systemd").to_string(), "pkg:deb/debian/systemd@");
}

fn the_recipes_settings_are_in_force(lab: &Lab) {
    let script = "cat /etc/motd /run/hello /usr/lib/sysctl.d/90-recipe.conf /usr/lib/modules-load.d/recipe.conf
        test -L /etc/systemd/system/boot-complete.target.requires/systemd-boot-check-no-failures.service
        stat -c 'motd %a %U' /etc/motd; test -L /bin; test ! -e /etc/absolute; cmp /etc/motd /srv/motd
        systemctl is-enabled fstrim.timer || true; pgrep -a 'kube-(api|sched|contr)|etcd'";
    let expected = ["baked\nhello\n", "vm.max_map_count = 262144", "dm-crypt", "motd 640 root", "masked"];
    let flags = ["--event-ttl=2h", "--node-monitor-period=6s", "--profiling=true", "--snapshot-count=5000"];
    assert_contains_all(lab.sh("cp1", script).succeeds(), &[&expected[..], &flags].concat());
    let kubelet = lab.kubectl("get --raw /api/v1/nodes/w1/proxy/configz").succeeds();
    assert_contains_all(&kubelet, &["\"maxPods\":77", "\"podPidsLimit\":4000"]);
    assert_contains(lab.sh("w1", "ctr -n k8s.io images list -q").succeeds(), "kimg.local/etcd:3.");
}

/// Runs one pod with a container for each image, and checks which image each got.
fn assert_runs(lab: &Lab, node: &str, images: &[(&str, &str)]) {
    let pod = "images";
    let containers =
        images.iter().enumerate().map(|(index, (image, _))| json!({ "name": format!("c{index}"), "image": image }));
    let spec =
        json!({ "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": Vec::from_iter(containers) });
    lab.write(
        "pod.json",
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": pod }, "spec": spec }).to_string(),
    );
    eventually(60, || lab.kubectl("apply -f pod.json").attempt());
    let waited = lab.kubectl(&format!("wait --for=condition=Ready pod/{pod} --timeout=120s")).attempt();
    assert!(waited.is_ok(), "{}", lab.kubectl(&format!("describe pod {pod}")).succeeds());
    for (index, (_, which)) in images.iter().enumerate() {
        assert_eq!(lab.kubectl(&format!("exec {pod} -c c{index} -- cat /which")).succeeds(), *which);
    }
    lab.kubectl(&format!("delete pod {pod}")).succeeds();
}

fn pods_run_by_every_name(lab: &Lab, host: &str, App { index, manifest }: &App) {
    let names =
        ["app:1", &format!("app@{index}"), &format!("app@{manifest}"), &format!("app:1@{index}"), "zstd:1", "docker:1"];
    let names = names.map(|name| format!("{host}/{name}"));
    let pulled = names.iter().map(String::as_str).zip(["app", "app", "app", "app", "zstd", "docker"]);
    assert_runs(lab, "w1", &Vec::from_iter(pulled.chain([("saved:1", "saved"), ("given.test/name:2", "unnamed")])));
    let layers = lab.sh("w1", "ls -d /run/kimg/layers/*/fs/gone-folder/a").succeeds();
    assert_eq!(layers.lines().count(), 1, "five images share the base layer");
}

fn the_unpacked_tree_matches_umocis(project: &Project, lab: &Lab, host: &str) {
    let script = format!(
        "mkdir /run/app; export CONTAINERD_SNAPSHOTTER=kimg; ctr -n k8s.io images mount {host}/app:1 /run/app >&2
        tar -C /run/app --xattrs --xattrs-include='*' --numeric-owner -c .; ctr -n k8s.io images unmount --rm /run/app >&2"
    );
    lab.sh("w1", &script).stdout(fs::File::create(project.path("node.tar")).unwrap()).succeeds();
    let unpack = "mkdir node; tar -C node --xattrs --xattrs-include='*' --numeric-owner -xpf node.tar; umoci unpack --image layout:amd64 umoci";
    project.sh(unpack).succeeds();
    let [node, umoci] = ["node", "umoci/rootfs"].map(|root| project.sh(LIST_TREE).arg(root).succeeds());
    assert_contains_all(&umoci, &["security.capability=0x010000020a", "./setuid f 4755 1234:1234", "./tmp d 1777"]);
    assert_eq!(node, umoci);
}

fn a_pods_mount_reaches_the_host(lab: &Lab) {
    eventually(30, || {
        containing(lab.sh("w1", "findmnt -no SOURCE /var/lib/kubelet/plugins/volume").attempt()?, "from-a-pod")
    });
}

/// This step uses the control plane, because a later step checks that the worker never had to restore an image.
fn a_deleted_image_comes_back(lab: &Lab, host: &str) {
    let (app, list) = (format!("{host}/app:1"), "ctr -n k8s.io images list -q");
    lab.sh("cp1", &format!("{list} | grep /app | xargs ctr -n k8s.io images remove --sync")).succeeds();
    eventually(30, || containing(lab.sh("cp1", list).attempt()?, &app));
    assert_runs(lab, "cp1", &[(&app, "app")]);
}

fn a_new_image_replaces_an_older_job(lab: &Lab) {
    lab.kubectl("delete job hook -n add-on").succeeds();
    lab.kubectl("create job hook -n add-on --image=kimg.local/busybox:1 -- true").succeeds();
    assert_contains(lab.kimg("cluster manifests apply").succeeds(), "replace the Job add-on/hook");
    let job = "get job hook -n add-on --output=jsonpath={.spec.template.spec.containers[*].name}";
    assert_eq!(lab.kubectl(job).succeeds(), "baked sidecar");
}

fn only_pulled_images_are_collected(project: &Project, lab: &Lab) {
    let registry = Registry::start_open(project, lab.on_network("docker-registry"), LAB_REGISTRY);
    eventually(20, || lab.sh("w1", &format!("curl -sf http://{LAB_REGISTRY}/v2/")).attempt());
    let images = || lab.sh("w1", "ctr -n k8s.io images list -q").succeeds();
    let baked = images();
    assert_runs(lab, "w1", &[("mirrored.test/later:1", "later")]);
    drop(registry);

    // Under disk pressure kubelet deletes every image that it may.
    let press = r#"sed -i -E 's/("(image|node)fs.available": ?)"[^"]*"/\1"99%"/g' /var/lib/kubelet/config.yaml"#;
    lab.sh("w1", &format!("{press}; systemctl restart kubelet")).succeeds();
    eventually(120, || if images() == baked { Ok(()) } else { Err(images()) });
    let log = lab.sh("w1", "journalctl -u kimg-firstboot").succeeds();
    assert!(!log.contains("baked images again"), "a baked image was collected:\n{log}");
}
