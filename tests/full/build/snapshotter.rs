//! Baked and pulled layers, as kimg's snapshotter serves them to a real containerd.

use std::fs;

use kimg_tests::{
    Lab, Run, assert_contains,
    build::{Layer, Layout, Project, Registry},
    containing, eventually,
};
use serde_json::{Value, json};
use tar::EntryType;

const REGISTRY: &str = "10.77.0.254:5000";
const STORE: &str = "/var/lib/containerd/io.containerd.snapshotter.v1.kimg";
const BAKED: [&str; 2] = ["example.test/base:1", "example.test/tall:1"];
const PULLED: [&str; 2] = ["mirrored.test/on-base:1", "mirrored.test/apart:1"];

#[test]
fn baked_and_pulled_images_run_in_user_namespaces_and_leave_nothing_behind() {
    let project = Project::warm();
    make_images(&project);
    project.recipe(&include_str!("snapshotter.toml").replace("@MIRROR@", REGISTRY));
    project.kimg("build recipe.toml --format raw --out out").succeeds();
    let lab = Lab::up(&project.path("out"), "--driver container");
    let stored_bytes = || {
        let bytes = lab.sh("cp1", &format!("du --summarize --bytes {STORE} | cut -f1")).succeeds();
        bytes.trim().parse::<u64>().unwrap()
    };

    let snapshots = "test $(ctr -n k8s.io snapshots --snapshotter=kimg list | grep -c Committed) -gt 127";
    eventually(60, || lab.sh("cp1", snapshots).attempt());

    // The snapshotter comes back by itself.
    lab.sh("cp1", "systemctl kill --signal=KILL kimg-snapshotter").succeeds();
    assert_runs_in_user_namespace(&lab, "baked", BAKED);
    assert!(stored_bytes() < 1 << 20, "a baked layer was copied: {} bytes", stored_bytes());

    let registry = Registry::start_open(&project, lab.on_network("docker-registry"), REGISTRY);
    eventually(20, || lab.sh("cp1", &format!("curl -sf http://{REGISTRY}/v2/")).attempt());
    assert_runs_in_user_namespace(&lab, "pulled", PULLED);
    drop(registry);
    kubelet_sees_what_a_container_writes(&lab);

    lab.kimg("stop cp1 --force").succeeds();
    lab.kimg("start cp1 --wait").succeeds();
    assert_runs_in_user_namespace(&lab, "after-a-power-cut", PULLED);
    a_runtime_from_a_drop_in_runs_a_pod(&lab);
    a_baked_image_serves_as_a_volume(&lab);

    lab.kubectl("delete pods --all").succeeds();
    assert!(stored_bytes() > 1 << 20);
    let remove = "export CONTAINERD_NAMESPACE=k8s.io
        ctr images list | grep -v -e =pinned -e ^REF | cut -d' ' -f1 | xargs --no-run-if-empty ctr images remove";
    lab.sh("cp1", remove).succeeds();
    eventually(90, || {
        // Deleting a lease in this way makes containerd collect its garbage now.
        lab.sh("cp1", "ctr leases create --id=now; ctr leases delete --sync now").succeeds();
        let snapshots = lab.sh("cp1", "ctr -n k8s.io snapshots --snapshotter=kimg tree").succeeds();
        if stored_bytes() < 1 << 20 { Ok(()) } else { Err(format!("{} bytes, for:\n{snapshots}", stored_bytes())) }
    });
}

/// Makes images whose `/which` has their name, and which root alone may read.
fn make_images(project: &Project) {
    project.take_from_default("containers", "*/usr/bin/busybox");
    project.sh("mv default/usr/lib/kimg/containers/layers/*/usr/bin/busybox .").succeeds();
    let busybox = fs::read(project.path("busybox")).unwrap();
    let programs = Layer::default().folder("bin").entry(EntryType::Regular, "bin/busybox", 0o755, 0, &busybox);
    let programs = ["sh", "sleep"].iter().fold(programs, |all, name| all.symlink(&format!("bin/{name}"), "busybox"));

    let layout = Layout::new(&project.path("layout"));
    let layer = |layer: Layer| layout.layer(&layer.tar(), "+gzip");
    let which = |name: &str| layer(Layer::default().entry(EntryType::Regular, "which", 0o600, 0, name.as_bytes()));
    let programs = layer(programs.file("opaque/hidden", ""));
    let hiding = layer(Layer::default().file("opaque/.wh..wh..opq", ""));
    let base = [programs.clone(), hiding.clone(), which(BAKED[0])];
    // Docker builds images of up to 127 layers.
    let many = (0..124).map(|number| layer(Layer::default().file(&format!("file-{number}"), "")));
    let tall = Vec::from_iter([programs.clone(), hiding.clone()].into_iter().chain(many).chain([which(BAKED[1])]));
    layout.name("base", &layout.image("amd64", &base));
    layout.name("tall", &layout.image("amd64", &tall));
    layout.name("on-base", &layout.image("amd64", &[&base[..], &[which(PULLED[0])]].concat()));
    layout.name("apart", &layout.image("amd64", &[programs, hiding, which(PULLED[1])]));

    let registry = Registry::start(project);
    for name in ["base", "tall"] {
        registry.copy(project, &format!("oci:layout:{name} oci-archive:{name}.tar"));
    }
    for name in ["on-base", "apart"] {
        registry.copy(project, &format!("oci:layout:{name} REGISTRY/{name}:1"));
    }
    // The node must take these layers from its baked images.
    for (descriptor, _) in base {
        let digest = &descriptor["digest"].as_str().unwrap()["sha256:".len()..];
        fs::remove_dir_all(
            project.path(&format!("registry/docker/registry/v2/blobs/sha256/{}/{digest}", &digest[..2])),
        )
        .unwrap();
    }
}

