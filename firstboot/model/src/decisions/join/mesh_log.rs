//! A control plane's record of how the mesh has changed, from which each worker gets only what it lacks.

use std::{collections::VecDeque, sync::Arc};

use crate::api::mesh::{MeshNodes, MeshUpdate, MeshVersion};

/// A worker that is further behind gets all nodes again.
const KEPT_CHANGES: usize = 4096;

pub struct MeshLog {
    version: MeshVersion,
    nodes: Arc<MeshNodes>,
    /// The name of the node that each of the last revisions changed.
    changes: VecDeque<String>,
}

impl MeshLog {
    /// `source` must differ from that of every other log.
    pub fn new(source: u64) -> Self {
        Self { version: MeshVersion { source, revision: 0 }, nodes: Arc::default(), changes: VecDeque::new() }
    }

    pub fn version(&self) -> MeshVersion {
        self.version
    }

    pub fn record(&mut self, nodes: Arc<MeshNodes>) {
        let changed = nodes.iter().filter(|(name, node)| self.nodes.get(*name) != Some(node)).map(|(name, _)| name);
        for name in changed.chain(self.nodes.keys().filter(|name| !nodes.contains_key(*name))) {
            if self.changes.len() == KEPT_CHANGES {
                self.changes.pop_front();
            }
            self.changes.push_back(name.clone());
            self.version.revision += 1;
        }
        self.nodes = nodes;
    }

    pub fn since(&self, known: Option<MeshVersion>) -> MeshUpdate {
        let first_missed = known.filter(|known| known.source == self.version.source).and_then(|known| {
            self.changes.len().checked_sub(self.version.revision.checked_sub(known.revision)?.try_into().ok()?)
        });
        let entry = |name: &String| (name.clone(), self.nodes.get(name).cloned());
        let nodes = match first_missed {
            Some(first) => self.changes.range(first..).map(entry).collect(),
            None => self.nodes.keys().map(entry).collect(),
        };
        MeshUpdate { version: self.version, is_whole: first_missed.is_none(), nodes }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::api::mesh::MeshNode;

    /// Each node is given by the number in its name, and the last byte of its address.
    fn mesh(nodes: impl IntoIterator<Item = (usize, u8)>) -> Arc<MeshNodes> {
        let node = |(number, host)| {
            let address = [10, 0, 0, host].into();
            let node = MeshNode { address, pod_subnet: None, is_control_plane: false, is_ready: true, report: None };
            (format!("w{number}"), node)
        };
        Arc::new(nodes.into_iter().map(node).collect())
    }

    #[test]
    fn a_worker_gets_only_what_changed_unless_its_version_is_foreign_or_too_old() {
        let mut log = MeshLog::new(7);
        let (all, empty) = (|| (0..KEPT_CHANGES).map(|number| (number, 1)), log.version());
        log.record(mesh(all()));
        let known = log.version();
        log.record(mesh(all().skip(1).chain([(5, 2)])));
        assert_eq!(Vec::from_iter(log.since(Some(known)).nodes.into_keys()), ["w0", "w5"]);
        assert!(log.since(Some(log.version())).nodes.is_empty());
        for unusable in [empty, MeshVersion { source: 8, ..known }, MeshVersion { revision: u64::MAX, ..known }] {
            let update = log.since(Some(unusable));
            assert_eq!((update.is_whole, update.nodes.len()), (true, KEPT_CHANGES - 1));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_worker_has_the_mesh_of_whichever_control_plane_it_last_asked(
            steps in collection::vec((0..2usize, collection::vec((0..6usize, 0..3u8), 0..6), any::<bool>()), 0..30),
        ) {
            let (mut logs, mut held, mut known) = ([1, 2].map(MeshLog::new), MeshNodes::new(), None);
            for (control_plane, nodes, asks) in steps {
                logs[control_plane].record(mesh(nodes.clone()));
                if asks {
                    let update = logs[control_plane].since(known);
                    known = Some(update.version);
                    update.apply_to(&mut held);
                    prop_assert_eq!(&held, &*mesh(nodes));
                }
            }
        }
    }
}
