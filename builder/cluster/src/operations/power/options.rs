//! The choices of a reboot, a shutdown or a reset.

use std::{num::NonZeroUsize, time::Duration};

use kimg_model::{
    api::power::{Consent, PowerAction},
    values::name::Name,
};

pub struct Options {
    pub action: PowerAction,
    /// Empty for all nodes.
    pub nodes: Vec<Name>,
    /// `None` skips the drains.
    pub drain_timeout: Option<Duration>,
    /// How long a node may take to go down, and then to be ready again.
    pub timeout: Duration,
    pub batch: Option<NonZeroUsize>,
    pub consent: Consent,
    pub allow_skipped: bool,
    pub dry_run: bool,
}

impl Options {
    /// Whether the whole cluster is switched off, so that no pod can move and no quorum can be kept.
    pub(super) fn ends_cluster(&self) -> bool {
        self.action == PowerAction::Shutdown && self.nodes.is_empty()
    }
}
