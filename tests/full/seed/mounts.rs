//! Mounts on the folders that a node makes writable before it reads its seed. Bind mounts stand in for disks.

use kimg_tests::{Lab, Run, assert_contains, default_image, eventually, released};

const CLUSTER: &str = r#"
    name = "mounted"
    user-data = "disks.yaml"
    ssh-keys = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"]
    [[node]]
    name = "cp1"
    address = "10.77.0.11"
    roles = ["etcd", "control-plane", "worker"]
"#;

fn user_data(folders: &[&str]) -> String {
    let disk = |folder: &str| format!("/var/disks/{}", folder.rsplit('/').next().unwrap());
    let mounts: String = folders.iter().map(|folder| format!("- [{}, {folder}, none, bind]\n", disk(folder))).collect();
    let disks = Vec::from_iter(folders.iter().map(|folder| disk(folder))).join(" ");
    format!("#cloud-config\nbootcmd: [mkdir -p {disks}]\nmounts:\n{mounts}")
}

/// Succeeds if the node is healthy and has no warning about a mount either.
fn check_is_healthy(lab: &Lab) -> Result<(), String> {
    let status = lab.sh("cp1", "kimg-firstboot status").attempt()?;
    if status.contains("data-under-mount") { Err(status) } else { Ok(()) }
}

#[test]
fn disks_are_really_mounted_and_hide_no_data() {
    let (image, older, lab) = (default_image(), released::update(), Lab::empty());
    lab.write("disks.yaml", user_data(&["/mnt", "/opt", "/home", "/root"]));
    lab.declare(image, CLUSTER, "");
    writes_reach_the_mounted_disks(&lab);
    a_new_mount_waits_while_it_would_hide_data(&lab);
    the_data_is_moved_to_the_disks_on_request(&lab);
    files_under_an_existing_mount_are_reported(&lab);
    let refusal = lab.kimg("cluster upgrade --no-snapshot").arg(older).fails();
    assert_contains(refusal, "[update-hides-data]");
    files_and_accounts_still_follow_the_seed(&lab);
}

fn writes_reach_the_mounted_disks(lab: &Lab) {
    let written = "for name in mnt opt home root; do echo $name >/$name/mark; cat /var/disks/$name/mark; done";
    assert_eq!(lab.sh("cp1", written).succeeds(), "mnt\nopt\nhome\nroot\n");
    lab.sh("cp1", "cd /var/disks; test -d home/kimg -a -d opt/cni/bin -a -f root/.profile").succeeds();
    check_is_healthy(lab).unwrap();
}

fn a_new_mount_waits_while_it_would_hide_data(lab: &Lab) {
    lab.sh("cp1", "mkdir /srv/shop; echo orders >/srv/shop/data").succeeds();
    lab.write("disks.yaml", user_data(&["/mnt", "/opt", "/home", "/root", "/srv", "/var/lib/containerd"]));
    lab.kimg("cluster apply cluster.toml").succeeds();
    let problem = lab.problem("cp1", "data-under-mount", 60).to_string();
    for part in ["/srv/shop/data", "/var/lib/containerd stays", "/var/lib/kimg/move-data-to-disks"] {
        assert!(problem.contains(part), "{part}: {problem}");
    }
    assert_eq!(lab.sh("cp1", "cat /srv/shop/data; ls /var/disks/srv").succeeds(), "orders\n");
}

fn the_data_is_moved_to_the_disks_on_request(lab: &Lab) {
    lab.sh("cp1", "touch /var/lib/kimg/move-data-to-disks").succeeds();
    lab.kimg("stop cp1").succeeds();
    lab.kimg("start cp1 --wait").succeeds();
    let moved = "cat /srv/shop/data /var/disks/srv/shop/data /mnt/mark; find /var/srv -type f";
    assert_eq!(lab.sh("cp1", moved).succeeds(), "orders\norders\nmnt\n");
    lab.sh("cp1", "test /var/lib/containerd -ef /var/disks/containerd/kimg-containerd").succeeds();
    lab.serve("from-the-disk", "cp1", 120);
    eventually(60, || check_is_healthy(lab));
}

fn files_under_an_existing_mount_are_reported(lab: &Lab) {
    lab.sh("cp1", "echo stray >/var/mnt/stray; systemctl restart kimg-firstboot").succeeds();
    assert_contains(lab.problem("cp1", "data-under-mount", 60)["remedy"].to_string(), "They are in /var/mnt");
    lab.sh("cp1", "test -f /mnt/mark; mv /var/mnt/stray /mnt; systemctl restart kimg-firstboot").succeeds();
    eventually(60, || check_is_healthy(lab));
}

fn files_and_accounts_still_follow_the_seed(lab: &Lab) {
    let open = "write_files: [{path: /etc/kimg/allow-pod-metadata}]\n";
    for (files, test) in [(open, "-e"), ("", "! -e")] {
        lab.write("disks.yaml", user_data(&["/mnt", "/opt", "/home", "/root", "/srv", "/var/lib/containerd"]) + files);
        lab.kimg("cluster apply cluster.toml").succeeds();
        lab.sh("cp1", &format!("test {test} /etc/kimg/allow-pod-metadata")).succeeds();
    }
    // As when the disk for /home is replaced by a blank one.
    lab.sh("cp1", "rm -r /home/kimg; systemctl restart kimg-firstboot").succeeds();
    eventually(30, || lab.sh("cp1", "grep ssh-ed25519 /home/kimg/.ssh/authorized_keys").attempt());
}
