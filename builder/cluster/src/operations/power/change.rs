//! What a reboot, a shutdown or a reset does to one node.

use kimg_model::api::power::PowerAction;
use serde::Serialize;

use crate::rollout::{Change, Outcome};

#[derive(Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct PowerChange {
    pub action: PowerAction,
    pub drain: bool,
    pub waits_until: Goal,
    #[serde(skip)]
    pub boot_id: String,
}

/// How far a node must get before the next one's turn.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    /// Its agent no longer answers.
    Down,
    /// Its agent answers from a new boot. This is for a node that may be unable to get ready.
    Booted,
    Ready,
}

impl Change for PowerChange {
    const ACTIVITY: &str = "taking down";
    const AFTER_FAILURE: &str = "No further node was touched";

    fn word(outcome: Outcome) -> &'static str {
        match outcome {
            Outcome::Planned => "planned",
            Outcome::Changed => "done",
            Outcome::Unchanged | Outcome::LeftAlone => "left-alone",
            Outcome::Skipped => "skipped",
            Outcome::Failed => "failed",
        }
    }

    fn summary(&self) -> String {
        let then = match (self.action, self.waits_until) {
            (PowerAction::Reset, Goal::Down) => "; it has no current seed attached, and will wait for one",
            (PowerAction::Reset, Goal::Ready) => "; it then joins again with its attached seed",
            _ => "",
        };
        format!("{}{}{then}", self.action, if self.drain { ", with a drain" } else { "" })
    }
}
