//! One application through its life: founding, mending, a new version, going back, and a restore.

use std::path::PathBuf;

use kimg_tests::{
    Lab, Run, assert_contains, assert_contains_all, assert_lacks,
    build::{Layer, Layout, Project},
    clusters::{ALL_ROLES, node},
    containing, eventually,
};
use tar::EntryType;

const KEPT_LAYERS: &str = "cat /var/lib/containerd/*.kimg/layers/*/fs/version 2>/dev/null || true";

/// Builds an image whose chart and OS have this version, and that bakes only that version of the application.
fn build(project: &Project, version: u8, port: u32) -> PathBuf {
    let layout = Layout::new(&project.path("archive"));
    let busybox = std::fs::read(project.path("busybox")).unwrap();
    let base = Layer::default().folder("bin").entry(EntryType::Regular, "bin/busybox", 0o755, 0, &busybox);
    let base = ["sh", "sleep", "cat"].iter().fold(base, |layer, name| layer.symlink(&format!("bin/{name}"), "busybox"));
    let layers = [base, Layer::default().file("version", version.to_string())].map(|it| layout.layer(&it.tar(), ""));
    layout.name(&format!("shop.test/app:{version}"), &layout.image("amd64", &layers));
    project.recipe(&format!(
        "[os]\nntp-servers = ['time-{version}.test']\n[disk]\nslot-size = '1GiB'\n[containers]\narchives = ['archive']
        [[charts]]\nname = 'app'\nchart = 'app'\nnamespace = 'shop'\nvalues = {{ version = {version}, port = {port} }}"
    ));
    project.kimg(&format!("build recipe.toml --format raw,update --out out-{version}")).succeeds();
    project.path(&format!("out-{version}"))
}

fn cluster_file(manifests: &str) -> String {
    format!("name = 'test'\nmanifests = [{manifests}]\n{}{}", node("cp1", 11, ALL_ROLES), node("w1", 21, "'worker'"))
}

fn secret(name: &str, word: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, namespace: shop}}, stringData: {{WORD: {word}}}}}"
    )
}

