//! Limits the connections of workers, readers and strangers. The oldest is closed, so none can lock others out.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::oneshot::{self, Receiver, Sender};

const MAX_PER_ADDRESS: usize = 32;
/// Far below the unit's limit of open files.
const MAX_TOTAL: usize = 4096;

#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    next_number: u64,
    /// Dropping a sender tells its connection to end.
    open: BTreeMap<u64, (IpAddr, Sender<()>)>,
}

/// One connection's place in the table. It counts against the limits until it is dropped.
pub struct Place {
    connections: Connections,
    number: u64,
    lost: Receiver<()>,
}

impl Connections {
    pub fn add(&self, source: IpAddr) -> Place {
        let mut table = self.table();
        let same =
            Vec::from_iter(table.open.iter().filter(|(_, (from, _))| *from == source).map(|(number, _)| *number));
        if same.len() >= MAX_PER_ADDRESS {
            table.open.remove(&same[0]);
        } else if table.open.len() >= MAX_TOTAL {
            table.open.pop_first();
        }
        let (number, (sender, lost)) = (table.next_number, oneshot::channel());
        table.next_number += 1;
        table.open.insert(number, (source, sender));
        Place { connections: self.clone(), number, lost }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    /// Runs `work`. Returns `None` if a newer connection takes this place first.
    pub async fn run<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = &mut self.lost => None,
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.connections.table().open.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn too_many_connections_from_one_address_close_only_its_oldest() {
        let connections = Connections::default();
        let hosts = [1].into_iter().chain([2; MAX_PER_ADDRESS + 2]);
        let mut places: Vec<_> = hosts.map(|host| connections.add([10, 0, 0, host].into())).collect();
        let lost = (0..places.len()).filter(|&at| places[at].lost.try_recv() == Err(TryRecvError::Closed));
        assert_eq!(Vec::from_iter(lost), [1, 2]);
        drop(places);
        assert!(connections.table().open.is_empty());
    }
}
