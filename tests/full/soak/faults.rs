//! What can happen to a node, and how each fault ends.

use kimg_tests::{
    Lab, Run,
    clusters::{CUT_OFF, ETCDCTL, RECONNECT},
    eventually,
};

use super::nodes::NODES;

/// A container node shares the host's disk, so etcd's folder moves to a tmpfs, which can be shrunk until it is full.
const MOVE_TO_TMPFS: &str = "systemctl stop kimg-firstboot etcd; mount --mkdir --bind /var/lib/etcd /run/own-disk
    mount --make-private /run/own-disk; mount -t tmpfs -o size=4g,mode=700 small /var/lib/etcd
    chown etcd: /var/lib/etcd; cp -a /run/own-disk/. /var/lib/etcd; systemctl start kimg-firstboot";
const SHRINK: &str = "mount -o remount,size=$(($(df --output=used /var/lib/etcd | tail -n 1) + 64))k /var/lib/etcd";
const GROW: &str = "mount -o remount,size=4g /var/lib/etcd";
const MOVE_BACK: &str = "systemctl stop kimg-firstboot etcd; rm -r /run/own-disk/*; cp -a /var/lib/etcd/. /run/own-disk
    umount /var/lib/etcd /run/own-disk; systemctl start kimg-firstboot";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// SIGKILL for a program on a node.
    Kill(&'static str, &'static str),
    PowerCut(&'static str),
    /// A power cut of all nodes at once.
    Blackout,
    Partition(&'static str),
    FullDisk(&'static str),
    Wipe(&'static str),
}

impl Fault {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Kill(..) => "a killed program",
            Self::PowerCut(_) => "a power cut",
            Self::Blackout => "a power cut of all nodes",
            Self::Partition(_) => "a partition",
            Self::FullDisk(_) => "a full disk",
            Self::Wipe(_) => "a wiped node",
        }
    }

    pub fn inject(self, lab: &Lab) {
        match self {
            Self::Kill(node, program) => run_on(lab, node, &format!("kill -KILL $(pidof {program})")),
            Self::PowerCut(node) | Self::Wipe(node) => drop(lab.kimg(&format!("stop {node} --force")).succeeds()),
            Self::Blackout => drop(lab.kimg("stop --force").args(NODES).succeeds()),
            Self::Partition(node) => run_on(lab, node, CUT_OFF),
            Self::FullDisk(node) => {
                lab.sh(node, MOVE_TO_TMPFS).succeeds();
                wait_for_etcd(lab, node);
                run_on(lab, node, SHRINK);
                // etcd has reserved room for its log, so only the growth of its database meets the limit.
                let write =
                    format!("head -c 1000000 /dev/zero | tr '\\0' x | {ETCDCTL} --command-timeout=2s put filler");
                lab.sh(node, &format!("for _ in $(seq 200); do {write} || exit 0; done; exit 1")).succeeds();
                lab.problem(node, "disk-full", 90);
            }
        }
    }

    pub fn end(self, lab: &Lab) {
        match self {
            Self::Kill(..) => {}
            Self::PowerCut(node) => drop(lab.kimg(&format!("start {node}")).succeeds()),
            Self::Blackout => drop(lab.kimg("start").args(NODES).succeeds()),
            // An upgrade may have rebooted the node, which ends the partition.
            Self::Partition(node) => run_on(lab, node, &format!("{RECONNECT} || true")),
            Self::FullDisk(node) => {
                run_on(lab, node, GROW);
                wait_for_etcd(lab, node);
                lab.sh(node, MOVE_BACK).succeeds();
            }
            Self::Wipe(node) => {
                lab.kimg(&format!("start {node} --wipe --wait")).succeeds();
                lab.kimg(&format!("cluster pin {node}")).succeeds();
            }
        }
    }
}

/// Tries for a while, because an operation may be rebooting the node.
#[track_caller]
fn run_on(lab: &Lab, node: &str, script: &str) {
    eventually(120, || lab.sh(node, script).attempt());
}

#[track_caller]
fn wait_for_etcd(lab: &Lab, node: &str) {
    run_on(lab, node, &format!("{ETCDCTL} --command-timeout=1s del filler"));
}
