//! A node that gets new settings, and its way through the trial.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{note, terminal::printable, wait};
use kimg_model::{
    api::{
        routes,
        settings::{Offer, Revision, SettingsStatus},
        status::{NodeStatus, Stage},
    },
    decisions::{
        cluster::{IssuedCredentials, NodeOrPool, components::Scope},
        plan::trial::is_etcd_full,
        rollout::NodeHealth,
    },
    values::{name::Name, roles::Role},
};

use crate::{
    client::{Agent, Expected, NodeReport, retry},
    rollout::{Node, Rollout},
};

/// How much longer than the trial itself a node may take to report the result.
const LEEWAY: Duration = Duration::from_secs(60);

pub struct Target<'a> {
    pub name: &'a Name,
    pub report: &'a NodeReport,
    pub health: &'a NodeHealth,
    /// The node's own entry in the cluster file, or its pool's.
    pub owner: &'a NodeOrPool<'a>,
    /// Settings contain a credential, so this accepts only the owner's, and only one that is not withdrawn.
    pub agent: Agent<'a>,
    /// The status at the start, or why there is none.
    pub status: Result<&'a NodeStatus, String>,
    /// Whether its settings bring keys that a thief of the present ones does not have.
    pub gets_keys: bool,
}

impl<'a> Target<'a> {
    /// Returns the nodes that the cluster file has settings for, in the order of the rollout.
    pub fn all(rollout: &'a Rollout, owners: &'a [NodeOrPool<'a>], issued: &IssuedCredentials) -> Vec<Self> {
        let target = |Node { report, health }: &'a Node| {
            let owner = owners.iter().find(|owner| owner.holder().covers(&report.name))?;
            let holder = owner.holder();
            // A revocation spares the Nodes that a control plane has admitted, so that they can get new credentials.
            let revoked = report.is_unadmitted.then(|| issued.revocations.floor(&holder));
            let min_generation = issued.tombstones.get(&report.name).copied().max(revoked).unwrap_or_default();
            let expected = Expected::Holder { holder, min_generation };
            let status = report
                .answer()
                .and_then(|(status, grant)| expected.check(grant).map(|()| status).map_err(|problem| problem.cause));
            Some(Self {
                name: &report.name,
                report,
                health,
                owner,
                agent: rollout.client.agent(&report.address, expected),
                status,
                gets_keys: false,
            })
        };
        rollout.nodes.iter().filter_map(target).collect()
    }

    pub fn has(&self, role: Role) -> bool {
        self.owner.roles().has(role)
    }

    pub fn is_server(&self) -> bool {
        self.owner.roles().is_server()
    }

    pub fn settings(&self) -> Option<&SettingsStatus> {
        self.status.as_ref().ok()?.settings.as_ref()
    }

    /// Fails if the roles have changed. The node would refuse that too, but only after other nodes have changed.
    pub fn check_roles(&self) -> Result<()> {
        let (name, Ok(status)) = (&self.name, &self.status) else { return Ok(()) };
        ensure!(
            status.roles.runs_the_same_as(&self.owner.roles()),
            "{name} runs as {}, which cannot change; give its successor a blank disk and a seed from `kimg cluster init`",
            status.roles
        );
        Ok(())
    }

    /// Fails for settings that the node's agent would ignore. With `checks_components`, the same goes for its kubelet.
    pub fn check_understands(&self, revision: &Revision, checks_components: bool) -> Result<()> {
        let (name, Ok(status)) = (&self.name, &self.status) else { return Ok(()) };
        if let Some(setting) = revision.unsupported_setting(&status.understands) {
            bail!(
                "{name} runs {}, which is too old for {}; run `kimg cluster upgrade` first, or remove that setting. No \
                 node was changed",
                printable(&status.image),
                setting.description
            );
        }
        let scope = Scope { cluster: None, kubernetes: status.kubernetes, roles: &self.owner.roles() };
        match scope.faults(&revision.config.components).first().filter(|_| checks_components) {
            Some(fault) => bail!("{name} cannot take its settings: {fault}"),
            None => Ok(()),
        }
    }

    /// Sends the settings, waits for the end of their trial, and returns what is not in effect yet.
    ///
    /// If the trial fails, this waits until the node is back on its old settings.
    pub fn deliver(&self, offer: &Offer) -> Result<Vec<String>> {
        let (name, generation) = (&self.name, offer.revision.config.generation);
        let limit = Duration::from_secs(offer.trial_seconds.into()) + LEEWAY;
        let status = || self.agent.ask::<routes::Status>().context("its agent does not answer");
        let send = || retry::call(name, || self.agent.call::<routes::OfferSettings>(offer));
        send().with_context(|| format!("{name} did not take the settings"))?;
        let (settings, not_in_effect) = wait::until(&format!("{name} to try the settings"), limit, || {
            let NodeStatus { settings, not_in_effect, stage, .. } = status()?;
            let settings =
                settings.filter(|it| it.on_trial.is_none()).with_context(|| format!("its stage is {stage}"))?;
            Ok((settings, not_in_effect))
        })
        .context("the result of the trial is unknown; see `kimg cluster status`")?;
        if settings.generation >= generation {
            return Ok(not_in_effect);
        }
        let cause = settings.reverted.map_or("it rebooted".to_owned(), |reverted| printable(&reverted.cause));
        note!("{name}: going back to generation {}", settings.generation);
        let state = wait::until(&format!("{name} to be ready again"), limit, || match status()? {
            status if status.stage == Stage::Ready => Ok("is ready again".to_owned()),
            status if is_etcd_full(&status) => Ok("etcd is still full".to_owned()),
            status => bail!("its stage is {}", status.stage),
        });
        let state = state.unwrap_or_else(|error| format!("is not ready yet ({})", error.root_cause()));
        bail!("{name} reverted the new settings, and {state}: {cause}")
    }
}
