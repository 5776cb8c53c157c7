//! When an etcd member takes automatic snapshots, and which ones it keeps.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime, format_description::well_known::Iso8601};

use crate::values::{etcd_ids::ClusterId, lifetime::Lifetime};

/// The schedule of automatic etcd snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schedule {
    pub every: Lifetime,
    /// How many snapshots to keep. With 0, none is taken or deleted.
    pub keep: u16,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { every: Lifetime(Duration::hours(6)), keep: 8 }
    }
}

impl Schedule {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Whether to take the snapshot `next` now. A snapshot that a wrong clock dated in the future does not delay it.
    pub fn is_due(&self, stored: &BTreeSet<SnapshotName>, next: SnapshotName) -> bool {
        let is_recent =
            |old: &SnapshotName| old.cluster == next.cluster && *old <= next && next.taken - old.taken < self.every.0;
        self.keep > 0 && !stored.iter().any(is_recent)
    }

    /// Returns the snapshots to delete once `newest` is stored. The last snapshot of each earlier cluster is kept, so
    /// that founding a cluster again by mistake cannot push out the only copies of the data.
    pub fn surplus(&self, stored: &BTreeSet<SnapshotName>, newest: SnapshotName) -> Vec<SnapshotName> {
        let mut clusters = BTreeSet::new();
        let newest_first = stored.range(..=newest).rev().enumerate();
        let surplus = newest_first.filter(|(age, old)| !clusters.insert(old.cluster) && *age >= self.keep.into());
        surplus.map(|(_, old)| *old).collect()
    }
}

/// A stored snapshot's file name, as in `20260102T030405Z-c1.db`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotName {
    pub taken: OffsetDateTime,
    pub cluster: ClusterId,
}

/// Formats a time so that it sorts as text and is valid in a file name on any file system.
pub fn timestamp(time: OffsetDateTime) -> String {
    let (year, month, day) = (time.year(), u8::from(time.month()), time.day());
    format!("{year:04}{month:02}{day:02}T{:02}{:02}{:02}Z", time.hour(), time.minute(), time.second())
}

impl fmt::Display for SnapshotName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}.db", timestamp(self.taken), self.cluster)
    }
}

impl FromStr for SnapshotName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (taken, cluster) = text.strip_suffix(".db")?.split_once('-')?;
            Some(Self { taken: OffsetDateTime::parse(taken, &Iso8601::DEFAULT).ok()?, cluster: cluster.parse().ok()? })
        };
        let name = parse().filter(|name| name.to_string() == text);
        name.ok_or_else(|| format!("{text:?} is not a snapshot name; `kimg cluster snapshots` lists them"))
    }
}

crate::serde_as_text!(SnapshotName);

#[cfg(test)]
mod tests {

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn at(hour: i64, cluster: u64) -> SnapshotName {
        SnapshotName { taken: OffsetDateTime::UNIX_EPOCH + Duration::hours(hour), cluster: ClusterId(cluster) }
    }

    #[test]
    fn a_snapshot_is_due_unless_this_cluster_has_a_recent_one() {
        let schedule = Schedule::default();
        for (stored, is_due) in [(at(95, 1), false), (at(94, 1), true), (at(99, 2), true), (at(101, 1), true)] {
            assert_eq!(schedule.is_due(&[stored].into(), at(100, 1)), is_due, "{stored}");
        }
        assert!(!Schedule { keep: 0, ..schedule }.is_due(&[].into(), at(100, 1)));
    }

    #[test]
    fn the_newest_stay_and_so_does_the_last_of_an_earlier_cluster() {
        let stored = [at(1, 1), at(2, 1), at(3, 2), at(4, 2), at(5, 2), at(900, 2)].into();
        assert_eq!(Schedule { keep: 2, ..Schedule::default() }.surplus(&stored, at(5, 2)), [at(3, 2), at(1, 1)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_canonical_names_are_parsed(hour in 0..9_000_000i64, cluster: u64, extra in "[./0a-]{1,3}", at_byte in 0..20usize) {
            let name = at(hour, cluster);
            let mut text = name.to_string();
            prop_assert_eq!(text.parse(), Ok(name));
            text.insert_str(at_byte, &extra);
            prop_assert!(text.parse::<SnapshotName>().is_err() || !extra.contains(['.', '/', '-']));
        }
    }
}
