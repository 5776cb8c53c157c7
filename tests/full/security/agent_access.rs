//! Each caller may use only its own routes of an agent, and only while its CA is the cluster's.

use std::{collections::BTreeSet, fs};

use kimg_model::{
    api::{
        endpoint::{Access, Endpoint},
        join::Revocations,
        routes,
        settings::{Offer, Revision},
    },
    cloud_init::seed::{Seed, SeedFiles},
    decisions::cluster::IssuedCredentials,
    formats::pki::{ClusterKeys, Grant, Identity, Signed},
};
use kimg_tests::{
    Lab, Outcome, Run, assert_contains,
    clusters::{ALL_ROLES, node},
    default_image, eventually,
};
use serde_json::{Value, json};
use time::OffsetDateTime;

const CP1: &str = "10.77.0.11";
const W1: &str = "10.77.0.21";
const FOR_PEOPLE: [Access; 4] = [Access::Reader, Access::Backup, Access::Operator, Access::Owner];
/// What each role may call beyond the roles before it. It is spelt out, so that a wrong row in the table is noticed.
const ROLES: [(&str, &str); 3] = [
    (
        "reader",
        "GET:status GET:nodes GET:baked POST:workloads POST:logs GET:support GET:metrics/ GET:scrape-targets GET:update \
        GET:manifests/status GET:etcd GET:holdings",
    ),
    ("backup", "GET:snapshot GET:snapshots/"),
    (
        "operator",
        "POST:power POST:power/reset-check POST:kubernetes-login PUT:update POST:update/transfer PUT:update/transfer \
        POST:update/workloads POST:update/trial POST:update/kept-images \
        POST:update/released-images GET:manifests POST:manifests/apply POST:etcd/compare POST:etcd/defrag POST:etcd/disarm \
        POST:etcd/repair",
    ),
];

/// Returns requests that would change something, and that the operator may safely make.
fn real_requests(lab: &Lab, keys: &ClusterKeys) -> Vec<(&'static str, Value)> {
    let user_data = fs::read(lab.path(".kimg/seeds/cp1/user-data")).unwrap();
    let mut config = Seed::parse(&SeedFiles { user_data, ..SeedFiles::default() }).unwrap().kimg.unwrap();
    config.generation += 1;
    let revision = Revision::new(Default::default(), config).without_shared_keys();
    vec![
        (routes::Revoke::PATH, json!(Revocations { everyone: 0, by_name: [("nobody".to_owned(), 1)].into() })),
        (routes::PublishSettings::PATH, json!(Signed::new(&revision, &keys.operator_ca).unwrap())),
        (routes::OfferSettings::PATH, json!(Offer { revision, trial_seconds: 60 })),
    ]
}

fn operator(ca: &Identity) -> Identity {
    let now = OffsetDateTime::now_utc();
    Grant::operator(1, now).sign(ca, now).unwrap()
}

/// Calls an agent with curl, which prints the answer's body and then its HTTP status.
fn call(lab: &Lab, caller: Option<&Identity>, method: &str, host: &str, path: &str, body: &Value) -> Outcome {
    lab.write("body.json", body.to_string());
    let mut curl = lab.on_network("curl");
    curl.args(
        "--silent --insecure --noproxy * --max-time 20 --write-out %{http_code} --data-binary @body.json".split(' '),
    );
    if let Some(caller) = caller {
        curl.arg("--cert").arg(lab.write("caller.pem", caller.bundle().expose()));
    }
    let outcome = curl.args(["--request", method, &format!("https://{host}:7440{path}")]).outcome();
    // curl prints 000 when there was no answer.
    if outcome.stdout == "000" { Outcome { stdout: String::new(), ..outcome } } else { outcome }
}

/// Returns a summary of everything that a request could change.
fn traces(lab: &Lab) -> String {
    let on_node = "systemctl show --property=MainPID kimg-firstboot etcd kubelet; ls --ignore=sandboxes --ignore=snapshots /run/kimg /var/lib/kimg; \
        sha256sum /var/lib/kimg/seed.json /var/lib/kimg/membership.json";
    let in_cluster = lab.kubectl("get nodes,secrets,configmaps --namespace=kube-system --output=name").succeeds();
    let own = in_cluster.lines().filter(|name| name.starts_with("node/") || name.contains("/kimg"));
    own.collect::<String>() + &lab.sh("cp1", on_node).succeeds() + &lab.sh("w1", on_node).succeeds()
}

fn read(lab: &Lab, file: &str) -> Value {
    serde_json::from_slice(&fs::read(lab.path(file)).unwrap()).unwrap()
}

#[test]
fn only_the_operators_current_certificate_changes_anything() {
    let cluster = format!("name = 'test'\n{}{}", node("cp1", 11, ALL_ROLES), node("w1", 21, "'worker'"));
    let lab = Lab::up_cluster(default_image(), &cluster, "--driver container");
    let keys: ClusterKeys = serde_json::from_value(read(&lab, ".kimg/keys.json")).unwrap();
    only_the_operator_may_use_its_routes(&lab, &keys);
    each_role_has_exactly_its_own_routes(&lab, &keys);
    the_operators_requests_do_leave_traces(&lab, &keys);
    a_replaced_ca_is_trusted_only_until_the_rotation_reaches_a_node(&lab, &keys);
    a_users_kubeconfig_has_no_rights_of_its_own(&lab);
}

