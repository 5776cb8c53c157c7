//! `kimg cluster rotate all`, interrupted in each phase.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::SystemTime,
};

use kimg_model::formats::pki::{ClusterKeys, Identity, Subject};
use kimg_tests::{
    Background, Lab, Run, Writer, assert_contains, assert_lacks,
    clusters::{ETCDCTL, VIP, three_control_planes},
    containing, default_image, eventually,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

const NODES: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];
const LASTING_TOKEN: &str = "get secret lasting --output=go-template={{.data.token|base64decode}}";

/// What a thief has taken before the rotation. The folder is in `stolen`.
struct Stolen {
    keys: ClusterKeys,
    credentials: Vec<Identity>,
    tokens: [String; 2],
}

#[test]
fn every_key_is_replaced_under_a_writer_and_the_old_ones_open_nothing() {
    let lab = Lab::empty();
    lab.write(
        "own.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: declared}\nstringData: {word: open-sesame}\n",
    );
    lab.declare(
        default_image(),
        &format!("manifests = ['own.yaml']\n{}", three_control_planes(2)),
        "--driver container",
    );
    lab.assert_pod_traffic("w1", "w2");
    let stolen = steal(&lab);
    assert_eq!(opened_by(&lab, &stolen).len(), 14, "{:?}", opened_by(&lab, &stolen));
    lab.kimg("cluster backup before.db").succeeds();

    let (writer, started) = (Writer::start(&lab), SystemTime::now());
    for (phase, node) in [(1, "cp2"), (2, "cp3"), (3, "w1")] {
        kill_rotation_at(&lab, phase, node);
        assert_contains(lab.kimg("cluster status").outcome().stderr, "run `kimg cluster rotate all`");
    }
    let report = lab.kimg("cluster rotate all --json").stderr(Stdio::inherit()).succeeds();
    let (took, gap, writes) =
        (started.elapsed().unwrap(), writer.longest_gap_since(started), writer.assert_none_is_lost());
    eprintln!(
        "the rotation took {took:.0?}, and {writes} writes were acknowledged, with at most {gap:.0?} between two"
    );
    assert!(writes > 100);
    drop(writer);
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["finished"], &report["pods-to-restart"]),
        (&json!(true), &json!(["default/on-w1", "default/on-w2"]))
    );

    assert_eq!(lab.kubectl("get secret write-1 --output=jsonpath={.data.number}").succeeds(), "MQ==");
    assert_works(&lab);
    assert_eq!(opened_by(&lab, &stolen), [""; 0]);
    an_earlier_backup_restores_and_the_old_keys_stay_out(&lab, &stolen);
    an_old_seed_does_not_join_and_the_new_one_does(&lab);
}

