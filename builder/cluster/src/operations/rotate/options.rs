//! The choices of a rotation.

use kimg_model::values::name::Name;

use crate::operations::apply;

pub struct Options {
    pub rollout: apply::Options,
    /// Nodes to remove first, instead of waiting for them.
    pub shut_out: Vec<Name>,
    pub erase_old_slots: bool,
    /// Whether to stop before the old keys are dropped.
    pub keep_old: bool,
}
