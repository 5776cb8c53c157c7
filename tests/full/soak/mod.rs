//! A seeded series of faults and operations on one cluster, under a client that keeps writing.

mod deck;
mod faults;
mod nodes;
mod operations;
mod usage;

use std::{
    collections::BTreeMap,
    env, thread,
    time::{Duration, SystemTime},
};

use kimg_tests::{Lab, Run, Writer, eventually};

use self::{
    deck::{Deck, Step},
    nodes::{CONTROL_PLANES, NODES, WITNESS},
    operations::Operator,
    usage::Usage,
};
use crate::upgrade::images::CORE;

const LONGEST_OUTAGE: Duration = Duration::from_secs(10);

struct Soak<'a> {
    lab: &'a Lab,
    operator: Operator<'a>,
    writer: Writer<'a>,
    /// For each kind of step, how often it ran and its longest gap between two writes.
    tally: BTreeMap<String, (usize, Duration)>,
}

#[test]
fn no_write_is_lost_and_the_cluster_heals_after_every_fault() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (seed, faults) = (number("KIMG_SOAK_SEED", 1), number("KIMG_SOAK_FAULTS", 40) as usize);
    operations::build_images();
    let lab = Lab::up_cluster(&CORE.out, &operations::cluster_file(0), "--driver container");
    let mut soak =
        Soak { lab: &lab, operator: Operator::new(&lab), writer: Writer::start(&lab), tally: BTreeMap::new() };
    let mut deck = Deck::new(seed);
    deck.mixed(faults / 2).iter().for_each(|step| soak.take(step));

    // A leak shows only in an agent that keeps running.
    let mut usage = Vec::new();
    for step in deck.sparing_the_witness(faults - faults / 2) {
        soak.take(&step);
        usage.push(Usage::of_agent(&lab, WITNESS));
    }
    eprintln!("seed {seed}: {} writes were acknowledged and kept", soak.writer.assert_none_is_lost());
    for (kind, (count, gap)) in &soak.tally {
        eprintln!("{kind}: {count} times, with at most {gap:.1?} between two writes");
    }
    usage::assert_flat(&usage);
    lab.assert_pod_traffic("w1", "cp2");
}

impl Soak<'_> {
    fn take(&mut self, step @ Step { fault, lasts, during }: &Step) {
        let (lab, started) = (self.lab, SystemTime::now());
        eprintln!("--- {}: {step:?}", 1 + self.tally.values().map(|(count, _)| count).sum::<usize>());
        let command = during.map(|(operation, _)| self.operator.prepare(operation));
        thread::scope(|scope| {
            if let Some((mut command, (_, delay))) = command.zip(*during) {
                scope.spawn(move || eprintln!("under the fault: {:?}", command.attempt().map(drop)));
                thread::sleep(delay);
            }
            fault.inject(lab);
            thread::sleep(*lasts);
            fault.end(lab);
        });
        if let Some((operation, _)) = *during {
            self.operator.finish(operation);
            if operation.undoes_writes() {
                self.writer.forget_since(started);
            }
        }
        self.wait_until_healed();

        let gap = self.writer.longest_gap_since(started);
        eprintln!("healed after {:.0?}, with at most {gap:.1?} between two writes", started.elapsed().unwrap());
        assert!(gap < LONGEST_OUTAGE || !step.leaves_a_majority(), "the API was down for {gap:.1?}");
        self.writer.assert_none_is_lost();
        let (count, longest) = self.tally.entry(step.kind()).or_default();
        (*count, *longest) = (*count + 1, gap.max(*longest));
    }

    fn wait_until_healed(&self) {
        self.lab.assert_voters(CONTROL_PLANES);
        self.lab.assert_ready(&NODES);
        eventually(360, || self.lab.kimg("cluster status").attempt());
        self.writer.wait_for_a_write(120);
    }
}
