//! From power on to Ready, on container nodes: kimg against `ctr images import` and `kubeadm`, on one root file system.

#![expect(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod floor;
mod images;
mod race;
mod stock;

use std::{path::Path, thread, time::Duration};

use kimg_tests::{
    Lab, Run,
    bench::{Samples, cpu_seconds, is_chosen, rounds, seconds},
};

use self::{images::Images, race::Race};

const READY: &str = "one node Ready";
const DNS: &str = "a pod resolves a Service name";
const JOIN: &str = "a worker joins";
const FIVE: &str = "3 control planes and 2 workers Ready";
const WHOLE_UP: &str = "the whole of `kimg up`";
const FLOOR: &str = "etcd and the API server alone";
const CROWD: usize = 20;

fn main() {
    let (images, mut samples) = (Images::build(), Samples::default());
    let heavier = if is_chosen("heavy") { images.heavier().to_vec() } else { Vec::new() };
    for _ in 0..rounds() {
        for (contender, stock) in [("kimg", None), ("stock", Some(&images.stock))] {
            if is_chosen("one") || (is_chosen("heavy") && stock.is_none()) {
                let race = Race::new(&images.plain, stock, 1, 0);
                let started = race.start(&["cp1"]);
                samples.add(READY, contender, race.until("cp1", started));
                samples.add(DNS, contender, race.until("resolved", started));
                race.show_agent("cp1");
            }
            // This has a cluster of its own, since a founder waits 5 s for a declared worker that is off.
            if is_chosen("join") {
                let race = Race::new(&images.plain, stock, 1, 1);
                race.until("resolved", race.start(&["cp1"]));
                samples.add(JOIN, contender, race.until("w1", race.start(&["w1"])));
            }
            if is_chosen("five") {
                let (race, nodes) = (Race::new(&images.plain, stock, 3, 2), ["cp1", "cp2", "cp3", "w1", "w2"]);
                samples.add(FIVE, contender, race.until_all(&nodes, race.start(&nodes)));
                race.show_agent("cp1");
            }
        }
        if is_chosen("one") {
            samples.add(READY, FLOOR, floor::measure(&images.plain));
            let lab = Lab::empty();
            samples.add(
                READY,
                WHOLE_UP,
                seconds(|| drop(lab.kimg("up --driver container").arg(&images.plain).succeeds())),
            );
        }
        for (contender, image, _) in &heavier {
            let race = Race::new(image, None, 1, 0);
            samples.add(READY, contender, race.until("cp1", race.start(&["cp1"])));
        }
    }
    for (measure, target) in [(READY, 0.5), (DNS, 0.3), (FIVE, 0.22), (JOIN, 0.4)] {
        samples.compare(measure, ["kimg", "stock"], target);
    }
    samples.compare(READY, [WHOLE_UP, "stock"], 0.42);
    samples.compare(READY, ["kimg", FLOOR], 1.3);
    heavier.iter().for_each(|(contender, _, target)| samples.compare(READY, [contender, "kimg"], *target));

    if is_chosen("idle") {
        show_idle_agent(&images.plain);
    }

    if is_chosen("crowd") {
        let (race, names) = (Race::new(&images.plain, None, 1, CROWD), (1..=CROWD).map(|number| format!("w{number}")));
        race.until("resolved", race.start(&["cp1"]));
        let names = Vec::from_iter(names);
        let workers = Vec::from_iter(names.iter().map(String::as_str));
        println!("{CROWD} workers at once: {:.1} s", race.until_all(&workers, race.start(&workers)));
    }
}

/// The figures include the programs that the agent runs, and the snapshotter, which is a second process of it.
fn show_idle_agent(image: &Path) {
    const WINDOW: Duration = Duration::from_secs(60);
    let lab = Lab::up(image, "--driver container");
    thread::sleep(WINDOW / 2);
    let used = || cpu_seconds(&lab, "cp1", "kimg-firstboot");
    let before = used();
    thread::sleep(WINDOW);
    let percent = 100.0 * (used() - before) / WINDOW.as_secs_f64();
    let memory = lab.sh("cp1", "grep VmRSS /proc/$(systemctl show --value --property=MainPID kimg-firstboot)/status");
    println!("the idle agent: {percent:.2}% of a core, against a target of 0.5%; {}", { memory }.succeeds().trim());
}
