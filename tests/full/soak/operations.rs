//! What the operator does while faults strike. Each command must succeed when it is run again afterwards.

use std::{process::Command, sync::LazyLock, time::Duration};

use kimg_tests::{Lab, Run, clusters::three_control_planes, containing, eventually};

use super::nodes::NODES;
use crate::upgrade::images::{Build, CORE, CORE_PATCHED};

static IMAGES: [&LazyLock<Build>; 2] = [&CORE, &CORE_PATCHED];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Apply,
    Upgrade,
    Rotate,
    Defrag,
    Restore,
}

impl Operation {
    pub const ALL: [Self; 5] = [Self::Apply, Self::Upgrade, Self::Rotate, Self::Defrag, Self::Restore];

    /// About how long it runs with no fault.
    pub fn usual_duration(self) -> Duration {
        Duration::from_secs(match self {
            Self::Upgrade => 60,
            Self::Apply | Self::Rotate | Self::Restore => 20,
            Self::Defrag => 2,
        })
    }

    pub fn undoes_writes(self) -> bool {
        self == Self::Restore
    }
}

pub fn build_images() {
    IMAGES.into_iter().for_each(|image| _ = LazyLock::force(image));
}

/// Each edition gives every kubelet and API server other settings.
pub fn cluster_file(edition: usize) -> String {
    let (pods, requests) = (110 + edition, 400 + edition);
    let settings = format!("[components]\nkubelet.maxPods = {pods}\napi-server.max-requests-inflight = {requests}\n");
    three_control_planes(1) + &settings
}

pub struct Operator<'a> {
    lab: &'a Lab,
    edition: usize,
    upgrades: usize,
}

impl<'a> Operator<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        Self { lab, edition: 0, upgrades: 0 }
    }

    /// Gives the operation something to do, and returns its command.
    pub fn prepare(&mut self, operation: Operation) -> Command {
        match operation {
            Operation::Apply => {
                self.edition += 1;
                self.lab.write("cluster.toml", cluster_file(self.edition));
            }
            Operation::Upgrade => self.upgrades += 1,
            Operation::Restore => {
                std::fs::remove_file(self.lab.path("backup.db")).ok();
                self.lab.kimg("cluster backup backup.db").succeeds();
            }
            Operation::Rotate | Operation::Defrag => {}
        }
        self.command(operation)
    }

    /// Runs the command again, and checks that it has taken effect on every node.
    pub fn finish(&self, operation: Operation) {
        eventually(300, || self.command(operation).attempt().inspect_err(|why| eprintln!("again: {why}")));
        for node in NODES {
            let (mut question, answer) = match operation {
                Operation::Apply => (
                    self.lab.kubectl(&format!("get --raw /api/v1/nodes/{node}/proxy/configz")),
                    format!("\"maxPods\":{},", 110 + self.edition),
                ),
                Operation::Upgrade => (self.lab.sh(node, "kimg-firstboot status"), self.image().label.clone()),
                _ => continue,
            };
            eventually(60, || containing(question.attempt()?, &answer));
        }
    }

    fn image(&self) -> &Build {
        IMAGES[self.upgrades % IMAGES.len()]
    }

    fn command(&self, operation: Operation) -> Command {
        let mut command = self.lab.kimg("cluster");
        match operation {
            Operation::Apply => command.args(["apply", "cluster.toml"]),
            Operation::Upgrade => command.arg("upgrade").arg(&self.image().update),
            Operation::Rotate => command.arg("rotate"),
            Operation::Defrag => command.args(["etcd", "defrag"]),
            Operation::Restore => command.args(["restore", "backup.db", "--yes"]),
        };
        command
    }
}
