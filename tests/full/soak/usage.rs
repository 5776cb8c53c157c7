//! The memory and the open files of a running agent.

use kimg_tests::{Lab, Run};

const MEASURE: &str = "id=$(systemctl show --value --property=MainPID kimg-firstboot)
    echo $id $(grep RssAnon /proc/$id/status | tr -dc 0-9) $(ls /proc/$id/fd | wc -l)";
/// Calls that are under way take a few files, and the allocator keeps some of what was freed.
const SLACK: Usage = Usage { process: 0, heap_kib: 1024, files: 8 };

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    process: u64,
    heap_kib: u64,
    files: u64,
}

impl Usage {
    pub fn of_agent(lab: &Lab, node: &str) -> Self {
        let printed = lab.sh(node, MEASURE).succeeds();
        let numbers = Vec::from_iter(printed.split_whitespace().map(|number| number.parse().unwrap()));
        Self { process: numbers[0], heap_kib: numbers[1], files: numbers[2] }
    }
}

/// Compares the last quarter of the samples with the second. In the first, the agent still does things for the first time.
pub fn assert_flat(samples: &[Usage]) {
    assert!(samples.iter().all(|sample| sample.process == samples[0].process), "the agent was restarted: {samples:?}");
    let quarter = samples.len().div_ceil(4);
    let compare = |what, measure: fn(&Usage) -> u64| {
        let median = |first| {
            let mut values = Vec::from_iter(samples.iter().skip(first).take(quarter).map(measure));
            values.sort_unstable();
            values[values.len() / 2]
        };
        let (early, late) = (median(quarter), median(samples.len() - quarter));
        eprintln!("the agent's {what} went from {early} to {late}");
        assert!(late <= early + measure(&SLACK), "{samples:?}");
    };
    compare("heap, in KiB,", |usage| usage.heap_kib);
    compare("open files", |usage| usage.files);
}
