//! Samples, medians and ratios, for the benchmarks.

use std::{collections::BTreeMap, env, time::Instant};

use crate::{command::Run, lab::Lab};

/// Returns how often to measure: five times, unless `KIMG_BENCH_ROUNDS` says otherwise.
pub fn rounds() -> usize {
    env::var("KIMG_BENCH_ROUNDS").map_or(5, |text| text.parse().expect("a number of rounds"))
}

/// Returns whether to run this part of a benchmark: the command line names it, or names no part.
pub fn is_chosen(part: &str) -> bool {
    let named: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|name| name == part)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// Returns how long all of a node's processes of this name have run, with the programs that they have waited for.
pub fn cpu_seconds(lab: &Lab, node: &str, program: &str) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let script = format!("for id in $(pidof {program}); do cut -d ' ' -f 14-17 /proc/$id/stat || true; done");
    let ticks = lab.sh(node, &script).succeeds();
    ticks.split_whitespace().map(|number| number.parse::<f64>().expect("a number")).sum::<f64>() / TICKS_PER_SECOND
}

/// Measured seconds, by what was measured and by which program did the work.
#[derive(Default)]
pub struct Samples(BTreeMap<(&'static str, &'static str), Vec<f64>>);

impl Samples {
    pub fn add(&mut self, measure: &'static str, contender: &'static str, seconds: f64) {
        eprintln!("{measure}, {contender}: {seconds:.2} s");
        let samples = self.0.entry((measure, contender)).or_default();
        samples.push(seconds);
        samples.sort_by(f64::total_cmp);
    }

    /// Returns the median, and a text that also gives the range.
    pub fn median(&self, measure: &'static str, contender: &'static str) -> Option<(f64, String)> {
        let samples = self.0.get(&(measure, contender))?;
        let (median, range) = (samples[samples.len() / 2], (samples[0], samples[samples.len() - 1]));
        Some((median, format!("{contender} {median:.2} s ({:.2} to {:.2})", range.0, range.1)))
    }

    /// Prints the medians of two contenders and their ratio, if both have run.
    pub fn compare(&self, measure: &'static str, [own, baseline]: [&'static str; 2], target: f64) {
        let medians = self.median(measure, own).zip(self.median(measure, baseline));
        if let Some(((own, own_text), (baseline, baseline_text))) = medians {
            let (ratio, verdict) = (own / baseline, if own / baseline <= target { "meets" } else { "MISSES" });
            println!("{measure}: {own_text}, {baseline_text}; {ratio:.2} {verdict} the target of {target}");
        }
    }
}
