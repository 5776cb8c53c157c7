//! Keeps the kernel's rules in step with this node's policy and its pods.

use std::{
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Result, ensure};
use fs_err as fs;
use kimg_model::{
    api::network_policy::{PolicyUpdate, PolicyVersion},
    decisions::network_policy::{MARKERS, REMOVAL, rules},
};

use super::sandboxes::{self, Record};
use crate::system::{command, conntrack, files, machine::Machine, network::load_rules};

/// The rules that were last given to the kernel. The file exists only while the cluster has a policy.
const RULES: &str = "/run/kimg/network-policy.nft";
const BRIDGE_FILTERING: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

pub struct Enforcer {
    machine: Machine,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` until a control plane has answered. The rules of the agent's last run stay in force until then.
    current: Option<PolicyUpdate>,
    /// Whether the kernel is known to have the rules in [`RULES`].
    is_loaded: bool,
}

impl Enforcer {
    pub fn new(machine: Machine) -> Self {
        Self { machine, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn version(&self) -> Option<PolicyVersion> {
        self.state().current.as_ref().map(|current| current.version)
    }

    /// Returns whether the cluster had a policy when this node last heard.
    pub fn has_policies(&self) -> bool {
        self.machine.path(RULES).exists()
    }

    /// Takes the answer to a request that was made with the version `known`. Returns false if it is older than, or
    /// cannot be compared with, what has arrived since.
    pub fn offer(&self, update: PolicyUpdate, known: Option<PolicyVersion>) -> bool {
        let mut state = self.state();
        let current = state.current.as_ref().map(|current| current.version);
        let is_taken = update.version.replaces(current, known);
        if is_taken {
            state.current = Some(update);
        }
        is_taken
    }

    /// Loads the rules if they have changed.
    pub fn enforce(&self) -> Result<()> {
        self.load(&mut self.state())
    }

    /// Like [`Self::enforce`], and also loads the rules again if someone has removed them.
    pub fn check_and_enforce(&self) -> Result<()> {
        self.check_and_load(&mut self.state())
    }

    /// Adds a new pod to the rules. Once this returns, nothing reaches or leaves the pod against its policy.
    pub fn admit(&self, record: &Record) -> Result<()> {
        let mut state = self.state();
        sandboxes::add(&self.machine, record)?;
        self.check_and_load(&mut state)?;
        drop(state);
        // The rules accept established connections, and a dead pod may have left some for this address.
        if self.has_policies() { conntrack::forget(record.sandbox.address) } else { Ok(()) }
    }

    fn check_and_load(&self, state: &mut State) -> Result<()> {
        if state.is_loaded && self.has_policies() {
            let list = |chain| command::run(Command::new("nft").args(["--terse", chain]));
            state.is_loaded = MARKERS.into_iter().all(|(chain, words)| list(chain).is_ok_and(|it| it.contains(words)));
        }
        self.load(state)
    }

    fn load(&self, state: &mut State) -> Result<()> {
        let path = self.machine.path(RULES);
        let wanted = match &state.current {
            Some(current) if current.policy.namespaces.is_empty() => None,
            Some(current) => rules(&current.policy, &sandboxes::all(&self.machine)?),
            None => files::read_text(&path)?,
        };
        let Some(wanted) = wanted else {
            if path.exists() {
                load_rules(REMOVAL)?;
                fs::remove_file(path)?;
            }
            return Ok(());
        };
        if files::write(&path, &wanted, files::PRIVATE)? || !state.is_loaded {
            state.is_loaded = false;
            load_rules(&wanted)?;
            state.is_loaded = true;
        }
        let is_filtering = files::read_text(self.machine.path(BRIDGE_FILTERING))?.is_some_and(|it| it.trim() == "1");
        ensure!(
            is_filtering,
            "net.bridge.bridge-nf-call-iptables is not 1, so traffic within this node escapes the rules"
        );
        Ok(())
    }
}