fn only_the_operator_may_use_its_routes(lab: &Lab, keys: &ClusterKeys) {
    let issued: IssuedCredentials = serde_json::from_value(read(lab, ".kimg/state.json")["issuance"].take()).unwrap();
    let foreign = operator(&ClusterKeys::generate(OffsetDateTime::now_utc()).unwrap().operator_ca);
    // Control planes have this CA's key, and could make such a certificate.
    let from_kubernetes_ca = operator(&keys.control_plane.kubernetes_ca);
    let (requests, before) = (real_requests(lab, keys), traces(lab));

    for row in routes::TABLE {
        let (method, path) = (row.method.as_str(), row.path);
        let body = requests.iter().find(|(known, _)| *known == path).map_or(json!({}), |(_, body)| body.clone());
        for host in [CP1, W1] {
            for stranger in [None, Some(&foreign), Some(&from_kubernetes_ca)] {
                let answer = call(lab, stranger, method, host, path, &body);
                assert!(answer.is_tls_refusal(), "{method} {host}{path}: {answer:?}");
            }
            for (name, credential) in issued.credentials.iter().filter(|_| FOR_PEOPLE.contains(&row.access)) {
                let answer = call(lab, Some(credential), method, host, path, &body).stdout;
                assert!(
                    answer.ends_with("403") && answer.contains("not-allowed"),
                    "{name}: {method} {host}{path}: {answer}"
                );
            }
        }
    }
    assert_eq!(traces(lab), before);
}

/// The body fits no route that takes one, so a call that is let through changes nothing.
fn each_role_has_exactly_its_own_routes(lab: &Lab, keys: &ClusterKeys) {
    let (requests, before, mut expected) = (real_requests(lab, keys), traces(lab), BTreeSet::new());
    let credential = |name: &str| {
        serde_json::from_value(read(lab, &format!("{name}.kimg/credential.json"))["identity"].take()).unwrap()
    };
    let allowed = |caller: &Identity, host| {
        let is_allowed = |row: &&routes::Row| {
            let body = requests.iter().find(|(known, _)| *known == row.path).map_or(json!(7), |(_, body)| body.clone());
            let answer = call(lab, Some(caller), row.method.as_str(), host, row.path, &body);
            assert_eq!(answer.code, Some(0), "{}: {answer:?}", row.path);
            !["not-allowed", "credential-revoked"]
                .iter()
                .any(|code| answer.stdout.contains(&format!(r#""code":"{code}""#)))
        };
        BTreeSet::from_iter(
            routes::TABLE.iter().filter(is_allowed).map(|row| format!("{}:{}", row.method, &row.path[4..])),
        )
    };
    for (role, routes) in ROLES {
        lab.delegate(role, role);
        expected.extend(routes.split_whitespace().map(str::to_owned));
        [CP1, W1]
            .into_iter()
            .for_each(|host| assert_eq!(allowed(&credential(role), host), expected, "{role} on {host}"));
    }
    assert_eq!(traces(lab), before);
    lab.kimg("cluster credential operator --revoke").succeeds();
    [CP1, W1].into_iter().for_each(|host| assert_eq!(allowed(&credential("operator"), host), BTreeSet::new()));
}

/// Shows that [`traces`] would have noticed a request that got through.
fn the_operators_requests_do_leave_traces(lab: &Lab, keys: &ClusterKeys) {
    let caller = operator(&keys.operator_ca);
    for (path, body) in real_requests(lab, keys) {
        let before = traces(lab);
        let answer = call(lab, Some(&caller), "POST", CP1, path, &body).stdout;
        assert!(answer.ends_with("200") && traces(lab) != before, "{path}: {answer}");
    }
}

fn a_replaced_ca_is_trusted_only_until_the_rotation_reaches_a_node(lab: &Lab, keys: &ClusterKeys) {
    let leaked = operator(&keys.operator_ca);
    let is_trusted = |host| {
        eventually(30, || match call(lab, Some(&leaked), "GET", host, routes::Status::PATH, &json!({})) {
            answer if answer.code == Some(0) => Ok(true),
            answer if answer.is_tls_refusal() => Ok(false),
            failure => Err(format!("{host} was not reached: {failure:?}")),
        })
    };
    // The worker is off during the first rotation, so the folder must keep the old CA for it.
    lab.kimg("stop w1 --force").succeeds();
    lab.write("old-seed/user-data", fs::read(lab.path(".kimg/seeds/w1/user-data")).unwrap());
    assert_contains(lab.kimg("cluster rotate").fails(), "is stale");
    assert_contains(lab.kimg("cluster rotate --force").fails(), "still trusted by w1");
    lab.kimg("start w1 --seed old-seed").succeeds();
    eventually(60, || lab.sh("w1", "kimg-firstboot status").attempt());
    assert_eq!([CP1, W1].map(is_trusted), [false, true]);
    eventually(60, || lab.kimg("cluster status").attempt());
    assert_eq!(lab.kimg("cluster rotate").succeeds(), "cp1  unchanged\nw1   applied\n");
    assert_eq!([CP1, W1].map(is_trusted), [false, false]);
    assert!(!read(lab, ".kimg/keys.json").to_string().contains(keys.operator_ca.key.expose().lines().nth(1).unwrap()));
    lab.kimg("start w1 --wipe --wait").succeeds();
    eventually(60, || lab.kimg("cluster status").attempt());
}

fn a_users_kubeconfig_has_no_rights_of_its_own(lab: &Lab) {
    lab.kimg("cluster kubeconfig --user visitor --group support --out visitor").succeeds();
    assert_contains(lab.kubectl("--kubeconfig=visitor auth whoami").succeeds(), "support");
    assert_contains(lab.kubectl("--kubeconfig=visitor get secrets").fails(), "User \"visitor\" cannot");
}
