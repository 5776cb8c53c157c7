//! Builds that must fail, rebuilds, and an output folder that is used without the cache.

use std::fs;

use kimg_tests::{
    Run, assert_contains, assert_contains_all,
    build::{Layer, Layout, Project},
    default_image,
    disk::Built,
};
use tar::EntryType;

#[test]
fn a_missing_library_image_module_or_unit_stops_the_build() {
    let project = Project::warm();
    project.sh("echo 'int f(){return 0;}' >f.c; cc -shared -o libabsent.so f.c; echo 'int f(); int main(){return f();}' >m.c; cc -o tool m.c -L. -labsent").succeeds();
    project.write_program("script", "#!/usr/bin/python3\n");
    project.write(
        "pod.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: p},\nspec: {containers: [{image: 'kimg.local/nginx:1'}]}}",
    );
    let both = "[[files]]\nfrom = \"tool\"\nto = \"/bin/\"\n[[files]]\nfrom = \"script\"\nto = \"/opt/script\"";
    for (more, said) in [
        (
            both,
            &["/usr/bin/tool needs the library libabsent.so", "/opt/script needs the interpreter /usr/bin/python3"][..],
        ),
        ("manifests = [\"pod.yaml\"]", &["pod.yaml:2: there is no image kimg.local/nginx:1"]),
        ("[os]\nmodules = [\"dm-crypt\", \"nvidia\"]", &["recipe.toml:7", "no module nvidia"]),
        ("[os]\nenable = [\"iscsid.service\"]", &["recipe.toml:7", "no unit iscsid.service"]),
    ] {
        project.recipe(more);
        assert_contains_all(project.kimg("build recipe.toml --out out").fails(), said);
        assert!(!project.path("out").exists());
    }
}

#[test]
fn a_layer_cannot_write_outside_itself() {
    let layers = [
        (Layer::default().file("../../../../../etc/passwd", "x").tar(), "holds `..`"),
        (Layer::default().symlink("out", "/etc").file("out/passwd", "x").tar(), "/out is not a folder"),
        (Layer::default().entry(EntryType::Link, "shadow", 0o644, 0, b"/etc/shadow").tar(), "hard link to /etc/shadow"),
        (Layer::default().file("a/.wh...", "").tar(), "names no file"),
    ];
    let project = Project::warm();
    project.recipe("[containers]\narchives = [\"layout\"]");
    for (tar, said) in &layers {
        let layout = Layout::new(&project.path("layout"));
        layout.name("app:1", &layout.image("amd64", &[layout.layer(tar, "+gzip")]));
        assert_contains_all(project.kimg("build recipe.toml --out out").fails(), &["of docker.io/library/app:1", said]);
    }
}

