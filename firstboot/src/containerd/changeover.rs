//! Takes containerd from one image's baked layers to the next's. Its data, and so all pulled images, stay.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use kimg_model::{
    api::update::ImageNames,
    decisions::registration::Registered,
    formats::image::{Image, Layers},
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};

use super::{
    grpc::{Containerd, Status},
    images::snapshot,
    snapshot_api::{COPY_KEY_PREFIX, Infos, Request, SERVICE},
    snapshotter::{self, served::Served},
};
use crate::{state::images::ImageState, system::files, workloads};

fn record_file() -> PathBuf {
    snapshotter::store().join("registered.json")
}

/// A damaged record counts as empty, so the baked images are registered anew.
fn registered() -> Registered {
    files::read_json(record_file()).ok().flatten().unwrap_or_default()
}

/// Saves the record only if `change` has succeeded, so that a failure is repeated.
fn change_record(change: impl FnOnce(&mut Registered) -> Result<()>) -> Result<()> {
    static CHANGING: Mutex<()> = Mutex::new(());
    let _changing = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut record = registered();
    change(&mut record)?;
    files::write(record_file(), serde_json::to_vec(&record)?, files::PRIVATE).map(drop)
}

/// Returns the names that the node has kept from earlier images.
pub fn kept_names(running: &Image) -> ImageNames {
    registered().kept(&running.containers).into_iter().flat_map(|image| image.names).collect()
}

impl Containerd {
    /// Has the snapshotter serve the running image's layers, and containerd forget what is neither baked nor kept.
    pub fn change_over(&self, running: &Image) -> Result<()> {
        let (file, is_damaged) = (ImageState::of(running.os()).served_layers(), workloads::is_damaged(running));
        let mut served = Served::load(&file);
        served.stacks.extend(running.containers.iter().map(|image| image.layers.clone()));
        if !is_damaged {
            served.volumes.extend(workloads::layers()?);
        }
        served.save(&file)?;
        if is_damaged {
            Ok(())
        } else {
            change_record(|record| self.forget(&record.change_to(&running.containers), &running.containers))
        }
    }

    /// Marks the baked images that are to outlast the next change. `next_os` has the short chain ids of the next OS
    /// image, if there is to be a reboot. What those and the pulled images need beyond that is copied.
    pub fn keep(&self, names: &ImageNames, next_os: Option<&BTreeSet<String>>) -> Result<()> {
        change_record(|record| {
            record.keep = names.clone();
            Ok(())
        })?;
        let Some(next) = next_os else { return Ok(()) };
        let record = registered();
        let copy = |layers: &Layers| {
            // The highest comes first, so that the check for room covers them all.
            let mut lacking = layers.chain_ids().into_iter().rev().filter(|chain_id| !next.contains(&chain_id.short()));
            lacking.try_for_each(|chain_id| self.copy_snapshot(chain_id))
        };
        let is_full = |error: &anyhow::Error| error.downcast_ref() == Some(&Status::ResourceExhausted);
        for image in record.kept(&[]) {
            copy(&image.layers)
                .map_err(|error| if is_full(&error) { no_room(&image.names[0], &error) } else { error })?;
        }
        // These can be pulled again, so a full disk does not stop the upgrade.
        let mut copies = self.images_beside(&record.images)?.into_iter().map(|(_, layers)| copy(&layers));
        copies.find(|outcome| outcome.as_ref().is_err_and(|error| !is_full(error))).unwrap_or(Ok(()))
    }

    fn copy_snapshot(&self, chain_id: Digest) -> Result<()> {
        let key = format!("{COPY_KEY_PREFIX}{}", chain_id.hex());
        let remove = || self.try_call::<()>(&format!("{SERVICE}/Remove"), &snapshot(key.clone())).map(drop);
        let view = Request { other: chain_id.to_string(), ..snapshot(key.clone()) };
        remove()?;
        self.patient().try_call::<()>(&format!("{SERVICE}/View"), &view)?;
        remove()
    }

    /// Lets go of the kept images that have none of the `needed` names.
    pub fn release(&self, running: &Image, needed: &ImageNames) -> Result<()> {
        if workloads::is_damaged(running) {
            return Ok(());
        }
        change_record(|record| {
            record.keep = &record.keep & needed;
            self.forget(&record.change_to(&running.containers), &running.containers)
        })
    }

    /// Removes the images and stopped containers whose layers went with the last OS. containerd would otherwise take
    /// those layers for present, and fail to pull them.
    pub fn sweep(&self, running: &Image) -> Result<()> {
        if workloads::is_damaged(running) {
            return Ok(());
        }
        // containerd lists only the snapshots that the snapshotter knows.
        let snapshots = self.call::<Infos>(&format!("{SERVICE}/List"), &snapshot(String::new()))?.infos;
        let known = BTreeSet::from_iter(snapshots.iter().map(|snapshot| snapshot.name.as_str()));
        let orphans = snapshots.iter().filter(|it| !it.parent.is_empty() && !known.contains(it.parent.as_str()));
        self.remove_stopped_containers(&orphans.map(|orphan| orphan.name.as_str()).collect())?;
        let is_whole = |layers: &Layers| layers.chain_ids().pop().map_or(Ok(true), |top| self.has_snapshot(top));
        change_record(|record| {
            for image in record.kept(&running.containers) {
                if !is_whole(&image.layers)? {
                    record.keep.retain(|name| !image.names.contains(name));
                }
            }
            self.forget(&record.change_to(&running.containers), &running.containers)
        })?;
        for (id, layers) in self.images_beside(&running.containers)? {
            if !is_whole(&layers)? {
                self.remove_image(&id)?;
            }
        }
        Ok(())
    }

    /// Stops serving the layers of earlier workloads that containerd has let go of. Returns whether any are left.
    pub fn retire_layers(&self, running: &Image) -> Result<bool> {
        let file = ImageState::of(running.os()).served_layers();
        let (mut served, own) =
            (Served::load(&file), BTreeSet::from_iter(running.containers.iter().map(|it| it.layers.clone())));
        let own_chains = BTreeSet::from_iter(own.iter().flat_map(Layers::chain_ids));
        let (earlier, mut needed) = (&served.stacks - &own, BTreeSet::new());
        for layers in &earlier {
            let chain_ids = layers.chain_ids().into_iter().enumerate().rev();
            for (height, chain_id) in chain_ids.take_while(|(_, chain_id)| !own_chains.contains(chain_id)) {
                if self.has_snapshot(chain_id)? {
                    needed.insert(Layers(layers.0[..=height].to_vec()));
                    break;
                }
            }
        }
        if needed != earlier {
            served.stacks = &own | &needed;
            served.save(&file)?;
            snapshotter::ask_to_clean_up()?;
        }
        Ok(!needed.is_empty())
    }
}

fn no_room(image: &str, error: &anyhow::Error) -> anyhow::Error {
    let remedy = "Make room, keep it in the recipe for one more upgrade, or give --allow-dropped-images";
    Problem::new(Code::DiskFull, format!("cannot keep {image}, which is in use: {}", error.root_cause()), remedy).into()
}
