//! Reboots the machine, switches it off or erases it, on the operator's request.

pub mod reset;

use anyhow::{Result, bail};
use kimg_model::{
    api::power::{Consent, PowerAction, PowerRequest, ResetOutlook},
    formats::node::NodeConfig,
    values::problem::{Code, Problem},
};

use crate::{
    agent::Agent,
    source,
    state::settings,
    system::{supervisor::Supervisor, systemd},
    update::record::Record,
};

pub fn act(agent: &Agent, caller: &str, PowerRequest { action, boot_id, consent }: PowerRequest) -> Result<()> {
    let Supervisor { machine, progress, .. } = &agent.supervisor;
    if machine.boot_id()? != boot_id {
        return Ok(());
    }
    if !consent.force && (settings::is_on_trial(progress) || Record::load()?.phase(agent.image.id)?.is_trial()) {
        let cause = "the node is trying an update or new settings, and would give them up";
        bail!(Problem::new(Code::PowerRefused, cause, "Wait for the trial to end, or add --force"));
    }
    if action == PowerAction::Reset {
        check_data(consent)?;
    }
    progress.note(&format!("{caller} has asked for a {action}"));
    systemd::run_after_response(match action {
        PowerAction::Reboot => &["systemctl", "reboot"],
        PowerAction::Shutdown => &["systemctl", "poweroff"],
        PowerAction::Reset => &["kimg-firstboot", "reset", "--yes", "--force"],
    })
}

pub fn check_reset(agent: &Agent, consent: Consent) -> Result<ResetOutlook> {
    check_data(consent)?;
    let attached = source::find(&agent.supervisor.machine, &|_| Ok(())).ok().flatten();
    let config = attached.and_then(|files| source::parse(files).ok()?.1.kimg);
    let keys = |config: &NodeConfig| (config.operator_ca.clone(), config.key_version());
    Ok(ResetOutlook {
        seed: config.filter(|config| keys(config) == keys(&agent.config)).and_then(|config| config.grant().ok()),
    })
}

fn check_data(Consent { force, erase_old_data }: Consent) -> Result<()> {
    let check = || {
        let surviving = reset::check_cluster_survives()?;
        if erase_old_data { Ok(()) } else { reset::check_has_no_old_data(surviving, "--erase-old-data") }
    };
    match (!force).then(check) {
        Some(Err(why)) => bail!(Problem::new(Code::PowerRefused, format!("{why:#}"), "The node keeps running")),
        _ => Ok(()),
    }
}