#[test]
fn a_rebuild_reuses_the_base_layers_and_adds_the_recipes_files() {
    let project = Project::warm();
    project.take_from_default("containers", "*/pause");
    // A layer's folder is named after the start of its digest.
    let pause = project.sh("ls cache/blobs/$(ls default/usr/lib/kimg/containers/layers)*").succeeds();
    let (layout, shared) = (Layout::new(&project.path("layout")), fs::read(project.path(pause.trim())));
    let layers = [shared.unwrap(), Layer::default().file("app", "mine").tar()].map(|tar| layout.layer(&tar, ""));
    layout.name("app:1", &layout.image("amd64", &layers));
    project.write("issue", "replaced");
    project.recipe("[os]\nntp-servers = ['time.test']\n[containers]\narchives = ['layout']\n[[files]]\nfrom = 'issue'\nto = '/etc/issue'");

    let said = project.kimg("build recipe.toml --format raw,oci,update --out out").outcome().stderr;
    assert!(said.contains("baking 1 container images") && !said.contains("compressing the OS"), "{said}");
    let items = project.json("out/contents.json")["items"].take();
    let workloads = items.as_array().unwrap().iter().find(|item| item["name"] == "workloads").unwrap();
    assert!(workloads["size"].as_u64().unwrap() < 100_000, "the shared layer was baked twice");
    // Each volume is verified, and laid into the tree where the OCI image has its files.
    let script = format!(
        "{}; {}; umoci unpack --image out/test.oci:latest bundle
        diff -r --no-dereference bundle/rootfs tree
        for root in bundle/rootfs tree; do (cd $root; find . -mindepth 1 -printf '%p %m %U %G\\n' | sort | cksum); done | uniq | wc -l
        cat tree/etc/issue tree/usr/lib/kimg/containers/layers/*/app tree/usr/lib/systemd/timesyncd.conf.d/50-recipe.conf",
        Built::open(project.path("out")).copy_root("root", 0),
        include_str!("merge-volumes.sh").trim_end(),
    );
    assert_eq!(project.isolated_sh(&script).succeeds(), "1\nreplacedmine[Time]\nNTP=time.test\n");
    assert_eq!(project.sh("cat out/.gitignore").succeeds(), "*\n");
}

#[test]
fn an_output_folder_is_up_to_date_until_anything_that_went_into_it_changes() {
    let project = Project::warm();
    project.sh("mkdir -p etc/inner add-ons; echo one >etc/inner/text").succeeds();
    let manifest = |name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
    project.write("add-ons/a.yaml", manifest("a"));
    project.recipe("manifests = ['add-ons/*.yaml']\n[[files]]\nfrom = 'etc'\nto = '/etc/mine'");
    project.kimg("build recipe.toml --format qcow2 --out out").succeeds();
    project.sh("cp -a etc add-ons recipe.toml --target-directory $(mktemp -d saved.XXX)").succeeds();
    // With no layer to read, a build that has work to do stops at once.
    project.sh("rm -r cache/blobs").succeeds();
    let build = "$KIMG build recipe.toml --offline --out out --format qcow2";
    let restore = "rm -r etc add-ons; cp -r saved.*/* .";
    for change in [
        "echo two >etc/inner/text",
        "chmod +x etc/inner/text",
        "chmod 600 etc/inner/text",
        "mv etc/inner/text etc/inner/other",
        "ln -s text etc/inner/link",
        &format!("echo '{}' >add-ons/b.yaml", manifest("b")),
        "sed -i s/mine/ours/ recipe.toml",
        "printf x >>out/test.qcow2",
    ] {
        assert_contains(project.sh(&format!("{restore}; {build} 2>&1")).succeeds(), "out is up to date");
        assert_contains(project.sh(&format!("{change}; {build}")).fails(), "is not in the cache");
    }
}

#[test]
fn locked_and_offline_builds_refuse_to_choose_or_download() {
    let project = Project::warm();
    project.recipe("# A comment leaves the lock fresh.\n");
    let without_cache = project.isolated_sh("KIMG_CACHE=empty $KIMG build recipe.toml --offline").fails();
    assert_contains_all(&without_cache, &["is not in the cache", "kimg bundle"]);
    let lock = fs::read_to_string(project.path("recipe.lock")).unwrap();
    assert!(!lock.contains("://"), "a lock names no mirror");

    project.recipe("[os]\npackages = [\"jq\"]\n[containers]\npull = [\"registry.test/app:1\"]");
    let stale = project.isolated_sh("$KIMG build recipe.toml --locked").fails();
    assert_contains_all(
        &stale,
        &["recipe.lock is stale for the OS packages, the container images", "run `kimg build` without --locked"],
    );
    assert_eq!(fs::read_to_string(project.path("recipe.lock")).unwrap(), lock);
    assert_contains(project.sh("rm recipe.lock; $KIMG build recipe.toml --locked").fails(), "there is no lock");
}

#[test]
fn a_full_disk_is_a_clear_error() {
    let project = Project::warm();
    project.recipe("");
    for folder in ["out", "cache/scratch"] {
        let script = format!(
            "mkdir -p {folder}; mount -t tmpfs -o size=4m small {folder}; $KIMG build recipe.toml --out out || ls -A {folder} >left"
        );
        assert_contains(&project.isolated_sh(&script).outcome().stderr, "a disk is full");
        assert_eq!(fs::read_to_string(project.path("left")).unwrap(), "");
    }
}

#[test]
fn an_output_folder_needs_no_cache_and_no_network() {
    let project = Project::bare();
    project.write("cluster.toml", "name = \"far\"\n[[node]]\nname = \"a\"\naddress = \"10.0.0.1\"\nroles = [\"etcd\", \"control-plane\", \"worker\"]");
    project.sh("cp -a \"$0\" out").arg(default_image()).succeeds();
    let script = "$KIMG verify out; $KIMG cluster init cluster.toml; $KIMG kubectl -- version --client; $KIMG kubectl -- config get-clusters";
    assert_contains_all(project.isolated_sh(script).succeeds(), &["are intact", "Client Version: v1.34.3", "far"]);
    assert!(!project.path("cache").exists());

    let damage = "sed -i '/default\\./d' out/SHA256SUMS; rm out/contents.json; sed -i s/SPDX-2.3/SPDX-2.2/ out/sbom.spdx.json; $KIMG verify out";
    assert_contains_all(project.sh(damage).fails(), &["contents.json is missing", "sbom.spdx.json is damaged"]);
}
