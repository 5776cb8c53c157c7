//! What a piece of work costs each part of the cluster.

use kimg_tests::{
    Run,
    bench::{cpu_seconds, seconds},
};

use crate::fleet::{CONTROL_PLANES, Fleet, REAL_WORKER, SIMULATOR};

/// Does the work, and prints how long it took, the CPU time of each kind of program, and what a worker received.
pub fn show(what: &str, fleet: &Fleet, workers: usize, work: impl FnOnce()) {
    let read = || {
        let of_control_planes = |program| CONTROL_PLANES.iter().map(|node| cpu_seconds(&fleet.0, node, program)).sum();
        [
            of_control_planes("kimg-firstboot"),
            of_control_planes("kube-apiserver"),
            of_control_planes("etcd"),
            cpu_seconds(&fleet.0, REAL_WORKER, "kimg-firstboot"),
            received(fleet) / workers as f64,
        ]
    };
    let (before, took, after) = (read(), seconds(work), read());
    let [agents, api_servers, etcd, worker, bytes] = std::array::from_fn(|index| after[index] - before[index]);
    println!(
        "{workers} workers, {what}: {took:.1} s. CPU: the control planes' agents {agents:.2} s, API servers \
         {api_servers:.1} s, etcd {etcd:.1} s, the real worker's agent {worker:.2} s. To each worker: {bytes:.0} bytes"
    );
}

fn received(fleet: &Fleet) -> f64 {
    let table = fleet.0.sh(SIMULATOR, "nft list table ip count").succeeds();
    table.split_whitespace().skip_while(|word| *word != "bytes").nth(1).unwrap().parse().unwrap()
}
