//! How long many hosts take from a Kubespray inventory to their seeds, and how that time grows with their number.

use std::{fs, process::ExitCode};

use kimg_tests::{
    Run,
    bench::{self, Samples},
    build::Project,
};

const SIZES: [(&str, usize); 2] = [("10,000 hosts", 10_000), ("1,000 hosts", 1000)];
const STEPS: [(&str, &str); 3] = [
    ("import", "$KIMG cluster import hosts.ini >cluster.toml"),
    ("init", "$KIMG cluster init cluster.toml"),
    ("init again, with nothing to change", "$KIMG cluster init cluster.toml"),
];
const TARGET_RATIO: f64 = 12.0;
const TARGET_SECONDS_PER_HOST: f64 = 30.0 / 5000.0;
const VARIABLES: &str = "kube_pods_subnet: 10.128.0.0/10\nhttp_proxy: http://proxy.example.test:3128\n\
    https_proxy: '{{ http_proxy }}'\nnode_labels: {host: '{{ inventory_hostname }}'}\n";

fn main() -> ExitCode {
    let mut samples = Samples::default();
    for (size, count) in (0..bench::rounds()).flat_map(|_| SIZES) {
        let project = Project::bare();
        let hosts: String = (0..count).map(|n| format!("n{n} ip=10.1.{}.{}\n", n / 250, n % 250 + 1)).collect();
        project.write("hosts.ini", format!("[kube_node]\n{hosts}[kube_control_plane]\nn[0:2]\n[etcd]\nn[0:2]\n"));
        project.write("group_vars/k8s_cluster.yml", VARIABLES);
        for (step, script) in STEPS {
            samples.add(step, size, bench::seconds(|| drop(project.sh(script).succeeds())));
        }
        assert_eq!(fs::read_dir(project.path(".kimg/seeds")).expect("the seeds").count(), 2 * count);
    }
    STEPS.iter().for_each(|(step, _)| samples.compare(step, SIZES.map(|(size, _)| size), TARGET_RATIO));
    let (largest, hosts) = SIZES[0];
    let total: f64 = STEPS[..2].iter().map(|(step, _)| samples.median(step, largest).expect("a round").0).sum();
    let target = TARGET_SECONDS_PER_HOST * hosts as f64;
    println!("{largest}, from inventory to seeds: {total:.1} s, against a target of {target:.0} s");
    if total < target { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
