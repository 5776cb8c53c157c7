//! Receives an update, whole or by what the node lacks, and hands it on to other nodes.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use kimg_model::{
    api::transfer::{self, TransferProgress, TransferRequest, Want},
    formats::{
        pki::Grant,
        update::{Manifest, SignedManifest, manifest::damaged},
    },
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};

use super::{
    fetching::Fetcher,
    first_release,
    received::{Received, Whereabouts},
    record::Record,
    transfer::Transfer,
    updates::Updates,
};
use crate::{
    peers::Peers,
    volumes::{Located, Place},
    workloads::{
        self,
        record::{Record as WorkloadRecord, Set},
    },
};

impl Updates {
    /// Writes a whole update to the idle slot. `body` is a line of JSON with the signature, then the update.
    pub fn receive(&self, sender: &Grant, body: &mut dyn Read) -> Result<()> {
        let (mut body, mut line) = (BufReader::new(body), Vec::new());
        (&mut body).take(2 * Manifest::LARGEST).read_until(b'\n', &mut line)?;
        let signed: SignedManifest = serde_json::from_slice(&line).unwrap_or_default();
        let (disk, mut transfer) = (self.disk()?, self.lock()?);
        let manifest = self.check(&signed, sender)?;
        let (label, slot) = (manifest.release.label(), disk.running.other());
        // The same OS in both slots would give both partitions one UUID, and either might then boot.
        if manifest.release.os() == self.image.os() {
            let cause = format!("the node already runs the OS of {label}");
            Err(Problem::new(Code::UpdateAlreadyRunning, cause, "`kimg cluster upgrade` sends only its workloads"))?;
        }
        self.supervisor.progress.note(&format!("writing {label} to slot {slot}"));
        self.forget_staged(&mut transfer)?;
        disk.with_slots(|slots| slots.fill_idle(&manifest, body))
            .inspect_err(|error| self.supervisor.progress.note(&format!("cannot install {label}: {error:#}")))?;
        self.record(Received { digest: signed.digest(), manifest, whereabouts: Whereabouts::Slot(slot) })
    }

    /// Begins a transfer or goes on with it, and takes all that the node's own disk and the sources have.
    pub fn begin_transfer(&self, sender: &Grant, request: TransferRequest) -> Result<TransferProgress> {
        let (disk, mut open, digest) = (self.disk()?, self.lock()?, request.update.digest());
        let manifest = self.check(&request.update, sender)?;
        ensure!(!manifest.volumes.is_empty(), damaged("it lists no volumes"));
        let mut transfer = match open.take().filter(|transfer| transfer.digest() == digest) {
            Some(transfer) => transfer,
            None => {
                self.set_receiving(true);
                let (held, is_live) = (self.held_volumes()?, self.release()?.has_os_of(&manifest.release));
                let place =
                    if is_live { "the state partition".to_owned() } else { format!("slot {}", disk.running.other()) };
                self.supervisor.progress.note(&format!("writing {} to {place}", manifest.release.label()));
                self.forget_staged(&mut open)?;
                match is_live {
                    true => Transfer::beside_os(digest, manifest, &held)?,
                    false => Transfer::into_slot(digest, manifest, &held, disk)?,
                }
            }
        };
        let peers = Peers::for_checked_answers(&self.config)?;
        let fetcher = Fetcher { peers, order: request.order, disk, supervisor: &self.supervisor };
        let progress = fetcher.run(&mut transfer, &request.sources)?;
        Ok(TransferProgress { wanted: self.finish_or_keep(transfer, &mut open)?, ..progress })
    }

    /// Takes the operator's answer to what the node last wanted.
    pub fn take_ranges(&self, body: &mut dyn Read) -> Result<TransferProgress> {
        let (answer, mut open) = (transfer::unpack(body)?, self.lock()?);
        let mut transfer = open.take().context("its agent has restarted during the transfer")?;
        transfer.take(&answer, self.disk()?)?.map_err(|what| damaged(&format!("it has {what}")))?;
        Ok(TransferProgress { wanted: self.finish_or_keep(transfer, &mut open)?, ..TransferProgress::default() })
    }

    /// Returns the packed answer to another node, whose order for `update` was checked.
    pub fn share(&self, update: Digest, wanted: &[Want]) -> Result<Vec<u8>> {
        // The trial's own process mounts the ESP too.
        self.check_no_trial()?;
        let lacks = |cause: String| Problem::new(Code::UpdateNotStaged, cause, "Ask another node");
        let received =
            Received::load().filter(|it| it.digest == update).ok_or_else(|| lacks("it lacks that update".into()))?;
        Ok(transfer::pack(&received.answer(wanted, self.disk()?).map_err(|error| lacks(format!("{error:#}")))?)?)
    }

    fn check(&self, signed: &SignedManifest, sender: &Grant) -> Result<Manifest> {
        let manifest =
            signed.verify(&self.config.trusted_operator_cas(), sender, self.supervisor.machine.clock.utc())?;
        manifest.check_fit(&self.release()?, self.disk()?.idle.size)?;
        first_release::check(&manifest.release)?;
        self.check_no_trial().map(|()| manifest)
    }

    /// Returns the volumes in the booted slot, and those of the running workloads beside it.
    fn held_volumes(&self) -> Result<Vec<Located>> {
        let current = WorkloadRecord::load().ok().and_then(|record| record.current).map(|set| set.volumes);
        let is_beside = |it: &Located| matches!(&it.place, Place::File(path) if path.exists());
        Ok(workloads::in_slot()?.into_iter().chain(current.into_iter().flatten().filter(is_beside)).collect())
    }

    fn finish_or_keep(&self, transfer: Transfer, open: &mut Option<Transfer>) -> Result<Vec<Want>> {
        let wanted = transfer.wanted();
        if wanted.is_empty() {
            self.record(transfer.finish(self.disk()?)?)?;
        } else {
            *open = Some(transfer);
        }
        Ok(wanted)
    }

    /// Records an update that is whole on the disk.
    fn record(&self, received: Received) -> Result<()> {
        let Received { manifest: Manifest { release, root_hash, .. }, whereabouts, .. } = &received;
        received.save()?;
        if let Whereabouts::BesideOs(volumes) = whereabouts {
            let set = Set { image: release.id, volumes: volumes[1..].to_vec() };
            let mut record = WorkloadRecord::load().or_else(|_| WorkloadRecord::replacing_damaged(&set))?;
            record.staged = Some(set);
            record.save()?;
        } else {
            self.disk()?.name_idle_partition(*root_hash)?;
            self.remove_other_images()?;
            Record { staged: Some(release.id), ..Record::default() }.save()?;
        }
        self.set_receiving(false);
        self.supervisor.progress.note(&format!("{} is written and checked", release.label()));
        Ok(())
    }
}
