//! Starts the node's etcd member, and waits until it serves.

use std::sync::Arc;

use anyhow::Result;
use fs_err as fs;
use kimg_model::{
    api::{routes, status::Stage},
    values::peer::Peer,
};

use super::context::Boot;
use crate::{
    etcd,
    state::{
        membership,
        paths::{ETCD_CA, ETCD_KEY},
        unit_config::stop_if_changed,
    },
    system::{systemd, task::Task},
    tasks::{snapshot_upload, snapshots},
};

impl Boot<'_> {
    pub fn start_etcd(self) -> Result<()> {
        let Self { plan, agent, supervisor, machine, .. } = self;
        let settings = etcd::Settings::of(plan)?;
        let [cas, key] = [ETCD_CA, ETCD_KEY].map(|path| fs::read(machine.path(path)));
        stop_if_changed(machine, systemd::ETCD, &(&settings.extra_args, cas?, key?))?;
        let peers = self.peers.clone();
        membership::remember(machine, plan)?;
        agent.etcd.get_or_init(|| {
            let ask = Arc::new(move |peer: &Peer| peers.call_briefly::<routes::GetFoundingRecord>(peer, &()));
            let (callers, evidence) = (agent.etcd_callers.clone(), agent.evidence.clone());
            let member = etcd::LocalMember::start(settings, etcd::Contacts { ask, callers, evidence }, supervisor);
            snapshots::start(member.clone(), plan.config.cluster.snapshots, supervisor);
            snapshot_upload::start(plan.clone(), supervisor);
            member.start_upkeep(supervisor);
            member
        });
        Ok(())
    }

    /// Waits until the local etcd member serves. Returns at once on a node without the etcd role.
    pub fn wait_for_etcd_member(self) {
        let Some(member) = self.agent.etcd.get() else { return };
        if !self.plan.grant.roles.runs_kubelet() {
            self.progress.enter(Stage::Etcd);
        }
        self.progress.until(Task::EtcdMember, || Ok(member.is_serving().then_some(())));
    }
}
