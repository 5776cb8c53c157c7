//! Chooses the steps. Faults and operations are dealt like cards, so that even a short run has each kind.

use std::time::Duration;

use fastrand::Rng;

use super::{faults::Fault, nodes::NODES, operations::Operation};

const ON_EVERY_NODE: [&str; 4] = ["kimg-firstboot", "kubelet", "containerd", "haproxy"];
const ON_CONTROL_PLANES: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "keepalived"];

#[derive(Debug)]
pub struct Step {
    pub fault: Fault,
    /// How long the fault is left in place.
    pub lasts: Duration,
    /// An operation, and how long it has run when the fault strikes.
    pub during: Option<(Operation, Duration)>,
}

impl Step {
    pub fn kind(&self) -> String {
        self.during
            .map_or_else(|| self.fault.kind().to_owned(), |(operation, _)| format!("a fault during {operation:?}"))
    }

    /// An operation takes a control plane down too, and may not be the one that the fault strikes.
    pub fn leaves_a_majority(&self) -> bool {
        self.during.is_none() && !matches!(self.fault, Fault::Blackout)
    }
}

pub struct Deck(Rng);

impl Deck {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn mixed(&mut self, count: usize) -> Vec<Step> {
        self.deal(count, &NODES, &Operation::ALL, &[Fault::Blackout])
    }

    pub fn sparing_the_witness(&mut self, count: usize) -> Vec<Step> {
        self.deal(count, &NODES[1..], &[Operation::Defrag], &[])
    }

    fn deal(&mut self, count: usize, nodes: &[&'static str], operations: &[Operation], more: &[Fault]) -> Vec<Step> {
        let mut steps = Vec::new();
        while steps.len() < count {
            let mut faults = more.to_vec();
            for (times, kind) in [(3, Fault::PowerCut as fn(_) -> _), (3, Fault::Partition), (1, Fault::Wipe)] {
                faults.extend((0..times).map(|_| kind(self.pick(nodes))));
            }
            let control_planes = &nodes[..nodes.len() - 1];
            faults.push(Fault::FullDisk(self.pick(control_planes)));
            faults.extend(ON_EVERY_NODE.map(|program| Fault::Kill(self.pick(nodes), program)));
            faults.extend(ON_CONTROL_PLANES.map(|program| Fault::Kill(self.pick(control_planes), program)));
            let mut hand = Vec::from_iter(faults.into_iter().map(|fault| self.step(fault, None)));
            for &operation in operations {
                let node = self.pick(nodes);
                let fault =
                    self.pick(&[Fault::Kill(node, ON_EVERY_NODE[0]), Fault::PowerCut(node), Fault::Partition(node)]);
                hand.push(self.step(fault, Some(operation)));
            }
            self.0.shuffle(&mut hand);
            steps.extend(hand);
        }
        steps.truncate(count);
        steps
    }

    fn step(&mut self, fault: Fault, operation: Option<Operation>) -> Step {
        // The longest faults outlast the allowed outage, so that their end does not hide one.
        let lasts = if matches!(fault, Fault::PowerCut(_) | Fault::Partition(_)) { self.pick(&[1, 4, 12]) } else { 2 };
        let during = operation.map(|operation| (operation, operation.usual_duration().mul_f64(self.0.f64())));
        Step { fault, lasts: Duration::from_secs(lasts), during }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.0.choice(choices).unwrap()
    }
}
