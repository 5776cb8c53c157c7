//! The images of the upgrade tests. Each is built on first use, so use it before creating a lab, which takes the lock.

use std::{fs, path::PathBuf, sync::LazyLock};

use kimg_tests::{Run, images, kimg};
use serde_json::Value;

const WITH_PACKAGE: &str = "os.packages = ['tree']";
/// Breaks kubelet on every node, and etcd on the node `e1`.
const WITH_BROKEN_UNITS: &str = "files = [
    { from = 'kubelet.conf', to = '/etc/systemd/system/kubelet.service.d/broken.conf' },
    { from = 'etcd.conf', to = '/etc/systemd/system/etcd.service.d/broken.conf' },
]";

pub static CORE_OLD: LazyLock<Build> = LazyLock::new(|| Build::new("core-old", "1.33.4", "", "raw"));
pub static CORE: LazyLock<Build> = LazyLock::new(|| Build::new("core", "1.34.3", "", "raw,update"));
pub static CORE_PATCHED: LazyLock<Build> =
    LazyLock::new(|| Build::new("core-patched", "1.34.3", WITH_PACKAGE, "update"));
pub static EDGE: LazyLock<Build> = LazyLock::new(|| Build::new("edge", "1.34.3", "", "raw"));
pub static EDGE_PATCHED: LazyLock<Build> =
    LazyLock::new(|| Build::new("edge-patched", "1.34.3", WITH_PACKAGE, "update"));
pub static EDGE_BROKEN: LazyLock<Build> =
    LazyLock::new(|| Build::new("edge-broken", "1.34.3", WITH_BROKEN_UNITS, "update"));

pub struct Build {
    pub out: PathBuf,
    pub update: PathBuf,
    /// The image's id, in hexadecimal.
    pub id: String,
    /// The name and short id, as `kimg cluster status` shows them.
    pub label: String,
}

impl Build {
    /// Builds a recipe whose name is `variant` up to its first dash.
    fn new(variant: &str, kubernetes: &str, more: &str, formats: &str) -> Self {
        let (folder, name) = (images().join(format!("upgrade-{variant}")), variant.split('-').next().unwrap());
        let recipe = format!(
            "name = '{name}'\nkubernetes = {{ version = '{kubernetes}', source = 'packages' }}\ndisk.slot-size = '1GiB'\n{more}"
        );
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("recipe.toml"), recipe).unwrap();
        fs::write(folder.join("kubelet.conf"), "[Service]\nExecStart=\nExecStart=/usr/bin/false\n").unwrap();
        fs::write(folder.join("etcd.conf"), "[Unit]\nConditionHost=!e1\n").unwrap();
        kimg().args(["build", "recipe.toml", "--out=out", "--format", formats]).current_dir(&folder).succeeds();
        Self::open(folder.join("out"))
    }

    pub fn open(out: PathBuf) -> Self {
        let image: Value = serde_json::from_slice(&fs::read(out.join("image.json")).unwrap()).unwrap();
        let name = image["name"].as_str().unwrap();
        let id = image["id"].as_str().unwrap().replace("sha256:", "");
        Self { update: out.join(format!("{name}.update")), out, label: format!("{name}@{}", &id[..12]), id }
    }
}
