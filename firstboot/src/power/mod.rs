//! Reboots the machine, switches it off or erases it, on the operator's request.

pub mod reset;

use anyhow::{Result, bail};
use kimg_model::{
    api::power::{PowerAction, PowerRequest, ResetOutlook},
    values::problem::{Code, Problem},
};

use crate::{
    agent::Agent,
    source,
    state::settings,
    system::{supervisor::Supervisor, systemd},
    update::record::Record,
};

pub fn act(agent: &Agent, caller: &str, PowerRequest { action, boot_id, force }: PowerRequest) -> Result<()> {
    let Supervisor { machine, progress, .. } = &agent.supervisor;
    if machine.boot_id()? != boot_id {
        return Ok(());
    }
    if !force && (settings::is_on_trial(progress) || Record::load()?.phase(agent.image.id)?.is_trial()) {
        let cause = "the node is trying an update or new settings, and would give them up";
        bail!(Problem::new(Code::PowerRefused, cause, "Wait for the trial to end, or add --force"));
    }
    if action == PowerAction::Reset {
        check_data(force)?;
    }
    progress.note(&format!("{caller} has asked for a {action}"));
    systemd::run_after_response(match action {
        PowerAction::Reboot => &["systemctl", "reboot"],
        PowerAction::Shutdown => &["systemctl", "poweroff"],
        PowerAction::Reset => &["kimg-firstboot", "reset", "--yes", "--force"],
    })
}

pub fn check_reset(agent: &Agent, force: bool) -> Result<ResetOutlook> {
    check_data(force)?;
    let attached = source::find(&agent.supervisor.machine, &|_| Ok(())).ok().flatten();
    let config = attached.and_then(|files| source::parse(files).ok()?.1.kimg);
    Ok(ResetOutlook {
        has_seed: config.is_some_and(|config| {
            (&config.operator_ca, config.key_version()) == (&agent.config.operator_ca, agent.config.key_version())
        }),
    })
}

fn check_data(force: bool) -> Result<()> {
    match (!force).then(reset::check_nothing_is_lost) {
        Some(Err(why)) => bail!(Problem::new(Code::PowerRefused, format!("{why:#}"), "The node keeps running")),
        _ => Ok(()),
    }
}
