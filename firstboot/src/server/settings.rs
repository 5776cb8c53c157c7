//! The routes that show and change the node's settings.

use anyhow::Result;
use kimg_model::api::{outline::SettingsOutline, settings::Offer};

use crate::{
    state::settings::{self, NewSettings},
    system::{machine::Machine, supervisor::Supervisor},
};

pub fn outline(machine: &Machine) -> Result<SettingsOutline> {
    Ok(SettingsOutline::of(&settings::kept(machine)?.0)?)
}

/// Puts the operator's new settings on trial. The node's status shows how the trial ends.
pub fn offer(Offer { revision, trial_seconds }: Offer, supervisor: &Supervisor) -> Result<()> {
    let _locked = settings::lock(supervisor)?;
    let new = NewSettings::new(&supervisor.machine, revision)?;
    if !new.changes_anything && !settings::is_on_trial(&supervisor.progress) {
        return new.keep(supervisor);
    }
    new.put_on_trial(trial_seconds, supervisor)?;
    supervisor.restart_after_response(format!("trying the settings of generation {}", new.generation));
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kimg_model::{
        cloud_init::seed::{Platform, SeedFiles},
        values::problem::{Code, Problem},
    };

    use super::*;
    use crate::{
        state::kept_seed,
        testing::{self, TestNode},
    };

    #[test]
    fn only_settings_that_change_something_are_tried_and_restart_the_agent() {
        let node = TestNode::new();
        kept_seed::store(&node.machine, &testing::seed_files(&testing::revision(1, "a"))).unwrap();
        let send = |generation, command| {
            offer(Offer { revision: testing::revision(generation, command), trial_seconds: 60 }, &node)
        };
        let kept = || settings::kept(&node.machine).unwrap().1.generation;
        send(2, "a").unwrap();
        assert_eq!((kept(), settings::is_on_trial(&node.progress)), (2, false));
        assert_eq!(send(1, "b").unwrap_err().downcast::<Problem>().unwrap().code, Code::SettingsRefused);
        send(3, "b").unwrap();
        assert_eq!((kept(), settings::is_on_trial(&node.progress)), (2, true));
        assert!(node.exits_within(Duration::from_secs(5)));
        assert!(send(4, "c").is_err());
        assert_eq!(settings::seed_on_trial(&node.machine).unwrap().kimg.unwrap().generation, 3);
    }

    #[test]
    fn a_new_vip_is_refused_on_a_cloud_where_it_cannot_work() {
        for (platform, is_refused) in [(Platform::Gce, true), (Platform::OpenStack, false)] {
            let (node, mut revision) = (TestNode::new(), testing::revision(2, "a"));
            let kept = SeedFiles { platform, ..testing::seed_files(&testing::revision(1, "a")) };
            kept_seed::store(&node.machine, &kept).unwrap();
            revision.config.cluster.vip = Some([10, 0, 0, 9].into());
            let refusal = NewSettings::new(&node.machine, revision).err();
            assert_eq!(refusal.is_some_and(|it| it.to_string().contains("name it in `endpoint`")), is_refused);
        }
    }
}
