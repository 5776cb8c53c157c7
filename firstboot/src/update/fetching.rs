//! Fetches what a transfer wants from other nodes.

use std::time::Duration;

use anyhow::Result;
use kimg_model::{
    api::{
        routes,
        transfer::{self, RangeRequest, TransferProgress},
    },
    formats::update::SignedOrder,
    values::{
        peer::Peer,
        problem::{Code, Problem},
    },
};

use super::{disk::Disk, transfer::Transfer};
use crate::{
    peers::Peers,
    system::{supervisor::Supervisor, task::Task},
};

/// How often a source that is busy or unreachable is asked.
const ATTEMPTS: usize = 3;
const PAUSE: Duration = Duration::from_secs(1);

pub struct Fetcher<'a> {
    pub peers: Peers,
    pub order: SignedOrder,
    pub disk: &'a Disk,
    pub supervisor: &'a Supervisor,
}

impl Fetcher<'_> {
    /// Asks each source in turn, until nothing more is wanted or all have failed.
    pub fn run(&self, transfer: &mut Transfer, sources: &[Peer]) -> Result<TransferProgress> {
        let (mut progress, reporter) = (TransferProgress::default(), &self.supervisor.progress);
        for source in sources {
            reporter.task_waits_for(Task::Update, Some(&format!("the update from {}", source.name)));
            let outcome = self.exhaust(source, transfer, &mut progress.fetched_bytes);
            reporter.task_waits_for(Task::Update, None);
            progress.refusals.extend(outcome?.inspect(|refusal| reporter.note(&refusal.cause)));
        }
        Ok(progress)
    }

    /// Returns why the source was given up, if it was.
    fn exhaust(&self, source: &Peer, transfer: &mut Transfer, bytes: &mut u64) -> Result<Option<Problem>> {
        const REMEDY: &str = "The node gets the rest elsewhere";
        while let wanted @ [_, ..] = &transfer.wanted()[..] {
            let packed = match self.ask(source, &RangeRequest { order: self.order.clone(), wanted: wanted.to_vec() }) {
                Ok(packed) => packed,
                Err(error) => {
                    let cause = format!("{} did not supply the update: {error:#}", source.name);
                    return Ok(Some(Problem::new(Code::NotReady, cause, REMEDY)));
                }
            };
            *bytes += packed.len() as u64;
            if let Err(what) = transfer.take(&transfer::unpack(&packed[..]).unwrap_or_default(), self.disk)? {
                let remedy = format!("{REMEDY}. Check the disk of {}", source.name);
                return Ok(Some(Problem::new(Code::UpdateDamaged, format!("{} sent {what}", source.name), remedy)));
            }
        }
        Ok(None)
    }

    fn ask(&self, source: &Peer, request: &RangeRequest) -> Result<Vec<u8>> {
        let attempt = || self.peers.download::<routes::FetchRanges>(source, request, transfer::LARGEST_ANSWER);
        (1..ATTEMPTS).fold(attempt(), |outcome, _| match outcome {
            Err(error) if !error.is::<Problem>() => {
                self.supervisor.machine.clock.sleep(PAUSE);
                attempt()
            }
            outcome => outcome,
        })
    }
}