fn steal(lab: &Lab) -> Stolen {
    let metadata = json!({ "name": "lasting", "annotations": { "kubernetes.io/service-account.name": "default" } });
    lab.apply(&[json!({ "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata })]);
    let tokens = [
        eventually(30, || lab.kubectl(LASTING_TOKEN).attempt()),
        lab.kubectl("create token default --duration=2h").succeeds(),
    ];
    lab.delegate("ben", "operator");
    let copy = "mkdir stolen; cd .kimg; cp -r keys.json state.json kubeconfig seeds ../stolen";
    Command::new("sh").args(["-ec", copy]).current_dir(lab.path("")).succeeds();
    let read = |file| serde_json::from_slice::<Value>(&fs::read(lab.path(file)).unwrap()).unwrap();
    let credential =
        |node| serde_json::from_value(read("stolen/state.json")["issuance"]["credentials"][node].take()).unwrap();
    Stolen {
        keys: serde_json::from_value(read("stolen/keys.json")).unwrap(),
        credentials: ["cp1", "w1"].map(credential).into(),
        tokens,
    }
}

/// Lists what the stolen things are accepted for.
fn opened_by(lab: &Lab, Stolen { keys, credentials, tokens }: &Stolen) -> Vec<String> {
    let is_accepted = |url: &str, identity: Option<&Identity>, header: &str| {
        let mut curl = lab.on_network("curl");
        curl.args(
            "--silent --insecure --http1.1 --noproxy * --max-time 10 --write-out %{http_code} --header".split(' '),
        )
        .arg(header);
        if let Some(identity) = identity {
            curl.arg("--cert").arg(lab.write("thief.pem", identity.bundle().expose()));
        }
        let answer = curl.arg(format!("https://{url}")).outcome();
        assert!(matches!(answer.code, Some(0 | 35 | 52 | 55 | 56)), "{url} was not reached: {answer:?}");
        answer.code == Some(0) && !answer.stdout.ends_with("401") && !answer.stdout.contains("system:anonymous")
    };
    let mint = |ca: &Identity, name| {
        ca.issue(&Subject::client(name, "system:masters"), OffsetDateTime::now_utc(), Duration::HOUR).unwrap()
    };
    let (admin, proxy) = (
        mint(&keys.control_plane.kubernetes_ca, "thief"),
        mint(&keys.control_plane.front_proxy_ca, "front-proxy-client"),
    );
    let (member, api) = (mint(&keys.etcd_ca, "cp1"), format!("{VIP}:6443/api"));
    let mut kubectl = lab.on_network(default_image().join("kubectl").to_str().unwrap());
    kubectl.args(["--kubeconfig=stolen/kubeconfig", &format!("--server=https://{VIP}:6443"), "get", "nodes"]);
    let published = lab.kubectl("get configmaps --all-namespaces --output=json").succeeds();
    let is_published = |ca: &Identity| published.contains(ca.certificate.lines().nth(1).unwrap());
    let stored = lab.sh("cp1", &format!("{ETCDCTL} get --prefix /registry/secrets/")).succeeds();
    let attempts = [
        ("the kubeconfig", kubectl.attempt().is_ok()),
        ("the folder", lab.kimg_with("stolen", "cluster logs cp2 etcd").attempt().is_ok()),
        ("a credential folder", lab.kimg_with("ben.kimg", "cluster backup thief.db").attempt().is_ok()),
        ("a control plane's seed", is_accepted("10.77.0.12:7440/v1/founding", Some(&credentials[0]), "x: y")),
        ("a worker's seed", is_accepted("10.77.0.11:7440/v1/published-settings", Some(&credentials[1]), "x: y")),
        ("a lasting token", is_accepted(&api, None, &format!("Authorization: Bearer {}", tokens[0].trim()))),
        ("a bound token", is_accepted(&api, None, &format!("Authorization: Bearer {}", tokens[1].trim()))),
        ("the Kubernetes CA at the API", is_accepted(&api, Some(&admin), "x: y")),
        ("the Kubernetes CA at a kubelet", is_accepted("10.77.0.22:10250/healthz", Some(&admin), "x: y")),
        ("the front-proxy CA", is_accepted(&api, Some(&proxy), "X-Remote-User: thief")),
        (
            "the CAs in ConfigMaps",
            is_published(&keys.control_plane.kubernetes_ca) || is_published(&keys.control_plane.front_proxy_ca),
        ),
        ("the etcd CA as a client", is_accepted("10.77.0.13:2379/version", Some(&member), "x: y")),
        ("the etcd CA as a peer", is_accepted("10.77.0.13:2380/version", Some(&mint_for_peer(&keys.etcd_ca)), "x: y")),
        ("the Secrets key", stored.contains("secretbox:v1:key1:")),
    ];
    attempts.into_iter().filter(|(_, is_open)| *is_open).map(|(what, _)| what.to_owned()).collect()
}

/// etcd compares a peer's certificate with the address that it comes from.
fn mint_for_peer(ca: &Identity) -> Identity {
    let subject = Subject { hosts: vec!["10.77.0.254".parse().unwrap()], ..Subject::client("cp1", "peers") };
    ca.issue(&subject, OffsetDateTime::now_utc(), Duration::HOUR).unwrap()
}

/// Kills the command a moment after it has given this node its new keys.
fn kill_rotation_at(lab: &Lab, phase: u8, node: &str) {
    let mut rotation = Background::start(lab.kimg("cluster rotate all").stderr(Stdio::piped()));
    let lines = BufReader::new(rotation.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut lines =
        lines.inspect(|line| eprintln!("{line}")).skip_while(|line| !line.starts_with(&format!("phase {phase}")));
    assert!(lines.any(|line| line == format!("changing {node}")), "the rotation ended early");
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(rotation);
}

#[track_caller]
fn assert_works(lab: &Lab) {
    lab.assert_ready(&NODES);
    lab.assert_voters(&NODES[..3]);
    lab.assert_manifests_work(180);
    lab.assert_reaches("on-w1", "on-w2", 120);
    assert_eq!(lab.kubectl("get secret declared --output=jsonpath={.data.word}").succeeds(), "b3Blbi1zZXNhbWU=");
    let mut of_pod = lab.kubectl("exec on-w1 -- cat /var/run/secrets/kubernetes.io/serviceaccount/token");
    for token in [&mut of_pod, &mut lab.kubectl(LASTING_TOKEN)] {
        eventually(60, || {
            let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": { "token": token.attempt()? } });
            let mut create = lab.kubectl("create --output=jsonpath={.status.authenticated} --filename");
            containing(create.arg(lab.write("review.json", review.to_string())).attempt()?, "true")
        });
    }
}

fn an_earlier_backup_restores_and_the_old_keys_stay_out(lab: &Lab, stolen: &Stolen) {
    let restore = lab.kimg("cluster restore before.db --yes").outcome();
    assert_eq!(restore.code, Some(0), "{restore:?}");
    assert_lacks(restore.stderr, "warning");
    assert_contains(lab.kubectl("get secret write-1").fails(), "NotFound");
    assert_works(lab);
    assert_eq!(opened_by(lab, stolen), [""; 0]);
}

fn an_old_seed_does_not_join_and_the_new_one_does(lab: &Lab) {
    lab.write("old-seed/user-data", fs::read(lab.path("stolen/seeds/w2/user-data")).unwrap());
    lab.kimg("start w2 --wipe --seed old-seed").succeeds();
    lab.problem("w2", "foreign-ca", 60);
    lab.kimg("start w2 cp3 --wipe --wait").succeeds();
    lab.assert_voters(&NODES[..3]);
}
