//! The projects' download sites and `registry.k8s.io`, as a mirror on loopback.

use std::{fs, path::Path};

use super::{
    image::{Layer, Layout},
    project::Project,
    server::{Reply, Server},
};
use crate::command::Run;

const PUBLISH: &str = include_str!("publish.sh");
/// Creates empty programs, which are enough for `kimg lock` but not for a build.
const FAKE_PROGRAMS: &str = r#"mkdir -p programs/usr/bin programs/usr/sbin programs/usr/lib/cni; cd programs/usr
    for name in bin/kubectl bin/kubelet bin/etcd bin/containerd bin/ctr bin/containerd-shim-runc-v2 sbin/runc lib/cni/bridge; do
        echo '#!/bin/sh' >$name
    done
    printf '#!/bin/sh\necho registry.k8s.io/pause:1\n' >bin/kubeadm; chmod -R +x ."#;

pub struct Sites<'a> {
    project: &'a Project,
    pub images: Layout,
}

impl<'a> Sites<'a> {
    /// Serves these images, and the programs under `programs/` once they are published.
    pub fn new(project: &'a Project, images: Layout) -> Self {
        Self { project, images }
    }

    pub fn with_fakes(project: &'a Project) -> Self {
        project.sh(FAKE_PROGRAMS).succeeds();
        let images = Layout::new(&project.path("layout"));
        images.name("pause:1", &images.image("amd64", &[images.layer(&Layer::default().file("pause", "").tar(), "")]));
        Self { project, images }
    }

    /// Serves the programs and images of a build named `default`, which has Kubernetes 1.34.3 and etcd 3.5.30.
    pub fn filled_from(project: &'a Project, build: &Path) -> Self {
        project.take_from(build, "kubernetes", "usr/bin/*");
        // The CNI plugins are hard links to those in /opt.
        for pattern in ["./usr/bin/etcd*", "./usr/bin/c[ot][nr]*", "./usr/sbin/runc", "./opt/cni/*", "./usr/lib/cni/*"]
        {
            project.take_from(build, "os", pattern);
        }
        project.sh("mv default programs").succeeds();
        let official = |name: &str| name.replace("kimg.local/", "").replace("coredns", "coredns/coredns");
        let sites = Self { project, images: project.baked_images(build, "+zstd", official) };
        sites.publish("kubernetes 1.34.3 etcd 3.5.30 containerd 2.3.4 runc 1.4.3 cni_plugins 1.9.1 crictl 1.34.0");
        sites
    }

    /// Adds releases to the mirror. `releases` lists pairs of a site and a version, separated by spaces.
    pub fn publish(&self, releases: &str) {
        self.publish_for("amd64", releases);
    }

    pub fn publish_for(&self, architecture: &str, releases: &str) {
        self.project.sh(PUBLISH).args(["publish", architecture]).args(releases.split_whitespace()).succeeds();
    }

    pub fn answer(&self) -> impl Fn(&super::server::Request) -> Reply + Send + Sync + 'static {
        let (images, files) = (self.images.clone(), self.project.path("mirror"));
        move |request| {
            Reply::found(images.served(&request.path).or_else(|| fs::read(files.join(&request.path[1..])).ok()))
        }
    }

    /// Starts the mirror's server, and returns its URL.
    pub fn serve(&self) -> String {
        format!("http://{}", Server::start(self.answer()).address)
    }
}
