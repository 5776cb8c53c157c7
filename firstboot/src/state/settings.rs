//! A running node's settings: the kept ones, and new ones on trial.
//!
//! New settings become the node's seed, and the agent restarts. Every step of a boot checks the machine's actual state,
//! so only the components whose settings have changed restart.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_model::{
    api::settings::{Reverted, Revision, SettingsStatus},
    cloud_init::seed::{Seed, SeedFiles},
    decisions::preflight,
    formats::node::NodeConfig,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{kept_seed, paths::SETTINGS_TRIAL};
use crate::system::{files, machine::Machine, progress::Progress, supervisor::Supervisor};

/// Locks the settings, so that an offer, the end of a trial and a catch-up never overlap. Fails once the agent is
/// restarting, because the next agent is then responsible for the settings.
pub fn lock(supervisor: &Supervisor) -> Result<MutexGuard<'static, ()>> {
    static CHANGING: Mutex<()> = Mutex::new(());
    let guard = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
    ensure!(!supervisor.is_restarting(), "the agent is restarting");
    Ok(guard)
}

/// Returns the seed that the node would boot with, and its `kimg:` key.
pub fn kept(machine: &Machine) -> Result<(SeedFiles, NodeConfig)> {
    let files = kept_seed::files(machine)?.context("the node has kept no seed")?;
    let config = Seed::parse(&files)?.kimg.context("the node's seed has no `kimg:` key")?;
    Ok((files, config))
}

/// The kept seed with new user-data.
pub struct NewSettings {
    pub files: SeedFiles,
    pub generation: u64,
    pub changes_anything: bool,
}

impl NewSettings {
    /// Applies `revision` to the kept seed. Fails if this node cannot use it.
    pub fn new(machine: &Machine, revision: Revision) -> Result<Self> {
        let (kept, current) = kept(machine)?;
        let revision = revision.as_successor_of(&current)?;
        let new_vip = revision.config.cluster.vip.filter(|vip| current.cluster.vip != Some(*vip));
        new_vip.and_then(|vip| preflight::vip(vip, kept.platform)).map_or(Ok(()), Err)?;
        revision.check_nothing_is_lost(&kept.user_data_entries()?)?;
        let changes_anything = revision.changes(&kept.user_data, &current);
        let was_followed = Seed::parse(&kept)?.check_followed().is_ok();
        let files = SeedFiles { user_data: revision.user_data()?.into_bytes(), ..kept };
        // Tolerate a fault that the kept seed has too, or the node could not get a new credential.
        Seed::parse(&files)?.check_followed().or_else(|fault| if was_followed { Err(fault) } else { Ok(()) })?;
        Ok(Self { files, generation: revision.config.generation, changes_anything })
    }

    /// Makes these the kept settings, and ends any trial.
    pub fn keep(&self, Supervisor { machine, progress, .. }: &Supervisor) -> Result<()> {
        kept_seed::store(machine, &self.files)?;
        files::if_present(fs::remove_file(machine.path(SETTINGS_TRIAL)))?;
        let settings = SettingsStatus::from_config(&kept(machine)?.1);
        progress.update(|status| status.settings = Some(settings));
        progress.note(&format!("keeping the settings of generation {}", self.generation));
        Ok(())
    }

    /// Makes the restarted agent try these settings, for at most `seconds` from now.
    pub fn put_on_trial(&self, seconds: u32, Supervisor { machine, progress, .. }: &Supervisor) -> Result<()> {
        let (generation, until) = (self.generation, machine.clock.utc() + Duration::from_secs(seconds.into()));
        TrialRecord::Running { files: self.files.clone(), generation, until }.save(machine)?;
        progress.update(|status| {
            let settings = status.settings.get_or_insert_default();
            (settings.on_trial, settings.reverted) = (Some(generation), None);
        });
        Ok(())
    }
}

/// The state of a trial of settings, which is stored so that it survives a restart of the agent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrialRecord {
    Running { files: SeedFiles, generation: u64, until: OffsetDateTime },
    Reverted(Reverted),
}

impl TrialRecord {
    pub fn load(machine: &Machine) -> Result<Option<Self>> {
        files::read_json(machine.path(SETTINGS_TRIAL))
    }

    pub fn save(&self, machine: &Machine) -> Result<()> {
        files::write(machine.path(SETTINGS_TRIAL), serde_json::to_vec(self)?, files::PRIVATE).map(drop)
    }
}

pub fn is_on_trial(progress: &Progress) -> bool {
    progress.status().settings.is_some_and(|settings| settings.on_trial.is_some())
}

/// Returns the seed that is on trial, if there is one.
pub fn seed_on_trial(machine: &Machine) -> Option<Seed> {
    let TrialRecord::Running { files, .. } = TrialRecord::load(machine).ok()?? else { return None };
    Seed::parse(&files).ok()
}
