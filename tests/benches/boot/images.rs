//! The images that kimg and the kubeadm baseline boot.

use std::path::PathBuf;

use kimg_tests::{
    Run,
    build::{Layout, Project},
};

use crate::stock::Stock;

/// The default recipe, and the etcd image that kubeadm needs.
const RECIPE: &str = "name = 'default'\nkubernetes = { version = '1.34.3', source = 'packages', etcd-image = true }\n";

pub struct Images {
    pub plain: PathBuf,
    pub stock: Stock,
    project: Project,
}

impl Images {
    pub fn build() -> Self {
        let project = Project::warm();
        let plain = build(&project, "plain", "", "raw,oci");
        project.baked_images(&plain, "", str::to_owned);
        project.sh("tar -C layout -cf images.tar .; rm -r layout default").succeeds();
        Self { stock: Stock::new(&plain, project.path("images.tar")), plain, project }
    }

    /// Returns each heavier image with its name, and with the target for its boot.
    pub fn heavier(&self) -> [(&'static str, PathBuf, f64); 3] {
        let baked = self.project.path("images.tar").metadata().unwrap().len();
        [
            ("with ten times the bytes", self.with("bytes", 9, baked), 1.15),
            ("with 100 more images", self.with("many", 100, 4096), 1.05),
            ("with 1,000 more images", self.with("most", 1000, 4096), 1.2),
        ]
    }

    fn with(&self, name: &str, count: usize, size: u64) -> PathBuf {
        Layout::new(&self.project.path("layout")).fill(count, size);
        let image = build(&self.project, name, "containers.archives = ['layout']", "raw");
        self.project.sh("rm -r layout").succeeds();
        image
    }
}

fn build(project: &Project, name: &str, more: &str, formats: &str) -> PathBuf {
    project.write("recipe.toml", format!("{RECIPE}{more}"));
    project.kimg(&format!("build recipe.toml --format {formats} --out {name}")).succeeds();
    project.path(name)
}