fn run_pod(lab: &Lab, name: &str, mut spec: Value) {
    spec["terminationGracePeriodSeconds"] = 0.into();
    lab.run_pod(name, &spec, 60);
}

fn assert_runs_in_user_namespace(lab: &Lab, pod: &str, images: [&str; 2]) {
    let containers = [0, 1].map(|index| json!({ "name": format!("c{index}"), "image": images[index] }));
    run_pod(lab, pod, json!({ "hostUsers": false, "containers": containers }));
    let script = "test $(busybox awk '{print $2}' /proc/self/uid_map) -gt 0; busybox ls /opaque
        echo >/bin/new; busybox stat -c %u:%g / /bin/busybox /bin/new; busybox cat /which";
    for (index, image) in images.iter().enumerate() {
        let mut exec = lab.kubectl(&format!("exec {pod} -c c{index} -- sh -ec"));
        assert_eq!(exec.arg(script).succeeds(), format!("0:0\n0:0\n0:0\n{image}"));
    }
}

/// kubelet needs this figure to enforce a pod's limit of ephemeral storage.
fn kubelet_sees_what_a_container_writes(lab: &Lab) {
    lab.kubectl("exec baked -c c0 -- busybox dd if=/dev/zero of=/large bs=1M count=7").succeeds();
    eventually(60, || {
        let summary = lab.kubectl("get --raw /api/v1/nodes/cp1/proxy/stats/summary").attempt()?;
        let pods = serde_json::from_str::<Value>(&summary).unwrap()["pods"].take();
        let containers = pods.as_array().into_iter().flatten().filter_map(|pod| pod["containers"].as_array()).flatten();
        let megabytes = Vec::from_iter(containers.filter_map(|it| Some(it["rootfs"]["usedBytes"].as_u64()? >> 20)));
        if megabytes.contains(&7) { Ok(()) } else { Err(format!("{megabytes:?}")) }
    });
}

fn a_baked_image_serves_as_a_volume(lab: &Lab) {
    let container =
        json!({ "name": "c", "image": BAKED[0], "volumeMounts": [{ "name": "tall", "mountPath": "/tall" }] });
    run_pod(
        lab,
        "volume",
        json!({ "containers": [container], "volumes": [{ "name": "tall", "image": { "reference": BAKED[1] } }] }),
    );
    assert_eq!(lab.kubectl("exec volume -- busybox cat /tall/which /tall/file-0").succeeds(), BAKED[1]);
}

/// Adds a runtime as the installers of Kata and NVIDIA do. The agent must leave it alone.
fn a_runtime_from_a_drop_in_runs_a_pod(lab: &Lab) {
    let runtime = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.added]\n\
        runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n";
    let install = "mkdir -p /etc/containerd/conf.d; echo \"$0\" >/etc/containerd/conf.d/99-added.toml
        systemctl restart containerd kimg-firstboot";
    lab.sh("cp1", install).arg(runtime).succeeds();
    let class = json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": "added" }, "handler": "added" });
    lab.write("class.json", class.to_string());
    eventually(60, || lab.kubectl("apply -f class.json").attempt());
    run_pod(lab, "added", json!({ "runtimeClassName": "added", "containers": [{ "name": "c", "image": BAKED[0] }] }));
    assert_contains(lab.kubectl("exec added -- busybox cat /which").succeeds(), BAKED[0]);
    eventually(60, || containing(lab.kimg("cluster status").attempt()?, " ready "));
}
