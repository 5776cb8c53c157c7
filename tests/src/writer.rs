//! A client that keeps writing Secrets through the VIP, and the check that none of them is lost.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{
    checks::eventually,
    clusters::VIP,
    command::{ProcessGroup, Run},
    lab::Lab,
};

pub struct Writer<'a> {
    lab: &'a Lab,
    /// The writes that a restore has undone.
    undone: BTreeSet<String>,
    _process: ProcessGroup,
}

impl<'a> Writer<'a> {
    /// Returns once the first write is acknowledged.
    pub fn start(lab: &'a Lab) -> Self {
        let script = ["-c", include_str!("writer.sh"), &format!("https://{VIP}:6443")];
        let writer =
            Self { lab, undone: BTreeSet::new(), _process: ProcessGroup::start(lab.on_network("sh").args(script)) };
        writer.wait_for_a_write(30);
        writer
    }

    fn acknowledged(&self) -> Vec<(SystemTime, String)> {
        let log = fs::read_to_string(self.lab.path("acknowledged")).unwrap_or_default();
        let write = |(time, name): (&str, &str)| {
            (UNIX_EPOCH + Duration::from_millis(time.parse().expect("milliseconds")), name.to_owned())
        };
        log.lines().filter_map(|line| line.split_once(' ')).map(write).collect()
    }

    #[track_caller]
    pub fn wait_for_a_write(&self, seconds: u64) {
        let before = self.acknowledged().len();
        eventually(seconds, || {
            (self.acknowledged().len() > before).then_some(()).ok_or("no write succeeds".to_owned())
        });
    }

    /// Returns the longest time without an acknowledged write, from `start` until now.
    pub fn longest_gap_since(&self, start: SystemTime) -> Duration {
        let writes = self.acknowledged().into_iter().map(|(time, _)| time).filter(|time| *time > start);
        let times = Vec::from_iter([start].into_iter().chain(writes).chain([SystemTime::now()]));
        times.array_windows().filter_map(|[one, next]| next.duration_since(*one).ok()).max().unwrap_or_default()
    }

    /// Stops expecting the writes since a backup began, because that backup has been restored.
    pub fn forget_since(&mut self, backup: SystemTime) {
        let undone = self.acknowledged().into_iter().filter(|(time, _)| *time > backup);
        self.undone.extend(undone.map(|(_, name)| name));
    }

    /// Returns how many writes it has checked.
    #[track_caller]
    pub fn assert_none_is_lost(&self) -> usize {
        let expected = &BTreeSet::from_iter(self.acknowledged().into_iter().map(|(_, name)| name)) - &self.undone;
        let table = eventually(60, || self.lab.kubectl("get secrets --no-headers").attempt());
        let stored = table.lines().filter_map(|row| row.split(' ').next()).map(str::to_owned).collect();
        assert_eq!(Vec::from_iter(&expected - &stored), [""; 0], "acknowledged writes are lost");
        expected.len()
    }
}
