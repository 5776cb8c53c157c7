//! Refuses a way back to kimg 0.1 on which the node would lose sight of its data or its settings.

use anyhow::Result;
use kimg_model::{
    formats::{node, update::Release},
    values::problem::{Code, Problem},
};

use crate::{host, state::kept_seed, system::machine::Machine};

pub fn check(update: &Release) -> Result<()> {
    check_data_stays_visible(update).and_then(|()| check_seed_stays_readable(update))
}

fn check_data_stays_visible(update: &Release) -> Result<()> {
    let seed = if update.is_of_first_release() { kept_seed::load(&Machine::this_one())? } else { None };
    let Some(mount) =
        seed.as_ref().map(|seed| host::hidden_by_first_release(&seed.config.disks.mounts)).transpose()?.flatten()
    else {
        return Ok(());
    };
    let cause = format!(
        "{} was built by kimg 0.1, which would not mount the disk with the data in {}",
        update.label(),
        mount.target
    );
    Err(Problem::new(Code::UpdateHidesData, cause, "Rebuild it with this kimg, from the same recipe and lock"))?
}

fn check_seed_stays_readable(update: &Release) -> Result<()> {
    let seed = if update.is_of_first_release() { kept_seed::load(&Machine::this_one())? } else { None };
    if let Some(config) = seed.and_then(|seed| seed.kimg).filter(|config| config.format > node::FIRST_FORMAT) {
        let cause = format!("{} was built by kimg 0.1, which cannot read this node's settings", update.label());
        let remedy = match config.replaced_keys {
            Some(_) => "Rebuild that image with this kimg, because the cluster's keys were replaced",
            None => {
                "First apply a cluster file without the newer settings that docs/settings.md lists, or rebuild that \
                     image with this kimg"
            }
        };
        Err(Problem::new(Code::ImageTooOld, cause, remedy))?;
    }
    Ok(())
}
