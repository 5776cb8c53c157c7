//! A temporary folder in which a test writes a recipe and runs `kimg`.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use kimg_model::formats::image::Image;
use serde_json::Value;
use tempfile::TempDir;

use super::{image::Layout, mirrors::with_sites};
use crate::{
    command::Run,
    paths::{default_image, kimg, repository, scratch},
};

pub const RECIPE: &str = "name = \"test\"\n\n[kubernetes]\nversion = \"1.34.3\"\nsource = \"packages\"\n";

const NOWHERE: &str = "http://127.0.0.1:1";

/// A folder for `recipe.toml` and the files that it names.
pub struct Project(TempDir);

impl Project {
    /// Creates a project with no lock and an empty cache.
    pub fn bare() -> Self {
        Self(scratch())
    }

    /// Creates a project with the default image's lock and a copy of its cache, so that only a test's additions cost time.
    pub fn warm() -> Self {
        default_image();
        let project = Self::bare();
        project.write("recipe.lock", fs::read(repository().join("recipes/default.lock")).expect("the default lock"));
        let xdg = || env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
        let shared = env::var_os("KIMG_CACHE").map(PathBuf::from).or_else(|| Some(xdg()?.join("kimg")));
        let script = r#"mkdir -p cache/made; cp -al "$0/blobs" cache || cp -a "$0/blobs" cache
            cp -a "$0"/made/*.json "$0"/made/tools-* cache/made"#;
        project.sh(script).arg(shared.expect("a cache")).succeeds();
        project
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a folder")).expect("a new folder");
        fs::write(&path, content).expect("a new file");
        path
    }

    pub fn write_program(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::set_permissions(self.write(relative, content), PermissionsExt::from_mode(0o755)).expect("chmod");
    }

    /// Writes [`RECIPE`] followed by `more`, which starts inside the `[kubernetes]` table.
    pub fn recipe(&self, more: &str) {
        self.write("recipe.toml", RECIPE.to_owned() + more);
    }

    pub fn json(&self, relative: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(relative)).expect("a JSON file")).expect("JSON")
    }

    /// Returns a `kimg` command in this folder, with these arguments split at spaces.
    pub fn kimg(&self, arguments: &str) -> Command {
        let mut command = self.inside(kimg());
        command.args(arguments.split_whitespace());
        command
    }

    /// Returns a command that runs a shell script in this folder. `$KIMG` is the path of `kimg`.
    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.inside(Command::new("sh"));
        command.args(["-ec", script]);
        command
    }

    /// Like [`Self::sh`], but with no network and in its own mount namespace.
    pub fn isolated_sh(&self, script: &str) -> Command {
        let mut command = self.inside(Command::new("unshare"));
        command.args(["--net", "--mount", "sh", "-ec", script]);
        command
    }

    /// Sets up the environment so that a test sees none of the user's registry logins, and reaches no public site.
    fn inside(&self, mut command: Command) -> Command {
        command.current_dir(&self.0).env("KIMG", kimg().get_program()).env("KIMG_CACHE", self.path("cache"));
        for variable in ["DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"] {
            command.env(variable, self.path("config"));
        }
        with_sites(&mut command, NOWHERE).env_remove("REGISTRY_AUTH_FILE").env("NO_PROXY", "127.0.0.1");
        command
    }

    /// Unpacks the paths that match `pattern`, from one layer of the default image, into `default/`.
    pub fn take_from_default(&self, layer: &str, pattern: &str) {
        self.take_from(default_image(), layer, pattern);
    }

    /// Writes the container images of a build named `default` to an OCI layout in `layout/`.
    pub fn baked_images(&self, build: &Path, compression: &str, rename: impl Fn(&str) -> String) -> Layout {
        self.take_from(build, "containers", "usr/lib/kimg/containers/*");
        let (layout, baked) = (Layout::new(&self.path("layout")), "default/usr/lib/kimg/containers");
        let description = self.json(&build.join("image.json").to_string_lossy());
        for image in serde_json::from_value::<Image>(description).expect("an image's description").containers {
            self.sh(&format!("tar -C {baked}/layers/{} -cf layer.tar .", image.layers.folders()[0])).succeeds();
            let layer = layout.layer(&fs::read(self.path("layer.tar")).expect("the layer"), compression);
            let config = self.json(&format!("{baked}/blobs/{}", image.config.digest.hex()));
            let index = layout.index(&[&layout.image_with("amd64", &[layer], &config["config"])]);
            image.names.iter().for_each(|name| layout.name(&rename(name), &index));
        }
        layout
    }

    pub(super) fn take_from(&self, build: &Path, layer: &str, pattern: &str) {
        let blobs = build.join("default.oci/blobs/sha256");
        let blob =
            |descriptor: &Value| blobs.join(&descriptor["digest"].as_str().expect("a digest")["sha256:".len()..]);
        let read = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).expect("a blob")).expect("JSON");
        let manifest = read(&blob(&read(&build.join("default.oci/index.json"))["manifests"][0]));
        let index = ["os", "kubernetes", "containers"].iter().position(|name| *name == layer).expect("a layer's name");
        let script = r#"mkdir -p default; tar -C default -xzf "$0" --wildcards "$1""#;
        self.sh(script).arg(blob(&manifest["layers"][index])).arg(pattern).succeeds();
    }

    /// Asserts that every cached blob that is newer than the recipe matches the digest in its name.
    pub fn assert_cache_is_intact(&self) {
        let script = r#"cd cache/blobs; find . -type f -newer ../../recipe.toml -printf '%f  %f\n' >../../sums
            [ ! -s ../../sums ] || sha256sum --check --quiet ../../sums"#;
        self.sh(script).succeeds();
    }
}
