//! `pod-encryption` between two VMs, with a capture of the network between them.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use kimg_tests::{
    Background, Lab, Run, assert_contains, assert_lacks,
    clusters::{ALL_ROLES, node},
    containing, default_image, eventually,
};
use serde_json::Value;

/// The server's name, which is also the page that it serves.
const SERVER: &str = "plain-words";

#[test]
fn it_is_switched_on_under_traffic_hides_every_payload_and_outlasts_a_reboot() {
    let cluster =
        |settings| format!("name = 'test'\n{settings}\n{}{}", node("cp1", 11, ALL_ROLES), node("w1", 21, "'worker'"));
    let lab = Lab::up_cluster(default_image(), &cluster(""), "--driver qemu --no-start");
    // The worker first: on two cores, its boot would take the CPU that an emulated control plane needs to stay up.
    lab.kimg("start w1").succeeds();
    eventually(600, || containing(lab.kimg("logs w1").attempt()?, "join (after"));
    lab.kimg("start cp1 w1 --wait").succeeds();
    lab.serve(SERVER, "w1", 900);
    lab.serve("old", "cp1", 900);
    let plain = capture(&lab, || fetch(&lab, "old"));
    assert!(plain["payload"] != 0 && plain["vxlan"] != 0 && plain["wireguard"] == 0, "{plain}");

    in_pod(&lab, "old", &format!("ping -i 0.2 {} >/tmp/ping 2>&1 & echo $! >/tmp/pid", lab.pod_address(SERVER)))
        .unwrap();
    lab.write("cluster.toml", cluster("pod-encryption = true"));
    lab.kimg("cluster apply cluster.toml").stderr(Stdio::inherit()).succeeds();
    let pings = in_pod(&lab, "old", "kill -INT $(cat /tmp/pid); sleep 1; grep transmitted /tmp/ping").unwrap();
    eprintln!("during the switch: {pings}");
    let counts = Vec::from_iter(pings.split(' ').filter_map(|word| word.parse::<u32>().ok()));
    // The last request may still have been on its way.
    assert!(counts[0] > 10 && counts[1] + 1 >= counts[0], "{pings}");

    lab.serve("new", "cp1", 900);
    assert_is_encrypted(&lab);
    plain_vxlan_is_dropped(&lab);
    let public_key = || lab.sh("w1", "wg show kimg-wg public-key").succeeds();
    let (before, private_key) = (public_key(), lab.sh("w1", "cat /var/lib/kimg/wireguard.key").succeeds());
    assert_lacks(
        lab.kubectl("get nodes --output=json").succeeds() + &lab.kimg("logs w1").succeeds(),
        private_key.trim(),
    );

    let during_boot = capture(&lab, || {
        lab.kimg("stop w1 --force").succeeds();
        lab.kimg("start w1 --wait").succeeds();
        eventually(600, || in_pod(&lab, "new", &format!("timeout 10 wget -qO- {}", lab.pod_address(SERVER))));
    });
    assert_eq!((&during_boot["vxlan"], public_key()), (&0.into(), before));
    assert_is_encrypted(&lab);
    eventually(300, || lab.kimg("cluster status").attempt());
}

fn assert_is_encrypted(lab: &Lab) {
    assert_eq!(in_pod(lab, "new", "cat /sys/class/net/eth0/mtu").unwrap(), "1440\n");
    let address = lab.pod_address(SERVER);
    let counts = capture(lab, || {
        // A pod from before the switch has the larger MTU of VXLAN.
        for (pod, mtu) in [("new", 1440), ("old", 1450)] {
            fetch(lab, pod);
            eventually(60, || in_pod(lab, pod, &format!("ping -c 1 -s {} {address}", mtu - 28)));
        }
        assert_contains(lab.sh("cp1", &format!("curl --silent --max-time 20 {address}")).succeeds(), SERVER);
    });
    eprintln!("encrypted: {counts}");
    assert!(counts["wireguard"] != 0 && ["payload", "vxlan", "fragments"].iter().all(|it| counts[it] == 0), "{counts}");
}

fn plain_vxlan_is_dropped(lab: &Lab) {
    let address = lab.pod_address(SERVER);
    let gateway = format!("{}.0", address.rsplit_once('.').unwrap().0);
    let script = format!(
        "route='{address} via {gateway} dev kimg-vxlan onlink'; ip route add $route
        curl --silent --max-time 3 {address} || echo dropped; ip route delete $route"
    );
    let counts = capture(lab, || assert_eq!(lab.sh("cp1", &script).succeeds(), "dropped\n"));
    assert_ne!(counts["vxlan"], 0);
}

fn in_pod(lab: &Lab, pod: &str, script: &str) -> Result<String, String> {
    lab.kubectl(&format!("exec {pod} -- sh -ec")).arg(script).attempt()
}

fn fetch(lab: &Lab, pod: &str) {
    let script = format!("timeout 10 wget -qO- {}", lab.pod_address(SERVER));
    eventually(300, || containing(in_pod(lab, pod, &script)?, SERVER));
}

/// Returns the counts of `capture.py` for the time that `traffic` takes.
fn capture(lab: &Lab, traffic: impl FnOnce()) -> Value {
    let mut python = lab.on_network("python3");
    python.args(["-c", include_str!("capture.py"), SERVER]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = Background::start(&mut python);
    let mut lines = BufReader::new(running.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "capturing");
    traffic();
    drop(running.0.stdin.take());
    serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap()
}
