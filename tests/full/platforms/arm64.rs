//! An arm64 image in `qemu-system-aarch64`. No package has Kubernetes for arm64, so scripts stand in for its programs.

use std::fs;

use kimg_tests::{
    Lab, Run, assert_contains,
    build::{Layer, Layout, Project, Sites, with_sites},
    clusters::{ALL_ROLES, ETCDCTL, node},
    containing, eventually, repository,
};
use tar::EntryType;

const PROGRAMS: &str = r#"
    packages=busybox-static,containerd,containernetworking-plugins,etcd-client,etcd-server,runc
    apt-config dump --no-empty Acquire | grep -v -e IndexTargets -e Languages >apt.conf
    mmdebstrap --quiet --aptopt=apt.conf --variant=extract --architectures=arm64 --keyring="$0" --include=$packages forky programs
    cd programs/usr/bin; printf '#!/bin/sh\nexec sleep infinity\n' >kubelet; echo '#!/bin/sh' >kubectl
    names='pause:1 kube-apiserver:1 kube-controller-manager:1 kube-scheduler:1 kube-proxy:1 coredns:1'
    printf '#!/bin/sh\nprintf "registry.k8s.io/%%s\\n" %s\n' "$names" >kubeadm; chmod +x kube*; echo $names"#;
const RECIPE: &str = "name = 'test'\narchitecture = 'aarch64'\n\
    kubernetes = { version = '1.34.3', etcd-version = '3.5.30', source = 'upstream' }\n";

#[test]
#[ignore = "`make test-arm64` runs it"]
fn an_image_boots_runs_a_baked_container_and_serves_etcd() {
    let project = Project::bare();
    let names = project.sh(PROGRAMS).arg(repository().join("images/os/debian-keys.asc")).succeeds();
    let images = Layout::new(&project.path("layout"));
    let busybox = fs::read(project.path("programs/usr/bin/busybox")).unwrap();
    let layer = images.layer(&Layer::default().entry(EntryType::Regular, "busybox", 0o755, 0, &busybox).tar(), "");
    // The image for amd64 is empty, so the container runs only if the build picks the other.
    let index = images.index(&[&images.image("amd64", &[]), &images.image("arm64", &[layer])]);
    names.split_whitespace().for_each(|name| images.name(name, &index));
    let sites = Sites::new(&project, images);
    sites.publish_for(
        "arm64",
        "kubernetes 1.34.3 etcd 3.5.30 containerd 2.3.4 runc 1.4.3 cni_plugins 1.9.1 crictl 1.34.0",
    );
    project.write("recipe.toml", RECIPE);
    let mut build = project.kimg("build recipe.toml --format raw,update,iso --out out");
    with_sites(&mut build, &sites.serve()).succeeds();
    assert_eq!(project.json("out/image.json")["name"], "test-arm64");

    let cluster = format!("name = 'test'\n{}", node("cp1", 11, ALL_ROLES));
    let lab = Lab::up_cluster(&project.path("out"), &cluster, "--driver qemu --no-start");
    lab.kimg("start cp1").succeeds();
    let etcd = format!("{ETCDCTL} put key stored; {ETCDCTL} get key");
    eventually(900, || containing(lab.sh("cp1", &etcd).attempt()?, "stored"));
    let run = "ctr -n k8s.io run --rm --snapshotter kimg registry.k8s.io/pause:1 test /busybox uname -m";
    assert_eq!(eventually(300, || lab.sh("cp1", run).attempt()), "aarch64\n");
    assert_contains(lab.status("cp1").to_string(), "test-arm64");
}
