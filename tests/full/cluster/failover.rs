//! Clients keep writing while control planes are lost.

use std::{
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use kimg_tests::{
    Lab, Run,
    clusters::{CUT_OFF, RECONNECT, VIP, three_control_planes},
    default_image, eventually,
};

const CONTROL_PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];
const LONGEST_OUTAGE: Duration = Duration::from_secs(10);
/// How long to watch after a fault. An outage can start late, as when a client finds its connection dead.
const WATCHED: Duration = Duration::from_secs(20);

/// Writes numbered objects over one path to the API, and records which were acknowledged, and when.
struct Writer<'a> {
    way: &'static str,
    kubectl: Box<dyn Fn(&str) -> Command + Sync + 'a>,
    acknowledged: Mutex<Vec<(String, Instant)>>,
}

impl Writer<'_> {
    fn write_until(&self, stop: &AtomicBool) {
        for number in (0..10_000).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let name = format!("{}-{number}", self.way);
            if (self.kubectl)(&format!("create configmap {name} --request-timeout=1s")).attempt().is_ok() {
                self.acknowledged.lock().unwrap().push((name, Instant::now()));
            }
            thread::sleep(Duration::from_millis(400));
        }
    }

    fn longest_gap_since(&self, start: Instant) -> Duration {
        let acknowledged = self.acknowledged.lock().unwrap();
        let times = acknowledged.iter().map(|(_, time)| *time).filter(|time| *time > start);
        let times: Vec<_> = [start].into_iter().chain(times).chain([Instant::now()]).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_acknowledged_write_is_lost_and_the_api_is_back_within_ten_seconds() {
    let lab = Lab::up_cluster(default_image(), &three_control_planes(1), "--driver container");
    let kubectl_on_network = |server: String, arguments: &str| {
        let mut kubectl = lab.on_network(default_image().join("kubectl").to_str().unwrap());
        kubectl.args(["--kubeconfig=.kimg/kubeconfig", &server]).args(arguments.split(' '));
        kubectl
    };
    lab.sh("w1", "cat >/run/admin.conf").stdin(std::fs::File::open(lab.path(".kimg/kubeconfig")).unwrap()).succeeds();
    let writer = |way, kubectl| Writer { way, kubectl, acknowledged: Mutex::default() };
    let writers = [
        writer("kimg-kubectl", Box::new(|arguments| lab.kubectl(arguments))),
        writer("vip", Box::new(|arguments| kubectl_on_network(format!("--server=https://{VIP}:6443"), arguments))),
        writer(
            "balancer",
            Box::new(|arguments| {
                lab.sh(
                    "w1",
                    &format!("kubectl --kubeconfig=/run/admin.conf --server=https://127.0.0.1:7445 {arguments}"),
                )
            }),
        ),
    ];

    let recover = || {
        lab.kimg("start cp1 cp2 cp3 w1 --wait").succeeds();
        lab.assert_voters(&CONTROL_PLANES);
        eventually(180, || lab.kimg("cluster status").attempt());
    };
    // The worst node to lose has the VIP and is etcd's leader.
    let lose_one = |how: &str, fault: &dyn Fn(&str)| {
        let has_vip = |node: &&str| lab.sh(node, "ip address").succeeds().contains(&format!("{VIP}/"));
        let victim =
            eventually(30, || CONTROL_PLANES.into_iter().find(has_vip).ok_or("no node has the VIP".to_owned()));
        make_leader(&lab, victim);
        let start = Instant::now();
        fault(victim);
        thread::sleep(WATCHED);
        let gaps = writers.each_ref().map(|writer| (writer.way, writer.longest_gap_since(start)));
        eprintln!("{victim} {how}: the longest gaps between writes were {gaps:.1?}");
        assert!(gaps.iter().all(|(_, gap)| *gap < LONGEST_OUTAGE));
        victim
    };

    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = SetOnDrop(&stop);
        for writer in &writers {
            scope.spawn(|| writer.write_until(&stop));
        }
        recover();
        lose_one("killed", &|node| drop(lab.kimg(&format!("stop {node} --force")).succeeds()));
        recover();
        let isolated = lose_one("cut off", &|node| drop(lab.sh(node, CUT_OFF).succeeds()));
        assert_eq!(lab.status(isolated)["reachable"], false);
        lab.sh(isolated, RECONNECT).succeeds();
        recover();
        lose_one("wiped", &|node| drop(lab.kimg(&format!("start {node} --wipe")).succeeds()));
        recover();
        lab.kimg("stop cp1 cp2 cp3 w1 --force").succeeds();
        recover();
    });

    for host in 11..=13 {
        let stored =
            kubectl_on_network(format!("--server=https://10.77.0.{host}:6443"), "get configmaps --output=name")
                .succeeds();
        for writer in &writers {
            let acknowledged = writer.acknowledged.lock().unwrap();
            let lost: Vec<_> =
                acknowledged.iter().filter(|(name, _)| !stored.contains(&format!("configmap/{name}\n"))).collect();
            assert!(acknowledged.len() > 30 && lost.is_empty(), "{} acknowledged, lost {lost:?}", acknowledged.len());
        }
    }
    eprintln!(
        "acknowledged and kept: {:?}",
        writers.each_ref().map(|writer| writer.acknowledged.lock().unwrap().len())
    );
}

fn make_leader(lab: &Lab, node: &str) {
    let etcdctl = kimg_tests::clusters::ETCDCTL
        .replace("127.0.0.1:2379", "10.77.0.11:2379,https://10.77.0.12:2379,https://10.77.0.13:2379");
    eventually(30, || {
        lab.sh(node, &format!("{etcdctl} move-leader $({etcdctl} member list | grep ', {node},' | cut -d, -f1)"))
            .attempt()
    });
}
