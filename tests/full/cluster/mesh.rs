//! How workers learn the routes to other nodes' pods.

use kimg_tests::{
    Lab, Run, assert_contains,
    clusters::{ALL_ROLES, node},
    containing, default_image, eventually,
};

const BLOCK_AGENTS: &str = "nft 'table inet cut { chain out { type filter hook output priority raw; tcp dport 7440 reject with tcp reset; }; }'";

#[test]
fn workers_follow_a_control_plane_or_else_the_api_and_a_full_pod_subnet_is_named() {
    let cluster =
        format!("name = 'test'\npod-subnet = '10.244.0.0/22'\n{}[[pool]]\nname = 'spot'\n", node("cp1", 11, ALL_ROLES));
    let lab = Lab::up_cluster(default_image(), &cluster, "--driver container --workers 4 --no-start");
    lab.kimg("start cp1 spot-1 spot-2 spot-3 --wait").succeeds();
    lab.assert_pod_traffic("spot-1", "spot-3");
    // Each kubelet and kube-proxy watches only its own Node, and so does each worker's agent.
    assert_eq!(watches_of_single_nodes(&lab), 4 + 4 + 3);

    lab.kimg("start spot-4").succeeds();
    assert_contains(
        lab.problem("spot-4", "pod-subnet-full", 60).to_string(),
        "4 other Nodes have all of 10.244.0.0/22",
    );
    lab.kimg("stop spot-4 --force").succeeds();
    lab.kubectl("delete node spot-4").succeeds();

    let subnet = lab.pod_subnet("spot-3");
    lab.sh("spot-2", BLOCK_AGENTS).succeeds();
    eventually(60, || containing(lab.kimg("logs spot-2").attempt()?, "watching all Nodes"));
    lab.kimg("stop spot-3 --force").succeeds();
    lab.kubectl("delete node spot-3").succeeds();
    ["spot-1", "spot-2"].iter().for_each(|worker| lab.assert_route(worker, &subnet, false));
    lab.kimg("start spot-4 --wait").succeeds();
    ["spot-1", "spot-2"].iter().for_each(|worker| lab.assert_route(worker, &subnet, true));

    lab.sh("spot-1", &format!("ip route delete {subnet}")).succeeds();
    eventually(45, || containing(lab.sh("spot-1", "ip route").attempt()?, &subnet));
}

fn watches_of_single_nodes(lab: &Lab) -> u32 {
    let labels = ["apiserver_longrunning_requests{", r#"resource="nodes""#, r#"scope="resource""#, r#"verb="WATCH""#];
    let metrics = lab.kubectl("get --raw /metrics").succeeds();
    let line = metrics.lines().find(|line| labels.iter().all(|label| line.contains(label))).expect("the metric");
    line.rsplit(' ').next().unwrap().parse().unwrap()
}