#[test]
fn a_charts_version_is_raised_and_lowered_with_no_flag_and_only_when_every_node_runs_it() {
    let project = Project::with_charts();
    project.take_from_default("containers", "*/bin/busybox");
    project.sh("cp $(find default -type f -name busybox | head -1) busybox").succeeds();
    project.write("app/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    project.write("app/templates/all.yaml", include_str!("manifests.yaml"));
    let [first, second, broken] = [(1, 80), (2, 80), (3, 99999)].map(|(version, port)| build(&project, version, port));

    let lab = Lab::empty();
    lab.write("password.yaml", secret("password", "hush"));
    lab.declare(&first, &cluster_file("'password.yaml'"), "");
    lab.assert_manifests_work(120);
    assert_eq!((runs(&lab), lab.kimg("cluster manifests diff").succeeds()), ("1 hush\n".into(), String::new()));
    a_reboot_applies_nothing_and_the_operator_mends(&lab);

    let upgrade = |image: &PathBuf, options: &str| {
        let mut command = lab.kimg(&format!("cluster upgrade --no-snapshot {options}"));
        command.arg(image);
        command
    };
    assert_contains_all(upgrade(&broken, "").fails(), &["nothing was changed", "the Service shop/app", "99999"]);
    let plan = upgrade(&second, "--dry-run").succeeds();
    assert_contains_all(&plan, &["change the Deployment shop/app", "prune the ConfigMap shop/only-in-1"]);
    assert_eq!(plan.matches("prune").count(), 1, "{plan}");

    upgrade(&second, "--nodes cp1").succeeds();
    assert_contains(status(&lab), "wait for w1 to run it");
    assert_eq!((runs(&lab), config_maps(&lab)), ("1 hush\n".into(), "only-in-1".into()));

    // The last node is replaced, so no command has the manifests applied.
    lab.kimg("start w1 --wipe --wait --image").arg(&second).succeeds();
    lab.assert_manifests_work(120);
    assert_eq!((runs(&lab), config_maps(&lab)), ("2 hush\n".into(), "only-in-2".into()));
    lab.kubectl("get -n shop pvc/data").succeeds();
    lab.kubectl("get -n kube-system configmap/kubeadm-config").succeeds();
    assert_eq!(lab.sh("cp1", KEPT_LAYERS).succeeds(), "1");
    upgrade(&second, "").succeeds();
    assert_no_image_is_kept(&lab);

    lab.kubectl("create deployment own --image=shop.test/app:2").succeeds();
    lab.kimg("cluster backup under-2.db").succeeds();
    assert_contains(upgrade(&first, "").fails(), "which the Deployment default/own uses");
    lab.kubectl("delete deployment own --cascade=foreground --grace-period=1").succeeds();
    upgrade(&first, "").succeeds();
    assert_eq!((runs(&lab), config_maps(&lab)), ("1 hush\n".into(), "only-in-1".into()));
    assert_eq!(lab.sh("cp1", "cat /var/lib/shop/migrations").succeeds(), "21");
    assert_no_image_is_kept(&lab);

    let restore = lab.kimg("cluster restore under-2.db --yes").outcome();
    assert_eq!(restore.code, Some(0), "{restore:?}");
    eprintln!("{}", restore.stderr);
    assert_eq!((runs(&lab), config_maps(&lab)), ("1 hush\n".into(), "only-in-1".into()));
    eventually(60, || containing(status(&lab), "shop.test/app:2"));
    the_cluster_files_objects_follow_it(&lab);
}

fn a_reboot_applies_nothing_and_the_operator_mends(lab: &Lab) {
    lab.kubectl("delete -n shop service/app").succeeds();
    lab.kubectl(r#"patch -n shop configmap/only-in-1 --patch={"data":{"colour":"red"}}"#).succeeds();
    lab.kimg("stop cp1 --force").succeeds();
    lab.kimg("start cp1 --wait").succeeds();
    eventually(60, || containing(status(lab), "[object-missing] the cluster lacks the Service shop/app"));
    let changes =
        "change the ConfigMap shop/only-in-1\n  data.colour: \"red\" -> \"blue\"\ncreate the Service shop/app\n";
    let diff = lab.kimg("cluster manifests diff").outcome();
    assert_eq!((diff.code, &*diff.stdout), (Some(1), changes));
    assert_eq!(lab.kimg("cluster manifests apply").succeeds(), changes);
    lab.kimg("cluster manifests diff").succeeds();
}

fn the_cluster_files_objects_follow_it(lab: &Lab) {
    let apply = |manifests: &str| {
        lab.write("cluster.toml", cluster_file(manifests));
        lab.kimg("cluster apply cluster.toml")
    };
    lab.write("other.yaml", secret("Not_A_Name", "whisper"));
    let refusal = apply("'other.yaml'").fails();
    assert_contains_all(&refusal, &["no node was changed", "metadata.name"]);
    let own_colour =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: only-in-1, namespace: shop}, data: {own: red}}";
    let data = || lab.kubectl("get -n shop configmap/only-in-1 --output=jsonpath={.data}").succeeds();
    lab.write("other.yaml", format!("{}\n---\n{own_colour}", secret("other", "whisper")));
    assert_contains(apply("'other.yaml'").arg("--dry-run").succeeds(), "add manifest Secret shop/other");
    apply("'other.yaml'").succeeds();
    assert_eq!(lab.kubectl("get -n shop secrets --output=name").succeeds(), "secret/other\n");
    assert_contains(data(), "red");
    apply("").succeeds();
    assert_eq!(data(), r#"{"colour":"blue"}"#);
    assert_eq!(lab.kubectl("get -n shop secrets --output=name").succeeds(), "");
    assert_lacks(refusal + &lab.kimg("logs cp1").succeeds(), "whisper");
}

fn status(lab: &Lab) -> String {
    lab.kimg("cluster status").outcome().stderr
}

/// Returns the version that the application runs, and its password.
fn runs(lab: &Lab) -> String {
    eventually(90, || lab.kubectl("exec -n shop deployment/app -- sh -c").arg("echo $(cat /version) $WORD").attempt())
}

fn config_maps(lab: &Lab) -> String {
    let others = "--field-selector=metadata.name!=kube-root-ca.crt";
    lab.kubectl(&format!("get -n shop configmaps {others} --output=jsonpath={{.items[*].metadata.name}}")).succeeds()
}

fn assert_no_image_is_kept(lab: &Lab) {
    for node in ["cp1", "w1"] {
        assert_eq!(lab.sh(node, "ctr -n k8s.io images list -q | grep -c shop.test/app:").succeeds(), "1\n");
        eventually(120, || {
            let left = lab.sh(node, KEPT_LAYERS).attempt()?;
            if left.is_empty() { Ok(()) } else { Err(format!("{node} still has the layer of version {left}")) }
        });
    }
}
