//! Logs, support archives and roles. These run as steps of `one_node` and `five_nodes`, which saves booting another cluster.

use std::{
    fs,
    io::Read,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
    time::Duration,
};

use kimg_tests::{Background, Lab, Run, assert_contains, assert_contains_all, assert_lacks, containing, eventually};
use serde_json::Value;

const API_SERVER_POD: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

pub fn roles_allow_only_their_own_commands(lab: &Lab) {
    [("ada", "reader"), ("nightly", "backup"), ("ben", "operator")]
        .into_iter()
        .for_each(|(name, role)| lab.delegate(name, role));
    let folder = Command::new("sh")
        .args(["-c", "cat ada.kimg/* nightly.kimg/* ben.kimg/*"])
        .current_dir(lab.path(""))
        .succeeds();
    secrets_of_folder(lab).iter().for_each(|secret| assert_lacks(&folder, secret));

    eventually(60, || lab.kimg_with("ada.kimg", "cluster status").attempt());
    assert_contains(lab.kimg_with("ada.kimg", "cluster logs cp1 kube-apiserver").succeeds(), "kube-apiserver");
    for (folder, command) in [
        ("ada", "cluster backup etcd.db"),
        ("ada", "kubectl -- get secrets"),
        ("ada", "cluster logs cp1 default/web"),
        ("nightly", "cluster reboot cp1"),
    ] {
        assert_contains(lab.kimg_with(&format!("{folder}.kimg"), command).fails(), "role");
    }
    assert_contains(lab.kimg_with("ben.kimg", "cluster apply").fails(), "needs the cluster folder");
    lab.kimg_with("nightly.kimg", "cluster backup etcd.db").succeeds();
    let image = kimg_tests::default_image().display();
    assert_contains(lab.kimg_with("ben.kimg", &format!("kubectl --image {image} -- auth whoami")).succeeds(), "ben");
}

/// This rewrites the seeds, after which a wiped cluster does not found itself again.
pub fn a_revoked_credential_is_refused_and_the_nodes_log_who_did_what(lab: &Lab) {
    lab.delegate("nightly", "backup");
    lab.kimg_with("nightly.kimg", "cluster backup etcd.db").succeeds();
    lab.kimg("cluster credential nightly --revoke").succeeds();
    assert_contains(lab.kimg_with("nightly.kimg", "cluster backup etcd.db").fails(), "was revoked");
    let who = "audit: nightly (backup) at 10.77.0.254";
    let log = lab.kimg("cluster logs cp1 kimg-firstboot").succeeds();
    assert_contains_all(
        log,
        &[&format!("{who} called GET /v1/snapshot"), &format!("{who} was refused GET /v1/snapshot")],
    );
}

/// Returns a line from the middle of each of the cluster's keys.
fn secrets_of_folder(lab: &Lab) -> Vec<String> {
    let keys: Value = serde_json::from_slice(&fs::read(lab.path(".kimg/keys.json")).unwrap()).unwrap();
    let pointers = [
        "/operator-ca/key",
        "/etcd-ca/key",
        "/control-plane/kubernetes-ca/key",
        "/control-plane/front-proxy-ca/key",
        "/control-plane/service-account-key",
        "/control-plane/encryption-key",
    ];
    let line = |pointer| keys.pointer(pointer).unwrap().as_str().unwrap().lines().take(3).last().unwrap().to_owned();
    pointers.map(line).into()
}

pub fn logs_support_and_etcd_answer_while_the_api_is_stopped(lab: &Lab) {
    let mut secrets = secrets_of_folder(lab);
    let token = lab.kubectl("create token default").succeeds().trim().to_owned();
    // systemd lets root log in the name of a unit.
    let plant = format!(
        "say() {{ printf 'MESSAGE=%s\\nOBJECT_SYSTEMD_UNIT=kubelet.service\\n' \"$1\" | logger --journald; }}
        cat /etc/kubernetes/pki/ca.key /etc/kubernetes/pki/sa.key /etc/kubernetes/pki/encryption.json | while read -r line || [ -n \"$line\" ]; do say \"$line\"; done
        say 'planted: {token} and http://me:hunter2-of-a-proxy@proxy.test and password=\"hunter3 of a flag\"'"
    );
    lab.sh("cp1", &plant).succeeds();
    secrets.extend([token, "hunter2".into(), "hunter3".into()]);
    let raw = lab.sh("cp1", "journalctl --sync; journalctl --no-pager --unit=kubelet").succeeds();
    assert_eq!(secrets.iter().filter(|secret| raw.contains(*secret)).count(), 6);

    lab.sh("cp1", &format!("mv {API_SERVER_POD} /run/")).succeeds();
    eventually(60, || lab.kubectl("get --raw /livez --request-timeout=2s").attempt().err().ok_or("it answers".into()));

    assert_contains(lab.kimg("cluster etcd status").succeeds(), "cp1");
    assert_contains(lab.kimg("cluster logs cp1 etcd --since 1h").succeeds(), "ready to serve client requests");
    assert_contains(lab.kimg("cluster logs cp1 kube-scheduler").succeeds(), "Starting Kubernetes Scheduler");
    let _watching =
        Background::start(lab.kimg("cluster status --watch").stdout(fs::File::create(lab.path("watched")).unwrap()));
    let table = eventually(30, || containing(fs::read_to_string(lab.path("watched")).unwrap(), "[api-server-unready]"));
    assert_contains_all(table, &["ETCD", "MEMORY", "EXPIRES", " 3.5.", "% of "]);
    let for_a_reader = lab.kimg_with("ada.kimg", "cluster logs cp1 kubelet").succeeds();
    lab.kimg("cluster support").succeeds();
    let unpack = |option| Command::new("tar").arg(option).arg(lab.path("kimg-support.tar.gz")).succeeds();
    assert_contains_all(
        unpack("-tf"),
        &["kimg-support/status.json", "kimg-support/etcd.json", "kimg-support/nodes/cp1/"],
    );
    for text in [unpack("-xOf"), for_a_reader] {
        assert_contains(&text, "planted: ");
        secrets.iter().for_each(|secret| assert!(!text.contains(secret), "{secret}"));
    }

    assert_logs_are_followed_until_the_command_is_killed(lab);
    lab.sh("cp1", &format!("mv /run/kube-apiserver.yaml {API_SERVER_POD}")).succeeds();
    eventually(90, || lab.kubectl("get --raw /readyz").attempt());
}

fn assert_logs_are_followed_until_the_command_is_killed(lab: &Lab) {
    let (mut errors, for_kimg) = UnixStream::pair().unwrap();
    let following = Background::start(
        lab.kimg("cluster logs cp1 kubelet --follow --since 1s --json")
            .stdout(fs::File::create(lab.path("followed")).unwrap())
            .stderr(OwnedFd::from(for_kimg)),
    );
    eventually(30, || {
        lab.sh("cp1", "printf 'MESSAGE=later\\nOBJECT_SYSTEMD_UNIT=kubelet.service\\n' | logger --journald").succeeds();
        containing(fs::read_to_string(lab.path("followed")).unwrap(), r#""text":"later""#)
    });
    drop(following);
    errors.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    errors.read_to_end(&mut Vec::new()).expect("the part of kimg that ran inside the lab has ended");
}
