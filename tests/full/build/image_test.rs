//! `kimg test` on images that are broken and through an upgrade, and `kimg cluster test`.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use kimg_tests::{
    Background, Lab, Outcome, Run, assert_contains, assert_contains_all,
    build::{Layout, Project, Sites, with_sites},
    default_image, eventually,
};
use serde_json::json;

const WORKLOADS: &str = include_str!("image_test.yaml");

fn test(lab: &Lab, image: &Path, flags: &str) -> Command {
    fs::create_dir_all(lab.path("tmp")).unwrap();
    let mut test = lab.kimg(&format!("test {flags}"));
    test.arg(image).env("TMPDIR", lab.path("tmp"));
    test
}

/// Returns the lines of the checks that failed.
fn failures(outcome: &Outcome) -> Vec<&str> {
    eprint!("{}", outcome.stdout);
    assert_eq!(outcome.code, Some(1), "{outcome:?}");
    outcome.stdout.lines().filter_map(|line| line.strip_prefix("FAIL  ")).collect()
}

#[test]
fn a_broken_dns_image_is_named() {
    let project = Project::warm();
    let sites = Sites::filled_from(&project, default_image());
    let broken = json!({ "Entrypoint": ["/bin/sh", "-c", "echo this is no DNS server; exit 1"] });
    sites.images.name("coredns/coredns:v1.12.1", &sites.images.with_settings("busybox:1", &broken));
    project.write("recipe.toml", "name = 'test'\nkubernetes = { version = '1.34.3', etcd-version = '3.5.30' }");
    with_sites(&mut project.kimg("build recipe.toml --format raw --out out"), &sites.serve()).succeeds();

    let lab = Lab::empty();
    let outcome = test(&lab, &project.path("out"), "--junit report.xml --logs logs").outcome();
    let dns = failures(&outcome).into_iter().find(|line| line.starts_with("dns: ")).unwrap();
    assert_contains_all(dns, &["cannot resolve", "coredns-", "this is no DNS server"]);
    assert_contains_all(&outcome.stdout, &["ok    service: ", "skip  reboot: "]);
    assert_contains(fs::read_to_string(lab.path("report.xml")).unwrap(), "<failure message=\"the pod on ");
    let logs = lab.path(outcome.stderr.rsplit("the logs are in ").next().unwrap().trim());
    Command::new("grep")
        .args(["-q", "this is no DNS server", "cp1-pods.log", "w1-pods.log"])
        .current_dir(&logs)
        .succeeds();
    assert_contains(fs::read_to_string(logs.join("w1.log")).unwrap(), "kimg[");
    lab.assert_contains_only("logs report.xml tmp");
}

#[test]
fn a_manifest_that_never_becomes_available_is_named_and_the_test_of_a_cluster_leaves_nothing_in_it() {
    let project = Project::warm();
    project.write("workloads.yaml", WORKLOADS.replace("/tmp/ready;", "/tmp/other;"));
    project.recipe("manifests = ['workloads.yaml']");
    project.kimg("build recipe.toml --format raw --out out").succeeds();
    let lab = Lab::empty();
    let outcome = test(&lab, &project.path("out"), "--workers 0").outcome();
    let [failure] = failures(&outcome)[..] else { panic!("{outcome:?}") };
    assert_contains_all(
        failure,
        &["manifests: the Deployment shop/web has 0 of 1 pods available", "Readiness probe failed"],
    );

    lab.kimg("up").arg(project.path("out")).succeeds();
    cluster_test_cleans_up_and_names_a_broken_service(&lab);
}

fn cluster_test_cleans_up_and_names_a_broken_service(lab: &Lab) {
    eventually(60, || lab.kubectl("delete deployment web --namespace shop").attempt());
    eventually(60, || lab.kubectl("get till first").attempt());
    lab.kubectl("delete crd tills.shop.test").succeeds();
    let namespaces = lab.kubectl("get namespaces --output name").succeeds();
    assert_contains_all(
        lab.kimg("cluster test").succeeds(),
        &["ok    dns: ", "3 objects are available", "the Deployment shop/web", "the Till first"],
    );
    assert_eq!(lab.kubectl("get namespaces --output name").succeeds(), namespaces);

    interrupt(&mut lab.kimg("cluster test"), "pod: ");
    assert_eq!(lab.kubectl("get namespaces --output name").succeeds(), namespaces);

    lab.sh("cp1", "nft 'table ip cut { chain out { type filter hook forward priority raw; tcp dport 8080 drop; }; }'")
        .succeeds();
    let outcome = lab.kimg("cluster test --timeout 20s").outcome();
    assert_contains_all(failures(&outcome)[0], &["service: ", "but not through their Service"]);
}

/// Presses Ctrl-C once a line with `words` is printed.
fn interrupt(command: &mut Command, words: &str) {
    let mut running =
        Background::start(std::os::unix::process::CommandExt::process_group(command, 0).stdout(Stdio::piped()));
    let mut printed = BufReader::new(running.0.stdout.take().unwrap()).lines();
    assert!(printed.any(|line| line.unwrap().contains(words)));
    Command::new("kill").args(["-INT", "--", &format!("-{}", running.0.id())]).succeeds();
    printed.for_each(drop);
    assert!(!running.0.wait().unwrap().success());
}

#[test]
fn an_interrupted_test_leaves_nothing_behind() {
    let lab = Lab::empty();
    interrupt(&mut test(&lab, default_image(), "--workers 0"), "boot: ");
    lab.assert_contains_only("tmp");
}

#[test]
fn the_image_test_upgrades_and_downgrades() {
    let project = Project::warm();
    let layout = project.baked_images(default_image(), "", |name| name.replace("kimg.local/", ""));
    let archive = Layout::new(&project.path("archive"));
    // The new image bakes both versions of the application, so the way back must keep the newer one for a while.
    for (out, version) in [("old", 1), ("new", 2)] {
        let image = format!("shop.test/web:{version}");
        archive.name(
            &image,
            &layout.with_settings("busybox:1", &json!({ "Env": ["PATH=/bin", format!("VERSION={version}")] })),
        );
        project.sh("cp -ru layout/blobs archive").succeeds();
        project.write("workloads.yaml", WORKLOADS.replacen("kimg.local/busybox:1", &image, 1));
        // The OS differs too, so that both ways go through a reboot and a trial.
        project.recipe(&format!(
            "manifests = ['workloads.yaml']\n[os]\nntp-servers = ['time-{version}.test']
            [disk]\nslot-size = '1GiB'\n[containers]\narchives = ['archive']"
        ));
        project.kimg(&format!("build recipe.toml --format raw,update --out {out}")).succeeds();
    }
    let lab = Lab::empty();
    let from = |old: &Path| test(&lab, &project.path("new"), &format!("--from {}", old.display()));
    assert_contains(from(default_image()).fails(), "--from needs an update of each image");
    let printed = from(&project.path("old")).succeeds();
    eprint!("{printed}");
    let checks = ["after upgrade, manifests: 6 objects", "after going back, dns: ", "after going back, data: "];
    assert!(printed.lines().all(|line| line.starts_with("ok ")));
    assert_contains_all(&printed, &checks);
    lab.assert_contains_only("tmp");
}
