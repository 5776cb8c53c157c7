//! Input that cannot work is refused by the first command that reads it, with no network and in 2 GB of memory.

use kimg_tests::{Run, assert_contains, assert_contains_all, build::Project};

#[track_caller]
fn assert_refused(project: &Project, arguments: &str, said: &[&str]) {
    let outcome = project.isolated_sh(&format!("ulimit -v 2000000; $KIMG {arguments}")).outcome();
    assert_contains_all(&outcome.stderr, said);
    assert_eq!(outcome.code, Some(1), "{said:?}");
}

/// Returns a few hundred bytes of YAML whose aliases expand to 800,000 values.
fn aliases() -> String {
    let level = |n: u32, times| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(times));
    format!("l0: &l0 [1]\n{}{}", (1..6).map(|n| level(n, 10)).collect::<String>(), level(6, 3))
}

#[test]
fn check_refuses_what_the_build_would() {
    let project = Project::bare();
    project.write("text", "words");
    project.write("idle.service", "[Service]\nExecStart=/bin/true\n");
    project.write("latin.service", b"[Unit]\nDescription=caf\xe9\n");
    project.write("windows.sh", "#!/bin/sh\r\ntrue\r\n");
    project.write("i386", b"\x7fELF\x01\x01");
    project.sh("chmod +x i386; mkdir -p root/var/lib pipes; mkfifo pipes/one").succeeds();
    let file = |from, to| format!("[[files]]\nfrom = '{from}'\nto = '{to}'\n");
    for (more, said) in [
        (format!("[os]\nkernel-args = ['{0}', '{0}']", "a".repeat(825)), "take 1651 bytes, and at most 1650 fit"),
        ("[os]\nkernel-args = ['a=${mac}']\n[output]\nformats = ['netboot']".into(), "iPXE would take"),
        ("[disk]\nslot-size = '1025GiB'".into(), "at most 1024GiB"),
        ("[disk]\nslot-size = '4MiB'".into(), "no image fits"),
        ("[os]\nenable = ['iscsid']".into(), "as in \"iscsid.service\""),
        ("[os]\nunits = ['idle.service']\nenable = ['idle.service']".into(), "nothing would start idle.service"),
        ("[os]\nunits = ['latin.service']".into(), "must be saved as UTF-8"),
        ("[os]\ndebs = ['text']".into(), "not a Debian package"),
        ("[os]\ndebs = ['pipes/one']".into(), "not a plain file"),
        ("[containers]\narchives = ['text']".into(), "not a whole tar"),
        ("[containers]\npull = ['kimg.local/nginx:1']".into(), "there is no image kimg.local/nginx:1"),
        ("[os]\npackages = ['linux-image-amd64']".into(), "several kernels"),
        (file("windows.sh", "/opt/") + "mode = '0755'", "its lines end in CR LF"),
        (file("i386", "/opt/"), "not a 64-bit ELF file"),
        (file("root", "/"), "/var is on the node's state partition"),
        (file("pipes", "/etc/pipes"), "neither a file, a folder nor a link"),
        (file("text", "/usr/local/bin"), "/usr/local/bin is a folder in the image"),
        (file("text", "/etc/a") + &file("text", "/etc/a/b"), "/etc/a is not a folder"),
    ] {
        project.recipe(&more);
        for command in ["check", "build"] {
            assert_refused(&project, &format!("{command} recipe.toml"), &[said, "recipe.toml:"]);
        }
    }
}

#[test]
fn a_build_looks_at_its_formats_and_its_folder_before_anything_else() {
    let project = Project::bare();
    project.recipe("[os]\nkernel-args = ['a=${mac}']");
    project.write("out/test.qcow2", "mine");
    assert_refused(&project, "build recipe.toml --format netboot", &["iPXE would take"]);
    assert_refused(&project, "build recipe.toml --out out", &["test.qcow2 is not from an earlier build"]);
    assert_refused(&project, "build recipe.toml --out out/test.qcow2/below", &["cannot write outputs"]);
    assert_contains(project.isolated_sh("PATH=/absent $KIMG build recipe.toml").fails(), "`qemu-img` is not installed");
}

#[test]
fn the_size_limit_applies_to_all_manifests_together() {
    let project = Project::bare();
    for number in 0..50 {
        let head = format!("apiVersion: v1\nkind: K\nmetadata: {{name: k{number}}}\n");
        project.write(&format!("many/{number}.yaml"), head + &aliases());
    }
    project.recipe("manifests = ['many']");
    assert_refused(&project, "check recipe.toml", &["the manifests hold more than 2000000 values"]);
}

#[test]
fn a_configmap_may_be_as_large_as_kubernetes_allows() {
    let project = Project::bare();
    project.recipe("manifests = ['m.yaml']");
    let write = |encoded: &str| {
        let data = format!("data: {{a: {}}}\nbinaryData: {{b: {encoded}}}", "x".repeat((1 << 20) - 1));
        project.write("m.yaml", format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c}}\n{data}"))
    };
    write("eA==");
    project.kimg("check recipe.toml").succeeds();
    write("eHg=");
    assert_refused(&project, "check recipe.toml", &["m.yaml:1: ConfigMap c holds more than the 1.0 MiB"]);
}

#[test]
fn toml_with_too_much_in_it_is_not_parsed() {
    let project = Project::bare();
    project.recipe("");
    project.write("recipe.lock", format!("format = 1\nx = [{}]", "1,".repeat(30 << 20)));
    assert_refused(&project, "build recipe.toml", &["recipe.lock is damaged", "more than 500000 keys and values"]);
    for (text, said) in [
        (format!("x = [{}]", "{a.a.a=1},".repeat(1 << 20)), "more than 500000 keys and values"),
        ("\n".repeat(15 << 20), "more than 3000000 words"),
        (
            (0..1001).fold("name = 'a'\n".to_owned(), |text, n| text + &format!("[[pool]]\nname = 'p{n}'\n")),
            "1000 pools",
        ),
    ] {
        project.write("cluster.toml", text);
        assert_refused(&project, "cluster init cluster.toml", &[said]);
    }
}

#[test]
fn the_size_limits_apply_to_a_whole_inventory() {
    let project = Project::bare();
    let head = "[etcd:children]\nkube_control_plane\n[kube_control_plane]\ncp\n[kube_node]\n";
    let lines = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let too_many = "comes to more than 3000000 values";
    for (text, said) in [
        (format!(r#"{{"_meta": {{"hostvars": {{"a": {{"x": [{}1]}}}}}}}}"#, "1,".repeat(30 << 20)), too_many),
        (format!(r#"{{"_meta": {{"hostvars": {{"a": {{"x": [{}1]}}}}}}}}"#, r#"{"a":1},"#.repeat(2 << 20)), too_many),
        (format!("{head}n[1:19999] {}", lines(50_000, &|n| format!("v{n}=1 "))), too_many),
        (lines(60_000, &|n| format!("[g{n}]\n")), "may have 50000 groups"),
        (format!("{head}n[1:19999]\n{}", lines(9000, &|n| format!("[g{n}:children]\nkube_node\n"))), "members in all"),
        (
            format!("{head}n[1:19999]\n[all:vars]\nno_proxy={}\nhttp_proxy=p", "a".repeat(90_000)),
            "together are too large",
        ),
    ] {
        project.write("hosts", text);
        assert_refused(&project, "cluster import hosts", &[said]);
    }
    project.write("hosts", head);
    (0..50).for_each(|number| _ = project.write(&format!("group_vars/all/{number}.yml"), aliases()));
    assert_refused(&project, "cluster import hosts", &[too_many]);
}
