//! A recipe whose application, manifests and OS can each be changed alone.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tar::EntryType;

use super::{
    image::{Layer, Layout},
    project::Project,
};
use crate::command::Run;

/// Where nodes look for the images of `mirrored.test`, which is the host's address in a lab.
pub const MIRROR: &str = "10.77.0.254:5000";
const APPLICATION_BYTES: usize = 10_000_000;

/// Every node runs the DaemonSets `app` and `steady`. Their images share a base layer, and `/version` tells them apart.
pub struct Shop(pub Project);

#[derive(Clone, Copy, Default)]
pub struct Version<'a> {
    /// The tag of `shop.test/app`. Each has a layer of its own, with 10 MB that do not compress.
    pub app: u8,
    /// The content of the ConfigMap `greeting`, which comes before 40 larger ones.
    pub greeting: &'a str,
    /// The content of `/etc/edition`.
    pub file: &'a [u8],
    /// Further tables of the recipe.
    pub more: &'a str,
}

impl Shop {
    pub fn open() -> Self {
        let project = Project::warm();
        project.take_from_default("containers", "*/usr/bin/busybox");
        project.sh("mv default/usr/lib/kimg/containers/layers/*/usr/bin/busybox .").succeeds();
        Self(project)
    }

    /// Returns the same random bytes for the same name.
    pub fn noise(&self, name: &str, size: usize) -> Vec<u8> {
        self.0.sh(&format!("[ -e noise-{name} ] || head -c {size} /dev/urandom >noise-{name}")).succeeds();
        fs::read(self.0.path(&format!("noise-{name}"))).expect("the noise")
    }

    /// Stores the layers of the application, and returns them.
    pub fn app_layers(&self, layout: &Layout, app: u8) -> [(Value, String); 2] {
        let busybox = fs::read(self.0.path("busybox")).expect("busybox");
        let base = Layer::default().folder("bin").entry(EntryType::Regular, "bin/busybox", 0o755, 0, &busybox);
        let base =
            ["sh", "sleep", "cat"].iter().fold(base, |base, name| base.symlink(&format!("bin/{name}"), "busybox"));
        let own = Layer::default().file("version", app.to_string()).file("data/own", "");
        [base, own.file("program", self.noise(&app.to_string(), APPLICATION_BYTES))]
            .map(|it| layout.layer(&it.tar(), ""))
    }

    /// Returns the output folder.
    pub fn build(&self, name: &str, version: Version, formats: &str) -> PathBuf {
        let (project, app) = (&self.0, format!("shop.test/app:{}", version.app));
        let layout = Layout::new(&project.path("archive"));
        let layers = self.app_layers(&layout, version.app);
        let steady = [layers[0].clone(), layout.layer(&Layer::default().file("version", "steady").tar(), "")];
        let settings = json!({ "Env": ["PATH=/bin"], "Cmd": ["sleep", "3600"], "Volumes": { "/data": {} } });
        layout.name(&app, &layout.image_with("amd64", &layers, &settings));
        layout.name("shop.test/steady:1", &layout.image("amd64", &steady));

        let filler = self.noise("filler", 400_000);
        let fillers =
            filler.chunks(10_000).enumerate().map(|(n, text)| config_map(&format!("filler-{n}"), &hex::encode(text)));
        let mut objects = vec![
            config_map("greeting", version.greeting),
            daemon_set("app", &app),
            daemon_set("steady", "shop.test/steady:1"),
        ];
        objects.extend(fillers);
        project.write("objects.json", json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string());
        project.write("edition", version.file);
        project.recipe(&format!(
            "manifests = ['objects.json']\n[disk]\nslot-size = '1GiB'\n[containers]\narchives = ['archive']
            mirrors = {{ 'mirrored.test' = ['http://{MIRROR}'] }}\n[[files]]\nfrom = 'edition'\nto = '/etc/edition'\n{}",
            version.more
        ));
        project.kimg(&format!("build recipe.toml --format {formats} --out {name}")).succeeds();
        project.path(name)
    }
}

fn config_map(name: &str, text: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "text": text } })
}

fn daemon_set(name: &str, image: &str) -> Value {
    let (labels, pod) = (
        json!({ "app": name }),
        json!({ "containers": [{ "name": name, "image": image }], "terminationGracePeriodSeconds": 0 }),
    );
    let spec = json!({
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
        "updateStrategy": { "rollingUpdate": { "maxUnavailable": "100%" } },
    });
    json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": name }, "spec": spec })
}
